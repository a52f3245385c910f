"""Rows of Python values, as a request or a database driver gives them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import polars as pl

from propense.core.errors import InputError
from propense.io.readers.binary import binary_text
from propense.io.table import Batch, normalise_name

Record = Mapping[str, Any]
_TYPES: Mapping[frozenset[type], type[pl.DataType]] = {
    frozenset([int]): pl.Int64,
    frozenset([float]): pl.Float64,
    frozenset([bool]): pl.Boolean,
    frozenset([str]): pl.String,
}


class Records:
    """A key that a row lacks is an empty cell. Nested fields become columns such as ``properties.plan``."""

    name = "the rows"

    def __init__(self, rows: Sequence[Record], also: Sequence[str] = ()) -> None:
        if not all(isinstance(row, Mapping) for row in rows):
            raise InputError("Expected a list of paths, or of rows as dicts.")
        self.rows = list(map(flattened, rows))
        self.columns = list(dict.fromkeys(name for row in self.rows for name in row))
        self._folded = set(map(normalise_name, self.columns))
        self.columns += [name for name in also if not self.has(name)]

    def has(self, column: str) -> bool:
        """Whether any row has it, in any letter case and spacing."""
        return normalise_name(column) in self._folded

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row."""
        yield Batch(pl.DataFrame({name: column_of([row.get(name) for row in self.rows]) for name in columns}), place)


def place(row: int) -> str:
    """For messages."""
    return f"Row {row + 1}"


def flattened(row: Record) -> Record:
    """With dotted names for what is nested."""
    if not any(isinstance(value, dict) for value in row.values()):
        return row
    flat: dict[str, Any] = {}
    for name, value in row.items():
        flat |= (
            {f"{name}.{inner}": own for inner, own in flattened(value).items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def column_of(values: Sequence[Any]) -> pl.Series:
    """Values of one plain type keep it. Any others become text, as in a CSV file, and lists become ``a|b|c``."""
    kinds = frozenset(map(type, values)) - {type(None)}
    if kinds == {int, float} and all(type(value) is not int or abs(value) < 2**53 for value in values):
        return pl.Series(values, dtype=pl.Float64)
    if kinds == {bytes}:
        return binary_text(pl.Series(values, dtype=pl.Binary))
    if dtype := _TYPES.get(kinds):
        with suppress(OverflowError, TypeError):  # Whole numbers past 64 bits.
            return pl.Series(values, dtype=dtype)
    return pl.Series(list(map(_text, values)), dtype=pl.String)


def _text(value: Any) -> str | None:
    if value is None or value != value:
        return None
    if isinstance(value, list | tuple):
        return "".join(f"{_text(item) or ''}|" for item in value)
    if isinstance(value, bool | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, Decimal) and value.is_finite():
        return format(value.to_integral() if value == value.to_integral() else value, "f")
    if isinstance(value, bytes | bytearray | memoryview):
        return str(binary_text(pl.Series([bytes(value)]))[0])
    return str(value)
