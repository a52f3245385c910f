"""Runs a solver for a number of iterations, or until its validation loss stops falling."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, Protocol, TypeVar

from propense.core.arrays import Floats

_VALIDATE_EVERY = 2
_PATIENCE = 8
"""The solver is stopped after this many iterations without an improvement."""
_MIN_IMPROVEMENT = 1e-4
"""The share by which the validation loss must fall to count as an improvement."""


class Iterate(Protocol):
    """What a solver yields at its start and after each iteration."""

    @property
    def weights(self) -> Floats:
        """The weights, in an array that later iterations do not overwrite."""

    @property
    def objective(self) -> float:
        """The value that the solver minimises."""


IterateT = TypeVar("IterateT", bound=Iterate)


class ValidationPoint(NamedTuple):
    """The validation loss after one iteration."""

    iteration: int
    loss: float


class SolverResult(NamedTuple):
    """The weights at which a solver was stopped, and how it got there."""

    weights: Floats
    objectives: tuple[float, ...]
    """The objective at the start, and after each iteration up to `weights`."""
    pretraining_iterations: int = 0
    """The number of iterations of an earlier stage."""
    validation_curve: tuple[ValidationPoint, ...] = ()

    @property
    def iterations(self) -> int:
        """The number of iterations that led to `weights`."""
        return len(self.objectives) - 1


class SolverProgress(NamedTuple):
    """The state of early stopping, from which an interrupted run can resume."""

    last: SolverResult
    best: SolverResult | None
    """The result with the least validation loss so far, which is the last point of its `validation_curve`."""


def run_with_early_stopping(
    iterates: Iterator[IterateT],
    max_iter: int,
    validation_loss: Callable[[Floats], float] | None = None,
    progress: SolverProgress | None = None,
    callback: Callable[[SolverProgress, IterateT], None] | None = None,
) -> SolverResult:
    """Run a solver, and return its iterate with the least validation loss, or its last if there is no validation.

    Args:
        iterates: The solver's iterates, beginning with the start or, when resuming, with the next one.
        max_iter: The limit on iterations, including those before resuming.
        validation_loss: Returns the validation loss of some weights.
        progress: The progress of an interrupted run, to resume from.
        callback: Called after each iterate, for example to save a checkpoint.
    """
    last, best = progress or (None, None)
    objectives = last.objectives if last else ()
    curve = last.validation_curve if last else ()
    for iterate in islice(iterates, max_iter + 1 - len(objectives)):
        objectives += (iterate.objective,)
        last = SolverResult(weights=iterate.weights, objectives=objectives, validation_curve=curve)
        if validation_loss and last.iterations % _VALIDATE_EVERY == 0:
            loss = validation_loss(iterate.weights)
            curve += (ValidationPoint(iteration=last.iterations, loss=loss),)
            last = last._replace(validation_curve=curve)
            if best is None or loss < best.validation_curve[-1].loss * (1 - _MIN_IMPROVEMENT):
                best = last
            elif last.iterations - best.iterations >= _PATIENCE:
                return best._replace(validation_curve=curve)
        if callback:
            callback(SolverProgress(last=last, best=best), iterate)
    assert last
    if best and validation_loss and best.validation_curve[-1].loss < validation_loss(last.weights):
        return best._replace(validation_curve=curve)
    return last
