"""Following a solver for a number of iterations, or for as long as it helps on validation rows."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from propense.core.arrays import Floats

_CHECK_EVERY, _PATIENCE, _LEAST_GAIN = 2, 8, 1e-4


class Iterate(Protocol):
    """What a solver yields at its start and after each iteration."""

    @property
    def weights(self) -> Floats:
        """Its own copy."""

    @property
    def objective(self) -> float:
        """What the solver lowers."""


Point = TypeVar("Point", bound=Iterate)


class ValidationPoint(NamedTuple):
    """An iteration that validation looked at."""

    iteration: int
    loss: float


class SolverResult(NamedTuple):
    """Where a solver was stopped."""

    weights: Floats
    objectives: tuple[float, ...]
    """At the start and after each iteration up to there."""
    pretraining: int = 0
    """The iterations of an earlier stage."""
    validation_curve: tuple[ValidationPoint, ...] = ()

    @property
    def iterations(self) -> int:
        """How many led to `weights`."""
        return len(self.objectives) - 1


class SolverProgress(NamedTuple):
    """How far a solver has been followed."""

    last: SolverResult
    best: SolverResult | None
    """Its own loss is the last that it has `validation_curve`."""


def run_with_early_stopping(
    points: Iterator[Point], most_iterations: int, judge: Callable[[Floats], float] | None = None,
    course: SolverProgress | None = None, note: Callable[[SolverProgress, Point], None] | None = None,
) -> SolverResult:  # fmt: skip
    """The last point or, with `judge`, the one with the least validation loss. It can go on from a `course`."""
    last, best = course or (None, None)
    objectives, judged = (last.objectives, last.validation_curve) if last else ((), ())
    for point in islice(points, most_iterations + 1 - len(objectives)):
        objectives += (point.objective,)
        last = SolverResult(point.weights, objectives, 0, judged)
        if judge and last.iterations % _CHECK_EVERY == 0:
            judged += (ValidationPoint(last.iterations, judge(point.weights)),)
            last = last._replace(validation_curve=judged)
            if not best or judged[-1].loss < best.validation_curve[-1].loss * (1 - _LEAST_GAIN):
                best = last
            elif last.iterations - best.iterations >= _PATIENCE:
                return best._replace(validation_curve=judged)
        if note:
            note(SolverProgress(last, best), point)
    assert last
    return (
        best._replace(validation_curve=judged)
        if best and judge and best.validation_curve[-1].loss < judge(last.weights)
        else last
    )
