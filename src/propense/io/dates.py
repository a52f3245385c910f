"""Time columns, as minutes since 1970 on the clock of the chosen time zone."""

import datetime as dt
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from propense.arrays import Ints
from propense.compiled import kernel
from propense.errors import InputError
from propense.io.table import Batch, Table

MINUTES_A_DAY, MILLISECONDS_A_MINUTE = 1440, 60_000
MILLISECONDS_A_DAY = MINUTES_A_DAY * MILLISECONDS_A_MINUTE
NO_TIME = int(np.iinfo(np.int32).min)
"""Stands for an empty cell in an array of minutes."""
DATE_ORDERS = ("dmy", "mdy", "ymd")
_TELLING_DATES = 20
_EPOCH = dt.date(1970, 1, 1)
FARTHEST_DAY = (dt.date(6000, 1, 1) - _EPOCH).days
"""Later times are moved to this day, so that minutes fit in 32 bits."""
_FIRST_MINUTE, _LAST_MINUTE = (dt.date.min - _EPOCH).days * MINUTES_A_DAY, FARTHEST_DAY * MINUTES_A_DAY
_FIRST_CENTURY = _FIRST_MINUTE + MINUTES_A_DAY, (dt.date(100, 1, 1) - _EPOCH).days * MINUTES_A_DAY
_SPREADSHEET_EPOCH = (dt.date(1899, 12, 30) - _EPOCH).days
_UNITS_A_MINUTE = {"ms": 60 * 10**3, "us": 60 * 10**6, "ns": 60 * 10**9}

_NUMBER = r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"
_EITHER_ORDER = r"\d{1,2}([-/.])\d{1,2}[-/.]"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_DATES = (
    (r"\d{4}([-/._年])\d{1,2}([-/._月])\d{1,2}(日?)", r"%Y\1%m\2%d\3"),
    (r"\d{8}", "%Y%m%d"),
    (_EITHER_ORDER + r"\d{4}", r"{first}\1{second}\1%Y"),
    (_EITHER_ORDER + r"\d\d", r"{first}\1{second}\1%y"),
    (r"\d{1,2}([-/ ]?)" + _MONTH + r"(,?[-/ ]?)\d{4}", r"%d\1%B\2%Y"),
    (r"\d{1,2}([-/ ])" + _MONTH + r"([-/ ])\d\d", r"%d\1%B\2%y"),
    (_MONTH + r" \d{1,2}(,?) \d{4}", r"%B %d\1 %Y"),
)
_YEAR_FIRST = ((r"\d\d([-/.])\d{1,2}[-/.]\d{1,2}", r"%y\1%m\1%d"),)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?|1[2-9]\d{8}(\d{3}){0,3}")
"""``20260905``, or seconds and finer units since 1970 in the years 2008 to 2033."""
_CLOCK = re.compile(
    r"(?P<gap>T|,?\s+|:)\d{1,2}:\d\d(?P<seconds>:\d\d)?(?P<fraction>\.\d+)?"
    r"(?P<half>\s?[AaPp][Mm])?(?:(?P<space> ?)(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?"
)


def to_date(day: int) -> dt.date:
    """The date of a day number, counted from 1970."""
    return _EPOCH + dt.timedelta(int(day))


def to_day(value: dt.date | str, option: str) -> int:
    """The day number of a date that the user gave for `option`."""
    try:
        date = value if isinstance(value, dt.date) else dt.datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise InputError(f"{option} takes a date such as 2026-09-05, not {value!r}.") from None
    if date.year >= to_date(FARTHEST_DAY).year:
        raise InputError(f"{option} {value} is too far away. Leave it out to use the whole log.")
    return date.toordinal() - _EPOCH.toordinal()


