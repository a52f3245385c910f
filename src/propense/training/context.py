"""What a recipe is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.learners.mlr.fit import Structure
from propense.learners.mlr.model import MLRModel
from propense.optim.early_stopping import ValidationPoint
from propense.training.config import LearnerConfig
from propense.training.ensemble import FittedModel


class FitResult(NamedTuple):
    """A fitted learner, and what validation chose for it."""

    model: FittedModel
    choices: Mapping[str, float]
    validation_curve: tuple[ValidationPoint, ...] = ()
    """The validation loss at some of its solver's iterations."""
    tuned: Mapping[str, float] = MappingProxyType({})


class Ridge(NamedTuple):
    """A fitted LR, with the solver's rows of it."""

    model: MLRModel
    weights: Floats
    l2: float


@dataclass(frozen=True)
class FitContext:
    """Everything that a recipe needs but the rows."""

    learner: LearnerConfig
    executor: Executor
    structure: Structure = field(default_factory=Structure)
    defaults: Mapping[str, float] = field(default_factory=dict)
    """The task's own, for parameters that the user has not set."""
    readable: Ints | None = None
    """The dense features that rules may use, if not all."""
    combined: Bools | None = None
    """The sparse features that stand for combinations of columns."""
    ridges: dict[bool, Ridge] = field(default_factory=dict)
    """The LRs fitted so far, without and with a bias. So a context serves one sample only."""

    def get(self, name: str, default: Any) -> Any:
        """A parameter's value."""
        return {**self.defaults, **self.learner.parameters}.get(name, default)

    def candidates(self, name: str, values: Sequence[float]) -> Sequence[float]:
        """The value that the user set, or else `values`."""
        return [self.learner.parameters[name]] if name in self.learner.parameters else values


Recipe: TypeAlias = Callable[[FitContext, Dataset, Dataset | None, FitResult | None], FitResult]
"""From rows to learn, and either validation rows or an earlier fit whose choices stand."""
