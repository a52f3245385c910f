"""Fitting a linear model and trees: with validation rows to make the choices, or with choices made `before`."""

from dataclasses import replace

import numpy as np

from propense.arrays import Floats
from propense.metrics.measures import sigmoid
from propense.models import boosting
from propense.models.boosted import Boosted
from propense.models.linear import Linear, fit_linear
from propense.models.sample import Sample, sampling_rates
from propense.training.calibration import fit_line, fit_shift
from propense.training.context import Context, Fit

_FEWEST_TREE_ROWS = 40_000


def boosted(
    context: Context,
    sample: Sample,
    valid: Sample | None,
    before: Fit | None,
    *,
    linear: bool = True,
    trees: bool = True,
) -> Fit:
    """A linear model at the share that validation gives it, and trees that start from it."""
    zeros, share = np.zeros(len(sample.x)), before.choices["share"] if before else 1.0
    start = Linear(zeros, zeros, zeros, zeros, sample.base_log_odds)
    if linear:
        warm = before.member.linear if before and isinstance(before.member, Boosted) else None
        warm = warm if warm and len(warm.coef) == len(zeros) else None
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
    return Fit(Boosted(start, grown), {"share": share, "trees": len(grown)})


def _informative_rows(sample: Sample, z: Floats, seed: int) -> tuple[Sample, Floats]:
    """Half of the rows, reweighted: mostly those that the linear model is unsure or wrong about."""
    p = sigmoid(z)
    wanted = sample.weights * (np.abs(sample.y - p) + np.sqrt(p * (1 - p)) / 2 + 0.01)
    rates = sampling_rates(wanted, 1.0, max(len(sample) // 2, _FEWEST_TREE_ROWS))
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(rates)) < rates)
    return replace(sample, sparse=None, weights=sample.weights / rates).take(rows), z[rows]
