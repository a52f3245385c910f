"""Following a solver for a number of iterations, or for as long as it helps on validation rows."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, Protocol

from propense.arrays import Floats

_CHECK_EVERY, _PATIENCE, _LEAST_GAIN = 2, 8, 1e-4


class Reached(Protocol):
    """What a solver yields at its start and after each iteration."""

    @property
    def weights(self) -> Floats:
        """Its own copy."""

    @property
    def objective(self) -> float:
        """What the solver lowers."""


class Descent(NamedTuple):
    """Where a solver was stopped."""

    weights: Floats
    objectives: list[float]
    """At the start and after each iteration up to there."""
    pretraining: int = 0
    """The iterations of an earlier stage."""
    judged: tuple[tuple[int, float], ...] = ()
    """Each iteration that validation looked at, with its loss."""

    @property
    def iterations(self) -> int:
        """How many led to `weights`."""
        return len(self.objectives) - 1


def follow(points: Iterator[Reached], most_iterations: int, judge: Callable[[Floats], float] | None = None) -> Descent:
    """The last point or, with `judge`, the one with the least validation loss."""
    objectives: list[float] = []
    judged: list[tuple[int, float]] = []
    best, least = None, float("inf")
    for iteration, point in enumerate(islice(points, most_iterations + 1)):
        objectives.append(point.objective)
        if judge and iteration % _CHECK_EVERY == 0:
            judged.append((iteration, loss := judge(point.weights)))
            if loss < least * (1 - _LEAST_GAIN):
                best, least = Descent(point.weights, objectives.copy()), loss
            elif best and iteration - best.iterations >= _PATIENCE:
                return best._replace(judged=tuple(judged))
    last = best if best and judge and least < judge(point.weights) else Descent(point.weights, objectives)
    return last._replace(judged=tuple(judged))
