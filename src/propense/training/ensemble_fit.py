"""The table learner: fit some learners, blend and calibrate them on validation rows, then refit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.core.progress import step
from propense.learners.dataset import Dataset
from propense.learners.linear import fit_linear
from propense.metrics.losses import sigmoid
from propense.training import sparse_recipes
from propense.training.calibration import CALIBRATIONS, fit_shift
from propense.training.context import FitContext, FitResult, Recipe
from propense.training.dense_recipes import boosted, forest, mlp, tree
from propense.training.ensemble import CalibratedEnsemble, FittedModel
from propense.training.tuning import Trial, tune, with_parameters

Result = TypeVar("Result")

DENSE_RECIPES = ("linear and trees", "linear", "trees", "tree", "forest", "mlp")
_RECIPES: Mapping[str, Recipe] = {
    "linear and trees": boosted,
    "linear": partial(boosted, trees=False),
    "trees": partial(boosted, linear=False),
    "tree": tree,
    "forest": forest,
    "mlp": mlp,
    "lr": sparse_recipes.lr,
    "fm": sparse_recipes.fm,
    "gbdt-lr": sparse_recipes.gbdt_lr,
    "mlr": sparse_recipes.mlr,
}
_EVENNESS = 2.0
"""How hard the shares are pulled towards being equal, against the summed validation loss."""
_LEAST_SHARE = 0.03
_STACK_L2 = 10.0


@dataclass(frozen=True)
class EnsembleFit:
    """The predictor that the test grades, and what the refit needs to make it again."""

    ensemble: CalibratedEnsemble
    fits: Mapping[str, FitResult]
    trials: tuple[Trial, ...]


def fit(context: FitContext, names: Sequence[str], train: Dataset, valid: Dataset) -> EnsembleFit:
    """Learn from `train`. Every choice comes from `valid`."""

    def of_recipe(name: str, context: FitContext) -> tuple[FitResult, list[Trial]]:
        step(f"Fitting {name} on {len(train):,} rows")
        own = _RECIPES[name](context, train, valid, None)
        return tune(name, _RECIPES[name], own, context, train, valid) if context.learner.tune else (own, [])

    fits, trials = zip(*_side_by_side(of_recipe, names, context), strict=True)
    predictor, kept = blend(context, [fit.model for fit in fits], valid)
    return EnsembleFit(predictor, {names[at]: fits[at] for at in kept}, tuple(chain(*trials)))


def _side_by_side(work: Callable[[str, FitContext], Result], names: Sequence[str], context: FitContext) -> list[Result]:
    """Dense learners run beside the sparse ones, since either kind leaves cores idle between its steps."""
    dense, sparse = ([name for name in names if (name in DENSE_RECIPES) == own] for own in (True, False))
    if not (dense and sparse) or context.learner.tune:  # A search on another thread would outlast Ctrl-C.
        return [work(name, context) for name in names]
    halved = replace(context, executor=Executor(max(context.executor.threads // 2, 1)))
    done = context.executor.map(
        lambda group: {name: work(name, group[1]) for name in group[0]}, [(sparse, context), (dense, halved)]
    )
    return [(done[0] | done[1])[name] for name in names]


def blend(context: FitContext, members: Sequence[FittedModel], valid: Dataset) -> tuple[CalibratedEnsemble, list[int]]:
    """The calibrated blend, and which members are in it.

    ``average`` gives them equal shares, and ``stack`` the weights of an LR on their log-odds. Otherwise the shares are
    positive and sum to 1, and members that do not help are dropped.
    """
    z, y, weights = valid.allgather(
        np.array([own.decision_function(valid, context.executor) for own in members]), valid.y, valid.weights
    )
    valid = Dataset(y=y, weights=weights)
    # Each is judged at the right level, since the calibration will correct that.
    levelled = np.array([own + fit_shift(valid.y, own, valid.weights) for own in z])
    kept = list(range(len(z)))
    if context.learner.model == "average":
        shares = np.full(len(z), 1 / len(z))
    elif context.learner.model == "stack":
        held_out = Dataset(levelled.astype(np.float32), y=valid.y, weights=valid.weights)
        shares = fit_linear(held_out, _STACK_L2, context.executor).coef + 1e-9
    else:
        shares = _shares(levelled, valid)
        kept = np.flatnonzero(shares >= _LEAST_SHARE).tolist()
        shares = shares[kept] / shares[kept].sum()
    calibration = CALIBRATIONS[context.learner.calibration](
        valid.y, (shares[:, None] * z[kept]).sum(axis=0), valid.weights
    )
    return CalibratedEnsemble(tuple(members[at] for at in kept), tuple(shares.tolist()), calibration), kept


def _shares(z: Floats, valid: Dataset) -> Floats:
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


def refit(context: FitContext, chosen: EnsembleFit, sample: Dataset) -> tuple[CalibratedEnsemble, Floats]:
    """Learn from all of `sample` with the choices made. Also gives the log-odds of its rows.

    The calibration's intercept is set anew: it corrected drift that this sample now holds.
    """

    def of_recipe(name: str, context: FitContext) -> FittedModel:
        step(f"Refitting {name} on {len(sample):,} rows")
        before = chosen.fits[name]
        return _RECIPES[name](with_parameters(context, before.tuned), sample, None, before).model

    members = _side_by_side(of_recipe, list(chosen.fits), context)
    predictor = CalibratedEnsemble(tuple(members), chosen.ensemble.shares, chosen.ensemble.calibration)
    z = predictor.decision_function(sample, context.executor)
    shift = fit_shift(*sample.allgather(sample.y, z, sample.weights))
    return predictor.shifted(shift), z + shift
