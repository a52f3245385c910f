"""Fitting the learners of dense features: with validation rows to make the choices, or with choices made `before`."""

from dataclasses import replace

import numpy as np

from propense.core.arrays import Floats
from propense.learners import lightgbm_trees as boosting
from propense.learners.dataset import Dataset, sampling_rates
from propense.learners.forest import grow_forest, grow_tree
from propense.learners.gbdt import GBDTModel
from propense.learners.linear import LinearModel, fit_linear
from propense.learners.mlp import fit_mlp
from propense.metrics.losses import sigmoid
from propense.training.calibration import fit_line, fit_shift
from propense.training.context import FitContext, FitResult

_FEWEST_TREE_ROWS = 40_000


def boosted(
    context: FitContext,
    sample: Dataset,
    valid: Dataset | None,
    before: FitResult | None,
    *,
    linear: bool = True,
    trees: bool = True,
) -> FitResult:
    """A linear model at the share that validation gives it, and trees that start from it."""
    share = before.choices["share"] if before else 1.0
    start = LinearModel.constant(len(sample.x), sample.base_log_odds)
    if linear:
        warm = before.model.linear if before and isinstance(before.model, GBDTModel) else None
        warm = warm if warm and len(warm.coef) == len(sample.x) else None
        start = fit_linear(sample, context.get("dense_l2", context.get("l2", 100.0)), context.executor, warm)
        if valid is not None and trees:
            share = min(fit_line(valid.y, start.log_odds(valid.x), valid.weights, 0.1, 1.0)[0], 1.0)
        start = start.shrunk(share, sample.base_log_odds)
    most_trees = int(before.choices["trees"] if before else context.get("max_trees", 500)) * trees
    grown = boosting.to_arrays([])
    if most_trees and sample.y.min() < sample.y.max():
        watched, rows = None, (sample, start.log_odds(sample.x))
        if valid is not None:
            # A change of level between the periods is the calibration's to correct, and must not steer the stopping.
            z = start.log_odds(valid.x)
            watched = valid, z + (fit_shift(valid.y, z, valid.weights) if linear else 0)
        if linear and len(sample) > _FEWEST_TREE_ROWS:
            rows = _informative_rows(*rows, context.learner.seed)
        parameters = {name: value for name in boosting.TUNABLE if (value := context.get(name, None)) is not None}
        grown = boosting.grow_trees(
            rows, watched, most_trees, parameters, context.learner.seed, context.executor.threads
        )
    return FitResult(GBDTModel(start, grown), {"share": share, "trees": len(grown)})


def tree(context: FitContext, sample: Dataset, _valid: Dataset | None, _before: FitResult | None) -> FitResult:
    """One shallow tree over the features that make readable rules."""
    learner = context.learner
    grown = grow_tree(sample, context.readable, learner.tree_parameters, learner.seed)
    return FitResult(GBDTModel(LinearModel.constant(len(sample.x), 0.0), grown), {})


def forest(context: FitContext, sample: Dataset, _valid: Dataset | None, _before: FitResult | None) -> FitResult:
    """Deep trees, each on its own draw of the rows."""
    learner, n_trees = context.learner, context.get("max_trees", 100)
    return FitResult(grow_forest(sample, n_trees, learner.tree_parameters, learner.seed, context.executor.threads), {})


def mlp(context: FitContext, sample: Dataset, valid: Dataset | None, before: FitResult | None) -> FitResult:
    """A small neural network. Validation says when to stop."""
    hidden = tuple(filter(None, (context.get("hidden_1", 32), context.get("hidden_2", 16))))
    most = int(before.choices["iterations"] if before else context.get("max_iter", 200))
    network, descent = fit_mlp(sample, hidden, context.get("weight_decay", 0.3), most, context.learner.seed, valid)
    return FitResult(network, {"iterations": descent.iterations}, descent.validation_curve)


def _informative_rows(sample: Dataset, z: Floats, seed: int) -> tuple[Dataset, Floats]:
    """Half of the rows, reweighted: mostly those that the linear model is unsure or wrong about."""
    p = sigmoid(z)
    wanted = sample.weights * (np.abs(sample.y - p) + np.sqrt(p * (1 - p)) / 2 + 0.01)
    rates = sampling_rates(wanted, 1.0, max(len(sample) // 2, _FEWEST_TREE_ROWS))
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(rates)) < rates)
    return replace(sample, sparse=None, weights=sample.weights / rates).take(rows), z[rows]
