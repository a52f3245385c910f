"""Fitting MLR and LR with the batch solver: the objective, a good start, and the descent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.learners.centring import Centring
from propense.learners.dataset import Dataset
from propense.learners.mlr.initialisation import cluster_gates, common_features
from propense.learners.mlr.kernels import Head, Steps
from propense.learners.mlr.model import MLRModel, Role, finish, forward, lane_roles, penalised_width
from propense.optim.early_stopping import SolverProgress, SolverResult, run_with_early_stopping
from propense.optim.lbfgs import LbfgsState, OrthantWiseLbfgs
from propense.optim.penalty import Penalty

LR = Head(0, cascade=True, bias=False)
_TOP = 2
"""The solver's first rows are the intercepts and the cascade output's weights; then comes a row a feature."""


class _Checkpoint(NamedTuple):
    course: SolverProgress
    point: LbfgsState | None
    """None once the solve has ended."""


@dataclass(frozen=True)
class MLRObjective:
    """The summed log loss, plus ``ridge / 2`` times the squared weights. `ridge` has one value a column."""

    sample: Dataset
    head: Head
    roles: Ints
    ridge: Floats
    executor: Executor
    dtype: type[np.floating] = np.float32
    feeds: bool = True
    """Whether regions learn their own weights on the cascade's output. Otherwise every expert just adds it."""

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """The value and the gradient."""
        y, row_weights, top = self.sample.y, self.sample.weights, self.effective(weights[:_TOP])

        def of_rows(rows: slice, sums: Floats) -> tuple[float, Floats]:
            return finish(sums, y[rows], row_weights[rows], top, self.head)

        design, gradient = self.sample.design, np.empty_like(weights)
        by_row, parts = forward(self.sample, weights[_TOP:], self.head, self.executor, of_rows)
        design.backward(by_row, self.executor, gradient[_TOP:])
        gradient[:_TOP] = self.effective(sum((part[1] for part in parts), np.zeros_like(top))) * self._owns_top
        loss = sum(part[0] for part in parts)
        if self.ridge.any():
            pull = weights[1:] * self.ridge.astype(weights.dtype)
            gradient[1:] += pull
            loss += float(np.sum(pull * weights[1:], dtype=np.float64)) / 2
        if len(self.roles):
            gradient[_TOP:] *= self.allowed
        return design.communicator.allreduce(loss), gradient

    @property
    def _owns_top(self) -> bool:
        """The other members of a team keep zeros there."""
        return self.sample.communicator.rank == 0

    @cached_property
    def allowed(self) -> Floats:
        """1 for each weight that a feature has."""
        by_role = (np.arange(16)[:, None] & lane_roles(self.head) > 0).astype(self.dtype)
        return by_role.take(self.roles, axis=0) if len(self.roles) else by_role[-1:]

    def effective(self, top: Floats) -> Floats:
        """The cascade's weights in the experts average 1. Were their scale free, its penalty would have no hold."""
        m, top = self.head.regions, np.array(self.sample.communicator.allreduce(top))
        top[1, m : 2 * m] -= top[1, m : 2 * m].sum() / max(m, 1)
        top[1, 2 * m * self.feeds :] = 0
        return top

    def _curvatures(self, squares: Floats) -> Floats:
        """Each row's second derivative if every prediction were the base rate, from each feature's summed squares."""
        rate = 1 / (1 + np.exp(-self.sample.base_log_odds))
        return rate * (1 - rate) * np.append([self.sample.total_weight] * _TOP, squares)  # type: ignore[no-any-return]

    def solve(
        self, start: Floats, most_iterations: int, l1: float = 0.0, l21: float = 0.0, tolerance: float = 1e-4,
        judge: Callable[[Floats], float] | None = None,
    ) -> SolverResult:  # fmt: skip
        """Follow the solver from `start`, or from this solve's checkpoint."""
        team = self.sample.communicator
        saved = team.load_checkpoint(_Checkpoint)
        if saved and saved.point is None:
            return saved.course.last
        shares = np.where(lane_roles(self.head) <= Role.EXPERT, 1 / max(self.head.regions, 1), 1.0)
        ridge = np.where(np.arange(self.head.width) < penalised_width(self.head), self.ridge[0], self.ridge)
        centring = Centring.of(self.sample, self.allowed, self.executor)
        curvatures = self._curvatures(centring.spreads)[:, None]
        scale = (1 / (curvatures * shares + ridge + (l1 + l21) / 2 + 1e-12)).astype(self.dtype)
        penalty = Penalty(l1, l21, _TOP, penalised_width(self.head))
        solver, start = (
            OrthantWiseLbfgs(centring.around(self), penalty, scale, tolerance, team),
            start.astype(self.dtype),
        )
        start[:_TOP] *= self._owns_top
        points, course = (
            solver.resume(saved.point) if saved and saved.point else solver.minimise(centring.centred(start)),
            saved and saved.course,
        )
        del saved, start

        def note(course: SolverProgress, point: LbfgsState) -> None:
            team.save_checkpoint(_Checkpoint(course, point), is_final=False)

        descent = run_with_early_stopping(
            points, most_iterations, judge and (lambda own: judge(centring.plain(own))), course or None, note
        )
        descent = descent._replace(weights=centring.plain(descent.weights))
        team.save_checkpoint(_Checkpoint(SolverProgress(descent, None), None), is_final=True)
        return descent

    def to_model(self, weights: Floats, steps: Steps) -> MLRModel:
        """The model at a point, ready for the online solver to go on from."""
        weights = np.vstack([self.effective(weights[:_TOP]), weights[_TOP:]])
        # A new ID's first steps are no larger than the ridge would have allowed.
        steps = steps._replace(floor=max(steps.floor, float(steps.rate * self.ridge.max()) ** 2))
        squares = self._curvatures(self.sample.moments(self.executor)[1])  # What AdaGrad would have summed.
        return MLRModel.of_weights(self.head, weights, squares, steps)

    def flat_start(self) -> Floats:
        """The base rate for every row."""
        start, roles = (
            np.zeros((_TOP + self.sample.design.n_features, self.head.width), self.dtype),
            lane_roles(self.head),
        )
        start[0, roles == (Role.EXPERT if self.head.regions else Role.CASCADE)] = self.sample.base_log_odds
        start[0, roles == Role.BIAS] = 1.0
        return start


