"""What training needs besides the rows: the user's config, and what the task adds to it."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from propense.core.arrays import Bools, Ints
from propense.core.executor import Executor
from propense.learners.mlr.fit import Structure
from propense.learners.params import Params
from propense.learners.registry import get_learner
from propense.learners.runtime import Runtime
from propense.training.config import LearnerConfig


@dataclass(frozen=True)
class FitContext:
    """The source of each learner's `Params` and `Runtime`, which explains the fields that it shares with this.

    A context serves one training set, since its cache holds fits to that set.
    """

    config: LearnerConfig
    executor: Executor
    structure: Structure = field(default_factory=Structure)
    defaults: Mapping[str, float] = field(default_factory=dict)
    """The task's defaults, which take the place of the learners' own."""
    fixed: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By learner, the parameters that ``--set`` does not reach."""
    readable: Ints | None = None
    crossed: Bools | None = None
    cache: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def runtime(self) -> Runtime:
        """What every learner is given."""
        return Runtime(
            seed=self.config.seed,
            executor=self.executor,
            structure=self.structure,
            readable=self.readable,
            crossed=self.crossed,
            cache=self.cache,
        )

    def params(self, learner_name: str, tuned: Mapping[str, float] | None = None) -> Params:
        """Return a learner's parameters: those `tuned`, then those set, then the task's defaults, then its own."""
        fixed = self.fixed.get(learner_name, ())
        settings = {name: value for name, value in self.config.parameters.items() if name not in fixed}
        return get_learner(learner_name).Params.of({**settings, **(tuned or {})}, self.defaults)
