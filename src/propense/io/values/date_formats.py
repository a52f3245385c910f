"""The formats in which text writes dates and times of day."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import polars as pl

from propense.core.errors import InputError
from propense.io.table import PeekedPart, SampledPart, Table, TablePart, find_column
from propense.io.values import date_order
from propense.io.values.date_order import Dates

DATE_ORDERS = ("dmy", "mdy", "ymd")
_EITHER_ORDER = r"\d{1,2}([-/.])\d{1,2}[-/.]"
_WHOLE_DATE = rf"^{_EITHER_ORDER}\d{{1,4}}"
_END_ROWS = 20
"""The rows at each end of a file whose dates are looked at first."""
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_DATES = (
    (r"\d{4}([-/._年])\d{1,2}([-/._月])\d{1,2}(日?)", r"%Y\1%m\2%d\3"),
    (r"\d{8}", "%Y%m%d"),
    (_EITHER_ORDER + r"\d{4}", r"{first}\1{second}\1%Y"),
    (_EITHER_ORDER + r"\d\d", r"{first}\1{second}\1%y"),
    (r"\d{1,2}([-/ ]?)" + _MONTH + r"(,?[-/ ]?)\d{4}", r"%d\1%B\2%Y"),
    (r"\d{1,2}([-/ ])" + _MONTH + r"([-/ ])\d\d", r"%d\1%B\2%y"),
    (_MONTH + r" \d{1,2}(,?) \d{4}", r"%B %d\1 %Y"),
    (r"(?:19|20)\d\d([-/_M])(?:0[1-9]|1[0-2])$", r"%Y\1%m"),
    (r"\d{4}年\d{1,2}月$", "%Y年%m月"),
    (r"(?:0?[1-9]|1[0-2])([-/])(?:19|20)\d\d$", r"%m\1%Y"),
    (_MONTH + r"([-/ ])\d{4}$", r"%B\1%Y"),
)
"""Patterns of dates, each with the template of its strptime format. The first that fits is taken."""
_YEAR_FIRST = (r"\d\d([-/.])\d{1,2}[-/.]\d{1,2}", r"%y\1%m\1%d")
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?|1[2-9]\d{8}(\d{3}){0,3}")
"""``20260905``, or seconds and finer units since 1970 in the years 2008 to 2033."""

_CLOCK = re.compile(
    r"(?P<gap>T|,?\s+|:)\d{1,2}"
    # After an hour without minutes, as in 09-10, a minus starts a range of hours and not an offset.
    r"(?:(?P<minutes>:\d\d)(?P<seconds>:\d\d)?(?P<fraction>\.\d+)?|(?!\s?-))"
    r"(?P<am_pm>\s?[AaPp][Mm])?(?:(?P<space> ?)(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?"
)


def find_date_order(table: Table, column: str, usual: str | None = None) -> str | None:
    """Return whether dates like ``05/09/2026`` put the day, the month or the year first, or None if there are none.

    Each file is read until its values settle it. If no file's do, `usual` decides, or else the user must.
    """
    source = f"{table.name}, column {column!r}"
    # Most folders are settled by the two ends of each file. Whole files are read before anything is refused.
    if len(table.parts) > 1:
        with suppress(InputError):
            dates_by_file = _dates_by_file(table, column, _dates_at_ends)
            return date_order.settle(dates_by_file, None if dates_by_file else usual, source)
    return date_order.settle(_dates_by_file(table, column, _dates_until_settled), usual, source)


def _dates_by_file(table: Table, column: str, read: Callable[[TablePart, str], Dates]) -> dict[str, Dates]:
    dates_by_file: dict[str, Dates] = {}
    for part in table.parts:
        if not _starts_with_year(part, column) and (dates := read(part, column)):
            dates_by_file[part.name] = list(dict.fromkeys([*dates_by_file.get(part.name, ()), *dates]))
    return dates_by_file


def _starts_with_year(part: TablePart, column: str) -> bool:
    """Tell, without reading, whether a file's first date has a full year in front. Its others must then have one."""
    if not isinstance(part, PeekedPart):
        return False
    return re.match(r"\d{4}", part.first_cell(find_column(column, part.columns, part.name))) is not None


