"""The table learner: fit some learners, blend and calibrate them on validation rows, then refit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from propense.arrays import Floats
from propense.metrics.measures import sigmoid
from propense.models.sample import Sample
from propense.progress import step
from propense.training import sparse_recipes
from propense.training.calibration import CALIBRATIONS, fit_shift
from propense.training.context import Context, Fit
from propense.training.dense_recipe import boosted
from propense.training.predictor import Member, Predictor

DENSE_RECIPES = ("linear and trees", "linear", "trees")
_RECIPES: Mapping[str, Callable[[Context, Sample, Sample | None, Fit | None], Fit]] = {
    "linear and trees": boosted,
    "linear": partial(boosted, trees=False),
    "trees": partial(boosted, linear=False),
    "lr": sparse_recipes.lr,
    "fm": sparse_recipes.fm,
    "gbdt-lr": sparse_recipes.gbdt_lr,
    "mlr": sparse_recipes.mlr,
}
_EVENNESS = 2.0
"""How hard the shares are pulled towards being equal, against the summed validation loss."""
_LEAST_SHARE = 0.03


@dataclass(frozen=True)
class Chosen:
    """The predictor that the test grades, and what the refit needs to make it again."""

    predictor: Predictor
    fits: Mapping[str, Fit]


def fit(context: Context, names: Sequence[str], train: Sample, valid: Sample) -> Chosen:
    """Learn from `train`. Every choice comes from `valid`."""
    fits = []
    for name in names:
        step(f"Fitting {name} on {len(train):,} rows")
        fits.append(_RECIPES[name](context, train, valid, None))
    predictor, kept = blend(context, [fit.member for fit in fits], valid)
    return Chosen(predictor, {names[at]: fits[at] for at in kept})


def blend(context: Context, members: Sequence[Member], valid: Sample) -> tuple[Predictor, list[int]]:
    """The calibrated blend of the members that help, and which those are."""
    z = np.array([member.log_odds(valid, context.executor) for member in members])
    # Each is judged at the right level, since the calibration will correct that.
    shares = _shares(np.array([own + fit_shift(valid.y, own, valid.weights) for own in z]), valid)
    kept = np.flatnonzero(shares >= _LEAST_SHARE).tolist()
    shares = shares[kept] / shares[kept].sum()
    calibration = CALIBRATIONS[context.learner.calibration](
        valid.y, (shares[:, None] * z[kept]).sum(axis=0), valid.weights
    )
    return Predictor(tuple(members[at] for at in kept), tuple(shares.tolist()), calibration), kept


def _shares(z: Floats, valid: Sample) -> Floats:
    """Shares that sum to 1, by coordinate descent on a quadratic model of the loss that is renewed a few times."""
    shares = np.full(len(z), 1 / len(z))
    for _ in range(3 * (len(z) > 1)):
        p = sigmoid((shares[:, None] * z).sum(axis=0))
        gradient = np.einsum("mn,n->m", z, valid.weights * (p - valid.y)) + 2 * _EVENNESS * shares
        hessian = np.einsum("mn,kn->mk", z * (valid.weights * p * (1 - p)), z) + 2 * _EVENNESS * np.eye(len(z))
        for _ in range(50):
            giver, taker = np.argmax(np.where(shares > 0, gradient, -np.inf)), np.argmin(gradient)
            curvature = hessian[giver, giver] + hessian[taker, taker] - 2 * hessian[giver, taker]
            moved = min((gradient[giver] - gradient[taker]) / max(curvature, 1e-12), shares[giver])
            shares[giver], shares[taker] = shares[giver] - moved, shares[taker] + moved * (giver != taker)
            gradient += moved * (hessian[taker] - hessian[giver])
    return shares


def refit(context: Context, chosen: Chosen, sample: Sample) -> tuple[Predictor, Floats]:
    """Learn from all of `sample` with the choices made. Also gives the log-odds of its rows.

    The calibration's intercept is set anew: it corrected drift that this sample now holds.
    """
    members = []
    for name, before in chosen.fits.items():
        step(f"Refitting {name} on {len(sample):,} rows")
        members.append(_RECIPES[name](context, sample, None, before).member)
    predictor = Predictor(tuple(members), chosen.predictor.shares, chosen.predictor.calibration)
    z = predictor.log_odds(sample, context.executor)
    shift = fit_shift(sample.y, z, sample.weights)
    return predictor.shifted(shift), z + shift
