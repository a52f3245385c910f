"""The batch solver: orthant-wise L-BFGS under L1 and L2,1 penalties (Gai et al. 2017).

It minimises ``f(T) = loss(T) + penalty(T)``. The penalty has no gradient at zero, so the descent direction ``d`` (see
`Penalty.direction`) takes the place of the negative gradient. One iteration does this:

1. Compute the step ``p = H d``, where ``H`` is the L-BFGS approximation of the inverse Hessian.
2. Backtrack along ``p`` until the Armijo condition holds. Each trial drops the entries of ``p`` whose sign differs
   from ``d``'s, and zeroes the weights that leave their orthant. If that fails, clear the history and follow ``d``.
3. Add the pair ``s = T_new - T``, ``y = d - d_new`` to the history, if its curvature ``s . y`` is positive.

The weights are touched only row by row and through sums of scalars, so the rows may be sharded over ranks.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.compilation import kernel
from propense.core.simd import lanes, load, reduce_sum
from propense.optim.penalty import Penalty

Loss = Callable[[Floats], tuple[float, Floats]]
"""Returns the smooth part of the objective, and its gradient, at some weights."""

_HISTORY_SIZE = 8
"""The number of correction pairs that are kept. Each takes twice the memory of the weights."""
_ARMIJO = 1e-4
"""A step must achieve this share of the decrease that the direction predicts."""
_BACKTRACKING_FACTOR = 0.3
_QUASI_NEWTON_TRIALS = 6
_FALLBACK_STEP_SIZE = 0.3
_FALLBACK_TRIALS = 20
"""The search along ``d`` gets more trials, since the solver stops if it fails."""
_CONVERGENCE_WINDOW = 5
"""The tolerance applies to the decrease over this many iterations."""
_PRUNE_EVERY = 10
_DOT_LANES = lanes(32)


class _CorrectionPair(NamedTuple):
    """One entry of the L-BFGS history, with its products with the pairs ``i`` up to and including itself."""

    s: Floats
    """The change in the weights."""
    y: Floats
    """Minus the change in the descent direction."""
    s_dot_y: tuple[float, ...] = ()
    """``s_i . y``, oldest first."""
    y_dot_y: tuple[float, ...] = ()
    """``y_i . (scale * y)``, oldest first."""


@dataclass(frozen=True)
class LbfgsState:
    """An iterate, with everything that the solver needs to resume from it."""

    weights: Floats
    objective: float
    gradient: Floats
    """The gradient of the loss alone."""
    direction: Floats
    """``d``, the direction of steepest descent of loss plus penalty."""
    history: tuple[_CorrectionPair, ...] = ()
    recent_objectives: tuple[float, ...] = ()
    iteration: int = 0
    has_converged: bool = False


@dataclass(frozen=True)
class OrthantWiseLbfgs:
    """The solver for one objective.

    Attributes:
        loss: The smooth part of the objective, already summed over all ranks.
        penalty: The L1 and L2,1 penalty. Without one, this is plain L-BFGS.
        scale: A diagonal preconditioner: an estimate of each weight's inverse curvature, equal along the penalised
            part of a row. Counts of IDs differ a millionfold, and without it the rare ones would hardly move.
        tolerance: The relative decrease of the objective below which the solver has converged.
        communicator: The ranks that the rows of the weights are sharded over.
    """

    loss: Loss
    penalty: Penalty
    scale: Floats
    tolerance: float
    communicator: Communicator = SINGLE_PROCESS

    def minimise(self, start: Floats) -> Iterator[LbfgsState]:
        """Yield the state at the weights `start`, and then after each iteration until convergence."""
        state = self._evaluate(start)
        yield state
        later_states = self.resume(state)
        del state, start  # Or their arrays would be held to the end.
        yield from later_states

    def resume(self, state: LbfgsState) -> Iterator[LbfgsState]:
        """Yield the state after each further iteration from `state`, until convergence."""
        while not state.has_converged:
            state = self._iterate(state)
            yield state

    def _iterate(self, state: LbfgsState) -> LbfgsState:
        history = state.history
        iteration = state.iteration + 1
        recent = state.recent_objectives or (state.objective,)

        accepted = None
        if history:
            accepted = self._line_search(state, self._quasi_newton_step(state), 1.0, _QUASI_NEWTON_TRIALS)
        if accepted is None:
            history = ()
            accepted = self._line_search(state, self.scale * state.direction, _FALLBACK_STEP_SIZE, _FALLBACK_TRIALS)
        if accepted is not None:
            history = self._update_history(history, state, accepted)
            state = accepted

        recent = (*recent[-_CONVERGENCE_WINDOW:], state.objective)
        has_stalled = len(recent) > _CONVERGENCE_WINDOW and recent[0] - recent[-1] <= self.tolerance * abs(recent[-1])
        has_converged = accepted is None or has_stalled
        if self.penalty and (has_converged or iteration % _PRUNE_EVERY == 0):
            state = self._prune(state)
        return replace(
            state, history=history, recent_objectives=recent, iteration=iteration, has_converged=has_converged
        )

    def _evaluate(self, weights: Floats) -> LbfgsState:
        loss, gradient = self.loss(weights)
        return LbfgsState(
            weights=weights,
            objective=loss + self.communicator.allreduce(self.penalty.value(weights)),
            gradient=gradient,
            direction=self.penalty.direction(weights, gradient),
        )

    def _line_search(self, state: LbfgsState, step: Floats, step_size: float, n_trials: int) -> LbfgsState | None:
        """Backtrack until ``f(T_new) <= f(T) - _ARMIJO * d . (T_new - T)``. Return None if no trial gets there."""
        for _ in range(n_trials):
            weights = self.penalty.orthant_step(state.weights, step, state.direction, step_size)
            predicted_decrease = self.communicator.allreduce(_dot(state.direction, weights - state.weights))
            if predicted_decrease > 0:
                trial = self._evaluate(weights)
                if trial.objective <= state.objective - _ARMIJO * predicted_decrease:
                    return trial
            step_size *= _BACKTRACKING_FACTOR
        return None

    def _update_history(
        self, history: tuple[_CorrectionPair, ...], old: LbfgsState, new: LbfgsState
    ) -> tuple[_CorrectionPair, ...]:
        """Append the pair of the step from `old` to `new`, unless its curvature is not positive."""
        pair = _CorrectionPair(s=new.weights - old.weights, y=old.direction - new.direction)
        kept = history[1 - _HISTORY_SIZE :]
        s_dot_y, y_dot_y = self._history_products((*kept, pair), pair.y).tolist()
        if s_dot_y[-1] > 0:
            return (*kept, pair._replace(s_dot_y=tuple(s_dot_y), y_dot_y=tuple(y_dot_y)))
        return history

    def _prune(self, state: LbfgsState) -> LbfgsState:
        """Zero the features that a proximal step would, if that is no worse. Line searches only make them small."""
        rates = np.ascontiguousarray(self.scale[:, 0])
        width = self.penalty.width
        proposal = self.penalty.proximal_step(state.weights - self.scale * state.gradient, rates)
        is_dropped = ~proposal[:, :width].any(axis=1) & state.weights[:, :width].any(axis=1)
        if not self.communicator.allreduce(np.count_nonzero(is_dropped)):
            return state
        weights = state.weights.copy()
        weights[is_dropped, :width] = 0
        trial = self._evaluate(weights)
        return trial if trial.objective <= state.objective else state

    def _quasi_newton_step(self, state: LbfgsState) -> Floats:
        """Return ``H d`` by the two-loop recursion (Nocedal 1980), in a matrix form that needs only one allreduce.

        With the pairs as the columns of S and Y, ``R = triu(S' Y)``, and ``H0 = gamma * diag(scale)``::

            alpha        = solve(R, S' d)                                      (the first loop)
            alpha - beta = solve(R', diag(R) * alpha - Y' H0 (d - Y alpha))    (the second loop)
            H d          = H0 (d - Y alpha) + S (alpha - beta)
        """
        history = state.history
        s_dot_y, y_dot_y = np.zeros((2, len(history), len(history)))
        for index, pair in enumerate(history):
            n_pairs = index + 1  # A pair also holds its products with older ones that have since been dropped.
            s_dot_y[:n_pairs, index] = pair.s_dot_y[-n_pairs:]
            y_dot_y[:n_pairs, index] = y_dot_y[index, :n_pairs] = pair.y_dot_y[-n_pairs:]
        s_dot_d, y_dot_d = self._history_products(history, state.direction)
        gamma = s_dot_y[-1, -1] / y_dot_y[-1, -1]
        alpha = np.linalg.solve(s_dot_y, s_dot_d)
        alpha_minus_beta = np.linalg.solve(s_dot_y.T, s_dot_y.diagonal() * alpha - gamma * (y_dot_d - y_dot_y @ alpha))

        step = state.direction.copy()
        for pair, coefficient in zip(history, alpha, strict=True):
            _axpy(step.ravel(), -coefficient, pair.y.ravel())
        step *= self.scale
        step *= float(gamma)
        for pair, coefficient in zip(history, alpha_minus_beta, strict=True):
            _axpy(step.ravel(), coefficient, pair.s.ravel())
        return step

    def _history_products(self, history: Sequence[_CorrectionPair], vector: Floats) -> Floats:
        """Return ``s . vector`` and ``y . (scale * vector)`` for each pair, ``(2, n_pairs)``, summed over the ranks."""
        scaled = self.scale * vector
        products = np.array([(_dot(pair.s, vector), _dot(pair.y, scaled)) for pair in history]).T
        return self.communicator.allreduce(products)  # type: ignore[no-any-return]


def _dot(a: Floats, b: Floats) -> float:
    return _sum_of_products(a.reshape(1, -1), b.reshape(1, -1), _DOT_LANES)


@kernel
def _sum_of_products(a: Floats, b: Floats, block: tuple[int, ...]) -> float:
    """Return the dot product of two arrays ``(1, n)``. Unlike BLAS, it sums in one order on any number of threads."""
    blocks_end = a.size - a.size % len(block)
    result = 0.0
    for index in range(0, blocks_end, len(block)):
        result += reduce_sum(load(a, 0, index, block) * load(b, 0, index, block))
    for index in range(blocks_end, a.size):
        result += a[0, index] * b[0, index]
    return result


@kernel
def _axpy(out: Floats, factor: float, values: Floats) -> None:
    """Compute ``out += factor * values`` in place, for flat arrays, in the precision of `out`."""
    cast_factor = out.dtype.type(factor)
    for index in range(len(out)):
        out[index] += cast_factor * values[index]