def _dates_at_ends(part: TablePart, column: str) -> Dates:
    """Return the dates in a file's first and last rows, or read on where those are empty or have short years."""
    if isinstance(part, SampledPart):
        runs = islice(part.runs([find_column(column, part.columns, part.name)], (0, 1), _END_ROWS), 2)
        ends = (end for run in runs for end in (run.head(_END_ROWS), run.tail(_END_ROWS)))
        values: list[str] = []
        for end in ends:
            if not is_text(end.to_series()):
                return _dates_until_settled(part, column) if end.dtypes == [pl.Null] else []
            values += [value.strip() for value in end.to_series() if value]
        dates = list(dict.fromkeys(date[0] for value in values if (date := re.match(_WHOLE_DATE, value))))
        if date_order.has_full_years(dates) or (any(values) and not dates):
            return dates
    return _dates_until_settled(part, column)


def _dates_until_settled(part: TablePart, column: str) -> Dates:
    """Return a file's distinct dates, reading only until they tell their order."""
    dates: Dates = []
    for text in _dates_in_either_order(part, column):
        # Ten characters hold any such date, and have far fewer distinct values than whole times.
        found = text.str.head(10).unique(maintain_order=True).str.extract(_WHOLE_DATE, 0).drop_nulls()
        dates = list(dict.fromkeys([*dates, *found]))
        if date_order.is_settled(dates):
            break
    return dates


def _dates_in_either_order(part: TablePart, column: str) -> Iterator[pl.Series]:
    """Yield a column's text in batches, for as long as it is written like ``05/09/2026``."""
    for batch in Table(part.name, [part]).batches([column], min_rows=1):
        if not is_text(batch.frame[column]):
            return
        text = stripped(batch.frame[column]).drop_nulls()
        if text.head(100).str.contains("^" + _EITHER_ORDER).any():
            yield text
        elif len(text):
            return


def looks_like_dates(text: pl.Series) -> bool:
    """Return whether most of a text column's first values are written as dates."""
    sample = text.drop_nulls().head(100).to_list()
    dates = [value for value in sample if (_COMPACT.fullmatch(value) if value.isdigit() else formats_of(value, None))]
    return len(dates) > 0.9 * len(sample)


def is_clock_time(value: str) -> bool:
    """Return whether the text is a time of day without a date, such as ``14:05`` or ``2 PM``."""
    clock = _CLOCK.fullmatch(f" {value}")
    return bool(clock and (clock["minutes"] or clock["am_pm"]))


def is_text(values: pl.Series) -> bool:
    """Return whether a column has any of Polars' types for text."""
    return values.dtype in (pl.String, pl.Categorical, pl.Enum)


def stripped(values: pl.Series) -> pl.Series:
    """Return the values as text without spaces around it, and null where that leaves nothing."""
    text = values.cast(pl.String).str.strip_chars()
    is_empty = text == ""
    return text.set(is_empty, None) if is_empty.any() else text


def formats_of(value: str, order: str | None) -> tuple[str, str] | None:
    """Return the strptime formats of a value's date and of its time of day, or None if it is not a date."""
    first, second = ("%m", "%d") if order == "mdy" else ("%d", "%m")
    patterns = (_YEAR_FIRST, *_DATES) if order == "ymd" else _DATES
    for pattern, template in patterns:
        date = re.match(pattern, value)
        if not date:
            continue
        date_format = date.expand(template).replace("{first}", first).replace("{second}", second)
        if date.end() == len(value):
            return date_format, ""
        if clock := _CLOCK.fullmatch(value, date.end()):
            return date_format, _clock_format(clock)
    return None


def has_offset(clock_format: str) -> bool:
    """Return whether times in this strptime format state their offset from UTC."""
    return clock_format.endswith(("%#z", "UTC", "GMT", "Z"))


def _clock_format(clock: re.Match[str]) -> str:
    """Return the strptime format of a match of `_CLOCK`."""
    result = clock["gap"] + ("%I" if clock["am_pm"] else "%H")
    if clock["minutes"]:
        result += ":%M"
    if clock["seconds"]:
        result += ":%S"
    if clock["fraction"]:
        result += "%.f"
    if clock["am_pm"]:
        result += clock["am_pm"][:-2] + "%p"  # Any space before AM or PM is kept.
    if clock["zone"]:
        result += clock["space"] + ("%#z" if clock["zone"][0] in "+-" else clock["zone"])
    return result
