"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky 2008), by the library ``implicit``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import one_blas_thread
from propense.match.histories import UserHistories

_CONFIDENCE = 4.0
_ITERATIONS = 8
_LATEST_CONFIDENCE, _REACH = 8.0, 5.0


@dataclass(frozen=True)
class Als:
    """It keeps no users. Theirs are solved from the pasts that it is given."""

    item_vectors: Floats
    ridge: float

    def __post_init__(self) -> None:
        if self.item_vectors.ndim != 2 or self.item_vectors.dtype != np.float32 or self.ridge <= 0:
            raise ValueError("the ALS factors are malformed")

    @classmethod
    def fit(cls, pasts: UserHistories, n_items: int, n_factors: int, seed: int, threads: int) -> "Als":
        """The ridge cuts off singular values, so it is set by the largest that a random log of this density has."""
        sides = np.count_nonzero(pasts.lengths), np.count_nonzero(np.bincount(pasts.items))
        ridge = _CONFIDENCE / 2 * float(sum(np.sqrt(len(pasts.items) / size) for size in sides))
        with one_blas_thread():
            model = _model(n_factors, ridge, threads, iterations=_ITERATIONS, random_state=seed)
            model.fit(pasts.matrix(np.full(len(pasts.items), _CONFIDENCE), n_items), show_progress=False)
        return cls(model.item_factors, ridge)

    def user_vectors(self, pasts: UserHistories) -> Floats:
        """With more confidence in the latest items."""
        confidence = _CONFIDENCE / 2 + _LATEST_CONFIDENCE * _REACH / (_REACH + pasts.back)
        return self._solver.recalculate_user(np.arange(len(pasts)), pasts.matrix(confidence, len(self.item_vectors)))  # type: ignore[no-any-return]

    @cached_property
    def _solver(self) -> Any:
        with one_blas_thread():
            model = _model(self.item_vectors.shape[1], self.ridge, 1)
            model.item_factors = np.require(self.item_vectors, requirements="W")
            model.YtY  # noqa: B018  It is kept, and here its sums do not depend on any number of threads.
        return model


def _model(n_factors: int, ridge: float, threads: int, **options: int) -> Any:
    from implicit.cpu.als import AlternatingLeastSquares

    return AlternatingLeastSquares(n_factors, ridge, num_threads=threads, **options)
