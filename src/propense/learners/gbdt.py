"""Gradient-boosted trees on dense features, a linear model on them, or the linear model with trees that correct it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.learners.attributions import Attributions, FeatureGroups, linear_contributions, tree_attributions
from propense.learners.dataset import Dataset, ModelInputs, sampling_rates
from propense.learners.lightgbm_trees import BoostingParams, flatten_trees, grow_trees
from propense.learners.linear import LinearModel, fit_linear
from propense.learners.params import Grid, Params, parameter
from propense.learners.platt import fit_line, fit_shift
from propense.learners.protocol import FitResult, InputForm, Learner, StagedModel
from propense.learners.runtime import Runtime
from propense.learners.trees import TreeEnsemble
from propense.metrics.losses import sigmoid

_MIN_SUBSAMPLED_ROWS = 40_000
"""Trees that correct a linear model learn from half of the rows, but from no fewer than these."""


@dataclass(frozen=True)
class GBDTParams(BoostingParams):
    """The parameters of boosted trees."""

    GRID: ClassVar[Grid] = {
        "num_leaves": (8, 32, 96),
        "max_depth": (3, 5, 12),
        "learning_rate": (0.03, 0.2),
        "bagging_fraction": (0.5, 0.8),
        "min_data_in_leaf": (5, 40, 400),
        "lambda_l2": (1.0, 300.0),
    }
    max_trees: int = parameter(500, minimum=1)
    """Where early stopping ends at the latest."""


@dataclass(frozen=True)
class LinearParams(Params):
    """The parameters of logistic regression on dense features."""

    GRID: ClassVar[Grid] = {"l2": (1.0, 10.0, 1000.0)}
    l2: float = 100.0
    """The ridge on the weights of standardised features."""

    @classmethod
    def select_task_defaults(cls, defaults: Mapping[str, float]) -> Mapping[str, float]:
        """Take `l2` from a task's ``dense_l2``, which is named apart from the ridge of sparse features."""
        return {"l2": defaults["dense_l2"], **defaults} if "dense_l2" in defaults else defaults


@dataclass(frozen=True)
class LinearAndTreesParams(GBDTParams, LinearParams):
    """The parameters of both parts. Only those of the trees are tuned."""


@dataclass(frozen=True)
class GBDTModel(StagedModel):
    """``linear(x) + trees(x)``. Either part may be a constant."""

    KIND: ClassVar[str] = "boosted"
    INPUTS: ClassVar[InputForm] = "dense"
    linear: LinearModel
    trees: TreeEnsemble

    def __post_init__(self) -> None:
        if (self.trees.features >= len(self.linear.coef)).any():
            raise ValueError("the trees read a feature that does not exist")

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's log-odds."""
        return inputs.by_chunks(
            lambda x: self.linear.log_odds(x) + self.trees.log_odds(x), len(self.linear.coef), executor
        )

    def staged(self, x: Floats) -> Floats:
        """Return the log-odds with 0, 1, 2, ... trees, ``(n_rows, n_trees + 1)``."""
        return self.linear.log_odds(x)[:, None] + np.pad(self.trees.staged(x), ((0, 0), (1, 0)))

    def attributions(self, inputs: ModelInputs, groups: FeatureGroups) -> Attributions:
        """Add the trees' path contributions to the linear model's terms."""
        x = np.ascontiguousarray(inputs.x)
        base, values = tree_attributions(self.trees, x, groups.dense, groups.size)
        return Attributions(self.linear.intercept + base, values + linear_contributions(self.linear, x, groups))

    def describe(self) -> str:
        """Name the parts that are not constant."""
        phrases = []
        if self.linear.coef.any():
            phrases.append(f"a linear model on {len(self.linear.coef)} features")
        if len(self.trees):
            phrases.append(counted(len(self.trees), "tree"))
        return " and ".join(phrases) or "a constant"


class GBDTLearner(Learner):
    """Boosts trees from the overall rate."""

    Params = GBDTParams
    INPUTS = "dense"

    def fit(self, train: Dataset, valid: Dataset, params: GBDTParams, runtime: Runtime) -> FitResult:
        """Let validation choose the number of trees."""
        start = _constant(train)
        stopping = (valid, start.log_odds(valid.x))
        trees = _boost((train, start.log_odds(train.x)), stopping, params.max_trees, params, runtime)
        return FitResult(GBDTModel(start, trees), {"trees": len(trees)})

    def refit(self, data: Dataset, previous: FitResult, params: GBDTParams, runtime: Runtime) -> GBDTModel:
        """Grow as many trees as before."""
        start = _constant(data)
        n_trees = int(previous.choices["trees"])
        return GBDTModel(start, _boost((data, start.log_odds(data.x)), None, n_trees, params, runtime))


