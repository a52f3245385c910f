"""The batch solver: orthant-wise L-BFGS under L1 and L2,1 penalties (Gai et al. 2017).

It touches the weights only row by row and through sums of scalars, so each member of a team may own some rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.compilation import kernel
from propense.core.simd import lanes, load, total
from propense.optim.penalty import Penalty

Loss = Callable[[Floats], tuple[float, Floats]]
"""The smooth part of the objective, and its gradient."""

_MEMORY = 8
_ARMIJO = 1e-4
_WINDOW = 5
_PRUNE_EVERY = 10
_BLOCK = lanes(32)


class _Pair(NamedTuple):
    moved: Floats
    turned: Floats
    curvatures: tuple[float, ...]
    """The product of `turned` and the `moved` of each pair that was then kept, its own last."""
    likenesses: tuple[float, ...]
    """Likewise with their `turned`, under the solver's scale."""


@dataclass(frozen=True)
class LbfgsState:
    """Weights, with the objective and its steepest descent there; and all that the solver needs to go on."""

    weights: Floats
    objective: float
    gradient: Floats
    direction: Floats
    pairs: tuple[_Pair, ...] = ()
    recent: tuple[float, ...] = ()
    """The last few objectives."""
    iteration: int = 0
    is_last: bool = False


@dataclass(frozen=True)
class OrthantWiseLbfgs:
    """`scale` is a guess at each weight's inverse curvature, equal along the penalised part of a row.

    Counts of IDs differ a millionfold, and without it rare ones would hardly move.
    """

    loss: Loss
    penalty: Penalty
    scale: Floats
    tolerance: float
    communicator: Communicator = SINGLE_PROCESS

    def minimise(self, start: Floats) -> Iterator[LbfgsState]:
        """Points of falling objective, from `start` on, until it falls by less than `tolerance` of itself."""
        yield (point := self._visit(start))
        points = self.resume(point)
        del point, start  # Or their arrays would be held to the end.
        yield from points

    def resume(self, point: LbfgsState) -> Iterator[LbfgsState]:
        """Those after `point`."""
        while not point.is_last:
            yield (point := self._next(point))

    def _next(self, point: LbfgsState) -> LbfgsState:
        pairs, iteration = point.pairs, point.iteration + 1
        found = self._search(point, self._quasi_newton(point), 1.0, 6) if pairs else None
        if found is None:
            pairs, found = (), self._search(point, self.scale * point.direction, 0.3, 20)
        if found is not None:
            moved, turned = found.weights - point.weights, point.direction - found.direction
            more = (*pairs[1 - _MEMORY :], _Pair(moved, turned, (), ()))
            curvatures, likenesses = map(tuple, self._products(more, turned).tolist())
            if curvatures[-1] > 0:
                pairs = (*more[:-1], _Pair(moved, turned, curvatures, likenesses))
        recent = (*(point.recent or [point.objective]), (found or point).objective)[-_WINDOW - 1 :]
        done = found is None or (len(recent) > _WINDOW and recent[0] - recent[-1] <= self.tolerance * abs(recent[-1]))
        point = found or point
        if self.penalty and (done or iteration % _PRUNE_EVERY == 0):
            point = self._pruned(point)
        return replace(point, pairs=pairs, recent=recent, iteration=iteration, is_last=done)

    def _visit(self, weights: Floats) -> LbfgsState:
        value, gradient = self.loss(weights)
        objective = value + self.communicator.allreduce(self.penalty.value(weights))
        return LbfgsState(weights, objective, gradient, self.penalty.direction(weights, gradient))

    def _search(self, point: LbfgsState, step: Floats, length: float, tries: int) -> LbfgsState | None:
        for _ in range(tries):
            weights = self.penalty.moved(point.weights, step, point.direction, length)
            promised = self.communicator.allreduce(_dot(point.direction, weights - point.weights))
            if promised > 0 and (trial := self._visit(weights)).objective <= point.objective - _ARMIJO * promised:
                return trial
            length *= 0.3
        return None

    def _pruned(self, point: LbfgsState) -> LbfgsState:
        """Drop the features that a proximal step would, if that is no worse. Line searches only make them small."""
        rates, width = np.ascontiguousarray(self.scale[:, 0]), self.penalty.width
        proposal = self.penalty.shrunk(point.weights - self.scale * point.gradient, rates)
        dropped = ~proposal[:, :width].any(axis=1) & point.weights[:, :width].any(axis=1)
        if not self.communicator.allreduce(np.count_nonzero(dropped)):
            return point
        weights = point.weights.copy()
        weights[dropped, :width] = 0
        trial = self._visit(weights)
        return trial if trial.objective <= point.objective else point

    def _quasi_newton(self, point: LbfgsState) -> Floats:
        """The two-loop recursion (Nocedal 1980), run on the vectors' products so that a team meets only once."""
        pairs, n = point.pairs, len(point.pairs)
        curvatures, likenesses = np.zeros((2, n, n))
        for at, pair in enumerate(pairs):
            curvatures[: at + 1, at] = pair.curvatures[-at - 1 :]
            likenesses[: at + 1, at] = likenesses[at, : at + 1] = pair.likenesses[-at - 1 :]
        of_moved, of_turned = self._products(pairs, point.direction)
        shares, size = np.linalg.solve(curvatures, of_moved), curvatures[-1, -1] / likenesses[-1, -1]
        rest = curvatures.diagonal() * shares - size * (of_turned - likenesses @ shares)
        step = point.direction.copy()
        for pair, share in zip(pairs, shares, strict=True):
            _add(step.ravel(), -share, pair.turned.ravel())
        step *= self.scale
        step *= float(size)
        for pair, share in zip(pairs, np.linalg.solve(curvatures.T, rest), strict=True):
            _add(step.ravel(), share, pair.moved.ravel())
        return step

    def _products(self, pairs: Sequence[_Pair], vector: Floats) -> Floats:
        """With each pair's `moved`, and under the scale with its `turned`: ``(2, n_pairs)``."""
        scaled = self.scale * vector
        return self.communicator.allreduce(
            np.array([(_dot(own.moved, vector), _dot(own.turned, scaled)) for own in pairs]).T
        )  # type: ignore[no-any-return]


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
