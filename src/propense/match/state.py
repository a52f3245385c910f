"""What training on interactions leaves behind, and so what a model file holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from propense.core.arrays import Ints
from propense.core.sparse import CsrMatrix
from propense.health.findings import Health
from propense.io.account import InputAccount
from propense.match.attributes import Attributes
from propense.match.catalog import Catalog, Sources
from propense.match.interactions import InteractionColumns
from propense.match.metrics import FUSED, MatchEvaluation
from propense.match.sources.mlr_fit import AttributeMatrix
from propense.training.dense import DenseModel


@dataclass(frozen=True)
class MatchTrainingInfo:
    """What was read, and how the model did before it learned from the latest interactions."""

    rows: int
    users: int
    last_time: int | None
    """In milliseconds."""
    split: str
    seed: int
    test: MatchEvaluation | None


@dataclass(frozen=True)
class MatchState:
    """A match model. It holds the items' IDs and attributes, and nothing of any user."""

    columns: InteractionColumns
    items: tuple[str, ...]
    item_rows: CsrMatrix
    item_attributes: Attributes
    user_attributes: Attributes
    clock: Ints
    """Quantiles of the times of training."""
    source: str
    """``fused``, or the one source that it lists."""
    sources: Sources
    ranker: DenseModel | None
    training: MatchTrainingInfo
    health: Health
    tables: Mapping[str, pl.DataFrame]
    accounts: tuple[InputAccount, ...]
    """Of the log, and then of any side tables."""

    def __post_init__(self) -> None:
        if not (
            len(self.items) == self.sources.n_items
            and self.item_rows.is_sound(len(self.items), self.item_attributes.n_features)
            and self.source in (FUSED, *self.sources.names)
        ):
            raise ValueError("the catalogue and the sources do not fit together")

    @cached_property
    def item_ids(self) -> pl.Series:
        """`items`."""
        return pl.Series(self.items, dtype=pl.String)

    @cached_property
    def catalog(self) -> Catalog:
        """Of the whole catalogue of training."""
        return Catalog(self.sources, AttributeMatrix(self.item_rows, self.item_attributes.n_features))
