"""Arguments as callers give them, in the forms that the layers below take."""

import datetime as dt
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

from propense.io.dates import to_day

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
