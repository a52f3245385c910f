"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky 2008), by the library ``implicit``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor, one_blas_thread
from propense.learners.params import Params, parameter
from propense.match.data.histories import UserHistories
from propense.match.sources.base import InnerProductSource
from propense.match.sources.inputs import AttributeMatrix, Items, UserBatch, Users

_CONFIDENCE = 4.0
"""The weight of a touched item in fitting, where an untouched one has 1."""
_N_ITERATIONS = 8
_N_WARM_ITERATIONS = 3
_RECENCY_CONFIDENCE = 8.0
"""What a user's latest item gains when their vector is solved."""
_RECENCY_SCALE = 5.0
"""That gain has halved so many items back."""


@dataclass(frozen=True)
class ALSParams(Params):
    """The parameters of the source ``als``."""

    n_factors: int = parameter(64, minimum=1, maximum=256)
    """The length of a user's and an item's vector."""


@dataclass(frozen=True)
class ALSSource(InnerProductSource):
    """Matrix factorisation that keeps only the items' factors. A user's are solved from their history when scoring."""

    KIND: ClassVar[str] = "als"
    Params: ClassVar = ALSParams

    item_factors: Floats
    """``(n_items, n_factors)``."""
    ridge: float

    def __post_init__(self) -> None:
        if self.item_factors.ndim != 2 or self.item_factors.dtype != np.float32 or self.ridge <= 0:
            raise ValueError("the ALS factors are malformed")

    @classmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: ALSParams, seed: int, executor: Executor) -> Self:
        """Factorise the user-item matrix from a random start."""
        return cls._fit_from(None, users, items, params, seed, executor)

    def refit(self, users: Users, items: AttributeMatrix, params: ALSParams, seed: int, executor: Executor) -> Self:
        """Start from these factors."""
        return self._fit_from(self.item_factors.copy(), users, items, params, seed, executor)

    @classmethod
    def _fit_from(
        cls,
        start: Floats | None,
        users: Users,
        items: AttributeMatrix,
        params: ALSParams,
        seed: int,
        executor: Executor,
    ) -> Self:
        """Alternate from the items' factors `start`.

        The ridge cuts off singular values, so it is set by the largest that a random log of this density has.
        """
        histories = users.histories
        n_pairs = len(histories.items)
        n_active_users = np.count_nonzero(histories.lengths)
        n_active_items = np.count_nonzero(np.bincount(histories.items))
        ridge = _CONFIDENCE / 2 * float(np.sqrt(n_pairs / n_active_users) + np.sqrt(n_pairs / n_active_items))
        with one_blas_thread():
            iterations = _N_ITERATIONS if start is None else _N_WARM_ITERATIONS
            model = _implicit_als(params.n_factors, ridge, executor.threads, iterations=iterations, random_state=seed)
            model.item_factors = start
            model.fit(histories.to_scipy(_weighed(_CONFIDENCE, histories), items.rows.n_rows), show_progress=False)
        return cls(item_factors=model.item_factors, ridge=ridge)

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return len(self.item_factors)

    def user_vectors(self, users: UserBatch) -> Floats:
        """Solve each user's least squares problem, with more confidence in their latest items."""
        histories = users.histories
        confidence = _CONFIDENCE / 2 + _RECENCY_CONFIDENCE * _RECENCY_SCALE / (_RECENCY_SCALE + histories.steps_back)
        matrix = histories.to_scipy(_weighed(confidence, histories), self.n_items)
        return self._solver.recalculate_user(np.arange(len(users)), matrix)  # type: ignore[no-any-return]

    def item_vectors(self, items: Items) -> Floats:
        """Return the factors, which are 0 for items that are new since training."""
        return items.padded(self.item_factors)

    @cached_property
    def _solver(self) -> Any:
        with one_blas_thread():
            model = _implicit_als(self.item_factors.shape[1], self.ridge, threads=1)
            model.item_factors = np.require(self.item_factors, requirements="W")
            model.YtY  # noqa: B018  The model caches it, and here its sums do not depend on the number of threads.
        return model


def _weighed(confidence: Floats | float, histories: UserHistories) -> Floats:
    """Scale by each entry's strength what its confidence has above that of an untouched item."""
    return 1 + (confidence - 1) * histories.strengths


def _implicit_als(n_factors: int, ridge: float, threads: int, **options: int) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    return AlternatingLeastSquares(n_factors, ridge, num_threads=threads, **options)
