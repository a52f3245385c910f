"""What training on interactions produces, which is what a model file holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from propense.core.arrays import Ints
from propense.core.sparse import CsrMatrix
from propense.health.findings import Health
from propense.io.account import InputAccount
from propense.match.catalog import Catalog, Sources
from propense.match.data.attributes import Attributes
from propense.match.data.holdout import ListTarget
from propense.match.data.interactions import InteractionColumns
from propense.match.fusion import FUSED
from propense.match.metrics import MatchEvaluation
from propense.match.sources.inputs import AttributeMatrix
from propense.training.dense import DenseModel

N_TIME_QUANTILES = 513


@dataclass(frozen=True)
class MatchTrainingInfo:
    """What was read, and how the model did before it learned from the latest interactions."""

    rows: int
    users: int
    last_time: int | None
    """In milliseconds, or None for a log without times."""
    split: str
    seed: int
    test: MatchEvaluation | None
    target: ListTarget
    repeat_share: float
    """The share of users' days with an item that were not their first with it."""


@dataclass(frozen=True)
class MatchState:
    """A match model. It holds the items' IDs and attributes, and nothing of any user."""

    columns: InteractionColumns
    items: tuple[str, ...]
    item_rows: CsrMatrix
    """The encoded attributes of each item."""
    item_attributes: Attributes
    user_attributes: Attributes
    time_quantiles: Ints
    """Evenly spaced quantiles of the times of training, which turn times into `UserHistories.moments`."""
    source: str
    """What it lists by default: `FUSED`, or the name of one source."""
    sources: Sources
    ranker: DenseModel | None
    """None for one source alone, and where the log was too small to train one."""
    training: MatchTrainingInfo
    health: Health
    tables: Mapping[str, pl.DataFrame]
    accounts: tuple[InputAccount, ...]
    """The account of the log, and then those of any side tables."""

    def __post_init__(self) -> None:
        n_features = self.user_attributes.n_features, self.item_attributes.n_features
        if not (
            len(self.items) == self.sources.n_items
            and self.item_rows.is_valid(len(self.items), self.item_attributes.n_features)
            and all(source.fits_attributes(*n_features) for source in self.sources)
            and self.source in (FUSED, *self.sources.names)
        ):
            raise ValueError("the catalogue and the sources do not fit together")
        if self.time_quantiles.shape != (N_TIME_QUANTILES,):
            raise ValueError("the quantiles of the times are malformed")

    @cached_property
    def item_ids(self) -> pl.Series:
        """`items` as a series."""
        return pl.Series(self.items, dtype=pl.String)

    @cached_property
    def catalog(self) -> Catalog:
        """The catalogue of all the items of training."""
        return Catalog(self.sources, AttributeMatrix(rows=self.item_rows, n_features=self.item_attributes.n_features))
