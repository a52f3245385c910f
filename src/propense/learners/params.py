"""Typed hyperparameters. A learner's `Params` declares its defaults (a task may override them), bounds and grid."""

import dataclasses
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

from propense.core.errors import InputError

Solver: TypeAlias = Literal["lbfgs", "online"]
Grid: TypeAlias = Mapping[str, tuple[float, ...]]

_LARGEST_INT32 = 2**31 - 1


def parameter(default: Any, *, minimum: float = 0, maximum: float | None = None, solver: Solver | None = None) -> Any:
    """Declare a field of a `Params`. A plain default declares one that takes any value from 0 on.

    Args:
        default: The value unless it is set. None means that the learner derives or chooses it.
        minimum: The smallest value allowed.
        maximum: The largest value allowed.
        solver: The solver that reads it, if only one does.
    """
    return dataclasses.field(default=default, metadata={"minimum": minimum, "maximum": maximum, "solver": solver})


class ParameterSpec(NamedTuple):
    """What ``--set`` accepts for one parameter."""

    name: str
    is_integer: bool
    minimum: float = 0
    maximum: float | None = None
    solver: Solver | None = None

    def validate(self, value: object) -> None:
        """Raise `InputError` unless `value` is a number of the right type and within the bounds."""
        maximum = _LARGEST_INT32 if self.maximum is None else self.maximum
        is_right_type = isinstance(value, int) or not self.is_integer
        if isinstance(value, int | float) and is_right_type and self.minimum <= value <= maximum:
            return
        start = f"a whole number from {self.minimum}" if self.is_integer else f"a number from {float(self.minimum)}"
        end = "on" if self.maximum is None else f"up to {self.maximum}"
        raise InputError(f"--set {self.name} takes {start} {end}, not {value!r}.")


@dataclasses.dataclass(frozen=True)
class Params:
    """The base of typed parameters. Each field of a subclass is a name for ``--set``."""

    GRID: ClassVar[Grid] = {}
    """The values that ``--tune`` tries besides the defaults, one parameter at a time and in this order."""

    @classmethod
    def of(cls, settings: Mapping[str, float], task_defaults: Mapping[str, float] | None = None) -> Self:
        """Build the parameters from `settings`, then the task's defaults, then their own. Other names are skipped."""
        values = {**cls.select_task_defaults(task_defaults or {}), **settings}
        return cls(**{name: value for name, value in values.items() if name in cls.specs()})

    @classmethod
    def select_task_defaults(cls, defaults: Mapping[str, float]) -> Mapping[str, float]:
        """Return those of a task's defaults that are meant for this learner, under its names for them."""
        return defaults

    @classmethod
    @cache
    def specs(cls) -> Mapping[str, ParameterSpec]:
        """Return the type and the bounds of each parameter, by name."""
        hints = typing.get_type_hints(cls)
        specs = {}
        for field in dataclasses.fields(cls):
            types = typing.get_args(hints[field.name]) or (hints[field.name],)
            specs[field.name] = ParameterSpec(name=field.name, is_integer=float not in types, **field.metadata)
        return specs