def good_start(
    objective: MLRObjective, l2: float, n_starts: int, warm_up: int, seed: int, linear: Floats | None = None
) -> Floats:
    """Experts start as one LR, and gates as clusters of the rows. The best of several warmed-up starts is kept.

    From zero, MLR would stay LR for ever, and L1 would erase a small random start. The warm-up has no L1,
    and moves only common features, since rare ones would be learned by heart.
    """
    design, m = objective.sample.design, objective.head.regions
    if not m:
        return objective.flat_start()
    roles = objective.roles if len(objective.roles) else np.full(design.n_features, 15, np.uint8)
    start = _from_lr(objective, roles, l2, linear)
    if m == 1:
        return start
    common = common_features(design, objective.sample.weights, objective.executor)
    free = np.where(common, roles, roles & np.uint8(Role.BIAS))
    warming = replace(objective, roles=free, ridge=np.maximum(objective.ridge, _warm_ridge(common, objective)))
    tries = []
    for attempt in range(n_starts):
        rng = np.random.default_rng([seed, attempt])
        gates = cluster_gates(objective.sample, free & Role.GATE > 0, m, rng, objective.executor)
        start[0, :m], start[_TOP:, :m] = gates[0], gates[1:]
        if not warm_up:
            return start
        tries.append(warming.solve(start, warm_up))
    return min(tries, key=lambda descent: descent.objectives[-1]).weights


def _warm_ridge(common: Bools, objective: MLRObjective) -> float:
    """Slight, and on the scale of the features: just enough to keep separable rows from running away."""
    squares = objective.sample.moments(objective.executor)[1][common] / objective.sample.total_weight
    return 0.01 * float(objective.sample.communicator.quantiles(squares, [0.5])[0])


def _from_lr(objective: MLRObjective, roles: Ints, l2: float, weights: Floats | None) -> Floats:
    head, m = objective.head, objective.head.regions
    in_cascade = (roles & Role.CASCADE > 0) & head.cascade
    linear_roles = np.where(in_cascade | (roles & Role.EXPERT > 0), np.uint8(Role.CASCADE), np.uint8(0))
    lr_head = LR._replace(bias=head.bias)
    linear = replace(
        objective, head=lr_head, roles=linear_roles | roles & np.uint8(Role.BIAS), ridge=np.full(lr_head.width, l2)
    )
    weights = linear.solve(linear.flat_start(), 30).weights if weights is None else weights
    in_cascade = np.concatenate([[False] * _TOP, in_cascade])
    start = objective.flat_start()
    start[:, m : 2 * m] = np.where(in_cascade, 0, weights[:, 0])[:, None]
    if head.cascade:
        start[:, 2 * m] = np.where(in_cascade, weights[:, 0], 0)
    if head.bias:
        start[:, -1] = weights[:, 1]
    return start
