"""Fit some learners, blend and calibrate them on validation rows, and then refit them on all rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.core.progress import step
from propense.learners.dataset import Dataset
from propense.learners.linear import fit_linear
from propense.learners.platt import fit_shift
from propense.learners.protocol import FitResult, FittedModel
from propense.learners.registry import get_learner
from propense.metrics.losses import sigmoid
from propense.training.calibration import CALIBRATIONS
from propense.training.context import FitContext
from propense.training.ensemble import CalibratedEnsemble
from propense.training.tuning import Trial, tune

Result = TypeVar("Result")

_SHARE_L2 = 2.0
"""How hard the shares are pulled towards being equal, against the summed validation loss."""
_MIN_SHARE = 0.03
"""A member with a smaller share is dropped."""
_STACK_L2 = 10.0
_NEWTON_STEPS = 3
_COORDINATE_STEPS = 50


@dataclass(frozen=True)
class EnsembleFit:
    """The ensemble that is evaluated on the test rows, and what the refit needs to make it again."""

    ensemble: CalibratedEnsemble
    fits: Mapping[str, FitResult]
    """The fit of each member, by its learner's name."""
    trials: tuple[Trial, ...]


def fit(context: FitContext, names: Sequence[str], train: Dataset, valid: Dataset) -> EnsembleFit:
    """Fit the learners `names` to `train`, and blend them. Every choice comes from `valid`."""

    def fit_learner(name: str, context: FitContext) -> tuple[FitResult, list[Trial]]:
        step(f"Fitting {name} on {len(train):,} rows")
        result = get_learner(name).fit(train, valid, context.params(name), context.runtime)
        return tune(name, result, context, train, valid) if context.config.tune else (result, [])

    results, trials = zip(*_map_learners(fit_learner, names, context), strict=True)
    ensemble, kept = blend(context, [result.model for result in results], valid)
    fits = {names[index]: results[index] for index in kept}
    return EnsembleFit(ensemble=ensemble, fits=fits, trials=tuple(chain(*trials)))


def refit(context: FitContext, previous: EnsembleFit, data: Dataset) -> tuple[CalibratedEnsemble, Floats]:
    """Learn from all of `data` with the choices of `previous`. Return the ensemble, and its log-odds of those rows.

    The calibration's intercept is set anew: it corrected drift that `data` now holds.
    """

    def refit_learner(name: str, context: FitContext) -> FittedModel:
        step(f"Refitting {name} on {len(data):,} rows")
        result = previous.fits[name]
        return get_learner(name).refit(data, result, context.params(name, result.tuned), context.runtime)

    ensemble = replace(previous.ensemble, members=tuple(_map_learners(refit_learner, list(previous.fits), context)))
    z = ensemble.decision_function(data, context.executor)
    shift = fit_shift(*data.allgather(data.y, z, data.weights))
    return ensemble.shifted(shift), z + shift


def _map_learners(work: Callable[[str, FitContext], Result], names: Sequence[str], context: FitContext) -> list[Result]:
    """Run dense learners beside the sparse ones, since either kind leaves cores idle between its steps."""
    dense = [name for name in names if get_learner(name).INPUTS == "dense"]
    sparse = [name for name in names if name not in dense]
    if not (dense and sparse) or context.config.tune:  # A search on another thread would outlast Ctrl-C.
        return [work(name, context) for name in names]

    def run_group(group: tuple[list[str], FitContext]) -> dict[str, Result]:
        group_names, group_context = group
        return {name: work(name, group_context) for name in group_names}

    halved = replace(context, executor=Executor(max(context.executor.threads // 2, 1)))
    of_sparse, of_dense = context.executor.map(run_group, [(sparse, context), (dense, halved)])
    results = of_sparse | of_dense
    return [results[name] for name in names]


def blend(context: FitContext, members: Sequence[FittedModel], valid: Dataset) -> tuple[CalibratedEnsemble, list[int]]:
    """Return the calibrated blend of `members`, and the indices of those that are in it.

    ``average`` gives them equal shares, and ``stack`` the weights of an LR on their log-odds. Otherwise the shares are
    positive and sum to 1, and members that do not help are dropped.
    """
    local_z = np.array([member.decision_function(valid, context.executor) for member in members])
    z, y, weights = valid.allgather(local_z, valid.y, valid.weights)
    # Each member is compared at the right level, since the calibration will correct that.
    levelled = np.array([member_z + fit_shift(y, member_z, weights) for member_z in z])
    kept = list(range(len(members)))
    if context.config.model == "average":
        shares = np.full(len(members), 1 / len(members))
    elif context.config.model == "stack":
        stacked = Dataset(levelled.astype(np.float32), y=y, weights=weights)
        shares = fit_linear(stacked, _STACK_L2, context.executor).coef + 1e-9
    else:
        shares = _simplex_shares(levelled, y, weights)
        kept = np.flatnonzero(shares >= _MIN_SHARE).tolist()
        shares = shares[kept] / shares[kept].sum()
    calibration = CALIBRATIONS[context.config.calibration](y, (shares[:, None] * z[kept]).sum(axis=0), weights)
    ensemble = CalibratedEnsemble(
        members=tuple(members[index] for index in kept), shares=tuple(shares.tolist()), calibration=calibration
    )
    return ensemble, kept


def _simplex_shares(z: Floats, y: Floats, weights: Floats) -> Floats:
    """Return shares that sum to 1 and minimise the log loss of blending `z`, ``(n_members, n_rows)``.

    Each Newton step solves its quadratic model by moving share from the member with the highest gradient to the one
    with the lowest, again and again.
    """
    if len(z) == 1:
        return np.ones(1)
    shares = np.full(len(z), 1 / len(z))
    for _ in range(_NEWTON_STEPS):
        p = sigmoid((shares[:, None] * z).sum(axis=0))
        gradient = np.einsum("mn,n->m", z, weights * (p - y)) + 2 * _SHARE_L2 * shares
        hessian = np.einsum("mn,kn->mk", z * (weights * p * (1 - p)), z) + 2 * _SHARE_L2 * np.eye(len(z))
        for _ in range(_COORDINATE_STEPS):
            giver = np.argmax(np.where(shares > 0, gradient, -np.inf))
            taker = np.argmin(gradient)
            if giver == taker:
                break
            curvature = hessian[giver, giver] + hessian[taker, taker] - 2 * hessian[giver, taker]
            moved = min((gradient[giver] - gradient[taker]) / max(curvature, 1e-12), shares[giver])
            shares[giver] -= moved
            shares[taker] += moved
            gradient += moved * (hessian[taker] - hessian[giver])
    return shares
