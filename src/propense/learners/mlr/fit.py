"""Fits MLR and LR with the batch solver. The estimators and the commands both come here."""

from dataclasses import dataclass, replace

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.learners.mlr.initialisation import initial_weights
from propense.learners.mlr.kernels import Head, Steps
from propense.learners.mlr.model import NO_ROLES, MLRModel, Role, log_odds, weight_roles
from propense.learners.mlr.objective import INTERCEPT_ROWS, MLRObjective
from propense.optim.early_stopping import SolverResult

_GATE_AND_EXPERT = np.uint8(Role.GATE | Role.EXPERT)
_BIAS_RIDGE = 1.0
_ONLINE_RATE, _RATE_GROWTH = 0.053, 0.85
"""The online rate is the first times the number of regions to the power of the second, since regions share a step."""
_SQUARES_FLOOR = 3.0
"""It keeps a new feature's first steps from being huge."""


@dataclass(frozen=True)
class Structure:
    """Which features go where. Each is a mask over the features, or None where that part is not used."""

    gates: Bools | None = None
    """The structure prior: gates read only these, and experts only the others."""
    bias: Bools | None = None
    """These enter only through the bias factor."""
    cascade: Bools | None = None
    """A first LR reads these, and feeds its output to gates and experts."""
    cascade_only: Bools | None = None
    """Of those, the ones that gates and experts do not read themselves.

    Without any, the LR's output is only added to every expert. As a feature it would let regions amplify what the LR
    has learned by heart, past its ridge.
    """

    def head(self, n_regions: int) -> Head:
        """Return the parts that a row of weights has."""
        return Head(regions=n_regions, cascade=self.cascade is not None or not n_regions, bias=self.bias is not None)

    def roles(self, n_regions: int) -> Ints:
        """Return each feature's `Role`, or `NO_ROLES` if all have every weight."""
        masks = [self.bias, self.gates, self.cascade] if n_regions else [self.bias]
        given = [mask for mask in masks if mask is not None]
        if not given:
            return NO_ROLES
        roles = np.full(len(given[0]), _GATE_AND_EXPERT if n_regions else Role.CASCADE, np.uint8)
        if n_regions and self.gates is not None:
            roles[:] = np.where(self.gates, Role.GATE, Role.EXPERT)
        if n_regions and self.cascade is not None:
            roles[self.cascade] |= np.uint8(Role.CASCADE)
            if self.cascade_only is not None:
                roles[self.cascade_only] = Role.CASCADE
        if self.bias is not None:
            roles[self.bias] = Role.BIAS
        return NO_ROLES if (roles == _GATE_AND_EXPERT | np.uint8(Role.CASCADE)).all() else roles


@dataclass(frozen=True)
class MLRSettings:
    """The size and the penalties of a model, and how long it is fitted. With no regions, the model is LR."""

    n_regions: int
    l1: float
    l21: float
    l2: float
    """The ridge on gates and experts; in LR, on the weights."""
    cascade_l2: float = 1.0
    max_iter: int = 200
    tol: float = 1e-6
    n_starts: int = 3
    warm_up: int = 20
    """The iterations that each start gets before the best is chosen."""
    pretrain: bool = False
    """Train under the structure prior, and then with every gate and expert weight free."""
    learning_rate: float | None = None
    """Of the online solver."""
    pretrain_iter: int | None = None
    """The most iterations under the prior, if not `max_iter`."""

    @property
    def steps(self) -> Steps:
        """The online solver's settings."""
        rate = self.learning_rate or _ONLINE_RATE * max(self.n_regions, 1) ** _RATE_GROWTH
        return Steps(rate=float(rate), floor=_SQUARES_FLOOR, l1=float(self.l1), l21=float(self.l21))


def fit_mlr(
    dataset: Dataset,
    settings: MLRSettings,
    structure: Structure,
    seed: int,
    executor: Executor,
    valid: Dataset | None = None,
    start: Floats | None = None,
    linear: Floats | None = None,
    dtype: type[np.floating] = np.float32,
) -> tuple[MLRModel, SolverResult]:
    """Fit MLR, or with no regions LR, and return the model with the solver's result.

    Args:
        dataset: The rows to learn from.
        settings: The size, the penalties and the iterations.
        structure: Which features go to which part of the model.
        seed: Fixes the gates' start.
        executor: Where to run.
        valid: If given, the solver stops where the loss on these rows is least.
        start: The solver's weights to start from. By default, those of `initial_weights`.
        linear: The solver's weights of an LR on the same rows, which the experts then start as.
        dtype: The precision of the weights.
    """
    head = structure.head(settings.n_regions)
    column_roles = weight_roles(head)
    ridge = np.where((column_roles <= Role.EXPERT) | (not head.regions), settings.l2, settings.cascade_l2)
    ridge[column_roles == Role.BIAS] = _BIAS_RIDGE
    objective = MLRObjective(
        dataset=dataset,
        head=head,
        roles=structure.roles(settings.n_regions),
        ridge=ridge,
        executor=executor,
        dtype=dtype,
        feeds=structure.cascade_only is not None,
    )

    def validation_loss(weights: Floats) -> float:
        assert valid is not None
        intercepts = objective.effective(weights[:INTERCEPT_ROWS])
        return valid.loss(log_odds(valid, weights[INTERCEPT_ROWS:], intercepts, head, executor))

    def solve(objective: MLRObjective, start: Floats, max_iter: int) -> SolverResult:
        stop_by = None if valid is None else validation_loss
        return objective.solve(start, max_iter, settings.l1, settings.l21, settings.tol, stop_by)

    if start is None:
        start = initial_weights(objective, settings.cascade_l2, settings.n_starts, settings.warm_up, seed, linear)
    pretraining_iterations = 0
    if settings.pretrain and structure.gates is not None:
        max_iter = settings.max_iter if settings.pretrain_iter is None else settings.pretrain_iter
        pretrained = solve(objective, start, max_iter)
        start, pretraining_iterations = pretrained.weights, pretrained.iterations
        objective = replace(objective, roles=replace(structure, gates=None).roles(settings.n_regions))
    result = solve(objective, start, settings.max_iter)._replace(pretraining_iterations=pretraining_iterations)
    return objective.to_model(result.weights, settings.steps), result
