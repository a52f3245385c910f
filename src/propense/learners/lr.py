"""Logistic regression on sparse features. It is fitted as MLR with no regions, and FM and MLR start from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, NamedTuple, TypeVar

from propense.core.arrays import Floats
from propense.learners.dataset import Dataset
from propense.learners.mlr.fit import MLRSettings, Structure, fit_mlr
from propense.learners.mlr.model import MLRModel
from propense.learners.params import Grid, Params, parameter
from propense.learners.protocol import FitResult, FittedModel, OnlineLearner
from propense.learners.runtime import Runtime

Result = TypeVar("Result")

_FIRST_L2 = 81
_WEAKER_L2 = [_FIRST_L2 / 3**power for power in range(7)]
_STRONGER_L2 = [_FIRST_L2 * 3**power for power in range(4)]


@dataclass(frozen=True)
class SparseLinearParams(Params):
    """The parameters of a linear layer on sparse features."""

    l1: float = 0.0
    l2: float | None = parameter(None, solver="lbfgs")
    """The ridge. By default, validation chooses it."""
    max_iter: int = parameter(100, solver="lbfgs")
    """The most iterations at each ridge."""
    online_rate: float | None = parameter(None, minimum=1e-9)
    """The online solver's learning rate, which a resumed model uses too."""

    def solver_settings(self, l2: float) -> MLRSettings:
        """Return the settings for a fit at the ridge `l2`."""
        return MLRSettings(
            n_regions=0, l1=self.l1, l21=0.0, l2=l2, max_iter=self.max_iter, tol=2e-4, learning_rate=self.online_rate
        )


@dataclass(frozen=True)
class LRParams(SparseLinearParams):
    """The parameters of LR."""

    GRID: ClassVar[Grid] = {"l1": (0.1, 1.0)}
    l21: float = parameter(0.0, solver="online")
    """MLR's penalty on a feature's row of weights. With one weight a row, it adds to `l1`."""


class FittedLR(NamedTuple):
    """A fitted LR, and the ridge that it was fitted at."""

    model: MLRModel
    weights: Floats
    """The solver's rows: two of intercepts, and then one a feature."""
    l2: float


class LRLearner(OnlineLearner):
    """Fits logistic regression with either solver. Positions enter only as a bias factor."""

    Params = LRParams
    INPUTS = "sparse"
    IS_DISTRIBUTED = True
    HASH_BITS = 22

    def fit(self, train: Dataset, valid: Dataset | None, params: LRParams, runtime: Runtime) -> FitResult:
        """Let validation choose the ridge."""
        lr = shared_lr(train, valid, params, runtime, with_bias=True)
        return FitResult(replace(lr.model, steps=params.solver_settings(lr.l2).steps), {"l2": lr.l2})

    def refit(self, data: Dataset, previous: FitResult, params: LRParams, runtime: Runtime) -> FittedModel:
        """Keep the ridge."""
        return self.fit(data, None, replace(params, l2=previous.choices["l2"]), runtime).model

    def untrained(self, n_features: int, params: LRParams, runtime: Runtime) -> MLRModel:
        """Return a model with all weights at zero."""
        steps = replace(params.solver_settings(l2=0.0), l21=params.l21).steps
        return MLRModel.untrained(runtime.structure.head(0), n_features, steps, runtime.seed)


def fit_lr(
    train: Dataset, valid: Dataset | None, params: SparseLinearParams, structure: Structure, runtime: Runtime
) -> FittedLR:
    """Fit LR. Unless the ridge is given, weaken it, or else strengthen it, for as long as that helps on `valid`."""
    warm_start = None

    @cache
    def fit_at(l2: float) -> FittedLR:
        nonlocal warm_start
        settings = params.solver_settings(l2)
        model, result = fit_mlr(train, settings, structure, runtime.seed, runtime.executor, start=warm_start)
        warm_start = result.weights
        return FittedLR(model=model, weights=result.weights, l2=float(l2))

    def loss(lr: FittedLR) -> float:
        return validation_loss(lr.model, valid, runtime)

    if params.l2 is not None:
        return fit_at(params.l2)
    best = search_path(_WEAKER_L2, fit_at, loss)
    return search_path(_STRONGER_L2, fit_at, loss) if best.l2 == _FIRST_L2 else best


def shared_lr(
    train: Dataset, valid: Dataset | None, params: SparseLinearParams, runtime: Runtime, *, with_bias: bool
) -> FittedLR:
    """Return `fit_lr` of the plain features, fitted once for all the learners that ask for the same."""
    bias = runtime.structure.bias if with_bias else None
    key = ("lr", bias is not None, params.l1, params.l2, params.max_iter)
    if key not in runtime.cache:
        runtime.cache[key] = fit_lr(train, valid, params, Structure(bias=bias), runtime)
    lr: FittedLR = runtime.cache[key]
    return lr


def search_path(values: Sequence[float], fit: Callable[[float], Result], loss: Callable[[Result], float]) -> Result:
    """Fit at each value in turn, and return the last fit before the loss stops falling."""
    best = fit(values[0])
    if len(values) == 1:
        return best
    least = loss(best)
    for value in values[1:]:
        candidate = fit(value)
        candidate_loss = loss(candidate)
        if candidate_loss >= least:
            break
        best, least = candidate, candidate_loss
    return best


def validation_loss(model: FittedModel, valid: Dataset | None, runtime: Runtime) -> float:
    """Return the model's log loss on the validation rows, which every search must have."""
    assert valid is not None
    return valid.loss(model.decision_function(valid, runtime.executor))
