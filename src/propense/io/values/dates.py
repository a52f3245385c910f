"""Time columns, as minutes since 1970 on the clock of the chosen time zone."""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from propense.core.arrays import Ints
from propense.core.compilation import kernel
from propense.core.errors import InputError
from propense.io.file_runs import split_by_file
from propense.io.table import Batch
from propense.io.values import numeric_times
from propense.io.values.date_formats import DATE_ORDERS, formats_of, has_offset, is_clock_time, is_text, stripped
from propense.io.values.date_order import OrderByFile, order_at
from propense.io.values.days import EPOCH, MAX_DAY, MILLISECONDS_PER_DAY, MILLISECONDS_PER_MINUTE, MINUTES_PER_DAY
from propense.io.values.numbers import MISSING

_FIRST_MINUTE = (dt.date.min - EPOCH).days * MINUTES_PER_DAY
_LAST_MINUTE = MAX_DAY * MINUTES_PER_DAY
_FIRST_CENTURY = _FIRST_MINUTE + MINUTES_PER_DAY, (dt.date(100, 1, 1) - EPOCH).days * MINUTES_PER_DAY
_UNITS_A_MINUTE = {"ms": 60 * 10**3, "us": 60 * 10**6, "ns": 60 * 10**9}
_NUMBER = r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"
_HOUR = r"(?:\d:\d\d(?:\.\d+)?|\d[T ]\d{1,2}\b|\dT\d\d)(?:\s?[AaPp][Mm])?"
_OFFSET = rf"({_HOUR}) ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
_ZERO_OFFSET = r"(Z|UTC|GMT|[-+]00(:?00)?)$"
_VERSION = r"^\d{1,2}\.\d{1,2}\.\d{1,2}$"
_PADDED = r"^\d\d\.\d\d\.\d\d$"
"""``5.9.26`` may be a date, but is more often the version of an app. ``05.09.26`` is a date."""
_SAMPLE_SIZE = 300
_GLANCED_CELLS = 12
_PLACEHOLDERS = (*MISSING, "0", "-1")
_MIN_SHARE = 0.8
"""The share of a sample that must agree with a verdict, which leaves room for a few bad cells in a short one."""
_USUAL_YEARS = 1973, 2099
"""Numbers that give other years are hardly times. Seconds since 1970 reach nine digits in 1973."""
_SMALLEST_TIME = 1000
"""A smaller number is a time of those years in no unit, not even in days since 1970."""
_DAYS_OF_BARE_CLOCKS = [dt.date(1899, 12, 30), dt.date(1899, 12, 31), dt.date(1900, 1, 1)]
"""The dates that spreadsheets, SQL Server and pandas put before a time of day that has none."""


class TimeEvidence(Enum):
    """How strongly a column's values say that it holds times."""

    DATES = auto()
    """Typed dates, text written as dates, digits such as 20260905, or time since 1970 in the years 2008 to 2033."""
    PLAUSIBLE = auto()
    """Values that are read as times if the column is named as the time, but may as well be IDs or amounts."""
    CLOCK = auto()
    """Times of day without a date."""
    NONE = auto()
    """Anything else, such as an empty column, small numbers or durations."""


def check_timezone(zone: str) -> None:
    """Refuse a name that the time zone database lacks."""
    try:
        pl.Series(dtype=pl.Datetime("us", zone))  # A query would start Polars' threads, and spoil a later fork.
    except pl.exceptions.PolarsError:
        raise InputError(f"--timezone {zone!r} is not known. Use a name such as Asia/Shanghai or UTC.") from None


def to_minutes(batch: Batch, column: str, zone: str, order: str | None) -> pl.Series:
    """Convert a column of times to Int32 minutes since 1970. An empty cell gives null, and any other non-time raises.

    Args:
        batch: The rows.
        column: A column of typed dates or times, of text, or of numbers.
        zone: The time zone whose clock the result is on. A time without an offset is taken to be on it already.
        order: The order of day, month and year, as `find_date_order` returns it.
    """
    return _to_times(batch, column, _Scale(zone=zone, units_a_minute=1), order)


def to_milliseconds(batch: Batch, column: str, zone: str, order: str | None) -> pl.Series:
    """Convert times as `to_minutes` does, but to Int64 milliseconds, for where the order within a minute matters."""
    return _to_times(batch, column, _Scale(zone=zone, units_a_minute=MILLISECONDS_PER_MINUTE), order)


