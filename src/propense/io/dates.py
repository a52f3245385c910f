"""Time columns, as minutes since 1970 on the clock of the chosen time zone."""

import datetime as dt
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from propense.arrays import Ints
from propense.compiled import kernel
from propense.errors import InputError
from propense.io.date_formats import formats_of, is_text, stripped
from propense.io.days import EPOCH, FARTHEST_DAY, MILLISECONDS_A_MINUTE, MINUTES_A_DAY
from propense.io.table import Batch

_FIRST_MINUTE, _LAST_MINUTE = (dt.date.min - EPOCH).days * MINUTES_A_DAY, FARTHEST_DAY * MINUTES_A_DAY
_FIRST_CENTURY = _FIRST_MINUTE + MINUTES_A_DAY, (dt.date(100, 1, 1) - EPOCH).days * MINUTES_A_DAY
_SPREADSHEET_EPOCH = (dt.date(1899, 12, 30) - EPOCH).days
_UNITS_A_MINUTE = {"ms": 60 * 10**3, "us": 60 * 10**6, "ns": 60 * 10**9}
_NUMBER = r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"


def check_timezone(zone: str) -> None:
    """Refuse a name that the time zone database lacks."""
    try:
        pl.Series([0], dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    except pl.exceptions.PolarsError:
        raise InputError(f"--timezone {zone!r} is not known. Use a name such as Asia/Shanghai or UTC.") from None


def to_minutes(batch: Batch, column: str, zone: str, order: str | None) -> pl.Series:
    """Int32 minutes. Empty cells give nulls; a value that is no date is an error."""
    return _to_times(batch, column, _Clock(zone, 1), order)


def to_milliseconds(batch: Batch, column: str, zone: str, order: str | None) -> pl.Series:
    """Like `to_minutes`, as Int64, for where the order within a minute matters."""
    return _to_times(batch, column, _Clock(zone, MILLISECONDS_A_MINUTE), order)


class _Clock(NamedTuple):
    zone: str
    units_a_minute: int


def _to_times(batch: Batch, column: str, clock: _Clock, order: str | None) -> pl.Series:
    """Each file may have a format of its own. Neighbours whose first times look alike are read together."""
    values, firsts = batch.frame[column], [0]
    if (seams := [seam for seam in batch.seams if 0 < seam < len(values)]) and (
        is_text(values) or values.dtype.is_numeric()
    ):
        # Plain numbers keep their first digit, which tells 2026090108 from 1788336000.
        text = stripped(values.gather([0, *seams]))
        looks = (text.str.replace_all(r"\d", "0") + text.str.extract(r"^(\d)[\d.]*$").fill_null("")).to_list()
        firsts += [seam for seam, (one, other) in zip(seams, pairwise(looks), strict=True) if one != other or not one]
    parts = (batch.slice(first, end - first) for first, end in pairwise([*firsts, len(values)]))
    return pl.concat(_of_one_format(part, column, clock, order) for part in parts)


def _of_one_format(batch: Batch, column: str, clock: _Clock, order: str | None) -> pl.Series:
    values = batch.frame[column]
    if is_text(values):
        values = stripped(values)
        if _is_numeric_text(values):
            times = _from_numbers(values.cast(pl.Float64, strict=False), clock)
        else:
            times = _from_text(values, clock, order)
    elif values.dtype in (pl.Date, pl.Datetime):
        times = _from_instants(values, clock)
    elif values.dtype.is_numeric():
        values = values.cast(pl.Float64).fill_nan(None)
        times = _from_numbers(values, clock)
    else:
        times = pl.repeat(None, len(values), dtype=pl.Int32, eager=True)
    if times.null_count() > values.null_count():
        problem = "cannot be read as a date. One format, such as 2026-09-05 08:00, must fit the whole column."
        batch.refuse(column, times.is_null() & values.is_not_null(), problem)
    return times.cast(pl.Int32 if clock.units_a_minute == 1 else pl.Int64)


def _is_numeric_text(text: pl.Series) -> bool:
    sample = text.drop_nulls().head(100)
    return 2 * sample.str.contains(_NUMBER).sum() > len(sample)


def _from_instants(values: pl.Series, clock: _Clock) -> pl.Series:
    if not isinstance(values.dtype, pl.Datetime):
        return _from_ticks(values.cast(pl.Int64) * MINUTES_A_DAY, 1, clock)
    units = _UNITS_A_MINUTE[values.dtype.time_unit]
    if values.dtype.time_zone and clock.zone != "UTC":
        values = values.dt.convert_time_zone(clock.zone).dt.replace_time_zone(None)
    return _from_ticks(values.cast(pl.Int64), units, clock)


def _from_ticks(ticks: pl.Series, ticks_a_minute: int, clock: _Clock) -> pl.Series:
    if (units := clock.units_a_minute) > 1:
        return ticks // (ticks_a_minute // units) if ticks_a_minute > units else ticks * (units // ticks_a_minute)
    if ticks.null_count():
        return _from_ticks(ticks.fill_null(0), ticks_a_minute, clock).set(ticks.is_null(), None)
    values = ticks.to_numpy()
    values.flags.writeable = False  # One array type means one compilation.
    return pl.Series(_whole_minutes(values, ticks_a_minute))


@kernel
def _whole_minutes(ticks: Ints, ticks_a_minute: int) -> Ints:
    """Floor division, by a product that is then made exact: several times faster than dividing."""
    minutes, factor = np.empty(len(ticks), np.int32), 1 / ticks_a_minute
    for row in range(len(ticks)):
        guess = np.int64(ticks[row] * factor)
        rest = ticks[row] - guess * ticks_a_minute
        minutes[row] = min(max(guess + (rest >= ticks_a_minute) - (rest < 0), _FIRST_MINUTE), _LAST_MINUTE)
    return minutes


def _from_numbers(numbers: pl.Series, clock: _Clock) -> pl.Series:
    """Digits such as ``20260905``, spreadsheet serials, or time since 1970 in any usual unit."""
    typical = numbers.filter(numbers > 1).median()  # 0 and -1 are placeholders, and may fill a whole batch.
    typical = typical if isinstance(typical, float) else 1e9
    for digits in 8, 10, 12, 14:
        if 1900 <= typical / 10 ** (digits - 4) < 2100:
            text = numbers.cast(pl.Int64, strict=False).cast(pl.String) + "0" * (14 - digits)
            instants = text.str.to_datetime("%Y%m%d%H%M%S", strict=False)
            # Epoch seconds of the 2030s have ten such digits too, but few of them spell a date.
            if 2 * instants.count() > numbers.count():
                return _from_instants(instants, clock)
    if 1e7 <= typical < 1e8:  # Avazu's two-digit year, month, day and hour.
        text = numbers.cast(pl.Int64, strict=False).cast(pl.String) + "00"
        return _from_instants(text.str.to_datetime("%y%m%d%H%M", strict=False), clock)
    if 20_000 < typical < 80_000:
        seconds = ((numbers + _SPREADSHEET_EPOCH) * 86_400).round().cast(pl.Int64, strict=False)
        return _from_ticks(seconds, 60, clock)
    if typical < 1e8:
        return pl.repeat(None, len(numbers), dtype=pl.Int32, eager=True)
    x = pl.lit(numbers)
    milliseconds = (
        pl.when(x < 1e11).then(x * 1e3).when(x < 1e14).then(x).when(x < 1e17).then(x / 1e3).otherwise(x / 1e6)
    )
    bounded = milliseconds.clip(_FIRST_MINUTE * 6e4, _LAST_MINUTE * 6e4).cast(pl.Int64, strict=False)
    return _from_instants(pl.select(bounded.cast(pl.Datetime("ms", "UTC"))).to_series(), clock)


def _from_text(text: pl.Series, clock: _Clock, order: str | None) -> pl.Series:
    """Parse in rounds, since the time of day may vary in precision and offset; the date may not vary."""
    minutes = pl.repeat(None, len(text), dtype=pl.Int32 if clock.units_a_minute == 1 else pl.Int64, eager=True)
    rows = text.is_not_null().arg_true()
    date_format = None
    while len(rows):
        left = text if len(rows) == len(text) else text.gather(rows)
        formats = formats_of(left[0], order)
        if formats is None or formats[0] != (date_format := date_format or formats[0]):
            break
        parsed = _from_instants(_parse(left, *formats), clock)
        # %Y also takes two digits, as a year of the first century. The year 1 is a usual placeholder.
        first, last = (clock.units_a_minute * end for end in _FIRST_CENTURY)
        parsed = parsed.set(parsed.is_between(first, last), None)
        if parsed[0] is None:
            break
        if len(rows) == len(text) and not parsed.null_count():
            return parsed
        minutes.scatter(rows, parsed)
        rows = rows.filter(parsed.is_null())
    return minutes


def _parse(text: pl.Series, date_format: str, clock_format: str) -> pl.Series:
    """Datetimes, in UTC if the format has a zone, and null where the format does not fit."""
    has_zone = clock_format.endswith(("%#z", "UTC", "GMT", "Z"))
    if date_format == "%Y-%m-%d":
        with suppress(pa.ArrowInvalid):  # Arrow reads strict ISO 8601 ten times as fast, but all rows or none.
            plain = text.to_arrow(compat_level=pl.CompatLevel.oldest())
            return pl.Series(plain.cast(pa.timestamp("us", "UTC" if has_zone else None)))
    repeats = text.head(1000).n_unique() < 900
    instants = text.str.to_datetime(date_format + clock_format, time_unit="us", strict=False, cache=repeats)
    return instants.dt.replace_time_zone("UTC") if has_zone else instants
