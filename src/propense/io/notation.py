"""How a table writes its times, numbers and text."""

from dataclasses import dataclass

from propense.errors import InputError
from propense.io.dates import DATE_ORDERS, check_timezone


@dataclass(frozen=True)
class Notation:
    """What is None is found from the table."""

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
