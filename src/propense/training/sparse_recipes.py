"""Fitting LR, FM, GBDT+LR and MLR: with validation rows to make the choices, or with choices made `before`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from propense.learners.dataset import Dataset
from propense.learners.fm.fit import FMSettings, fit_fm
from propense.learners.gbdt_lr import GBDTLRModel, grow_leaves
from propense.learners.mlr.fit import MLRSettings, Structure, fit_mlr
from propense.learners.narrowing import Narrowed
from propense.training.context import FitContext, FitResult, Ridge
from propense.training.ensemble import FittedModel

Result = TypeVar("Result")


def _walk(values: Sequence[float], attempt: Callable[[float], tuple[float, Result]]) -> tuple[float, Result]:
    """The value with the least validation loss, and its result. Stops at the first that is worse."""
    best, (least, result) = values[0], attempt(values[0])
    for value in values[1:]:
        loss, other = attempt(value)
        if loss >= least:
            break
        best, least, result = value, loss, other
    return best, result


def _ridge_lr(
    context: FitContext, sample: Dataset, valid: Dataset | None, before: FitResult | None, structure: Structure
) -> Ridge:
    """LR at a ridge that weakens, or else grows, for as long as that helps. Each fit starts from the one before."""
    start = None

    @cache
    def attempt(l2: float) -> tuple[float, Ridge]:
        nonlocal start
        l1 = context.get("l1", 0.0) if context.learner.model in ("lr", "gbdt-lr") else 0.0
        settings = MLRSettings(0, l1, 0.0, l2, max_iter=100, tol=2e-4, learning_rate=context.get("online_rate", None))
        model, descent = fit_mlr(sample, settings, structure, context.learner.seed, context.executor, start=start)
        start = descent.weights
        return _loss(model, valid, context), Ridge(model, descent.weights, float(l2))

    weaker = [before.choices["l2"]] if before else context.candidates("l2", [81 / 3**power for power in range(7)])
    best, ridge = _walk(weaker, attempt)
    return _walk([81, 243, 729, 2187], attempt)[1] if best == 81 and len(weaker) > 1 else ridge


def _shared_lr(
    context: FitContext, sample: Dataset, valid: Dataset | None, before: FitResult | None, *, bias: bool
) -> Ridge:
    """`_ridge_lr` on the plain features, fitted once for all the learners that start from it."""
    structure = Structure(bias=context.structure.bias if bias else None)
    key = structure.bias is not None
    if key not in context.ridges:
        context.ridges[key] = _ridge_lr(context, sample, valid, before, structure)
    return context.ridges[key]


def _loss(member: FittedModel, valid: Dataset | None, context: FitContext) -> float:
    return 0.0 if valid is None else valid.loss(member.decision_function(valid, context.executor))


def lr(context: FitContext, sample: Dataset, valid: Dataset | None, before: FitResult | None) -> FitResult:
    """Logistic regression on the sparse features."""
    ridge = _shared_lr(context, sample, valid, before, bias=True)
    return FitResult(ridge.model, {"l2": ridge.l2})


def gbdt_lr(context: FitContext, sample: Dataset, valid: Dataset | None, before: FitResult | None) -> FitResult:
    """Trees' leaves beside the sparse features."""
    learner, executor = context.learner, context.executor
    leaves, extended = grow_leaves(
        sample, context.get("max_trees", 50), learner.tree_parameters, learner.seed, executor
    )
    watched = valid and replace(valid, sparse=leaves.extend(valid.design, executor))
    ridge = _ridge_lr(context, extended, watched, before, Structure())
    return FitResult(GBDTLRModel(leaves, ridge.model), {"l2": ridge.l2})


def fm(context: FitContext, sample: Dataset, valid: Dataset | None, before: FitResult | None) -> FitResult:
    """It starts from LR and keeps its ridge on the weights. Validation chooses the factors' ridge, and when to stop."""
    ridge = _shared_lr(context, sample, valid, before, bias=False)
    most = int(before.choices["iterations"] if before else context.get("max_iter", 100))
    narrow = Narrowed.of(context, sample, valid, ridge)
    linear, seed = np.delete(narrow.linear[:, 0], 1), context.learner.seed

    def attempt(factor_l2: float) -> tuple[float, FitResult]:
        rate = context.get("online_rate", 0.05)
        settings = FMSettings(context.get("n_factors", 16), ridge.l2, factor_l2, most, learning_rate=rate)
        model, descent = fit_fm(narrow.sample, settings, seed, context.executor, narrow.valid, linear)
        choices = {"l2": ridge.l2, "factor_l2": factor_l2, "iterations": descent.iterations}
        return _loss(model, narrow.valid, context), FitResult(narrow.widened(model), choices, descent.validation_curve)

    grid = context.candidates("factor_l2", [min(ridge.l2, 3) * times for times in (16, 5, 1.5)])
    return _walk([before.choices["factor_l2"]] if before else grid, attempt)[1]


def mlr(context: FitContext, sample: Dataset, valid: Dataset | None, before: FitResult | None) -> FitResult:
    """By default the cascade's LR reads every feature, so that regions need only learn how they differ from it."""
    structure, get = context.structure, context.get
    ridge = _shared_lr(context, sample, valid, before, bias=True)
    is_shared = get("shared", structure.gates is None)
    linear, narrow = ridge.weights if structure.gates is None else None, None
    if is_shared and linear is not None:
        narrow = Narrowed.of(context, sample, valid, ridge)
        sample, valid, structure, linear = narrow.sample, narrow.valid, narrow.structure, narrow.linear
    if is_shared:
        structure = replace(structure, cascade=np.ones(sample.design.n_features, bool))
    n_regions, n_starts = get("n_regions", 12), get("n_starts", 1)

    def attempt(l21: float) -> tuple[float, FitResult]:
        settings = MLRSettings(
            n_regions,
            l1=get("l1", 0.02),
            l21=l21,
            l2=0.3 * min(ridge.l2, 3) if is_shared else ridge.l2 / n_regions,
            cascade_l2=ridge.l2,
            max_iter=int(before.choices["iterations"] if before else get("max_iter", 150)),
            tol=1e-5,
            n_starts=n_starts,
            warm_up=0 if n_starts == 1 else 5,  # The first iterations are often the best ones, so validation sees them.
            pretrain=bool(get("pretrain", False)),
            learning_rate=get("online_rate", None),
            pretrain_iter=int(before.choices["pretraining"]) if before else None,
        )
        model, descent = fit_mlr(
            sample, settings, structure, context.learner.seed, context.executor, valid, linear=linear
        )
        choices = {"l2": ridge.l2, "l21": l21, "iterations": descent.iterations, "pretraining": descent.pretraining}
        return _loss(model, valid, context), FitResult(
            narrow.widened(model) if narrow else model, choices, descent.validation_curve
        )

    # The stronger keeps rare IDs out of the regions, and the weaker suits tables that have few.
    return _walk([before.choices["l21"]] if before else context.candidates("l21", [3.0, 0.5]), attempt)[1]
