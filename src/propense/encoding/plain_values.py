"""The usual Python values of a request, read as the readers of files would read them, but in microseconds.

Polars takes far longer to start a step than to apply it to one cell. Whatever is unusual, ambiguous or wrong raises
`NotPlainError`, and is left to those readers, which also word the errors.
"""

import datetime as dt
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import polars as pl

from propense.io.values.days import MILLISECONDS_PER_DAY
from propense.io.values.ids import SPREADSHEET_LIMIT
from propense.io.values.numbers import MISSING
from propense.io.values.parse_options import ParseOptions

MAX_MAGNITUDE = 1e30
"""The readers of files refuse a number of this size."""

_SMALLEST_PLAIN_FLOAT = 1e-4
"""Python writes a smaller float with an exponent, and Polars may not."""
_FLAGS = {"1": "true", "1.0": "true", "0": "false", "0.0": "false", "": ""}
_NUMBERS = {mark: re.compile(rf"[-+]?\d+([{mark}]\d+)?([eE][-+]?\d+)?", re.ASCII) for mark in ".,"}
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}([eE].*)?")

_CLOCK = r"(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+-]\d\d(?::?[0-5]\d)?)?)?"
_ISO_TIME = re.compile(r"(?:19|20)\d\d-\d\d-\d\d" + _CLOCK, re.ASCII)
_WRITTEN_TIME = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})(?:[T ](\d\d?)(:\d\d[\d:.]*)( UTC)?)?", re.ASCII)
_EPOCH_SECONDS = 1.2e9, 1.9e9
"""The years 2008 to 2030. Ten digits that start with 19 or 20 may spell a date and an hour."""
_EPOCH = dt.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.UTC)
_MILLISECOND = dt.timedelta(milliseconds=1)
_CACHED_OFFSETS = 4096


class NotPlainError(Exception):
    """A value must go through the readers of files."""


def plain_text(value: Any) -> str:
    """Return a single value as the text that a file would have for it. An empty cell gives ``""``."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if type(value) is int:
        return str(value)
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is float:
        if math.isnan(value):
            return ""
        if value == 0 or _SMALLEST_PLAIN_FLOAT <= abs(value) < SPREADSHEET_LIMIT:
            return str(int(value)) if value.is_integer() else repr(value)
    raise NotPlainError


def plain_flag(value: Any) -> str:
    """Return the word of a flag, in lower case, with ``true`` and ``false`` for 1 and 0."""
    text = plain_text(value)
    if text in _FLAGS:
        return _FLAGS[text]
    if text.isascii() and text.isalnum():
        return text.lower()
    raise NotPlainError


def plain_numbers(values: Sequence[Any], usual_mark: str | None) -> list[float]:
    """Return the numbers of one column, with NaN for an empty cell. Text may have either decimal mark."""
    mark = "," if any(type(value) is str and "," in value for value in values) else "."
    numbers = []
    for value in values:
        if type(value) in (int, float):
            number = value
        elif value is None:
            number = math.nan
        elif type(value) is not str:
            raise NotPlainError
        elif _NUMBERS[mark].fullmatch(value) and (mark == usual_mark or not _MAY_BE_THOUSANDS.fullmatch(value)):
            number = float(value.replace(",", "."))
        elif value.lower() in MISSING:
            number = math.nan
        else:
            raise NotPlainError
        if abs(number) >= MAX_MAGNITUDE:
            raise NotPlainError
        numbers.append(number)
    return numbers


def plain_milliseconds(values: Sequence[Any], options: ParseOptions, *, needs_clock: bool) -> list[int | None]:
    """Return the times of one column in milliseconds since 1970, on the clock of the options' time zone.

    An empty cell gives None. With `needs_clock`, a bare date is not plain.
    """
    zone = options.timezone
    milliseconds: list[int | None] = []
    has_offsets = set()
    for value in values:
        time = _to_datetime(value, options.date_order, needs_clock)
        if time is None:
            milliseconds.append(None)
            continue
        has_offsets.add(time.tzinfo is not None)
        if time.tzinfo is None:
            milliseconds.append((time - _EPOCH) // _MILLISECOND)
        else:
            instant = (time - _UTC_EPOCH) // _MILLISECOND
            milliseconds.append(instant if zone == "UTC" else instant + _utc_offset(zone, instant))
    if len(has_offsets) > 1 and zone != "UTC":
        raise NotPlainError
    return milliseconds


def _to_datetime(value: Any, date_order: str | None, needs_clock: bool) -> dt.datetime | None:
    if isinstance(value, str):
        return _parse_time(value, date_order, needs_clock) if value else None
    if value is None or (isinstance(value, float | dt.datetime) and value != value):  # NaN, or pandas' NaT.
        return None
    if isinstance(value, dt.datetime):
        return value
    if isinstance(value, dt.date) and not needs_clock:
        return dt.datetime(value.year, value.month, value.day)
    if type(value) in (int, float):
        return _from_epoch(value)
    raise NotPlainError


def _parse_time(text: str, date_order: str | None, needs_clock: bool) -> dt.datetime:
    if not _ISO_TIME.fullmatch(text):
        if text.isascii() and text.isdigit():
            return _from_epoch(float(text))
        text = _as_iso(text, date_order)
    if needs_clock and ":" not in text:
        raise NotPlainError
    try:
        return dt.datetime.fromisoformat(text)
    except ValueError:
        raise NotPlainError from None


def _as_iso(text: str, date_order: str | None) -> str:
    """Rewrite a time such as ``2026/9/5 8:00``, or ``05.09.2026 08:00`` if training has settled its order."""
    written = _WRITTEN_TIME.fullmatch(text)
    if not written:
        raise NotPlainError
    first, _, second, third, hour, after_hour, utc = written.groups()
    if len(first) == len("2026"):
        year, month, day = first, second, third
    elif date_order == "dmy":
        day, month, year = first, second, third
    elif date_order == "mdy":
        month, day, year = first, second, third
    else:
        raise NotPlainError
    clock = f"T{hour:0>2}{after_hour}{'Z' if utc else ''}" if hour else ""
    iso = f"{year}-{month:0>2}-{day:0>2}{clock}"
    if not _ISO_TIME.fullmatch(iso):
        raise NotPlainError
    return iso


def _from_epoch(number: float) -> dt.datetime:
    """Read seconds or milliseconds since 1970."""
    first, last = _EPOCH_SECONDS
    if first <= number < last:
        return _UTC_EPOCH + int(number * 1e3) * _MILLISECOND
    if first * 1e3 <= number < last * 1e3:
        return _UTC_EPOCH + int(number) * _MILLISECOND
    raise NotPlainError


def _utc_offset(zone: str, instant: int) -> int:
    """Return by how many milliseconds a zone's clock is ahead of UTC. On most days, that is one cached number."""
    midnight = instant - instant % MILLISECONDS_PER_DAY
    offset = _offset_at(zone, midnight)
    return offset if offset == _offset_at(zone, midnight + MILLISECONDS_PER_DAY) else _offset_at(zone, instant)


@lru_cache(maxsize=_CACHED_OFFSETS)
def _offset_at(zone: str, instant: int) -> int:
    """Ask Polars, whose time zone rules training used. Python's may be of another year."""
    in_zone = pl.Series([instant]).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone)
    return int(in_zone.dt.replace_time_zone(None).cast(pl.Int64)[0]) - instant
