"""The learner and the parameters that the user chose, what a task makes of them, and the check that they fit."""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from propense.core.errors import InputError
from propense.learners.params import ParameterSpec
from propense.learners.registry import LEARNERS, VARIANTS, get_learner
from propense.training.calibration import CALIBRATIONS

ENSEMBLES = ("average", "stack")
# These two are views of the registry. A ChainMap lists the keys of its last map first.
SINGLE_MODELS: Collection[str] = LEARNERS.keys()
MODELS: Collection[str] = ChainMap[str, Any](dict.fromkeys(ENSEMBLES), LEARNERS, {"auto": None}).keys()
SOLVERS = ("auto", "lbfgs", "online")
_DEFAULT_MEMBERS = ("gbdt", "lr", "forest", "mlp")


@dataclass(frozen=True)
class LearnerConfig:
    """The user's choice of learner, as a model file stores it.

    Any name may stand in `parameters`, so that a stored config always loads. `check_parameters` is what refuses one.
    """

    model: str = "auto"
    solver: str = "auto"
    calibration: str = "platt"
    parameters: Mapping[str, float] = field(default_factory=dict)
    """What ``--set`` gave. Each reaches the learners in use that have it."""
    seed: int = 0
    members: tuple[str, ...] = ()
    """The learners of ``average`` and ``stack``."""
    tune: bool = False

    def __post_init__(self) -> None:
        for option, value, choices in (
            ("model", self.model, MODELS),
            ("set solver", self.solver, SOLVERS),
            ("calibration", self.calibration, CALIBRATIONS),
        ):
            if value not in tuple(choices):
                raise InputError(f"--{option} takes {', '.join(choices)}; not {value!r}.")
        if self.members:
            self._check_members()
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**31):
            raise InputError(f"--seed takes a whole number from 0 to {2**31 - 1}, not {self.seed!r}.")
        for name, setting in self.parameters.items():
            _check_bounds(name, setting)

    def _check_members(self) -> None:
        if self.model not in ENSEMBLES:
            raise InputError("--members goes with --model average or --model stack.")
        if not (len(set(self.members)) == len(self.members) > 1 and set(self.members) <= set(SINGLE_MODELS)):
            raise InputError(
                f"--members takes two or more of {', '.join(SINGLE_MODELS)}; not {','.join(self.members)!r}."
            )

    @property
    def gives_rules(self) -> bool:
        """Whether the model is one tree, whose rules are shown to people."""
        return self.model in LEARNERS and LEARNERS[self.model].GIVES_RULES


def _check_bounds(name: str, value: object) -> None:
    """Refuse a value that none of the learners with a parameter of this name would take."""
    errors = []
    for learner in (LEARNERS | VARIANTS).values():
        spec = learner.Params.specs().get(name)
        if spec:
            try:
                spec.validate(value)
            except InputError as error:
                errors.append(error)
            else:
                return
    if errors:
        raise errors[0]


@dataclass(frozen=True, kw_only=True)
class TaskLearners:
    """How a task uses the learners: which it fits for a config, and which of their parameters can be set."""

    variants: Mapping[str, tuple[str, ...]]
    """The learners that it fits for ``auto``, and for any other model for which it has a variant."""
    unused: Collection[str] = ()
    """Parameters that could have no effect in this task."""
    fixed: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By learner, the parameters that stay at the task's default."""

    def learner_names(self, config: LearnerConfig) -> tuple[str, ...]:
        """Return the names of the learners to fit."""
        models = (config.members or _DEFAULT_MEMBERS) if config.model in ENSEMBLES else (config.model,)
        return tuple(name for model in models for name in self.variants.get(model, (model,)))

    def task_parameters(self, config: LearnerConfig) -> list[ParameterSpec]:
        """Return the parameters that the task itself reads under `config`, beside those of the learners."""
        return []

    def parameters(self, config: LearnerConfig) -> list[ParameterSpec]:
        """Return the parameters of the learners in use and of the task, for either solver. A name may repeat."""
        specs = [
            spec
            for name in self.learner_names(config)
            for spec in get_learner(name).Params.specs().values()
            if spec.name not in self.fixed.get(name, ())
        ]
        return [spec for spec in specs + self.task_parameters(config) if spec.name not in self.unused]


def check_parameters(configs: Sequence[LearnerConfig], task: TaskLearners) -> None:
    """Refuse a parameter that nothing in use would read, or a value outside the bounds of what reads it.

    Args:
        configs: One config to train, or several to compare, which share their parameters and their solver.
        task: How the task uses the learners.
    """
    messages = list(unread_parameters(configs, task).values())
    if messages:
        raise InputError(messages[0])


def unread_parameters(configs: Sequence[LearnerConfig], task: TaskLearners) -> dict[str, str]:
    """Return the parameters that nothing in use would read, each with a message. Values out of bounds are refused."""
    unread = {}
    solver = "online" if configs[0].solver == "online" else "lbfgs"
    specs = [spec for config in configs for spec in task.parameters(config)]
    names = dict.fromkeys(spec.name for spec in specs if spec.solver in (None, solver))
    for name, value in configs[0].parameters.items():
        readers = [spec for spec in specs if spec.name == name]
        for spec in readers:
            spec.validate(value)
        # To turn off what the solver does not have is to ask for what it does anyway.
        if name in names or (readers and not value):
            continue
        if readers:
            unread[name] = (
                f"--set {name} is read only by the {readers[0].solver} solver. "
                f"Leave it out, or use --set solver={readers[0].solver}."
            )
        else:
            models = " or ".join(config.model for config in configs)
            unread[name] = f"--set {name} is not a parameter of {models}. They are: {', '.join(['solver', *names])}."
    return unread
