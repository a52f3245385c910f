"""Times that are written as plain numbers. The size of a typical value tells what the numbers count."""

import datetime as dt

import polars as pl

from propense.io.values.days import EPOCH, MAX_DAY, MILLISECONDS_PER_DAY

_FIRST_MILLISECOND = float((dt.date.min - EPOCH).days * MILLISECONDS_PER_DAY)
_LAST_MILLISECOND = float(MAX_DAY * MILLISECONDS_PER_DAY)

_SERIAL_OF_1970 = 25_569
_JULIAN_DAY_OF_1970 = 2_440_587.5
_DAYS_SINCE_1970 = 10_000, 29_221
"""The years 1997 to 2049. As spreadsheet serials these would be 1927 to 1979, when hardly any log was kept."""
_SERIALS = 29_221, 80_000
"""The years 1980 to 2118."""
_JULIAN_DAYS = 2_415_020, 2_488_070
"""The years 1900 to 2099."""
_AVAZU_HOURS = 1e7, 1e8
"""Two digits each for the year, the month, the day and the hour."""
_MIN_SECONDS = 1e8
"""Smaller numbers would be times before March 1973, and are more likely durations or counts."""
_RECENT_SECONDS = 1.2e9, 2e9
"""The years 2008 to 2033."""


def to_datetimes(numbers: pl.Series) -> pl.Series:
    """Read Float64 values as datetimes, which are null where a number is no time.

    Times since 1970 and Julian days are in UTC by definition, and have that zone. The others have none.
    """
    typical = numbers.filter(numbers > 1).median()  # 0 and -1 are placeholders, and may fill a whole batch.
    typical = typical if isinstance(typical, float) else 1e9
    for digits in 6, 8, 10, 12, 14:
        if 1900 <= typical / 10 ** (digits - 4) < 2100:
            times = _from_digits(numbers, "00000101000000"[digits:], "%Y%m%d%H%M%S")
            # Epoch seconds of the 2030s have ten such digits too, but few of them spell a date.
            if 2 * times.count() > (numbers > 1).sum():
                return times
    if _is_within(typical, _AVAZU_HOURS):
        return _from_digits(numbers, "00", "%y%m%d%H%M")
    if _is_within(typical, _DAYS_SINCE_1970):
        return _from_days(numbers)
    if _is_within(typical, _SERIALS):
        return _from_days(numbers - _SERIAL_OF_1970)
    if _is_within(typical, _JULIAN_DAYS):
        return _from_days(numbers - _JULIAN_DAY_OF_1970).dt.replace_time_zone("UTC")
    if typical < _MIN_SECONDS:
        return pl.repeat(None, len(numbers), dtype=pl.Datetime("ms"), eager=True)
    # Each number's size tells whether it counts seconds, milliseconds, microseconds or nanoseconds.
    x = pl.lit(numbers)
    milliseconds = (
        pl.when(x < 1e11).then(x * 1e3).when(x < 1e14).then(x).when(x < 1e17).then(x / 1e3).otherwise(x / 1e6)
    )
    return _from_milliseconds(pl.select(milliseconds).to_series(), "UTC")


def is_unmistakable(numbers: pl.Series, times: pl.Series) -> pl.Series:
    """Return for each number whether it spells the date it was read as, or is a recent time since 1970."""
    spells_date = numbers.cast(pl.Int64, strict=False).cast(pl.String).str.head(8) == times.dt.to_string("%Y%m%d")
    seconds = times.dt.epoch("s")
    return spells_date | ((numbers >= _RECENT_SECONDS[0]) & seconds.is_between(*_RECENT_SECONDS))


def _is_within(number: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= number < bounds[1]


def _from_digits(numbers: pl.Series, padding: str, time_format: str) -> pl.Series:
    text = numbers.cast(pl.Int64, strict=False).cast(pl.String) + padding
    return text.str.to_datetime(time_format, strict=False)


def _from_days(days: pl.Series) -> pl.Series:
    """Round to seconds, since a fraction of a day that is written in decimals falls just short of its minute."""
    return _from_milliseconds((days * 86_400).round() * 1e3, None)


def _from_milliseconds(milliseconds: pl.Series, zone: str | None) -> pl.Series:
    bounded = milliseconds.clip(_FIRST_MILLISECOND, _LAST_MILLISECOND)
    return bounded.cast(pl.Int64, strict=False).cast(pl.Datetime("ms", zone))