def check_timezone(zone: str) -> None:
    """Refuse a name that the time zone database lacks."""
    try:
        pl.Series([0], dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    except pl.exceptions.PolarsError:
        raise InputError(f"--timezone {zone!r} is not known. Use a name such as Asia/Shanghai or UTC.") from None


def find_date_order(table: Table, column: str, usual: str | None = None) -> str | None:
    """Whether dates like ``05/09/2026`` put the day, the month or the year first; None if there are none.

    Reads on until one value settles it. If none does, `usual` decides, or else the user must.
    """
    dates = pl.Series(dtype=pl.String)
    for text in _dates_in_either_order(table, column):
        dates = dates.append(text.str.extract(r"^\d+\D\d+\D\d+", 0)).unique(maintain_order=True).drop_nulls()
        # With a year of two digits, a few days such as 26/05/01 say nothing yet.
        if (len(dates) >= _TELLING_DATES or dates.str.contains(r"\d{4}$").any()) and (order := _date_order(dates)):
            return order
    if order := _date_order(dates):
        return order
    example = dates.first()
    if example and not usual:
        raise InputError(
            f"{table.name}, column {column!r}: dates such as {example!r} fit both day-first and month-first. "
            "Decide with --date-order dmy, mdy or ymd."
        )
    return usual


def _date_order(dates: pl.Series) -> str | None:
    first, second = (dates.str.extract(r"^(\d+)\D(\d+)", group).cast(pl.Int8) for group in (1, 2))
    years = dates.str.extract(r"\D(\d\d)$").drop_nulls()
    # In 26/05/01 it is the last number that varies from day to day.
    if years.n_unique() > max(3, first.n_unique(), second.n_unique()):
        return "ymd"
    telling = (first > 12).filter((first > 12) | (second > 12))
    if telling.is_empty():
        return None
    return "dmy" if 2 * telling.sum() + telling[0] > len(telling) else "mdy"  # The first breaks a tie.


def _dates_in_either_order(table: Table, column: str) -> Iterator[pl.Series]:
    for part in table.parts:
        for batch in Table(part.name, [part]).batches([column]):
            if not _is_text(batch.frame[column]):
                break
            text = _stripped(batch.frame[column]).drop_nulls()
            if text.head(100).str.contains("^" + _EITHER_ORDER).any():
                yield text.filter(text.str.contains("^" + _EITHER_ORDER))
            elif len(text):
                break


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
        _is_text(values) or values.dtype.is_numeric()
    ):
        # Plain numbers keep their first digit, which tells 2026090108 from 1788336000.
        text = _stripped(values.gather([0, *seams]))
        looks = (text.str.replace_all(r"\d", "0") + text.str.extract(r"^(\d)[\d.]*$").fill_null("")).to_list()
        firsts += [seam for seam, (one, other) in zip(seams, pairwise(looks), strict=True) if one != other or not one]
    parts = (batch.slice(first, end - first) for first, end in pairwise([*firsts, len(values)]))
    return pl.concat(_of_one_format(part, column, clock, order) for part in parts)


def _of_one_format(batch: Batch, column: str, clock: _Clock, order: str | None) -> pl.Series:
    values = batch.frame[column]
    if _is_text(values):
        values = _stripped(values)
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


def looks_like_dates(text: pl.Series) -> bool:
    """Whether most of a text column's first values are written as dates."""
    sample = text.drop_nulls().head(100).to_list()
    dates = [value for value in sample if (_COMPACT.fullmatch(value) if value.isdigit() else _formats(value, None))]
    return len(dates) > 0.9 * len(sample)


def holds_only_clock_times(table: Table, column: str) -> bool:
    """Whether a column starts with times of day that have no date."""
    for batch in table.batches([column], 1):
        values = batch.frame[column].head(100)
        return values.dtype == pl.Time or (
            _is_text(values) and all(_CLOCK.fullmatch(f" {value}") for value in _stripped(values).drop_nulls())
        )
    return False


def _is_text(values: pl.Series) -> bool:
    return values.dtype in (pl.String, pl.Categorical, pl.Enum)


def _stripped(values: pl.Series) -> pl.Series:
    text = values.cast(pl.String).str.strip_chars()
    return text.set(empty, None) if (empty := text == "").any() else text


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
        formats = _formats(left[0], order)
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


def _formats(value: str, order: str | None) -> tuple[str, str] | None:
    """The strptime formats of a value's date and of its time of day."""
    first, second = ("%m", "%d") if order == "mdy" else ("%d", "%m")
    for pattern, template in _YEAR_FIRST * (order == "ymd") + _DATES:
        if not (date := re.match(pattern, value)):
            continue
        date_format = date.expand(template).replace("{first}", first).replace("{second}", second)
        if date.end() == len(value):
            return date_format, ""
        if clock := _CLOCK.fullmatch(value, date.end()):
            return date_format, _clock_format(clock)
    return None


def _clock_format(clock: re.Match[str]) -> str:
    result = clock["gap"] + ("%I:%M" if clock["half"] else "%H:%M")
    result += (":%S" if clock["seconds"] else "") + ("%.f" if clock["fraction"] else "")
    if clock["half"]:
        result += clock["half"][:-2] + "%p"
    if clock["zone"]:
        result += clock["space"] + ("%#z" if clock["zone"][0] in "+-" else clock["zone"])
    return result
