"""The L1 and L2,1 penalty, which makes single weights and whole features exactly zero."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats
from propense.core.compilation import kernel


@dataclass(frozen=True)
class Penalty:
    """The penalty ``l1 * |T|_1 + l21 * sum over rows of |T_i|_2`` of Gai et al. (2017).

    A row ``T_i`` holds one feature's weights. Every method works row by row, so the rows may be sharded over ranks.

    Attributes:
        l1: The strength of the L1 term, which zeroes single weights.
        l21: The strength of the L2,1 (group lasso) term, which zeroes whole features.
        first: The first penalised row. Those before it hold intercepts.
        width: The number of penalised columns, counted from the first.
    """

    l1: float = 0.0
    l21: float = 0.0
    first_row: int = 0
    width: int = 0

    def __bool__(self) -> bool:
        return bool(self.width and (self.l1 or self.l21))

    def value(self, weights: Floats) -> float:
        """Return the penalty of `weights`."""
        return _value(weights[self.first_row :], self.width, self.l1, self.l21) if self else 0.0

    def direction(self, weights: Floats, gradient: Floats) -> Floats:
        """Return ``d``, the direction of steepest descent of loss plus penalty. It is 0 at an optimum.

        With ``g`` the loss's `gradient`, ``soft(a, b) = sign(a) * max(|a| - b, 0)`` and
        ``s = -g_ij - l21 * T_ij / |T_i|``::

            a non-zero weight:                d_ij = s - l1 * sign(T_ij)
            a zero weight in a non-zero row:  d_ij = soft(s, l1)
            a zero row:                       d_i  = v * max(|v| - l21, 0) / |v|, where v = soft(-g_i, l1)
        """
        out = -gradient
        if self:
            _direction(weights[self.first_row :], self.width, self.l1, self.l21, out[self.first_row :])
        return out

    def orthant_step(self, weights: Floats, step: Floats, direction: Floats, step_size: float) -> Floats:
        """Return ``weights + step_size * step``, but no weight moves against `direction` or passes through zero."""
        out = weights + step * step_size
        if self:
            _project_onto_orthant(
                weights[self.first_row :], direction[self.first_row :], self.width, out[self.first_row :]
            )
        return out

    def proximal_step(self, weights: Floats, rates: Floats) -> Floats:
        """Return the proximal step ``argmin penalty(T) + |T - weights|^2 / (2 * rates)``, with one rate a row."""
        out = weights.copy()
        if self:
            _shrink(out[self.first_row :], rates[self.first_row :], self.width, self.l1, self.l21)
        return out

    def inverse_proximal_step(self, weights: Floats, rates: Floats) -> Floats:
        """Return weights that `proximal_step` turns into `weights`."""
        out = weights.copy()
        penalised = out[self.first_row :, : self.width]
        norms = np.linalg.norm(penalised, axis=1, keepdims=True).clip(1e-30)
        penalised += rates[self.first_row :, None] * (self.l1 * np.sign(penalised) + self.l21 * penalised / norms)
        return out


@kernel
def _value(weights: Floats, width: int, l1: float, l21: float) -> float:
    """Return the penalty of ``weights[:, :width]``, summed in Float64."""
    value = 0.0
    for row in range(len(weights)):
        l1_norm = squares = 0.0
        for column in range(width):
            weight = np.float64(weights[row, column])
            l1_norm += abs(weight)
            squares += weight * weight
        value += l1 * l1_norm + l21 * np.sqrt(squares)
    return value


@kernel
def _soft_threshold_row(values: Floats, row: int, width: int, l1: float, l21: float) -> None:
    """Replace a row by ``v * max(1 - l21 / |v|, 0)`` in place, where ``v = soft(values[row, :width], l1)``."""
    squares = 0.0
    for column in range(width):
        values[row, column] -= min(max(values[row, column], -l1), l1)
        squares += values[row, column] ** 2
    factor = max(1 - l21 / np.sqrt(squares), 0.0) if squares else 0.0
    for column in range(width):
        values[row, column] *= factor


@kernel
def _shrink(weights: Floats, rates: Floats, width: int, l1: float, l21: float) -> None:
    """Apply the proximal step to ``weights[:, :width]`` in place. `rates` is ``(n_rows,)``."""
    for row in range(len(weights)):
        _soft_threshold_row(weights, row, width, l1 * rates[row], l21 * rates[row])


@kernel
def _direction(weights: Floats, width: int, l1: float, l21: float, out: Floats) -> None:
    """Turn ``out[:, :width]`` from ``-g`` into ``d`` in place, by the formulas of `Penalty.direction`."""
    for row in range(len(weights)):
        squares = 0.0
        for column in range(width):
            squares += np.float64(weights[row, column]) ** 2
        if squares == 0:
            _soft_threshold_row(out, row, width, l1, l21)
            continue
        l21_over_norm = l21 / np.sqrt(squares)
        for column in range(width):
            weight = weights[row, column]
            s = out[row, column] - l21_over_norm * weight
            out[row, column] = s - (np.copysign(l1, weight) if weight else min(max(s, -l1), l1))


@kernel
def _project_onto_orthant(weights: Floats, direction: Floats, width: int, out: Floats) -> None:
    """Correct the new weights ``out[:, :width]`` in place: undo moves against `direction`, and stop at zero."""
    for row in range(len(weights)):
        for column in range(width):
            old = weights[row, column]
            new = out[row, column]
            d = direction[row, column]
            new = new if (new - old) * d > 0 else old
            out[row, column] = new if new * old >= 0 else 0.0
