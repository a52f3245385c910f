"""For numeric targets: how much a user is expected to do or spend, given that they come back."""

from dataclasses import dataclass, replace

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners import lightgbm_trees as boosting
from propense.learners.attributions import Attributions, FeatureGroups, attributions
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.gbdt import GBDTModel
from propense.learners.linear import LinearModel
from propense.training.context import FitContext


@dataclass(frozen=True)
class ConditionalMeanModel:
    """Least squares on a few features in the target's own unit, and trees on all features that correct it."""

    model: GBDTModel
    in_units: Ints
    """Those features. They arrive as signed logarithms."""
    least: float

    def __post_init__(self) -> None:
        if (self.in_units >= len(self.model.linear.coef)).any():
            raise ValueError("the size reads a feature that does not exist")

    def __call__(self, x: Floats, executor: Executor) -> Floats:
        """For ``(n_features, n_rows)``."""
        return np.maximum(
            self.model.decision_function(ModelInputs(_with_units(x, self.in_units)), executor), self.least
        )

    def attributions(self, x: Floats, topics: FeatureGroups) -> Attributions:
        """What each topic adds to the size."""
        parts = attributions(self.model, ModelInputs(_with_units(x, self.in_units)), topics)
        sizes = np.maximum(parts.base + parts.values.sum(axis=1), self.least)
        return parts.through(max(parts.base, self.least), sizes)


def _with_units(x: Floats, in_units: Ints) -> Floats:
    x = x.copy()
    x[in_units] = np.sign(x[in_units]) * np.expm1(np.abs(x[in_units]))
    return x


def fit_conditional_mean(
    context: FitContext, sample: Dataset, in_units: Ints, valid: Dataset | None, before: ConditionalMeanModel | None
) -> ConditionalMeanModel:
    """From rows of users who came back, labelled with their totals. `valid` or `before` gives the number of trees.

    Errors grow with a user's size, so each row is weighted by one over it. Else a few whales would decide everything.
    """
    from scipy.optimize import nnls

    typical = float(np.median(np.abs(sample.y))) or float(np.abs(sample.y).mean()) or 1.0

    def prepared(own: Dataset) -> Dataset:
        x = _with_units(own.x, in_units)
        return Dataset(x, y=own.y, weights=own.weights * 2 * typical / (np.abs(x[in_units]).mean(axis=0) + typical))

    sample, n_features = prepared(sample), len(sample.x)
    coef, centre = np.zeros(n_features), np.zeros(n_features)
    x = sample.x[in_units].astype(np.float64)
    centre[in_units], mean = np.average(x, 1, sample.weights), float(np.average(sample.y, weights=sample.weights))
    if context.learner.model != "gbdt":
        root = np.sqrt(sample.weights)
        coef[in_units] = nnls(((x - centre[in_units, None]) * root).T, (sample.y - mean) * root, maxiter=1000)[0]
    linear = LinearModel(coef, centre, np.full(n_features, -1e30), np.full(n_features, 1e30), mean)

    trees = boosting.to_arrays([])
    most = len(before.model.trees) if before else context.get("max_trees", 500) * (context.learner.model != "lr")
    if most and len(sample) >= 20 and (before or valid):
        watched = None if before or not valid else prepared(valid)
        # In units of the typical total, so that LightGBM's tolerances hold whatever the currency.
        learning, *judging = (
            (replace(own, y=own.y / typical), linear.log_odds(own.x) / typical) for own in (sample, watched) if own
        )
        parameters: dict[str, float | str] = {"objective": "regression", **context.learner.tree_parameters}
        trees = boosting.grow_trees(
            learning, next(iter(judging), None), most, parameters, context.learner.seed, context.executor.threads
        )
        trees = replace(trees, values=trees.values * typical)
    return ConditionalMeanModel(GBDTModel(linear, trees), in_units, 0.0 if mean >= 0 else -1e30)
