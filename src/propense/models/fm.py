"""Factorisation machines."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from propense.core.arrays import Floats
from propense.learners.dataset import Dataset
from propense.learners.fm.fit import FMSettings, fit_fm
from propense.learners.fm.model import FMModel
from propense.models.base import SparseClassifier
from propense.models.matrices import merge_equal_rows
from propense.models.selection import (
    DEFAULT_L2,
    Holdout,
    RidgeFit,
    choose_ridge,
    fit_ridge,
    hold_out,
    search,
)

_DEFAULT_FACTOR_L2 = 10.0
_FACTOR_RIDGES = (0.3, 1.0, 3.0, _DEFAULT_FACTOR_L2, 30.0, 100.0, 300.0, 1000.0)


class FMClassifier(SparseClassifier):
    """A factorisation machine (Rendle 2010): ``p = sigmoid(b + w . x + sum over i < j of (v_i . v_j) x_i x_j)``.

    The batch solver minimises the summed log loss ``+ l2 / 2 * |w|^2 + factor_l2 / 2 * |V|^2``. The online
    solver is AdaGrad, and has no penalties.

    Without `factor_l2`, the batch solver starts from logistic regression. A held-out fifth of the rows chooses
    `factor_l2`, when to stop, and `l2` unless that is given, and the model is then fitted on all rows. The choices
    are left in `l2_`, `factor_l2_` and `n_iter_`. With `factor_l2`, or with under 100 rows of a class, nothing is
    held out, and what is not given is ``l2=1`` and ``factor_l2=10``.

    Args:
        n_factors: The length of each feature's vector ``v``.
        l2: The ridge on the linear weights.
        factor_l2: The ridge on the factors.
        solver: ``lbfgs`` or ``online``. `partial_fit` is always online.
        max_iter: The batch solver's most iterations.
        tol: It stops when five iterations lower the objective by less than this share.
        learning_rate: The online solver's.
        passes: How often the online solver goes over the rows in `fit`.
        random_state: Fixes the start and the held-out rows.
        n_jobs: Threads; by default all cores. The model does not depend on it.

    Attributes:
        classes_: The two classes. The model gives the probability of the second.
        n_iter_: The batch solver's iterations, or the online solver's passes.
        l2_: The ridge on the linear weights that the batch solver used.
        factor_l2_: Likewise on the factors.

    Example:
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]] * 20, [1, 0, 0, 1] * 20
        >>> FMClassifier(random_state=0).fit(X, y).score(X, y)
        1.0
    """

    _at_least: ClassVar = {
        "n_factors": 1,
        "l2": 0.0,
        "factor_l2": 0.0,
        "max_iter": 0,
        "tol": 0.0,
        "learning_rate": 1e-12,
        "passes": 1,
    }

    def __init__(
        self,
        n_factors: int = 16,
        *,
        l2: float | None = None,
        factor_l2: float | None = None,
        solver: str = "lbfgs",
        max_iter: int = 200,
        tol: float = 1e-6,
        learning_rate: float = 0.05,
        passes: int = 2,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_factors = n_factors
        self.l2 = l2
        self.factor_l2 = factor_l2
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
        return self.model_.table[None, :, self.model_.n_factors]  # type: ignore[no-any-return]

    @property
    def factors_(self) -> Floats:
        """``(n_features, n_factors)``."""
        return self.model_.table[:, : self.model_.n_factors]  # type: ignore[no-any-return]

    @property
    def intercept_(self) -> Floats:
        """The intercept, ``(1,)``."""
        return self.model_.intercept_state[:1]  # type: ignore[no-any-return]

    def _fit_batch(self, dataset: Dataset, dtype: type[np.floating]) -> FMModel:
        settings = FMSettings(
            n_factors=self.n_factors,
            l2=DEFAULT_L2 if self.l2 is None else self.l2,
            factor_l2=_DEFAULT_FACTOR_L2 if self.factor_l2 is None else self.factor_l2,
            max_iter=self.max_iter,
            tol=self.tol,
            learning_rate=self.learning_rate,
        )
        holdout = hold_out(dataset, self._seed, self._executor) if self.factor_l2 is None else None
        dataset, linear = merge_equal_rows(dataset, self._executor), None
        if holdout:
            settings = self._choose(holdout, settings, dtype)
            linear = _as_start(fit_ridge(dataset, settings.l2, self._executor, dtype))
        model, result = fit_fm(dataset, settings, self._seed, self._executor, linear=linear, dtype=dtype)
        self.l2_, self.factor_l2_, self.n_iter_ = settings.l2, settings.factor_l2, result.iterations
        return model

    def _choose(self, holdout: Holdout, settings: FMSettings, dtype: type[np.floating]) -> FMSettings:
        """Return the settings with the ridges and the number of iterations that did best on the held-out rows."""
        executor = self._executor
        ridge = choose_ridge(holdout, executor, dtype, l2=self.l2)

        def attempt(factor_l2: float) -> tuple[float, FMSettings]:
            candidate = replace(settings, l2=ridge.l2, factor_l2=factor_l2)
            model, result = fit_fm(
                holdout.train, candidate, self._seed, executor, holdout.valid, _as_start(ridge), dtype
            )
            return holdout.loss(model, executor), replace(candidate, max_iter=result.iterations)

        return search(_FACTOR_RIDGES, _DEFAULT_FACTOR_L2, attempt)[1]

    def _untrained(self, dataset: Dataset) -> FMModel:
        return FMModel.untrained(self.n_factors, dataset.design.n_features, self.learning_rate)


def _as_start(ridge: RidgeFit) -> Floats:
    """Return the intercept and the weights, without the row that only MLR's cascade uses."""
    return np.delete(ridge.weights[:, 0], 1)
