"""How a table writes its times, numbers and text."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from propense.core.errors import InputError, check_keywords
from propense.io.values.date_formats import DATE_ORDERS
from propense.io.values.dates import check_timezone


@dataclass(frozen=True)
class ParseOptions:
    """The options for parsing a table. Those that are None are inferred from the table.

    Attributes:
        timezone: The zone whose clock times are put on, and in which days begin and end.
        date_order: ``"dmy"``, ``"mdy"`` or ``"ymd"``, for dates such as ``05/09/26``.
        decimal: The decimal mark, ``"."`` or ``","``.
        encoding: The encoding of text files.
    """

    timezone: str = "UTC"
    date_order: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_timezone(self.timezone)
        if self.date_order not in (None, *DATE_ORDERS):
            raise InputError(f"--date-order takes dmy, mdy or ymd, not {self.date_order!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes . or , and not {self.decimal!r}.")

    def with_overrides(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with a caller's keyword arguments applied. A value of None changes nothing."""
        check_keywords(changes, [field.name for field in fields(self)])
        return replace(self, **{name: value for name, value in changes.items() if value is not None})

    def for_another_table(self) -> Self:
        """Return a copy without the date order and the decimal mark, which are inferred anew for each table."""
        return replace(self, date_order=None, decimal=None)
