"""How a column of text writes its dates, and whether it holds any."""

import re
from collections.abc import Iterator

import polars as pl

from propense.errors import InputError
from propense.io.table import Table

DATE_ORDERS = ("dmy", "mdy", "ymd")
_TELLING_DATES = 20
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
    (r"(?:19|20)\d\d([-/_M])(?:0[1-9]|1[0-2])$", r"%Y\1%m"),
    (r"\d{4}年\d{1,2}月$", "%Y年%m月"),
    (r"(?:0?[1-9]|1[0-2])([-/])(?:19|20)\d\d$", r"%m\1%Y"),
    (_MONTH + r"([-/ ])\d{4}$", r"%B\1%Y"),
)
_YEAR_FIRST = ((r"\d\d([-/.])\d{1,2}[-/.]\d{1,2}", r"%y\1%m\1%d"),)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?|1[2-9]\d{8}(\d{3}){0,3}")
"""``20260905``, or seconds and finer units since 1970 in the years 2008 to 2033."""

_CLOCK = re.compile(
    r"(?P<gap>T|,?\s+|:)\d{1,2}"
    # After an hour without minutes, as in 09-10, a minus starts a range of hours and not an offset.
    r"(?:(?P<minutes>:\d\d)(?P<seconds>:\d\d)?(?P<fraction>\.\d+)?|(?!\s?-))"
    r"(?P<half>\s?[AaPp][Mm])?(?:(?P<space> ?)(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?"
)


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
    if len(dates) and (order := _date_order(dates)):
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
            if not is_text(batch.frame[column]):
                break
            text = stripped(batch.frame[column]).drop_nulls()
            if text.head(100).str.contains("^" + _EITHER_ORDER).any():
                yield text.filter(text.str.contains("^" + _EITHER_ORDER))
            elif len(text):
                break


def looks_like_dates(text: pl.Series) -> bool:
    """Whether most of a text column's first values are written as dates."""
    sample = text.drop_nulls().head(100).to_list()
    dates = [value for value in sample if (_COMPACT.fullmatch(value) if value.isdigit() else formats_of(value, None))]
    return len(dates) > 0.9 * len(sample)


def holds_only_clock_times(table: Table, column: str) -> bool:
    """Whether a column starts with times of day that have no date."""
    for batch in table.batches([column], 1):
        values = batch.frame[column].head(100)
        return values.dtype == pl.Time or (is_text(values) and all(map(is_clock_time, stripped(values).drop_nulls())))
    return False


def is_clock_time(value: str) -> bool:
    """Return whether the text is a time of day without a date, such as ``14:05`` or ``2 PM``."""
    clock = _CLOCK.fullmatch(f" {value}")
    return bool(clock and (clock["minutes"] or clock["half"]))


def is_text(values: pl.Series) -> bool:
    """In any of Polars's types for it."""
    return values.dtype in (pl.String, pl.Categorical, pl.Enum)


def stripped(values: pl.Series) -> pl.Series:
    """As text without spaces around it, and null where that leaves nothing."""
    text = values.cast(pl.String).str.strip_chars()
    return text.set(empty, None) if (empty := text == "").any() else text


def formats_of(value: str, order: str | None) -> tuple[str, str] | None:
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


def has_offset(clock_format: str) -> bool:
    """Return whether times in this strptime format state their offset from UTC."""
    return clock_format.endswith(("%#z", "UTC", "GMT", "Z"))


def _clock_format(clock: re.Match[str]) -> str:
    result = clock["gap"] + ("%I" if clock["half"] else "%H") + (":%M" if clock["minutes"] else "")
    result += (":%S" if clock["seconds"] else "") + ("%.f" if clock["fraction"] else "")
    if clock["half"]:
        result += clock["half"][:-2] + "%p"
    if clock["zone"]:
        result += clock["space"] + ("%#z" if clock["zone"][0] in "+-" else clock["zone"])
    return result
