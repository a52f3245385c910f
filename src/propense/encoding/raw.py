"""Rows of a table as arrays, before anything is learned from them. IDs are 64-bit fingerprints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from propense.core.arrays import Array, Floats, Ints
from propense.core.hashing import stable_hash, write_fingerprints
from propense.core.sparse import CsrMatrix
from propense.encoding.fields import ID_KINDS, LIST_KINDS, Field
from propense.encoding.lists import COUNTED
from propense.io.values.days import MINUTES_PER_DAY
from propense.io.values.ids import id_text

COUNTED_KINDS = ("counts", "sparse")
"""The kinds of list whose items may carry counts."""
MAX_COUNT = 1e30
MIN_COUNT = 1e-15
"""A smaller count is none: added to 1 for its logarithm, it would be rounded away."""
_IDS_A_CACHE_LINE = 8


@dataclass(frozen=True)
class RawColumns:
    """One table's rows. Each of its fields is, in order, a column of `ids` or `numbers`, or one of `lists`."""

    ids: Ints
    numbers: Floats
    """NaN where missing."""
    lists: tuple[CsrMatrix, ...]
    """With fingerprints for columns. In a request to rank, a user's list has one row, which serves all."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints) -> "RawColumns":
        """Return the given rows."""
        lists = tuple(items.take(rows) for items in self.lists)
        return RawColumns(self.ids.take(rows, axis=0), self.numbers.take(rows, axis=0), lists)

    @classmethod
    def join(cls, parts: Sequence["RawColumns"]) -> "RawColumns":
        """Return the rows of all parts."""
        lists = tuple(map(CsrMatrix.vstack, zip(*(part.lists for part in parts), strict=True)))
        return cls(
            np.concatenate([part.ids for part in parts]), np.concatenate([part.numbers for part in parts]), lists
        )


@dataclass(frozen=True)
class RawFeatures:
    """The main table's columns, the side tables', and each row's place in every side table."""

    main: RawColumns
    sides: tuple[RawColumns, ...]
    links: Ints
    """``(n_rows, n_sides)``."""

    def __len__(self) -> int:
        return len(self.main)

    def take(self, rows: Ints) -> "RawFeatures":
        """Return the given rows."""
        return RawFeatures(self.main.take(rows), self.sides, self.links[rows])

    @classmethod
    def join(cls, parts: Sequence["RawFeatures"]) -> "RawFeatures":
        """Return the rows of parts that have the same side tables."""
        return cls(
            RawColumns.join([part.main for part in parts]),
            parts[0].sides,
            np.concatenate([part.links for part in parts]),
        )

    def tables(self) -> list[tuple[RawColumns, Ints | None]]:
        """Return the main table, and then the used rows of each side table with each row's place among them."""
        if not self.sides:
            return [(self.main, None)]
        used = (np.unique(index, return_inverse=True) for index in self.links.T)
        return [
            (self.main, None),
            *((side.take(rows), index) for side, (rows, index) in zip(self.sides, used, strict=True)),
        ]


@cache
def salt(field: Field) -> np.uint64:
    """Return the key that keeps a field's IDs apart from others'. Fingerprints inherit its two low bits, the role."""
    mixed = int(stable_hash(pl.Series([f"{field.table} {field.kind} {field.name}"]))[0])
    return np.uint64(mixed & ~3 | field.role)


def to_cells(
    frame: pl.DataFrame,
    fields: Sequence[Field],
    numbers: Callable[[str], pl.Series],
    minutes: Callable[[str], pl.Series],
) -> RawColumns:
    """Convert the `fields` of a frame. An empty cell is an ID of its own.

    `numbers` and `minutes` read the column of a given name as such.
    """
    id_fields = [field for field in fields if field.kind in ID_KINDS]
    minutes = cache(minutes)
    ids = np.empty((frame.height, len(id_fields)), np.int64)
    # Columns are hashed a few at a time, and then copied to the cache line of each row that they fill.
    hashed = np.empty((_IDS_A_CACHE_LINE, frame.height), np.int64)
    for first in range(0, len(id_fields), _IDS_A_CACHE_LINE):
        group = id_fields[first : first + _IDS_A_CACHE_LINE]
        for field, out in zip(group, hashed, strict=False):
            _write(_id_values(frame, field, minutes), salt(field), out)
        ids[:, first : first + len(group)] = hashed[: len(group)].T
    quantities = [numbers(field.column).to_numpy() for field in fields if field.kind == "number"]
    return RawColumns(
        ids=ids,
        numbers=np.array(quantities, np.float32).reshape(-1, frame.height).T.copy(),
        lists=tuple(_list_items(frame[field.column], field) for field in fields if field.kind in LIST_KINDS),
    )


def _id_values(frame: pl.DataFrame, field: Field, minutes: Callable[[str], pl.Series]) -> pl.Series:
    if field.kind == "flag":
        return id_text(frame[field.column]).str.to_lowercase().replace({"1": "true", "0": "false"})
    if field.kind == "hour":
        return minutes(field.column) // 60 % 24
    if field.kind == "weekday":
        return minutes(field.column) // MINUTES_PER_DAY % 7
    return frame[field.column]


def fingerprints_of(values: pl.Series, field: Field) -> Ints:
    """Return the fingerprint that each value has as an ID or an item of `field`."""
    fingerprints = np.empty(len(values), np.int64)
    _write(values, salt(field), fingerprints)
    return fingerprints


def _write(values: pl.Series, key: np.uint64, out: Array) -> None:
    """Hash text as it stands if it is tidy, as it nearly always is, and else after tidying it."""
    if values.dtype != pl.String or values.null_count() or not write_fingerprints(values, key, out):
        write_fingerprints(id_text(values).fill_null(""), key, out)


def _list_items(values: pl.Series, field: Field) -> CsrMatrix:
    """Return the items of each cell, with their counts on a log scale on which 1 stays 1.

    Each row has length 1, so that a list weighs the same however long it is, unless its kind is ``sparse``.
    """
    items = pl.DataFrame({"item": field.split(values)}).with_row_index("row").explode("item").drop_nulls()
    item, size = pl.col("item").str.strip_chars(), pl.lit(1.0)
    if field.kind in COUNTED_KINDS:
        name_and_count = item.str.extract_groups(COUNTED)
        item = name_and_count.struct[0].fill_null(item)
        size = name_and_count.struct[1].cast(pl.Float64).fill_null(1).clip(-MAX_COUNT, MAX_COUNT)
    items = items.select("row", item=item, size=size).filter(pl.col("item") != "", pl.col("size").abs() >= MIN_COUNT)
    rows, sizes = items["row"].to_numpy(), items["size"].to_numpy()
    sizes = np.copysign(np.log2(1 + np.abs(sizes)), sizes)
    if field.kind != "sparse":
        sizes /= np.sqrt(np.bincount(rows, sizes**2))[rows]
    fingerprints = fingerprints_of(items["item"], field)
    return CsrMatrix(np.searchsorted(rows, np.arange(len(values) + 1)), fingerprints, sizes.astype(np.float32))
