"""For numeric targets: how much a user is expected to do or spend, given that they come back."""

from dataclasses import dataclass, replace

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners.attributions import Attributions, FeatureGroups
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.gbdt import GBDTModel, GBDTParams
from propense.learners.lightgbm_trees import flatten_trees, grow_trees
from propense.learners.linear import LinearModel
from propense.learners.params import ParameterSpec
from propense.training.config import LearnerConfig, TaskLearners
from propense.training.context import FitContext
from propense.training.dense import DENSE_LEARNERS

_UNBOUNDED = 1e30
"""Stands for infinity, which a model file cannot hold."""
_MIN_TREE_ROWS = 20


class _NumericTargetLearners(TaskLearners):
    def task_parameters(self, config: LearnerConfig) -> list[ParameterSpec]:
        return list(GBDTParams.specs().values()) if _has_trees(config) else []


NUMERIC_TARGET_LEARNERS = _NumericTargetLearners(variants=DENSE_LEARNERS.variants, unused=DENSE_LEARNERS.unused)
"""The learners of dense features, beside which the conditional mean's trees read the parameters of boosting."""


@dataclass(frozen=True)
class ConditionalMeanModel:
    """Least squares on a few features in the target's own unit, and trees on all features that correct it."""

    model: GBDTModel
    unit_features: Ints
    """The indices of those few features. They arrive as signed logarithms."""
    lower_bound: float
    """The smallest value that is predicted."""

    def __post_init__(self) -> None:
        if self.unit_features.ndim != 1 or (self.unit_features >= len(self.model.linear.coef)).any():
            raise ValueError("the size reads a feature that does not exist")

    def __call__(self, x: Floats, executor: Executor) -> Floats:
        """Return each row's conditional mean, from ``(n_features, n_rows)``."""
        inputs = ModelInputs(_with_units(x, self.unit_features))
        return np.maximum(self.model.decision_function(inputs, executor), self.lower_bound)

    def attributions(self, x: Floats, groups: FeatureGroups) -> Attributions:
        """Return what each group of features adds to the conditional mean."""
        unbounded = self.model.attributions(ModelInputs(_with_units(x, self.unit_features)), groups)
        return unbounded.rescaled(
            max(unbounded.base, self.lower_bound), np.maximum(unbounded.results, self.lower_bound)
        )


def fit_conditional_mean(
    context: FitContext, train: Dataset, in_units: Ints, valid: Dataset | None, previous: ConditionalMeanModel | None
) -> ConditionalMeanModel:
    """Fit the mean total of users who come back.

    Errors grow with a user's size, so each row is weighted by one over it. Else a few whales would decide everything.

    Args:
        context: Where its learner is trees alone or a linear model alone, so is this model.
        train: The rows of users who came back, labelled with their totals.
        in_units: The indices of the features that are in the target's unit.
        valid: Rows like `train`, on which the number of trees is chosen.
        previous: An earlier fit, whose number of trees is kept.
    """
    typical = float(np.median(np.abs(train.y))) or float(np.abs(train.y).mean()) or 1.0

    def reweighted(data: Dataset) -> Dataset:
        x = _with_units(data.x, in_units)
        return Dataset(x, y=data.y, weights=data.weights * 2 * typical / (np.abs(x[in_units]).mean(axis=0) + typical))

    train = reweighted(train)
    linear = _fit_least_squares(train, in_units, is_constant=not _has_linear(context.config))

    def rescaled(data: Dataset) -> tuple[Dataset, Floats]:
        """Return totals and starts in units of the typical total, so that LightGBM's tolerances suit any currency."""
        return replace(data, y=data.y / typical), linear.log_odds(data.x) / typical

    params = GBDTParams.of(context.config.parameters)
    n_trees = 0
    if previous:
        n_trees = len(previous.model.trees)
    elif valid and _has_trees(context.config):
        n_trees = params.max_trees
    trees = flatten_trees([])
    if n_trees and len(train) >= _MIN_TREE_ROWS:
        stopping = rescaled(reweighted(valid)) if valid and not previous else None
        settings: dict[str, float | str] = {"objective": "regression", **params.for_lightgbm()}
        trees = grow_trees(rescaled(train), stopping, n_trees, settings, context.config.seed, context.executor.threads)
        trees = replace(trees, values=trees.values * typical)
    least = 0.0 if linear.intercept >= 0 else -_UNBOUNDED
    return ConditionalMeanModel(model=GBDTModel(linear, trees), unit_features=in_units, lower_bound=least)


def _has_trees(config: LearnerConfig) -> bool:
    return DENSE_LEARNERS.learner_names(config) != ("linear",)


def _has_linear(config: LearnerConfig) -> bool:
    return DENSE_LEARNERS.learner_names(config) != ("trees",)


def _fit_least_squares(train: Dataset, in_units: Ints, *, is_constant: bool) -> LinearModel:
    """Fit non-negative weights on the features `unit_features`, about the weighted mean."""
    from scipy.optimize import nnls

    n_features = len(train.x)
    x = train.x[in_units].astype(np.float64)
    mean = float(np.average(train.y, weights=train.weights))
    centre = np.zeros(n_features)
    centre[in_units] = np.average(x, 1, train.weights)
    coef = np.zeros(n_features)
    if not is_constant:
        root = np.sqrt(train.weights)
        coef[in_units] = nnls(((x - centre[in_units, None]) * root).T, (train.y - mean) * root, maxiter=1000)[0]
    bound = np.full(n_features, _UNBOUNDED)
    return LinearModel(coef=coef, centre=centre, low=-bound, high=bound, intercept=mean)


def _with_units(x: Floats, in_units: Ints) -> Floats:
    """Return a copy of `x` in which the signed logarithm of the features `unit_features` is undone."""
    x = x.copy()
    x[in_units] = np.sign(x[in_units]) * np.expm1(np.abs(x[in_units]))
    return x