class _Scale(NamedTuple):
    """The clock and the unit that times are converted to."""

    zone: str
    units_a_minute: int

    @property
    def dtype(self) -> type[pl.DataType]:
        """The smallest type that holds any time in this unit."""
        return pl.Int32 if self.units_a_minute == 1 else pl.Int64


def _to_times(batch: Batch, column: str, scale: _Scale, order: str | None) -> pl.Series:
    """Convert a batch in runs of rows, since each file may write its times in another format."""
    runs = split_by_file(batch) if isinstance(order, OrderByFile) else _split_by_format(batch, column)
    times = pl.concat(_parse_run(run, column, scale, order_at(run, order)) for run in runs)
    if len(runs) > 1 and is_text(batch.frame[column]):
        _check_offsets_across_files(batch, column, scale.zone)
    _check_offsets_across_batches(batch, column, scale.zone)
    return times


def _split_by_format(batch: Batch, column: str) -> list[Batch]:
    """Split a batch where a file starts, but keep together the neighbours whose first times look alike."""
    values = batch.frame[column]
    file_starts = [start for start in batch.file_starts if 0 < start < len(values)]
    run_starts = [0]
    if file_starts and (is_text(values) or values.dtype.is_numeric()):
        # A shape has zeros for digits. Plain numbers keep their first digit, which tells 2026090108 from 1788336000.
        text = stripped(values.gather([0, *file_starts]))
        shapes = (text.str.replace_all(r"\d", "0") + text.str.extract(r"^(\d)[\d.]*$").fill_null("")).to_list()
        for start, (previous_shape, shape) in zip(file_starts, pairwise(shapes), strict=True):
            if not previous_shape or shape != previous_shape:
                run_starts.append(start)
    return [batch.slice(start, end - start) for start, end in pairwise([*run_starts, len(values)])]


def _parse_run(batch: Batch, column: str, scale: _Scale, order: str | None) -> pl.Series:
    """Convert rows that share one format, and refuse any value that does not fit it."""
    values = batch.frame[column]
    if is_text(values):
        values = stripped(values)
        if _is_numeric_text(values):
            times = _from_numbers(values.cast(pl.Float64, strict=False), scale)
        else:
            times, n_formats = _from_text(values, scale, order)
            if n_formats > 1:
                _check_offsets(batch, column, values, scale.zone)
    elif values.dtype in (pl.Date, pl.Datetime):
        times = _from_instants(values, scale)
    elif values.dtype.is_numeric():
        values = values.cast(pl.Float64).fill_nan(None)
        times = _from_numbers(values, scale)
    else:
        times = pl.repeat(None, len(values), dtype=pl.Int32, eager=True)
    if times.null_count() > values.null_count():
        problem = "cannot be read as a date. One format, such as 2026-09-05 08:00, must fit the whole column."
        batch.refuse(column, times.is_null() & values.is_not_null(), problem)
    return times.cast(scale.dtype)


def _has_offsets(text: pl.Series) -> pl.Series:
    """Return whether each time states its offset. It is null for a bare date or a number, which fit either kind."""
    return text.str.contains(_OFFSET).set(~text.str.contains(_HOUR).fill_null(value=False), None)


def _check_offsets(batch: Batch, column: str, text: pl.Series, zone: str) -> None:
    """Refuse the first time that has an offset where the first time has none, or the reverse."""
    has_offsets = _has_offsets(text)
    if has_offsets.any() and not has_offsets.all():
        first = int(has_offsets.is_not_null().arg_true()[0])
        batch.refuse(column, has_offsets != has_offsets[first], _mixed_offsets(text[first], zone))


def _check_offsets_across_files(batch: Batch, column: str, zone: str) -> None:
    """Refuse files that differ in whether they write an offset, unless all is in UTC, where it changes nothing."""
    text = stripped(batch.frame[column])
    has_offsets = _has_offsets(text)
    if zone != "UTC" or not text.filter(has_offsets).str.contains(_ZERO_OFFSET).all():
        _check_offsets(batch, column, text, zone)


