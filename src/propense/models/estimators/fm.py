"""Factorisation machines."""

from typing import Any, ClassVar

import numpy as np

from propense.arrays import Floats
from propense.models.estimators.base import SparseClassifier
from propense.models.factors import Factors
from propense.models.fm import FactorSettings, fit_factors
from propense.models.sample import Sample


class FMClassifier(SparseClassifier):
    """A factorisation machine (Rendle 2010): ``p = sigmoid(b + w . x + sum over i < j of (v_i . v_j) x_i x_j)``.

    The batch solver minimises the summed log loss ``+ l2 / 2 * |w|^2 + factor_l2 / 2 * |V|^2``. The online
    solver is AdaGrad, and has no penalties.

    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]] * 20, [1, 0, 0, 1] * 20
    >>> FMClassifier(random_state=0).fit(X, y).score(X, y)
    1.0
    """

    _at_least: ClassVar = {
        "n_factors": 1, "l2": 0.0, "factor_l2": 0.0, "max_iter": 0, "tol": 0.0, "learning_rate": 1e-12, "passes": 1,
    }  # fmt: skip

    def __init__(
        self, n_factors: int = 16, *, l2: float = 1.0, factor_l2: float = 10.0, solver: str = "lbfgs",
        max_iter: int = 200, tol: float = 1e-6, learning_rate: float = 0.05, passes: int = 2,
        random_state: Any = None, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self.n_factors, self.l2, self.factor_l2, self.solver = n_factors, l2, factor_l2, solver
        self.max_iter, self.tol, self.learning_rate, self.passes = max_iter, tol, learning_rate, passes
        self.random_state, self.n_jobs = random_state, n_jobs

    @property
    def coef_(self) -> Floats:
        """``(1, n_features)``."""
        return self.model_.table[None, :, self.model_.n_factors]  # type: ignore[no-any-return]

    @property
    def factors_(self) -> Floats:
        """``(n_features, n_factors)``."""
        return self.model_.table[:, : self.model_.n_factors]  # type: ignore[no-any-return]

    @property
    def intercept_(self) -> Floats:
        """``(1,)``."""
        return self.model_.top[:1]  # type: ignore[no-any-return]

    def _fit_batch(self, sample: Sample, dtype: type[np.floating]) -> Factors:
        settings = FactorSettings(self.n_factors, self.l2, self.factor_l2, self.max_iter, self.tol, self.learning_rate)
        model, descent = fit_factors(sample, settings, self._seed, self._executor, dtype=dtype)
        self.n_iter_ = descent.iterations
        return model

    def _untrained(self, sample: Sample) -> Factors:
        return Factors.untrained(self.n_factors, sample.design.n_features, self.learning_rate)
