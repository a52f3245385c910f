"""The factorisation machine as a learner: its parameters, and what validation chooses for it."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from propense.learners.dataset import Dataset
from propense.learners.fm.fit import FMSettings, fit_fm
from propense.learners.fm.model import FMModel
from propense.learners.lr import LRParams, search_path, shared_lr, validation_loss
from propense.learners.narrowing import Narrowed
from propense.learners.params import Grid, Params, parameter
from propense.learners.protocol import FitResult, FittedModel, OnlineLearner
from propense.learners.runtime import Runtime

_ONLINE_RATE = 0.05
_RATE_TIMES_ROW_LENGTH = 2.5
_MAX_ONLINE_RATE = 0.4
"""Each feature of a row moves its score, so short rows bear, and need, a higher rate."""


@dataclass(frozen=True)
class FMParams(Params):
    """The parameters of FM."""

    GRID: ClassVar[Grid] = {"n_factors": (4, 8, 32)}
    n_factors: int = parameter(16, minimum=1, maximum=256)
    l2: float | None = parameter(None, solver="lbfgs")
    """The ridge on the weights. By default, the one that validation chooses for LR."""
    factor_l2: float | None = parameter(None, solver="lbfgs")
    """The ridge on the factors. By default, validation chooses it."""
    max_iter: int = parameter(100, solver="lbfgs")
    """Where early stopping ends at the latest."""
    online_rate: float | None = parameter(None, minimum=1e-9)
    """The online solver's learning rate, which a resumed model uses too."""


class FMLearner(OnlineLearner):
    """Fits FM. The batch solver starts from LR, and keeps its ridge on the weights."""

    Params = FMParams
    INPUTS = "sparse"

    def fit(self, train: Dataset, valid: Dataset | None, params: FMParams, runtime: Runtime) -> FitResult:
        """Let validation choose the two ridges, and when to stop."""
        lr = shared_lr(train, valid, LRParams(l2=params.l2), runtime, with_bias=False)
        narrowed = Narrowed.of(train, valid, lr, runtime)
        start = np.delete(narrowed.start[:, 0], 1)  # FM has one intercept, where LR's solver has two rows for them.

        def fit_at(factor_l2: float) -> FitResult:
            settings = FMSettings(
                n_factors=params.n_factors,
                l2=lr.l2,
                factor_l2=factor_l2,
                max_iter=params.max_iter,
                learning_rate=params.online_rate or _ONLINE_RATE,
            )
            model, result = fit_fm(narrowed.train, settings, runtime.seed, runtime.executor, narrowed.valid, start)
            choices = {"l2": lr.l2, "factor_l2": factor_l2, "iterations": result.iterations}
            return FitResult(model, choices, result.validation_curve)

        ridges = [min(lr.l2, 3) * times for times in (16, 5, 1.5)] if params.factor_l2 is None else [params.factor_l2]
        best = search_path(ridges, fit_at, lambda fit: validation_loss(fit.model, narrowed.valid, runtime))
        assert isinstance(best.model, FMModel)
        table = narrowed.widen(best.model.table, lr, weight_column=params.n_factors, n_state_columns=2)
        return best._replace(model=replace(best.model, table=table))

    def refit(self, data: Dataset, previous: FitResult, params: FMParams, runtime: Runtime) -> FittedModel:
        """Keep the ridges and the number of iterations."""
        choices = previous.choices
        params = replace(params, l2=choices["l2"], factor_l2=choices["factor_l2"], max_iter=int(choices["iterations"]))
        return self.fit(data, None, params, runtime).model

    def untrained(self, n_features: int, params: FMParams, runtime: Runtime) -> FMModel:
        """Return a model with all weights and factors at zero. As in the batch solver, crosses get no factors."""
        rate = _ONLINE_RATE
        if runtime.row_length:
            rate = min(_RATE_TIMES_ROW_LENGTH / runtime.row_length, _MAX_ONLINE_RATE)
        return FMModel.untrained(params.n_factors, n_features, params.online_rate or rate, runtime.crossed)
