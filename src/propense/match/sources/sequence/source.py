"""A recurrent network that reads a user's latest items in order, and scores each item as the next one."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.params import Params, parameter
from propense.match.sources.base import InnerProductSource
from propense.match.sources.inputs import AttributeMatrix, Items, UserBatch, Users
from propense.match.sources.sequence.fit import initial_weights, trained
from propense.match.sources.sequence.gru import LANES, Packing, Weights, queries

_WIDTH = 96
_ITEMS_READ = 48
_MIN_ORDERED_PAIRS = 50_000
"""With fewer items that follow another in time, the network learns less than the counts of ``neighbours`` do."""


@dataclass(frozen=True)
class SequenceParams(Params):
    """The parameters of the source ``sequence``."""

    epochs: int = parameter(5, minimum=1, maximum=1000)
    """The passes over the log at each stage of training, each of which goes on from the one before."""


@dataclass(frozen=True)
class SequenceSource(InnerProductSource):
    """The weights of a GRU."""

    KIND: ClassVar[str] = "sequence"
    Params: ClassVar = SequenceParams
    FITS_ON_ALL_THREADS: ClassVar[bool] = True

    weights: Weights

    def __post_init__(self) -> None:
        width = self.weights.items.shape[-1]
        shapes = [(self.n_items, width), (width + 1, 3 * width), (width, 3 * width), (width + 1, width)]
        is_float32 = all(table.dtype == np.float32 for table in self.weights)
        if width % len(LANES) or [table.shape for table in self.weights] != shapes or not is_float32:
            raise ValueError("the network's weights do not fit together")

    @classmethod
    def suits(cls, users: Users, *, keep_seen: bool) -> bool:
        """Return whether the log has an order to learn from."""
        return bool(np.count_nonzero(np.diff(users.histories.steps_back) < 0) >= _MIN_ORDERED_PAIRS)

    @classmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: SequenceParams, seed: int, executor: Executor) -> Self:
        """Train from random weights."""
        start = cls(weights=initial_weights(items.rows.n_rows, _WIDTH, np.random.default_rng(seed)))
        return start.refit(users, items, params, seed, executor)

    def refit(
        self, users: Users, items: AttributeMatrix, params: SequenceParams, seed: int, executor: Executor
    ) -> Self:
        """Go on from these weights."""
        rng = np.random.default_rng([seed, len(users.histories.items)])
        return type(self)(weights=trained(self.weights, users.histories, params.epochs, rng, executor))

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return len(self.weights.items)

    def user_vectors(self, users: UserBatch) -> Floats:
        """Return the network's output after each user's latest items."""
        histories = users.histories
        lengths = np.minimum(histories.lengths[users.has_history], _ITEMS_READ)
        packing = Packing.of(histories.starts[1:][users.has_history] - lengths, lengths)
        vectors = np.zeros((len(users), self.weights.items.shape[1]), np.float32)
        vectors[users.has_history] = queries(self.weights, histories.items, packing)
        return vectors

    def item_vectors(self, items: Items) -> Floats:
        """Return the items' vectors, which are 0 for those that training never saw."""
        return items.padded(self.weights.items) * items.is_known[:, None]

    def score(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        """Return what is in proportion to the root of each candidate's chance to come next, and so is positive."""
        return np.exp(super().score(users, candidates).clip(-60, 60) / 2)  # type: ignore[no-any-return]
