"""The periods of pandas as their start times. pandas itself is not needed, since a Parquet file can hold them too."""

import json

import polars as pl

from propense.core.errors import InputError

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MICROSECONDS = {"h": 3_600_000_000, "min": 60_000_000, "s": 1_000_000, "ms": 1000, "us": 1}
_OLDER_UNITS = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def period_starts(periods: pl.Series, metadata: str) -> pl.Series:
    """Convert ordinals, which count periods from the one that holds 1970-01-01, by their frequency in `metadata`."""
    frequency = json.loads(metadata)["freq"]
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    unit, ordinal = _OLDER_UNITS.get(unit, unit), pl.first()
    if unit in ("Y", "Q", "M"):  # A fiscal year is numbered by the year in which it ends.
        month = ordinal * {"Y": 12, "Q": 3, "M": 1}[unit] + _MONTHS.index(end or "DEC") - 11
        start = pl.date(1970 + month // 12, month % 12 + 1, 1)
    elif unit == "W":  # Week 0 of those that end on a Sunday starts ten days before 1970.
        start = (ordinal * 7 + _WEEKDAYS.index(end or "SUN") - 10).cast(pl.Date)
    elif unit == "B":  # 1970-01-01 was a Thursday, the fourth of five business days.
        start = ((ordinal + 3) // 5 * 7 + (ordinal + 3) % 5 - 3).cast(pl.Date)
    elif unit == "D":
        start = ordinal.cast(pl.Date)
    elif unit == "ns":
        start = ordinal.cast(pl.Datetime("ns"))
    elif unit in _MICROSECONDS:
        start = (ordinal * _MICROSECONDS[unit]).cast(pl.Datetime("us"))
    else:
        raise InputError(f"Column {periods.name!r} holds periods of {frequency!r}. Convert them with to_timestamp().")
    return periods.to_frame().select(start.alias(periods.name)).to_series()
