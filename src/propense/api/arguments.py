"""Arguments as callers give them, in the forms that the layers below take."""

import datetime as dt
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from propense.io.dates import to_day
from propense.io.notation import Notation
from propense.training.settings import Learner

Day: TypeAlias = dt.date | str
Names: TypeAlias = str | Iterable[str] | None


def optional_day(value: Day | None) -> int | None:
    """The day number of ``as_of``."""
    return None if value is None else to_day(value, "--as-of")


def names(value: Names) -> tuple[str, ...]:
    """One name or several. Actions may be numbered."""
    if value is None:
        return ()
    return (str(value),) if isinstance(value, str | numbers.Number) else tuple(map(str, value))


def plain(value: Any) -> Any:
    """A NumPy number as a Python one, and anything else as it is."""
    return value.item() if isinstance(value, numbers.Number) and hasattr(value, "item") else value


def to_learner(model: str, calibration: str, parameters: Mapping[str, Any] | None, seed: int) -> Learner:
    """The learner that the arguments ask for."""
    own = {name: plain(value) for name, value in (parameters or {}).items()}
    return Learner(model, own.pop("solver", "auto"), calibration, own, plain(seed))


def column_names(value: Names) -> tuple[str, ...]:
    """One column or several: a list, or names with commas between them."""
    return tuple(
        name.strip() for name in (value.split(",") if isinstance(value, str) else names(value)) if name.strip()
    )


def to_notation(given: Mapping[str, str | None]) -> Notation:
    """How a table writes times, numbers and text."""
    return Notation(**{name: value for name, value in given.items() if value is not None})
