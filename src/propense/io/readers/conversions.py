"""Columns that the rest of the package cannot use as they are stored: nested fields, bytes and pandas periods."""

import json
from collections.abc import Iterator, Mapping

import polars as pl

from propense.core.errors import InputError

FieldPath = tuple[str, ...]
"""The names that lead from a top-level column down to a nested field."""

_CONTINUATION_BYTE = "(?:[89ab].)"
_PRINTABLE = (
    f"^(?:0[9ad]|[2-6].|7[^f]|(?:c[2-9a-f]|d.){_CONTINUATION_BYTE}"
    f"|(?:e0[ab].|ed[89].|e[1-9abcef]{_CONTINUATION_BYTE}){_CONTINUATION_BYTE}"
    f"|(?:f0[9ab].|f[1-3]{_CONTINUATION_BYTE}|f48.){_CONTINUATION_BYTE}{{2}})*$"
)
"""The hexadecimal digits of valid UTF-8 without control characters. Polars can only test a whole column for UTF-8."""
_UUID_BYTES = 16
_UUID_GROUPS = (0, 8), (8, 4), (12, 4), (16, 4), (20, 12)

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MICROSECONDS = {"h": 3_600_000_000, "min": 60_000_000, "s": 1_000_000, "ms": 1000, "us": 1}
_OLDER_UNITS = {"A": "Y", "H": "h", "T": "min", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def leaf_fields(schema: Mapping[str, object]) -> dict[str, FieldPath]:
    """Map each field's dotted name, such as ``properties.distinct_id``, to its path."""
    return {".".join(path): path for path in _paths(schema, ())}


def _paths(schema: Mapping[str, object], above: FieldPath) -> Iterator[FieldPath]:
    for name, dtype in schema.items():
        if isinstance(dtype, pl.Struct):
            yield from _paths(dtype.to_schema(), (*above, name))
        else:
            yield (*above, name)


def extract_fields(frame: pl.DataFrame, paths: Mapping[str, FieldPath]) -> pl.DataFrame:
    """Return the fields at `paths` as flat columns, named by the mapping's keys."""
    columns = {}
    for name, (top, *below) in paths.items():
        column = frame[top]
        for field in below:
            column = column.struct.unnest()[field]
        columns[name] = column
    return pl.DataFrame(columns)


def binary_text(values: pl.Series) -> pl.Series:
    """Return each value as the text that it encodes; failing that, as a UUID if it has 16 bytes, or in hexadecimal.

    Each value is converted by itself, so that it gives the same text in any batch.
    """
    digits = values.bin.encode("hex")
    is_text = digits.str.contains(_PRINTABLE).fill_null(value=False)
    if is_text.sum() == values.count():
        return values.cast(pl.String)
    others = _dashed(digits).zip_with((values.bin.size() == _UUID_BYTES).fill_null(value=False), digits)
    if not is_text.any():
        return others
    return others.scatter(is_text.arg_true(), values.filter(is_text).cast(pl.String))


def uuid_text(values: pl.Series) -> pl.Series:
    """Return UUIDs, given as 16 bytes each, in their usual form."""
    return _dashed(values.bin.encode("hex"))


def _dashed(digits: pl.Series) -> pl.Series:
    groups = [pl.first().str.slice(start, length) for start, length in _UUID_GROUPS]
    return digits.to_frame().select(pl.concat_str(groups, separator="-")).to_series().alias(digits.name)


def period_starts(periods: pl.Series, metadata: str) -> pl.Series:
    """Convert pandas periods to their start times, without pandas, since a Parquet file can hold them too.

    A period is stored as an ordinal, counted from the one that holds 1970-01-01. `metadata` gives the frequency.
    """
    frequency = json.loads(metadata)["freq"]
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    unit = _OLDER_UNITS.get(unit, unit)
    ordinal = pl.first()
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
