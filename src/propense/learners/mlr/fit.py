"""Fitting MLR and LR from their settings, with either solver. Estimators and commands both come here."""

from dataclasses import dataclass, replace

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.learners.mlr.kernels import Head, Steps
from propense.learners.mlr.model import NO_ROLES, MLRModel, Role, lane_roles, log_odds
from propense.learners.mlr.objective import MLRObjective, good_start
from propense.optim.early_stopping import SolverResult

_BOTH = np.uint8(Role.GATE | Role.EXPERT)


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
        """The parts of a row of weights."""
        return Head(n_regions, self.cascade is not None or not n_regions, self.bias is not None)

    def roles(self, n_regions: int) -> Ints:
        """Each feature's roles."""
        masks = [self.bias, *([self.gates, self.cascade] if n_regions else [])]
        if not (given := [mask for mask in masks if mask is not None]):
            return NO_ROLES
        roles = np.full(len(given[0]), _BOTH if n_regions else Role.CASCADE, np.uint8)
        if n_regions and self.gates is not None:
            roles[:] = np.where(self.gates, Role.GATE, Role.EXPERT)
        if n_regions and self.cascade is not None:
            roles[self.cascade] |= np.uint8(Role.CASCADE)
            if self.cascade_only is not None:
                roles[self.cascade_only] = Role.CASCADE
        if self.bias is not None:
            roles[self.bias] = Role.BIAS
        return NO_ROLES if (roles == _BOTH | np.uint8(Role.CASCADE)).all() else roles


@dataclass(frozen=True)
class MLRSettings:
    """With no regions, the model is LR."""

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
    pretrain: bool = False
    """Train under the structure prior, and then with every gate and expert weight free."""
    learning_rate: float | None = None
    pretrain_iter: int | None = None
    """The most iterations under the prior, if not `max_iter`."""

    @property
    def steps(self) -> Steps:
        """The online solver's settings. Regions share each step, so more of them need a higher rate."""
        rate = self.learning_rate or 0.053 * max(self.n_regions, 1) ** 0.85
        return Steps(float(rate), 3.0, float(self.l1), float(self.l21))


def fit_mlr(
    sample: Dataset, settings: MLRSettings, structure: Structure, seed: int, executor: Executor,
    valid: Dataset | None = None, start: Floats | None = None, linear: Floats | None = None,
    dtype: type[np.floating] = np.float32,
) -> tuple[MLRModel, SolverResult]:  # fmt: skip
    """With the batch solver. With `valid`, stop where its loss is least. `linear` is an LR's rows, to start from."""
    head, roles = structure.head(settings.n_regions), structure.roles(settings.n_regions)
    lanes = lane_roles(head)
    ridge = np.where((lanes <= Role.EXPERT) | (not head.regions), settings.l2, settings.cascade_l2)
    ridge[lanes == Role.BIAS] = 1.0
    objective = MLRObjective(sample, head, roles, ridge, executor, dtype, feeds=structure.cascade_only is not None)

    def judge(weights: Floats) -> float:
        assert valid is not None
        return valid.loss(log_odds(valid, weights[2:], objective.effective(weights[:2]), head, executor))

    def run(objective: MLRObjective, start: Floats, most_iterations: int) -> SolverResult:
        watch = None if valid is None else judge
        return objective.solve(start, most_iterations, settings.l1, settings.l21, settings.tol, watch)

    if start is None:
        start = good_start(objective, settings.cascade_l2, settings.n_starts, settings.warm_up, seed, linear)
    pretraining = 0
    if settings.pretrain and structure.gates is not None:
        first = run(objective, start, settings.max_iter if settings.pretrain_iter is None else settings.pretrain_iter)
        start, pretraining = first.weights, first.iterations
        objective = replace(objective, roles=replace(structure, gates=None).roles(settings.n_regions))
    descent = run(objective, start, settings.max_iter)._replace(pretraining=pretraining)
    return objective.to_model(descent.weights, settings.steps), descent
