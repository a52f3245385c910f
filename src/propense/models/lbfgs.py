"""The batch solver: orthant-wise L-BFGS under L1 and L2,1 penalties (Gai et al. 2017).

It touches the weights only row by row and through `_dot`, so the rows may lie anywhere.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from propense.arrays import Floats
from propense.compiled import kernel
from propense.models.penalty import Penalty
from propense.vectors import lanes, load, total

Loss = Callable[[Floats], tuple[float, Floats]]
"""The smooth part of the objective, and its gradient."""

_MEMORY = 8
_ARMIJO = 1e-4
_WINDOW = 5
_PRUNE_EVERY = 10
_BLOCK = lanes(32)


@dataclass(frozen=True)
class Point:
    """Weights, with the objective and its steepest descent there."""

    weights: Floats
    objective: float
    gradient: Floats
    direction: Floats


class _Pair(NamedTuple):
    moved: Floats
    turned: Floats
    curvature: float


def descend(loss: Loss, penalty: Penalty, start: Floats, scale: Floats, tolerance: float) -> Iterator[Point]:
    """Points of falling objective, from `start` on, until it falls by less than `tolerance` of itself.

    `scale` is a guess at each weight's inverse curvature, equal along the penalised part of a row. Counts of
    IDs differ a millionfold, and without it rare ones would hardly move.
    """

    def visit(weights: Floats) -> Point:
        value, gradient = loss(weights)
        return Point(weights, value + penalty.value(weights), gradient, penalty.direction(weights, gradient))

    def search(step: Floats, length: float, tries: int) -> Point | None:
        for _ in range(tries):
            weights = penalty.moved(point.weights, step, point.direction, length)
            promised = _dot(point.direction, weights - point.weights)
            if promised > 0 and (trial := visit(weights)).objective <= point.objective - _ARMIJO * promised:
                return trial
            length *= 0.3
        return None

    point = visit(start)
    yield point
    pairs: deque[_Pair] = deque(maxlen=_MEMORY)
    recent = deque([point.objective], maxlen=_WINDOW + 1)
    for iteration in count(1):
        found = search(_quasi_newton(point.direction, pairs, scale), 1.0, 6) if pairs else None
        if found is None:
            pairs.clear()
            found = search(scale * point.direction, 0.3, 20)
        if found is not None:
            moved, turned = found.weights - point.weights, point.direction - found.direction
            if (curvature := _dot(moved, turned)) > 0:
                pairs.append(_Pair(moved, turned, curvature))
            point = found
        recent.append(point.objective)
        done = found is None or (len(recent) > _WINDOW and recent[0] - recent[-1] <= tolerance * abs(recent[-1]))
        if penalty and (done or iteration % _PRUNE_EVERY == 0):
            point = _pruned(point, penalty, scale, visit)
        yield point
        if done:
            return


def _pruned(point: Point, penalty: Penalty, scale: Floats, visit: Callable[[Floats], Point]) -> Point:
    """Drop the features that a proximal step would, if that is no worse. Line searches only make them small."""
    rates = np.ascontiguousarray(scale[:, 0])
    proposal = penalty.shrunk(point.weights - scale * point.gradient, rates)
    dropped = ~proposal[:, : penalty.width].any(axis=1) & point.weights[:, : penalty.width].any(axis=1)
    if not dropped.any():
        return point
    weights = point.weights.copy()
    weights[dropped, : penalty.width] = 0
    trial = visit(weights)
    return trial if trial.objective <= point.objective else point


def _quasi_newton(direction: Floats, pairs: deque[_Pair], scale: Floats) -> Floats:
    """The two-loop recursion (Nocedal 1980)."""
    step, shares = direction.copy(), []
    for pair in reversed(pairs):
        shares.append(_dot(pair.moved, step) / pair.curvature)
        _add(step.ravel(), -shares[-1], pair.turned.ravel())
    step *= scale
    step *= pairs[-1].curvature / _dot(pairs[-1].turned, scale * pairs[-1].turned)
    for pair, share in zip(pairs, reversed(shares), strict=True):
        _add(step.ravel(), share - _dot(pair.turned, step) / pair.curvature, pair.moved.ravel())
    return step


def _dot(one: Floats, other: Floats) -> float:
    return _sum_of_products(one.reshape(1, -1), other.reshape(1, -1), _BLOCK)


@kernel
def _sum_of_products(one: Floats, other: Floats, block: tuple[int, ...]) -> float:
    """Unlike a BLAS call, its order of summation does not depend on any number of threads."""
    whole, result = one.size - one.size % len(block), 0.0
    for at in range(0, whole, len(block)):
        result += total(load(one, 0, at, block) * load(other, 0, at, block))
    for at in range(whole, one.size):
        result += one[0, at] * other[0, at]
    return result


@kernel
def _add(out: Floats, factor: float, values: Floats) -> None:
    narrow = out.dtype.type(factor)
    for at in range(len(out)):
        out[at] += narrow * values[at]
