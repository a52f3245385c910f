"""The objective of MLR and LR for the batch solver. The gradient of a single row is in `kernels._backward`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners.centring import Centring
from propense.learners.dataset import Dataset
from propense.learners.mlr.kernels import Head, Steps
from propense.learners.mlr.model import MLRModel, Role, forward, loss_and_gradient, penalised_width, weight_roles
from propense.optim.early_stopping import SolverProgress, SolverResult, run_with_early_stopping
from propense.optim.lbfgs import LbfgsState, OrthantWiseLbfgs
from propense.optim.penalty import Penalty

LR = Head(regions=0, cascade=True, bias=False)
INTERCEPT_ROWS = 2
"""The solver's first rows are the intercepts and the cascade's weights as a feature. One row a feature follows."""
_N_ROLE_SETS = 16
"""A feature's roles are four bits."""


class _Checkpoint(NamedTuple):
    progress: SolverProgress
    state: LbfgsState | None
    """None once the solve has ended."""


@dataclass(frozen=True)
class MLRObjective:
    """The summed, weighted log loss plus ``ridge / 2`` times the squared weights, but for the intercepts.

    Weights have the shape ``(INTERCEPT_ROWS + n_features, head.width)``. On a cluster each worker holds its own
    features' rows, and only rank 0 holds the first two, which are zeros elsewhere.
    """

    dataset: Dataset
    head: Head
    roles: Ints
    """Each feature's `Role`, or nothing if all have every weight."""
    ridge: Floats
    """One value for each column of the weights."""
    executor: Executor
    dtype: type[np.floating] = np.float32
    feeds: bool = True
    """Whether regions learn their own weights on the cascade's output. Otherwise every expert just adds it."""

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """Return the objective's value and its gradient."""
        dataset = self.dataset
        intercepts = self.effective(weights[:INTERCEPT_ROWS])

        def loss_of_rows(rows: slice, sums: Floats) -> tuple[float, Floats]:
            return loss_and_gradient(sums, dataset.y[rows], dataset.weights[rows], intercepts, self.head)

        row_gradients, by_chunk = forward(dataset, weights[INTERCEPT_ROWS:], self.head, self.executor, loss_of_rows)
        loss = sum(chunk_loss for chunk_loss, _ in by_chunk)
        intercept_gradient = sum((chunk_gradient for _, chunk_gradient in by_chunk), np.zeros_like(intercepts))

        gradient = np.empty_like(weights)
        dataset.design.backward(row_gradients, self.executor, gradient[INTERCEPT_ROWS:])
        gradient[:INTERCEPT_ROWS] = self._on_rank_zero(self.effective(intercept_gradient))
        if self.ridge.any():
            ridge_gradient = weights[1:] * self.ridge.astype(weights.dtype)
            gradient[1:] += ridge_gradient
            loss += float(np.sum(ridge_gradient * weights[1:], dtype=np.float64)) / 2
        if len(self.roles):
            gradient[INTERCEPT_ROWS:] *= self.allowed
        return dataset.communicator.allreduce(loss), gradient

    def _on_rank_zero(self, intercepts: Floats) -> Floats:
        return intercepts if self.dataset.communicator.rank == 0 else np.zeros_like(intercepts)

    @cached_property
    def allowed(self) -> Floats:
        """A mask with 1 for each weight that a feature has: a row a feature, or one row for all."""
        by_roles = (np.arange(_N_ROLE_SETS)[:, None] & weight_roles(self.head) > 0).astype(self.dtype)
        return by_roles.take(self.roles, axis=0) if len(self.roles) else by_roles[-1:]

    def effective(self, intercepts: Floats) -> Floats:
        """Return the two intercept rows, summed over the workers, as the kernels take them.

        The experts' own weights on the cascade are centred, so that with the 1 that each adds they average 1. Were
        their scale free, the cascade's penalty would have no hold. The map is linear, and serves the gradient too.
        """
        m = self.head.regions
        intercepts = np.array(self.dataset.communicator.allreduce(intercepts))
        intercepts[1, m : 2 * m] -= intercepts[1, m : 2 * m].sum() / max(m, 1)
        intercepts[1, 2 * m if self.feeds else 0 :] = 0
        return intercepts

    def _curvatures(self, squares: Floats) -> Floats:
        """Return the second derivative of each row of weights, if every prediction were the base rate.

        `squares` are the features' summed squared values.
        """
        rate = 1 / (1 + np.exp(-self.dataset.base_log_odds))
        return rate * (1 - rate) * np.append([self.dataset.total_weight] * INTERCEPT_ROWS, squares)  # type: ignore[no-any-return]

    def _preconditioner(self, centring: Centring, l1: float, l21: float) -> Floats:
        """Return a guess at the inverse of each weight's second derivative. Regions share a row's curvature."""
        head = self.head
        shares = np.where(weight_roles(head) <= Role.EXPERT, 1 / max(head.regions, 1), 1.0)
        ridge = np.where(np.arange(head.width) < penalised_width(head), self.ridge[0], self.ridge)
        curvatures = self._curvatures(centring.spreads)[:, None]
        return (1 / (curvatures * shares + ridge + (l1 + l21) / 2 + 1e-12)).astype(self.dtype)

    def solve(
        self,
        start: Floats,
        max_iter: int,
        l1: float = 0.0,
        l21: float = 0.0,
        tolerance: float = 1e-4,
        validation_loss: Callable[[Floats], float] | None = None,
    ) -> SolverResult:
        """Minimise the objective plus the L1 and L2,1 penalties, from `start` or from this solve's checkpoint.

        With `validation_loss`, a function of the weights, stop where that is least.
        """
        communicator = self.dataset.communicator
        saved = communicator.load_checkpoint(_Checkpoint)
        if saved and saved.state is None:
            return saved.progress.last
        centring = Centring.of(self.dataset, self.allowed, self.executor)
        solver = OrthantWiseLbfgs(
            centring.around(self),
            Penalty(l1, l21, INTERCEPT_ROWS, penalised_width(self.head)),
            self._preconditioner(centring, l1, l21),
            tolerance,
            communicator,
        )
        start = start.astype(self.dtype)
        start[:INTERCEPT_ROWS] = self._on_rank_zero(start[:INTERCEPT_ROWS])
        states = solver.resume(saved.state) if saved and saved.state else solver.minimise(centring.centred(start))
        progress = saved.progress if saved else None
        del saved, start  # Each is as large as the model.

        def loss_of_centred(weights: Floats) -> float:
            assert validation_loss is not None
            return validation_loss(centring.plain(weights))

        def save(progress: SolverProgress, state: LbfgsState) -> None:
            communicator.save_checkpoint(
                _Checkpoint(progress, state), iteration=progress.last.iterations, is_final=False
            )

        result = run_with_early_stopping(states, max_iter, loss_of_centred if validation_loss else None, progress, save)
        result = result._replace(weights=centring.plain(result.weights))
        final = _Checkpoint(SolverProgress(result, None), None)
        communicator.save_checkpoint(final, iteration=result.iterations, is_final=True)
        return result

    def to_model(self, weights: Floats, steps: Steps) -> MLRModel:
        """Return the model that has these weights, ready for the online solver to go on from."""
        weights = np.vstack([self.effective(weights[:INTERCEPT_ROWS]), weights[INTERCEPT_ROWS:]])
        # A new ID's first steps are no larger than the ridge would have allowed.
        steps = steps._replace(floor=max(steps.floor, float(steps.rate * self.ridge.max()) ** 2))
        squares = self._curvatures(self.dataset.moments(self.executor)[1])  # What AdaGrad would have summed.
        return MLRModel.of_weights(self.head, weights, squares, steps)

    def flat_start(self) -> Floats:
        """Return weights that are 0 but for the intercepts, which start from the base rate."""
        start = np.zeros((INTERCEPT_ROWS + self.dataset.design.n_features, self.head.width), self.dtype)
        roles = weight_roles(self.head)
        start[0, roles == (Role.EXPERT if self.head.regions else Role.CASCADE)] = self.dataset.base_log_odds
        start[0, roles == Role.BIAS] = 1.0
        return start