def _check_offsets_across_batches(batch: Batch, column: str, zone: str) -> None:
    """Compare the first rows of a batch with the last rows of the one before."""
    if batch.previous is None or column not in batch.previous.columns:
        return
    before = batch.previous[column]
    after = batch.frame[column].head(batch.previous.height)
    if not (is_text(before) and is_text(after)):
        return
    rows = pl.concat([stripped(before), stripped(after)])
    joint = Batch(frame=rows.to_frame(), locate=lambda row: batch.locate(max(row - len(before), 0)))
    if any(start < len(after) for start in batch.file_starts) or not _is_of_one_kind(before):
        _check_offsets_across_files(joint, column, zone)
    else:
        _check_offsets(joint, column, rows, zone)


def _is_of_one_kind(times: pl.Series) -> bool:
    has_offsets = _has_offsets(stripped(times))
    return has_offsets.all() or not has_offsets.any()


def _mixed_offsets(earlier: str, zone: str) -> str:
    return (
        f"follows {earlier[:80]!r}, and only one of the two has an offset, so the other may be in any time zone. "
        f"Write every time with its offset, or every time without one on the clock of --timezone ({zone})."
    )


def _is_numeric_text(text: pl.Series) -> bool:
    sample = text.drop_nulls().head(100)
    return 2 * sample.str.contains(_NUMBER).sum() > len(sample)


def _from_instants(values: pl.Series, scale: _Scale) -> pl.Series:
    if not isinstance(values.dtype, pl.Datetime):
        return _from_ticks(values.cast(pl.Int64) * MINUTES_PER_DAY, 1, scale)
    units = _UNITS_A_MINUTE[values.dtype.time_unit]
    if values.dtype.time_zone and scale.zone != "UTC":
        values = values.dt.convert_time_zone(scale.zone).dt.replace_time_zone(None)
    return _from_ticks(values.cast(pl.Int64), units, scale)


