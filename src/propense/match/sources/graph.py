"""A graph filter (GF-CF, Shen et al. 2021): a user's items, smoothed over the graph of users and items.

With ``A`` the user-item matrix over the roots of both degrees, ``V`` its first right singular vectors and ``D`` the
items' degrees, a user ``x`` scores::

    x A'A + 0.3 x D^-0.5 V V' D^0.5

The first term, the linear filter, keeps each item's closest neighbours. It also retrieves, since a search by the second
term, the low-pass filter, would cost a product with the whole catalogue.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.params import Params
from propense.match.sources import similarities
from propense.match.sources.base import CandidateSource
from propense.match.sources.inputs import AttributeMatrix, Items, UserBatch, Users
from propense.match.sources.top_k import inner_products

_LOW_PASS_WEIGHT = 0.3
_RANKS = (16, 64, 256)
_ROWS_A_RANK = 50
"""The rank is the largest for which there are so many users, and as many items, for each singular vector."""
_ITERATIONS = 6
_WARM_ITERATIONS = 2
_EXTRA_RETRIEVED = 200
_RECENCY_SCALE = 50.0
"""An item's weight in a user's score has halved so many items back."""


@dataclass(frozen=True)
class GraphSource(CandidateSource):
    """The two filters."""

    KIND: ClassVar[str] = "graph"

    linear: CsrMatrix
    """The largest entries of each row of ``A'A``."""
    low_pass: Floats
    """``D^0.5 V``, ``(n_items, rank)``."""
    degrees: Floats

    def __post_init__(self) -> None:
        has_shape = self.low_pass.ndim == 2 and self.low_pass.shape[:1] == self.degrees.shape == (self.n_items,)
        is_sound = has_shape and self.low_pass.dtype == self.degrees.dtype == np.float32 and (self.degrees > 0).all()
        if not (is_sound and self.linear.is_valid(self.n_items, self.n_items)):
            raise ValueError("the graph filter's arrays do not fit together")

    @classmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: Params, seed: int, executor: Executor) -> Self:
        """Find the singular vectors from a random start."""
        size = min(int(np.count_nonzero(users.histories.lengths)), items.rows.n_rows)
        rank = max(rank for rank in _RANKS if rank == _RANKS[0] or _ROWS_A_RANK * rank <= size)
        start = np.random.default_rng(seed).standard_normal((items.rows.n_rows, rank), np.float32)
        return cls._fit_from(start, _ITERATIONS, users, executor)

    def refit(self, users: Users, items: AttributeMatrix, params: Params, seed: int, executor: Executor) -> Self:
        """Start from these singular vectors."""
        return self._fit_from(self.low_pass / np.sqrt(self.degrees)[:, None], _WARM_ITERATIONS, users, executor)

    @classmethod
    def _fit_from(cls, basis: Floats, n_iterations: int, users: Users, executor: Executor) -> Self:
        histories = users.histories
        n_items = len(basis)
        degrees = np.bincount(histories.items, minlength=n_items).clip(1).astype(np.float32)
        user_weights = 1 / histories.lengths.clip(1)
        graph = histories.to_scipy(np.sqrt(user_weights[histories.users] / degrees[histories.items]), n_items)
        for _ in range(n_iterations):
            basis = _orthonormal(_times_gram(graph, basis, executor))
        scales = degrees.astype(np.float64) ** -0.5
        linear = similarities.nearest_items(histories, user_weights, scales, scales, executor, by_distance=False)
        return cls(linear=linear, low_pass=basis * np.sqrt(degrees)[:, None], degrees=degrees)

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return self.linear.n_rows

    def top_k(self, users: UserBatch, k: int, exclude: CsrMatrix) -> Ints:
        """Return the best by both filters, among some more that are best by the linear one."""
        found = similarities.top_k(_signals(users), self.linear, k + _EXTRA_RETRIEVED, users.items.allowed, exclude)
        scores = np.full(found.shape, -np.inf, np.float32)
        scores[found >= 0] = self.score(users, CsrMatrix.from_fields(found).select_entries(found.ravel() >= 0))
        return np.take_along_axis(found, np.argpartition(-scores, k - 1, axis=1)[:, :k], axis=1)

    def score(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        """Return the weighted sum of the two filters."""
        linear = similarities.scores(_signals(users), self.linear, users.items.n_items, candidates, None)
        return linear + _LOW_PASS_WEIGHT * self._low_pass_scores(users, candidates)

    def extra_scores(self, users: UserBatch, candidates: CsrMatrix) -> dict[str, Floats]:
        """Return the low-pass filter alone."""
        return {"low pass": self._low_pass_scores(users, candidates)}

    def _low_pass_scores(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        return inner_products(
            users.cached(self.KIND, self._spectra), users.items.cached(self.KIND, self._padded), candidates
        )

    def _spectra(self, users: UserBatch) -> Floats:
        signals = _signals(users)
        return users.histories.to_scipy(signals.values / self.degrees[signals.columns], self.n_items) @ self.low_pass  # type: ignore[no-any-return]

    def _padded(self, items: Items) -> Floats:
        return items.padded(self.low_pass)


def _signals(users: UserBatch) -> CsrMatrix:
    return users.cached("graph signals", lambda batch: batch.histories.weighted(_RECENCY_SCALE))


def _times_gram(graph: Any, basis: Floats, executor: Executor) -> Floats:
    """Return ``A'A basis``, a few columns at a time, which then stay in the cache."""
    columns = np.hsplit(basis, max(basis.shape[1] // 32, 1))
    return np.hstack(executor.map(lambda some: graph.T @ (graph @ np.ascontiguousarray(some)), columns))


def _orthonormal(vectors: Floats) -> Floats:
    """Return an orthonormal basis of the columns' span, with columns of zeros where that has too few dimensions."""
    squares, rotation = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))
    scales = np.where(squares > 1e-6 * squares[-1], squares, np.inf) ** -0.5
    return vectors @ (rotation * scales).astype(np.float32)  # type: ignore[no-any-return]