class LinearLearner(Learner):
    """Fits logistic regression to dense features."""

    Params = LinearParams
    INPUTS = "dense"

    def fit(self, train: Dataset, valid: Dataset, params: LinearParams, runtime: Runtime) -> FitResult:
        """Fit to `train`. There is nothing for validation to choose."""
        return FitResult(GBDTModel(fit_linear(train, params.l2, runtime.executor), flatten_trees([])))

    def refit(self, data: Dataset, previous: FitResult, params: LinearParams, runtime: Runtime) -> GBDTModel:
        """Start from the previous weights."""
        return GBDTModel(_refit_linear(data, previous, params, runtime), flatten_trees([]))


class LinearAndTreesLearner(Learner):
    """Fits a linear model, shrinks it, and boosts trees from there."""

    Params = LinearAndTreesParams
    INPUTS = "dense"

    def fit(self, train: Dataset, valid: Dataset, params: LinearAndTreesParams, runtime: Runtime) -> FitResult:
        """Let validation choose the linear model's share and the number of trees."""
        linear = fit_linear(train, params.l2, runtime.executor)
        slope, _ = fit_line(valid.y, linear.log_odds(valid.x), valid.weights, slope_spread=0.1, intercept_spread=1.0)
        share = min(slope, 1.0)
        start = linear.shrunk(share, train.base_log_odds)
        # A change of level between the periods is the calibration's to correct, and must not steer the stopping.
        z = start.log_odds(valid.x)
        stopping = (valid, z + fit_shift(valid.y, z, valid.weights))
        trees = _boost(_informative_rows(train, start, runtime.seed), stopping, params.max_trees, params, runtime)
        return FitResult(GBDTModel(start, trees), {"share": share, "trees": len(trees)})

    def refit(self, data: Dataset, previous: FitResult, params: LinearAndTreesParams, runtime: Runtime) -> GBDTModel:
        """Keep the share and the number of trees."""
        start = _refit_linear(data, previous, params, runtime).shrunk(previous.choices["share"], data.base_log_odds)
        n_trees = int(previous.choices["trees"])
        return GBDTModel(start, _boost(_informative_rows(data, start, runtime.seed), None, n_trees, params, runtime))


def _constant(data: Dataset) -> LinearModel:
    return LinearModel.constant(len(data.x), data.base_log_odds)


def _refit_linear(data: Dataset, previous: FitResult, params: LinearParams, runtime: Runtime) -> LinearModel:
    """Fit the linear model, from the previous weights unless a new encoding has changed the number of features."""
    assert isinstance(previous.model, GBDTModel)
    linear = previous.model.linear
    return fit_linear(data, params.l2, runtime.executor, linear if len(linear.coef) == len(data.x) else None)


def _boost(
    train: tuple[Dataset, Floats],
    valid: tuple[Dataset, Floats] | None,
    max_trees: int,
    params: GBDTParams,
    runtime: Runtime,
) -> TreeEnsemble:
    """Grow trees from each set's starting log-odds, or none if the rows have one label."""
    y = train[0].y
    if not max_trees or y.min() == y.max():
        return flatten_trees([])
    return grow_trees(train, valid, max_trees, params.for_lightgbm(), runtime.seed, runtime.executor.threads)


def _informative_rows(data: Dataset, start: LinearModel, seed: int) -> tuple[Dataset, Floats]:
    """Draw reweighted rows, mostly those that `start` is unsure or wrong about, and return them with its log-odds."""
    z = start.log_odds(data.x)
    if len(data) <= _MIN_SUBSAMPLED_ROWS:
        return data, z
    p = sigmoid(z)
    importance = data.weights * (np.abs(data.y - p) + np.sqrt(p * (1 - p)) / 2 + 0.01)
    rates = sampling_rates(importance, 1.0, max(len(data) // 2, _MIN_SUBSAMPLED_ROWS))
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(rates)) < rates)
    return replace(data, sparse=None, weights=data.weights / rates).take(rows), z[rows]