def _from_ticks(ticks: pl.Series, ticks_a_minute: int, scale: _Scale) -> pl.Series:
    """Convert whole numbers of any unit since 1970 to the unit of `scale`, rounding down."""
    if scale.units_a_minute > 1:
        if ticks_a_minute > scale.units_a_minute:
            return ticks // (ticks_a_minute // scale.units_a_minute)
        return ticks * (scale.units_a_minute // ticks_a_minute)
    if ticks.null_count():
        return _from_ticks(ticks.fill_null(0), ticks_a_minute, scale).set(ticks.is_null(), None)
    values = ticks.to_numpy()
    values.flags.writeable = False  # One array type means one compilation.
    return pl.Series(_whole_minutes(values, ticks_a_minute))


@kernel
def _whole_minutes(ticks: Ints, ticks_a_minute: int) -> Ints:
    """Return ``clip(ticks // ticks_a_minute, _FIRST_MINUTE, _LAST_MINUTE)`` as int32, in the shape of `ticks`.

    Multiplying by the reciprocal is several times faster than dividing. The product may be off by one, which the
    remainder shows, and booleans are added to correct that without a branch.
    """
    minutes = np.empty(len(ticks), np.int32)
    factor = 1 / ticks_a_minute
    for row in range(len(ticks)):
        guess = np.int64(ticks[row] * factor)
        rest = ticks[row] - guess * ticks_a_minute
        minutes[row] = min(max(guess + (rest >= ticks_a_minute) - (rest < 0), _FIRST_MINUTE), _LAST_MINUTE)
    return minutes


def _from_numbers(numbers: pl.Series, scale: _Scale) -> pl.Series:
    return _from_instants(numeric_times.to_datetimes(numbers), scale)


def _from_text(text: pl.Series, scale: _Scale, order: str | None) -> tuple[pl.Series, int]:
    """Parse text, and return the times and the number of formats that it took. What does not parse is null.

    The time of day may vary in precision and offset, but the date's format may not vary. Each pass takes the format of
    the first value that is still unparsed, and applies it to all that are.
    """
    times = pl.repeat(None, len(text), dtype=scale.dtype, eager=True)
    rows = text.is_not_null().arg_true()
    date_format = None
    n_formats = 0
    while len(rows):
        unparsed = text if len(rows) == len(text) else text.gather(rows)
        formats = formats_of(unparsed[0], order)
        if formats is None or date_format not in (None, formats[0]):
            break
        date_format, clock_format = formats
        parsed = _from_instants(_parse(unparsed, date_format, clock_format), scale)
        # %Y also takes two digits, as a year of the first century. The year 1 is a usual placeholder.
        first, last = (scale.units_a_minute * end for end in _FIRST_CENTURY)
        parsed = parsed.set(parsed.is_between(first, last), None)
        if parsed[0] is None:
            break
        if len(rows) == len(text) and not parsed.null_count():
            return parsed, 1
        times.scatter(rows, parsed)
        rows = rows.filter(parsed.is_null())
        n_formats += 1
    return times, n_formats


def _parse(text: pl.Series, date_format: str, clock_format: str) -> pl.Series:
    """Parse text as datetimes, which are in UTC if the format has an offset, and null where it does not fit."""
    has_zone = has_offset(clock_format)
    if date_format == "%Y-%m-%d":
        with suppress(pa.ArrowInvalid):  # Arrow reads strict ISO 8601 ten times as fast, but all rows or none.
            plain = text.to_arrow(compat_level=pl.CompatLevel.oldest())
            return pl.Series(plain.cast(pa.timestamp("us", "UTC" if has_zone else None)))
    # strptime needs a day beside a month, and minutes beside an hour.
    if "%d" not in date_format:
        text = "01 " + text
        date_format = "%d " + date_format
    elif clock_format and "%M" not in clock_format:
        text = "00 " + text
        date_format = "%M " + date_format
    has_repeats = text.head(1000).n_unique() < 900  # Caching parsed values pays only if they come again.
    instants = text.str.to_datetime(date_format + clock_format, time_unit="us", strict=False, cache=has_repeats)
    return instants.dt.replace_time_zone("UTC") if has_zone else instants


def time_evidence(values: pl.Series) -> TimeEvidence:
    """Return how strongly a column seems to hold times, from a sample spread over `values`. It never raises.

    A few bad cells or placeholders among the values do not change the verdict.
    """
    if is_text(values) and _is_plainly_no_time(values):
        return TimeEvidence.NONE
    sample = _sample(values)
    if sample.is_empty():
        return TimeEvidence.NONE
    if sample.dtype == pl.Time or (is_text(sample) and _mostly(pl.Series(map(is_clock_time, sample)))):
        return TimeEvidence.CLOCK
    times = _as_written(sample)
    if not _mostly(times.is_not_null()):
        return TimeEvidence.NONE
    if sample.dtype.is_numeric():
        if _mostly(numeric_times.is_unmistakable(sample, times)):
            return TimeEvidence.DATES
        return TimeEvidence.PLAUSIBLE if _mostly(times.dt.year().is_between(*_USUAL_YEARS)) else TimeEvidence.NONE
    if _mostly(times.dt.date().is_in(_DAYS_OF_BARE_CLOCKS)) and _is_past_midnight(times).any():
        return TimeEvidence.CLOCK
    if is_text(sample) and sample.str.contains(_VERSION).all() and not sample.str.contains(_PADDED).all():
        return TimeEvidence.PLAUSIBLE
    return TimeEvidence.DATES


def _is_plainly_no_time(text: pl.Series) -> bool:
    """Glance at a few cells. Most columns of text hold no times, and that shows it at a fraction of the cost."""
    filled = text.drop_nulls()
    cells = [cell.strip() for cell in filled.gather_every(len(filled) // _GLANCED_CELLS + 1)]
    cells = [cell for cell in cells if cell and cell.lower() not in _PLACEHOLDERS]
    return 2 * len(cells) > _GLANCED_CELLS and not any(map(_may_be_time, cells))


def _may_be_time(cell: str) -> bool:
    if re.match(_NUMBER, cell):
        return abs(float(cell)) >= _SMALLEST_TIME
    return bool(formats_of(cell, "ymd")) or is_clock_time(cell)


def has_time_of_day(values: pl.Series) -> bool:
    """Return whether a column tells the hour: it holds times of day, or times that are not all at midnight.

    Midnight is on the clock that the times are written in. Only a sample spread over `values` is looked at.
    """
    evidence = time_evidence(values)
    if evidence in (TimeEvidence.CLOCK, TimeEvidence.NONE):
        return evidence is TimeEvidence.CLOCK
    return _is_past_midnight(_as_written(_sample(values))).any()


def _sample(values: pl.Series) -> pl.Series:
    """Return values from all over a column, without empty cells and placeholders, and with numeric text as numbers."""
    if not (is_text(values) or values.dtype.is_numeric() or values.dtype in (pl.Date, pl.Datetime, pl.Time)):
        return pl.Series(dtype=pl.String)
    sample = values.drop_nulls()
    if len(sample) > _SAMPLE_SIZE:
        # A fixed stride could keep step with the rows, and meet only the midnights of an hourly table.
        sample = sample.sample(_SAMPLE_SIZE, seed=0)
    if is_text(sample):
        sample = stripped(sample).drop_nulls()
        sample = sample.filter(~sample.str.to_lowercase().is_in(_PLACEHOLDERS))
        if not _is_numeric_text(sample):
            return sample
    elif not sample.dtype.is_numeric():
        return sample
    numbers = sample.cast(pl.Float64, strict=False)
    return numbers.filter(~numbers.is_in([0.0, -1.0, np.nan]).fill_null(value=False))


def _as_written(sample: pl.Series) -> pl.Series:
    """Parse a sample under any order of day and month, ignoring offsets. What is no time becomes null."""
    if sample.dtype.is_numeric():
        sample = numeric_times.to_datetimes(sample)
    if not is_text(sample):
        times = sample.dt.replace_time_zone(None) if sample.dtype == pl.Datetime else sample
        return times.cast(pl.Datetime("ms"), strict=False)
    text = sample.str.replace(_OFFSET, "${1}")
    times = pl.repeat(None, len(text), dtype=pl.Datetime("ms"), eager=True)
    for order in DATE_ORDERS:
        rows_by_format = defaultdict(list)
        for row in times.is_null().arg_true():
            if formats := formats_of(text[row], order):
                rows_by_format[formats].append(row)
        for formats, rows in rows_by_format.items():
            times.scatter(rows, _as_written(_parse(text.gather(rows), *formats)))
    return times


def _mostly(holds: pl.Series) -> bool:
    return holds.sum() >= _MIN_SHARE * len(holds)


def _is_past_midnight(times: pl.Series) -> pl.Series:
    return times.cast(pl.Int64) % MILLISECONDS_PER_DAY != 0


def with_clock(batch: Batch, time: str, clock: str | None) -> Batch:
    """Return the batch with the times of day in the column `clock`, if there is one, joined to the dates in `time`."""
    if not clock:
        return batch
    return replace(batch, frame=batch.frame.with_columns(join_date_and_clock(batch.frame[time], batch.frame[clock])))


def join_date_and_clock(dates: pl.Series, clocks: pl.Series) -> pl.Series:
    """Join a column of dates and one of times of day into text that `to_minutes` and `to_milliseconds` read.

    An empty clock means midnight, and an empty date gives an empty time. Dates in text keep their order of day and
    month. A value that cannot be read stays as it is written, so that the error about it shows it.
    """
    date_text = _map_distinct(dates, _date_text)
    clock_text = _map_distinct(clocks, _clock_text)
    return (date_text + (" " + clock_text).fill_null("")).alias(dates.name)


def _map_distinct(values: pl.Series, to_text: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply `to_text` once to each distinct value, since a log has far fewer days or clock times than rows."""
    if values.null_count() == len(values):
        return pl.repeat(None, len(values), dtype=pl.String, eager=True)
    values = values.cast(pl.String) if is_text(values) else values
    distinct = values.drop_nulls().unique(maintain_order=True)
    return values.replace_strict(distinct, to_text(distinct), default=None, return_dtype=pl.String)


def _date_text(dates: pl.Series) -> pl.Series:
    if dates.dtype in (pl.Date, pl.Datetime):
        return dates.dt.to_string("%Y-%m-%d")
    text = stripped(dates.fill_nan(None) if dates.dtype.is_float() else dates)
    days = numeric_times.to_datetimes(text.cast(pl.Float64, strict=False)).dt.to_string("%Y-%m-%d")
    return days.fill_null(text.str.replace(r"(T|,?\s+|:)\d{1,2}:\d\d.*$", ""))


def _clock_text(clocks: pl.Series) -> pl.Series:
    if clocks.dtype == pl.Duration:  # pandas and MySQL's drivers hold a time of day as the time since midnight.
        clocks = clocks.dt.total_nanoseconds().cast(pl.Time, strict=False).cast(pl.String).fill_null("24:00 or more")
    if clocks.dtype in (pl.Time, pl.Datetime):
        return clocks.dt.to_string("%H:%M:%S%.3f")
    text = stripped(clocks.fill_nan(None) if clocks.dtype.is_float() else clocks)
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d[T ]|T)", "").str.replace(r"^(\d{1,2})(\.0*)?$", "${1}:00")
    return text.str.replace(r"^(\d:)", "0${1}")  # Two digits make it ISO 8601, which is read fastest.
