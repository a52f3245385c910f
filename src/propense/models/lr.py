"""Logistic regression."""

from typing import Any, ClassVar

import numpy as np

from propense.core.arrays import Floats
from propense.learners.dataset import Dataset
from propense.learners.mlr.fit import MLRSettings, Structure, fit_mlr
from propense.learners.mlr.model import MLRModel
from propense.learners.mlr.objective import LR
from propense.models.base import SparseClassifier
from propense.models.matrices import merge_equal_rows


class LRClassifier(SparseClassifier):
    """Logistic regression: ``p = sigmoid(b + w . x)``.

    The batch solver minimises the summed log loss ``+ l1 * |w|_1 + l2 / 2 * |w|^2``. The online solver is
    FTRL-Proximal (McMahan et al. 2013), which without `l1` is AdaGrad, and has no use for `l2`.

    Args:
        l1: Makes single weights zero.
        l2: The ridge, which is ``1 / C`` of scikit-learn's `LogisticRegression`.
        solver: ``lbfgs`` or ``online``. `partial_fit` is always online.
        max_iter: The batch solver's most iterations.
        tol: It stops when five iterations lower the objective by less than this share.
        learning_rate: The online solver's.
        passes: How often the online solver goes over the rows in `fit`.
        random_state: Fixes the online solver's order of rows.
        n_jobs: Threads; by default all cores. The model does not depend on it.

    Attributes:
        classes_: The two classes. The model gives the probability of the second.
        n_iter_: The batch solver's iterations, or the online solver's passes.

    Example:
        >>> LRClassifier().fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]).predict([[2.5]])
        array([1])
    """

    _at_least: ClassVar = {"l1": 0.0, "l2": 0.0, "max_iter": 0, "tol": 0.0, "learning_rate": 1e-12, "passes": 1}

    def __init__(
        self,
        *,
        l1: float = 0.0,
        l2: float = 1.0,
        solver: str = "lbfgs",
        max_iter: int = 500,
        tol: float = 1e-9,
        learning_rate: float | None = None,
        passes: int = 3,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.l1 = l1
        self.l2 = l2
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.learning_rate = learning_rate
        self.passes = passes
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def coef_(self) -> Floats:
        """The linear weights, ``(1, n_features)``."""
        return self.model_.weights[None, :, 0]  # type: ignore[no-any-return]

    @property
    def intercept_(self) -> Floats:
        """The intercept, ``(1,)``."""
        return self.model_.intercepts[0, :1]  # type: ignore[no-any-return]

    @property
    def _settings(self) -> MLRSettings:
        return MLRSettings(
            n_regions=0,
            l1=self.l1,
            l21=0.0,
            l2=self.l2,
            max_iter=self.max_iter,
            tol=self.tol,
            learning_rate=self.learning_rate,
        )

    def _fit_batch(self, dataset: Dataset, dtype: type[np.floating]) -> MLRModel:
        dataset = merge_equal_rows(dataset, self._executor)
        model, result = fit_mlr(dataset, self._settings, Structure(), self._seed, self._executor, dtype=dtype)
        self.n_iter_ = result.iterations
        return model

    def _untrained(self, dataset: Dataset) -> MLRModel:
        return MLRModel.untrained(LR, dataset.design.n_features, self._settings.steps, self._seed)
