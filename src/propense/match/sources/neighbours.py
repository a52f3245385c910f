"""Item-based nearest neighbours: items that users touch near one another, summed over a user's history.

With ``d`` the number of steps from item i to item j in one user's history, and ``n`` an item's number of users,

    similarity(i, j) = (n_i + 5)^-0.8 * (n_j + 5)^-0.5 * sum over users of (1 if d >= 0 else 0.5) / (10 + |d|)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.params import Params
from propense.match.sources.base import CandidateSource
from propense.match.sources.inputs import AttributeMatrix, UserBatch, Users
from propense.match.sources.similarities import nearest_items, scores, top_k

_COUNT_SMOOTHING = 5.0

# An item's weight in a user's score has halved so many items back.
_RECENCY_SCALE = 4.0
_SHORT_RECENCY_SCALE = 0.5
_LONG_RECENCY_SCALE = 50.0


@dataclass(frozen=True)
class NeighbourSource(CandidateSource):
    """Each item's most similar items. An item's score is its similarity to the user's items, weighted by recency."""

    KIND: ClassVar[str] = "neighbours"

    similarities: CsrMatrix
    """``(n_items, n_items)``."""

    def __post_init__(self) -> None:
        if not self.similarities.is_valid(self.n_items, self.n_items):
            raise ValueError("the neighbours' arrays do not fit together")

    @classmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: Params, seed: int, executor: Executor) -> Self:
        """Count weighted pairs, and divide by powers of both items' counts."""
        histories = users.histories
        counts = np.bincount(histories.items, minlength=items.rows.n_rows) + _COUNT_SMOOTHING
        user_weights = np.full(len(histories), 0.1)  # Two items of one basket count 1 / 10, as in the formula.
        return cls(
            similarities=nearest_items(histories, user_weights, counts**-0.8, counts**-0.5, executor, by_distance=True)
        )

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return self.similarities.n_rows

    def top_k(self, users: UserBatch, k: int, exclude: CsrMatrix) -> Ints:
        """Return each user's best items among those that have any score."""
        return top_k(self._weighted_histories(users), self.similarities, k, users.items.allowed, exclude)

    def score(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        """Return each candidate's weighted sum of similarities to the user's items."""
        return scores(self._weighted_histories(users), self.similarities, users.items.n_items, candidates, None)

    def extra_scores(self, users: UserBatch, candidates: CsrMatrix) -> dict[str, Floats]:
        """Return a score that goes by the very last items, and one that goes by the closest neighbours of any."""
        n_items = users.items.n_items
        recent = users.histories.weighted(_SHORT_RECENCY_SCALE)
        even = users.histories.weighted(_LONG_RECENCY_SCALE)
        return {
            "of the last": scores(recent, self.similarities, n_items, candidates, None),
            "the closest": scores(even, self._cubed_similarities, n_items, candidates, None),
        }

    def _weighted_histories(self, users: UserBatch) -> CsrMatrix:
        return users.cached(self.KIND, lambda batch: batch.histories.weighted(_RECENCY_SCALE))

    @cached_property
    def _cubed_similarities(self) -> CsrMatrix:
        """In these, one close neighbour counts for more than many distant ones."""
        return self.similarities._replace(values=self.similarities.values**3)


def content_similarities(histories: CsrMatrix, attributes: AttributeMatrix, candidates: CsrMatrix) -> Floats:
    """Return the inner product of each candidate's attributes and the weighted sum of those of its user's items."""
    return scores(histories, attributes.rows, attributes.n_features, candidates, attributes.rows)
