"""Logistic regression."""

from typing import Any, ClassVar

import numpy as np

from propense.core.arrays import Floats
from propense.learners.dataset import Dataset
from propense.learners.mlr.fit import MLRSettings, Structure, fit_mlr
from propense.learners.mlr.model import MLRModel
from propense.learners.mlr.objective import LR
from propense.models.base import SparseClassifier
from propense.models.matrices import merged


class LRClassifier(SparseClassifier):
    """Logistic regression: ``p = sigmoid(b + w . x)``.

    The batch solver minimises the summed log loss ``+ l1 * |w|_1 + l2 / 2 * |w|^2``. The online solver is
    FTRL-Proximal (McMahan et al. 2013), which without `l1` is AdaGrad, and has no use for `l2`.

    >>> LRClassifier().fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]).predict([[2.5]])
    array([1])
    """

    _at_least: ClassVar = {"l1": 0.0, "l2": 0.0, "max_iter": 0, "tol": 0.0, "learning_rate": 1e-12, "passes": 1}

    def __init__(
        self, *, l1: float = 0.0, l2: float = 1.0, solver: str = "lbfgs", max_iter: int = 500, tol: float = 1e-9,
        learning_rate: float | None = None, passes: int = 3, random_state: Any = None, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self.l1, self.l2, self.solver, self.max_iter, self.tol = l1, l2, solver, max_iter, tol
        self.learning_rate, self.passes, self.random_state, self.n_jobs = learning_rate, passes, random_state, n_jobs

    @property
    def coef_(self) -> Floats:
        """``(1, n_features)``."""
        return self.model_.weights[None, :, 0]  # type: ignore[no-any-return]

    @property
    def intercept_(self) -> Floats:
        """``(1,)``."""
        return self.model_.intercepts[0, :1]  # type: ignore[no-any-return]

    @property
    def _settings(self) -> MLRSettings:
        return MLRSettings(
            0, self.l1, 0.0, self.l2, max_iter=self.max_iter, tol=self.tol, learning_rate=self.learning_rate
        )

    def _fit_batch(self, sample: Dataset, dtype: type[np.floating]) -> MLRModel:
        sample = merged(sample, self._executor)
        model, descent = fit_mlr(sample, self._settings, Structure(), self._seed, self._executor, dtype=dtype)
        self.n_iter_ = descent.iterations
        return model

    def _untrained(self, sample: Dataset) -> MLRModel:
        return MLRModel.untrained(LR, sample.design.n_features, self._settings.steps, self._seed)
