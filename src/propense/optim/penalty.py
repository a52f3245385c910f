"""The L1 and L2,1 penalty, which makes single weights and whole features exactly zero."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats
from propense.core.compilation import kernel


@dataclass(frozen=True)
class Penalty:
    """``l1 * |T|_1 + l21 * sum over rows of |T_i|_2`` (Gai et al. 2017). A row of T is one feature's weights.

    It covers the first `width` columns, from the row `first` on. Every method works row by row.
    """

    l1: float = 0.0
    l21: float = 0.0
    first: int = 0
    width: int = 0

    def __bool__(self) -> bool:
        return bool(self.width and (self.l1 or self.l21))

    def value(self, weights: Floats) -> float:
        """The penalty of `weights`."""
        return _value(weights[self.first :], self.width, self.l1, self.l21) if self else 0.0

    def direction(self, weights: Floats, gradient: Floats) -> Floats:
        """The steepest descent of loss plus penalty, given the loss's gradient. It is 0 at an optimum."""
        out = -gradient
        if self:
            _direction(weights[self.first :], self.width, self.l1, self.l21, out[self.first :])
        return out

    def moved(self, weights: Floats, step: Floats, direction: Floats, length: float) -> Floats:
        """``weights + length * step``, but no weight moves against `direction` or passes through zero."""
        out = weights + step * length
        if self:
            _keep_orthant(weights[self.first :], direction[self.first :], self.width, out[self.first :])
        return out

    def shrunk(self, weights: Floats, rates: Floats) -> Floats:
        """The proximal step: what minimises the penalty plus ``|T - weights|^2 / (2 * rates)``, a rate a row."""
        out = weights.copy()
        if self:
            _shrink(out[self.first :], rates[self.first :], self.width, self.l1, self.l21)
        return out

    def unshrunk(self, weights: Floats, rates: Floats) -> Floats:
        """Weights that `shrunk` turns into `weights`."""
        out = weights.copy()
        covered = out[self.first :, : self.width]
        norms = np.linalg.norm(covered, axis=1, keepdims=True).clip(1e-30)
        covered += rates[self.first :, None] * (self.l1 * np.sign(covered) + self.l21 * covered / norms)
        return out


@kernel
def _value(weights: Floats, width: int, l1: float, l21: float) -> float:
    value = 0.0
    for row in range(len(weights)):
        size = squares = 0.0
        for column in range(width):
            weight = np.float64(weights[row, column])
            size, squares = size + abs(weight), squares + weight * weight
        value += l1 * size + l21 * np.sqrt(squares)
    return value


@kernel
def _soft_row(values: Floats, row: int, width: int, l1: float, l21: float) -> None:
    """Pull each value towards zero by `l1`, and then the row's length by `l21`."""
    squares = 0.0
    for column in range(width):
        values[row, column] -= min(max(values[row, column], -l1), l1)
        squares += values[row, column] ** 2
    share = max(1 - l21 / np.sqrt(squares), 0.0) if squares else 0.0
    for column in range(width):
        values[row, column] *= share


@kernel
def _shrink(weights: Floats, rates: Floats, width: int, l1: float, l21: float) -> None:
    for row in range(len(weights)):
        _soft_row(weights, row, width, l1 * rates[row], l21 * rates[row])


@kernel
def _direction(weights: Floats, width: int, l1: float, l21: float, out: Floats) -> None:
    for row in range(len(weights)):
        squares = 0.0
        for column in range(width):
            squares += np.float64(weights[row, column]) ** 2
        if squares == 0:
            _soft_row(out, row, width, l1, l21)
            continue
        pull = l21 / np.sqrt(squares)
        for column in range(width):
            weight = weights[row, column]
            slope = out[row, column] - pull * weight
            out[row, column] = slope - (np.copysign(l1, weight) if weight else min(max(slope, -l1), l1))


@kernel
def _keep_orthant(weights: Floats, direction: Floats, width: int, out: Floats) -> None:
    for row in range(len(weights)):
        for column in range(width):
            old, new, wanted = weights[row, column], out[row, column], direction[row, column]
            new = new if (new - old) * wanted > 0 else old
            out[row, column] = new if new * old >= 0 else 0.0
