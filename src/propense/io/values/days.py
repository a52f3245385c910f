"""Days and minutes as numbers, counted from 1970."""

import datetime as dt

import numpy as np

from propense.core.errors import InputError

MINUTES_PER_DAY = 1440
MILLISECONDS_PER_MINUTE = 60_000
MILLISECONDS_PER_DAY = MINUTES_PER_DAY * MILLISECONDS_PER_MINUTE
NO_TIME = int(np.iinfo(np.int32).min)
"""Stands for an empty cell in an array of minutes."""

EPOCH = dt.date(1970, 1, 1)
MAX_DAY = (dt.date(6000, 1, 1) - EPOCH).days
"""Later times are moved to this day, so that minutes fit in 32 bits."""


def to_date(day: int) -> dt.date:
    """Convert a number of days since 1970 to a date."""
    return EPOCH + dt.timedelta(int(day))


def to_day(value: dt.date | str, option: str) -> int:
    """Convert a date that the user gave to a number of days since 1970. `option` names it in errors."""
    try:
        date = value if isinstance(value, dt.date) else dt.datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(f"{option} takes a date such as 2026-09-05, not {value!r}.") from None
    if date.year >= to_date(MAX_DAY).year:
        raise InputError(f"{option} {value} is too far away. Leave it out to use the whole log.")
    return date.toordinal() - EPOCH.toordinal()
