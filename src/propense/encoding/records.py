"""Rows of Python values as `RawColumns`.

Plain values are converted directly. Any other goes through the readers of files, so the results are the same.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Array, Floats, Ints
from propense.core.hashing import fingerprint_words
from propense.core.sparse import CsrMatrix
from propense.encoding.fields import ID_KINDS, LIST_KINDS, Field
from propense.encoding.lists import COUNTED, split_cell
from propense.encoding.plain_values import (
    MAX_MAGNITUDE,
    NotPlainError,
    plain_flag,
    plain_milliseconds,
    plain_numbers,
    plain_text,
)
from propense.encoding.raw import COUNTED_KINDS, MAX_COUNT, MIN_COUNT, RawColumns, salt, to_cells
from propense.encoding.tolerance import Tolerance
from propense.io.readers.records import Record, Records
from propense.io.table import Batch, Table
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_minutes
from propense.io.values.days import MILLISECONDS_PER_DAY, MILLISECONDS_PER_MINUTE
from propense.io.values.numbers import NumberColumn
from propense.io.values.parse_options import ParseOptions

_COUNTED = re.compile(COUNTED)
_PLAIN_NUMBERS = {int, float, type(None)}
_MILLISECONDS_PER_HOUR = 60 * MILLISECONDS_PER_MINUTE


class RecordReader:
    """Converts some fields of the main table. A ``_plain_*`` method raises `NotPlainError` where it cannot."""

    def __init__(self, fields: Sequence[Field], parse_options: ParseOptions, tolerance: Tolerance) -> None:
        self._parse_options = parse_options
        self._tolerance = tolerance
        self.ids = [field for field in fields if field.kind in ID_KINDS]
        self.lists = [field for field in fields if field.kind in LIST_KINDS]
        self.numbers = [field for field in fields if field.kind == "number"]
        self._id_columns = [field.column for field in self.ids]
        self._number_columns = [field.column for field in self.numbers]
        self._salts = np.array(list(map(salt, self.ids)), np.uint64)
        self._salted_lists = [(field, np.array([salt(field)], np.uint64)) for field in self.lists]
        self._flag_indices = [index for index, field in enumerate(self.ids) if field.kind == "flag"]
        self._time_indices: dict[str, list[int]] = {}
        for index, field in enumerate(self.ids):
            if field.kind in ("hour", "weekday"):
                self._time_indices.setdefault(field.column, []).append(index)

    def cells(self, rows: Sequence[Record]) -> RawColumns:
        """Convert some rows. It raises KeyError where a row lacks a column."""
        try:
            ids = self._plain_ids(rows)
        except NotPlainError:
            ids = self._read(rows, self.ids).ids
        try:
            numbers = self._plain_numbers(rows)
        except NotPlainError:
            numbers = self._read(rows, self.numbers).numbers
        lists = []
        for field, salts in self._salted_lists:
            try:
                lists.append(_plain_list(rows, field, salts))
            except NotPlainError:
                lists += self._read(rows, [field]).lists
        return RawColumns(ids, numbers, tuple(lists))

    def _plain_ids(self, rows: Sequence[Record]) -> Ints:
        n_ids = len(self.ids)
        if not n_ids:
            return np.empty((len(rows), 0), np.int64)
        words = [row[column] for row in rows for column in self._id_columns]
        for index in self._flag_indices:
            words[index::n_ids] = map(plain_flag, words[index::n_ids])
        for column, indices in self._time_indices.items():
            needs_clock = column in self._tolerance.with_hours
            times = plain_milliseconds(words[indices[0] :: n_ids], self._parse_options, needs_clock=needs_clock)
            for index in indices:
                words[index::n_ids] = [_time_word(time, self.ids[index].kind) for time in times]
        return plain_fingerprints(words, self._salts)

    def _plain_numbers(self, rows: Sequence[Record]) -> Floats:
        n_numbers = len(self.numbers)
        values = [row[column] for row in rows for column in self._number_columns]
        if not all(type(value) in _PLAIN_NUMBERS and abs(value or 0) < MAX_MAGNITUDE for value in values):
            for index in range(n_numbers):
                values[index::n_numbers] = plain_numbers(values[index::n_numbers], self._parse_options.decimal)
        return np.array(values, np.float32).reshape(len(rows), n_numbers)

    def _read(self, rows: Sequence[Record], fields: Sequence[Field]) -> RawColumns:
        """Convert some fields by the readers of files."""
        columns, options = list(dict.fromkeys(field.column for field in fields)), self._parse_options
        records = Records([{name: row[name] for name in columns} for row in rows])
        table, batch = Table(Records.name, [records]), next(records.batches(columns))

        def numbers(name: str) -> pl.Series:
            return self._tolerance.numbers(batch, name, NumberColumn(table, name, None, options.decimal), Counter())

        def minutes(name: str) -> pl.Series:
            order = find_date_order(table, name, options.date_order)

            def read(cells: Batch) -> pl.Series:
                return to_minutes(cells, name, options.timezone, order)

            return self._tolerance.minutes(batch, name, read, Counter())

        return to_cells(batch.frame, fields, numbers, minutes)


def plain_fingerprints(values: Sequence[Any], salts: Array) -> Ints:
    """Return the fingerprints ``(n_rows, n_salts)`` of single values that are given row after row."""
    try:
        fingerprints = fingerprint_words(values, salts)
    except TypeError:  # Mostly all are text, and finding that out beforehand would take as long as hashing them.
        fingerprints = fingerprint_words(
            [value if type(value) is str else plain_text(value) for value in values], salts
        )
    if fingerprints is None:
        raise NotPlainError
    return fingerprints


def _time_word(milliseconds: int | None, kind: str) -> str:
    """Return the hour or the weekday of a time, as the text of an ID."""
    if milliseconds is None:
        return ""
    if kind == "hour":
        return str(milliseconds // _MILLISECONDS_PER_HOUR % 24)
    return str(milliseconds // MILLISECONDS_PER_DAY % 7)


def _plain_list(rows: Sequence[Record], field: Field, salts: Array) -> CsrMatrix:
    """Return the items of a list field, with the sizes that `to_cells` gives them."""
    starts = [0]
    all_items: list[str] = []
    all_sizes: list[float] = []
    for row in rows:
        value = row[field.column]
        text = "|".join(map(plain_text, value)) + "|" if isinstance(value, list | tuple) else plain_text(value)
        items = split_cell(text, field.separators)
        if field.kind in COUNTED_KINDS:
            items, sizes = _without_counts(items)
            norm = 1.0 if field.kind == "sparse" else math.hypot(*sizes)
            all_sizes += [size / norm for size in sizes]
        elif items:
            all_sizes += [1 / math.sqrt(len(items))] * len(items)
        all_items += items
        starts.append(len(all_items))
    return CsrMatrix(np.array(starts), plain_fingerprints(all_items, salts).ravel(), np.array(all_sizes, np.float32))


def _without_counts(items: Sequence[str]) -> tuple[list[str], list[float]]:
    """Return the names of items such as ``a:3``, and their counts on a log scale. A count of 0 drops its item."""
    names = []
    sizes = []
    for item in items:
        counted = _COUNTED.fullmatch(item)
        name, count = (counted[1], float(counted[2])) if counted else (item, 1.0)
        if abs(count) >= MIN_COUNT:
            names.append(name)
            sizes.append(math.copysign(math.log2(1 + min(abs(count), MAX_COUNT)), count))
    return names, sizes
