"""What a recipe is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from propense.arrays import Floats
from propense.models.mixture import Mixture
from propense.models.mlr import Structure
from propense.partitions import Executor
from propense.training.predictor import Member
from propense.training.settings import Learner


class Fit(NamedTuple):
    """A fitted learner, and what validation chose for it."""

    member: Member
    choices: Mapping[str, float]


class Ridge(NamedTuple):
    """A fitted LR, with the solver's rows of it."""

    model: Mixture
    weights: Floats
    l2: float


@dataclass(frozen=True)
class Context:
    """Everything that a recipe needs but the rows."""

    learner: Learner
    executor: Executor
    structure: Structure = field(default_factory=Structure)
    defaults: Mapping[str, float] = field(default_factory=dict)
    """The task's own, for parameters that the user has not set."""
    ridges: dict[bool, Ridge] = field(default_factory=dict)
    """The LRs fitted so far, without and with a bias. So a context serves one sample only."""

    def get(self, name: str, default: Any) -> Any:
        """A parameter's value."""
        return {**self.defaults, **self.learner.parameters}.get(name, default)

    def candidates(self, name: str, values: Sequence[float]) -> Sequence[float]:
        """The value that the user set, or else `values`."""
        return [self.learner.parameters[name]] if name in self.learner.parameters else values
