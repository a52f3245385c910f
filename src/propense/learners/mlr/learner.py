"""MLR as a learner: its parameters, and what validation chooses for it."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from propense.learners.dataset import Dataset
from propense.learners.lr import LRParams, search_path, shared_lr, validation_loss
from propense.learners.mlr.fit import MLRSettings, fit_mlr
from propense.learners.mlr.model import MLRModel
from propense.learners.narrowing import Narrowed
from propense.learners.params import Grid, Params, parameter
from propense.learners.protocol import FitResult, FittedModel, OnlineLearner
from propense.learners.runtime import Runtime

_BATCH_L1 = 0.02
_BATCH_L21 = (3.0, 0.5)
"""The stronger keeps rare IDs out of the regions, and the weaker suits tables that have few."""


@dataclass(frozen=True)
class MLRParams(Params):
    """The parameters of MLR."""

    GRID: ClassVar[Grid] = {"n_regions": (3, 6, 24), "l21": (0.1, 2.0), "l1": (0.2, 1.0)}
    n_regions: int = parameter(12, minimum=1, maximum=256)
    l1: float | None = None
    """The penalty that makes weights zero. By default `_BATCH_L1`, and 0 for the online solver."""
    l21: float | None = None
    """The penalty that makes whole features zero. By default one of `_BATCH_L21`, and 0 for the online solver."""
    l2: float | None = parameter(None, solver="lbfgs")
    """The ridge of the LR that it starts from. By default, validation chooses it."""
    max_iter: int = parameter(150, solver="lbfgs")
    """Where early stopping ends at the latest."""
    n_starts: int = parameter(1, minimum=1, solver="lbfgs")
    """How many random starts are warmed up. The best goes on."""
    shared: bool | None = parameter(None, solver="lbfgs")
    """Whether a first LR reads every feature, so that regions need only learn how they differ from it.

    By default it does, except under the structure prior.
    """
    structure: bool = False
    """Whether the task gives the structure prior, under which gates read the user's features and experts the rest."""
    pretrain: bool = False
    """Whether to train under the structure prior, and then with every weight free."""
    online_rate: float | None = parameter(None, minimum=1e-9)
    """The online solver's learning rate, which a resumed model uses too. By default it grows with the regions."""

    def is_shared(self, *, has_prior: bool) -> bool:
        """Return `shared`, or its default with or without the structure prior."""
        return not has_prior if self.shared is None else bool(self.shared)


class MLRLearner(OnlineLearner):
    """Fits MLR. The batch solver starts from LR."""

    Params = MLRParams
    INPUTS = "sparse"
    IS_DISTRIBUTED = True

    def fit(self, train: Dataset, valid: Dataset, params: MLRParams, runtime: Runtime) -> FitResult:
        """Let validation choose the ridge, the L2,1 penalty, and when to stop."""
        return _fit(train, valid, params, runtime, pretrain_iter=None)

    def refit(self, data: Dataset, previous: FitResult, params: MLRParams, runtime: Runtime) -> FittedModel:
        """Keep the penalties and the numbers of iterations."""
        choices = previous.choices
        params = replace(params, l2=choices["l2"], l21=choices["l21"], max_iter=int(choices["iterations"]))
        return _fit(data, None, params, runtime, pretrain_iter=int(choices["pretraining"])).model

    def untrained(self, n_features: int, params: MLRParams, runtime: Runtime) -> MLRModel:
        """Return a model whose experts differ only in their random intercepts."""
        settings = MLRSettings(
            n_regions=params.n_regions,
            l1=params.l1 or 0.0,
            l21=params.l21 or 0.0,
            l2=0.0,
            learning_rate=params.online_rate,
        )
        return MLRModel.untrained(runtime.structure.head(params.n_regions), n_features, settings.steps, runtime.seed)


def _fit(
    train: Dataset, valid: Dataset | None, params: MLRParams, runtime: Runtime, pretrain_iter: int | None
) -> FitResult:
    lr = shared_lr(train, valid, LRParams(l2=params.l2), runtime, with_bias=True)
    has_prior = runtime.structure.gates is not None
    is_shared = params.is_shared(has_prior=has_prior)
    narrow = Narrowed.of if is_shared and not has_prior else Narrowed.whole
    narrowed = narrow(train, valid, lr, runtime)
    structure = narrowed.structure
    if is_shared:
        structure = replace(structure, cascade=np.ones(narrowed.train.design.n_features, bool))
    start = None if has_prior else narrowed.start

    def fit_at(l21: float) -> FitResult:
        settings = MLRSettings(
            n_regions=params.n_regions,
            l1=_BATCH_L1 if params.l1 is None else params.l1,
            l21=l21,
            l2=0.3 * min(lr.l2, 3) if is_shared else lr.l2 / params.n_regions,
            cascade_l2=lr.l2,
            max_iter=params.max_iter,
            tol=1e-5,
            n_starts=params.n_starts,
            # The first iterations are often the best ones, so validation sees them.
            warm_up=0 if params.n_starts == 1 else 5,
            pretrain=bool(params.pretrain),
            learning_rate=params.online_rate,
            pretrain_iter=pretrain_iter,
        )
        model, result = fit_mlr(
            narrowed.train, settings, structure, runtime.seed, runtime.executor, narrowed.valid, linear=start
        )
        choices = {
            "l2": lr.l2,
            "l21": l21,
            "iterations": result.iterations,
            "pretraining": result.pretraining_iterations,
        }
        return FitResult(model, choices, result.validation_curve)

    penalties = _BATCH_L21 if params.l21 is None else [params.l21]
    best = search_path(penalties, fit_at, lambda fit: validation_loss(fit.model, narrowed.valid, runtime))
    assert isinstance(best.model, MLRModel)
    table = narrowed.widen(best.model.table, lr, weight_column=2 * params.n_regions, n_state_columns=1)
    return best._replace(model=replace(best.model, table=table))
