"""Rows of Python values as `RawColumns`.

Plain values are converted directly. Any other goes through the readers of files, so the results are the same.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.hashing import fingerprint_words
from propense.core.sparse import CsrMatrix
from propense.encoding.fields import ID_KINDS, LIST_KINDS, Field
from propense.encoding.raw import RawColumns, salt, to_cells
from propense.encoding.tolerance import Tolerance
from propense.io.readers.records import Record, Records
from propense.io.table import Batch, Table
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_minutes
from propense.io.values.days import EPOCH
from propense.io.values.numbers import NumberColumn
from propense.io.values.parse_options import ParseOptions

_ISO = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_NOT_PLAIN = re.compile(r"""[\[\]{}"']""")
_PLAIN_NUMBERS = {int, float, type(None)}


class RecordReader:
    """Converts some fields of the main table. A ``_plain_*`` method returns None where it cannot do so directly."""

    def __init__(self, fields: Sequence[Field], parse_options: ParseOptions, tolerance: Tolerance) -> None:
        self._parse_options = parse_options
        self._tolerance = tolerance
        self.ids = [field for field in fields if field.kind in ID_KINDS]
        self.lists = [field for field in fields if field.kind in LIST_KINDS]
        self.numbers = [field for field in fields if field.kind == "number"]
        self._id_columns = [field.column for field in self.ids]
        self._number_columns = [field.column for field in self.numbers]
        self._salts = np.array(list(map(salt, self.ids)), np.uint64)
        self._derived = [(column_number, field) for column_number, field in enumerate(self.ids) if field.kind != "id"]

    def cells(self, rows: Sequence[Record]) -> RawColumns:
        """Convert some rows. It raises KeyError where a row lacks a column."""
        ids, numbers = self._plain_ids(rows), self._plain_numbers(rows)
        lists = tuple(filter(None, (_plain_list(rows, field) for field in self.lists))) if self.lists else ()
        has_lists = len(lists) == len(self.lists)
        if ids is not None and numbers is not None and has_lists:
            return RawColumns(ids, numbers, lists)
        others: list[Field] = []
        if ids is None:
            others += self.ids
        if numbers is None:
            others += self.numbers
        if not has_lists:
            others += self.lists
        read = self._read(rows, others)
        return RawColumns(
            read.ids if ids is None else ids, read.numbers if numbers is None else numbers, read.lists or lists
        )

    def _plain_ids(self, rows: Sequence[Record]) -> Ints | None:
        words = [row[column] for row in rows for column in self._id_columns]
        for column_number, field in self._derived:
            words[column_number :: len(self.ids)] = [
                self._derive(value, field) for value in words[column_number :: len(self.ids)]
            ]
        try:
            return fingerprint_words(words, self._salts) if words else np.empty((len(rows), 0), np.int64)
        except TypeError:
            words = [str(word) if type(word) is int else "" if word is None else word for word in words]
        return fingerprint_words(words, self._salts) if set(map(type, words)) == {str} else None

    def _derive(self, value: Any, field: Field) -> Any:
        """Return the word for a flag, an hour or a weekday; or NotImplemented, to leave it to the readers of files."""
        if value is None:
            return None
        if field.kind == "flag":
            return str(value).lower() if type(value) is bool else NotImplemented
        if not (type(value) is str and _ISO.fullmatch(value)):
            return NotImplemented
        if ":" not in value and field.column in self._tolerance.with_hours:
            return NotImplemented
        try:
            time = dt.datetime.fromisoformat(value)
        except ValueError:
            return NotImplemented
        if time.tzinfo and self._parse_options.timezone != "UTC":
            return NotImplemented
        time = time.astimezone(dt.UTC) if time.tzinfo else time
        return str(time.hour if field.kind == "hour" else (time.date() - EPOCH).days % 7)

    def _plain_numbers(self, rows: Sequence[Record]) -> Floats | None:
        values = [row[column] for row in rows for column in self._number_columns]
        if not all(type(value) in _PLAIN_NUMBERS and abs(value or 0) < 1e30 for value in values):
            return None
        return np.array(values, np.float32).reshape(len(rows), len(self.numbers))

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


def _plain_list(rows: Sequence[Record], field: Field) -> CsrMatrix | None:
    """Return the items of text such as ``a|b|c``, or None if any cell is less plain than that."""
    values = [row[field.column] for row in rows]
    if field.kind != "list" or not all(type(value) is str and not _NOT_PLAIN.search(value) for value in values):
        return None
    for separator in field.separators:
        values = [value.replace(separator, "|") for value in values]
    items = [list(filter(None, value.split("|"))) for value in values]
    fingerprints = fingerprint_words(list(chain(*items)), np.array([salt(field)]))
    lengths = np.array(list(map(len, items)))
    if fingerprints is None:
        return None
    return CsrMatrix(
        np.append(0, lengths.cumsum()), fingerprints.ravel(), (1 / np.sqrt(lengths.repeat(lengths))).astype(np.float32)
    )
