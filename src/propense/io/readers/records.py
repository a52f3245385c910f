"""Rows of Python values, as a request or a database driver gives them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import polars as pl

from propense.core.errors import InputError
from propense.io.readers.conversions import binary_text
from propense.io.table import Batch, normalise_name

Record = Mapping[str, Any]
_TYPES: Mapping[frozenset[type], type[pl.DataType]] = {
    frozenset([int]): pl.Int64,
    frozenset([float]): pl.Float64,
    frozenset([bool]): pl.Boolean,
    frozenset([str]): pl.String,
}
_EXACT_FLOAT_LIMIT = 2**53
"""Below this, a float holds every whole number exactly."""


class Records:
    """A list of dicts as a part of a table. Nested fields become columns such as ``properties.plan``.

    Args:
        rows: The rows. A key that a row lacks is an empty cell.
        extra_columns: Columns that the table has, as empty ones, even if no row does.
    """

    name = "the rows"
    encoding = None

    def __init__(self, rows: Sequence[Record], extra_columns: Sequence[str] = ()) -> None:
        if not all(isinstance(row, Mapping) for row in rows):
            raise InputError("Expected a list of paths, or of rows as dicts.")
        self.rows = list(map(flatten_record, rows))
        self.columns = list(dict.fromkeys(name for row in self.rows for name in row))
        self._normalised_names = set(map(normalise_name, self.columns))
        self.columns += [name for name in extra_columns if not self.has_column(name)]

    def has_column(self, column: str) -> bool:
        """Return whether any row has the column, in any letter case and spacing."""
        return normalise_name(column) in self._normalised_names

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given columns of every row, as one batch."""
        frame = pl.DataFrame({name: to_series([row.get(name) for row in self.rows]) for name in columns})
        yield Batch(frame=frame, locate=_locate)


def _locate(row: int) -> str:
    return f"Row {row + 1}"


def flatten_record(row: Record) -> Record:
    """Return a row with its nested fields under dotted names."""
    if not any(isinstance(value, dict) for value in row.values()):
        return row
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{field}": leaf for field, leaf in flatten_record(value).items()}
        else:
            flat[name] = value
    return flat


def to_series(values: Sequence[Any]) -> pl.Series:
    """Convert Python values to a column.

    Values of one plain type keep it. Any others become text, as in a CSV file, and lists become ``a|b|c|``.
    """
    types = frozenset(map(type, values)) - {type(None)}
    if types == {int, float} and all(type(value) is not int or abs(value) < _EXACT_FLOAT_LIMIT for value in values):
        return pl.Series(values, dtype=pl.Float64)
    if types == {bytes}:
        return binary_text(pl.Series(values, dtype=pl.Binary))
    if dtype := _TYPES.get(types):
        with suppress(OverflowError, TypeError):  # Whole numbers past 64 bits.
            return pl.Series(values, dtype=dtype)
    return pl.Series(list(map(_cell_text, values)), dtype=pl.String)


def _cell_text(value: Any) -> str | None:
    if value is None or value != value:  # Only NaN and NaT differ from themselves.
        return None
    if isinstance(value, list | tuple):
        return "".join(f"{_cell_text(item) or ''}|" for item in value)
    if isinstance(value, bool | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_FLOAT_LIMIT:
        return str(int(value))
    if isinstance(value, Decimal) and value.is_finite():
        return format(value.to_integral() if value == value.to_integral() else value, "f")
    if isinstance(value, bytes | bytearray | memoryview):
        return str(binary_text(pl.Series([bytes(value)]))[0])
    return str(value)
