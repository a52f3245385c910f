"""Scores a few impressions that come as Python values, in microseconds.

Plain values are converted directly. Any other goes through the readers of files, so the results are the same.
"""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from propense.arrays import Floats, Ints
from propense.encoding.fields import ID_KINDS, LIST_KINDS, OWN, Field
from propense.encoding.layout import NO_COLUMNS
from propense.encoding.raw import Cells, Raw, salt, to_cells
from propense.errors import InputError
from propense.io.dates import find_date_order, to_minutes
from propense.io.notation import Notation
from propense.io.numbers import NumberColumn
from propense.io.records import Record, Records
from propense.io.sources import Source
from propense.io.table import Table, find_column, listed
from propense.io.vocabulary import fingerprint_words
from propense.metrics.measures import probabilities
from propense.partitions import Executor
from propense.tasks.clicks.fitted import Fitted
from propense.tasks.clicks.reading import Reader, read_sides, side_cells

_ONE_THREAD = Executor(1)
_ISO = re.compile(r"(19|20)\d\d-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_EPOCH = dt.date(1970, 1, 1).toordinal()
_PLAIN_NUMBERS = {int, float, type(None)}


class _Group:
    """Some of the fields of the own table."""

    def __init__(self, fields: Sequence[Field], notation: Notation) -> None:
        self._notation = notation
        self.ids, self.lists = ([field for field in fields if field.kind in kinds] for kinds in (ID_KINDS, LIST_KINDS))
        self.numbers = [field for field in fields if field.kind == "number"]
        self._id_columns, self._number_columns = ([field.column for field in own] for own in (self.ids, self.numbers))
        self._salts = np.array(list(map(salt, self.ids)), np.uint64)
        self._derived = [(at, field.kind) for at, field in enumerate(self.ids) if field.kind != "id"]

    def cells(self, rows: Sequence[Record]) -> Cells:
        """Raises KeyError where a row lacks a column."""
        ids, numbers = self._plain_ids(rows), self._plain_numbers(rows)
        if ids is not None and numbers is not None and not self.lists:
            return Cells(ids, numbers, ())
        read = self._read(rows, [*self.ids * (ids is None), *self.numbers * (numbers is None), *self.lists])
        return Cells(read.ids if ids is None else ids, read.numbers if numbers is None else numbers, read.lists)

    def _plain_ids(self, rows: Sequence[Record]) -> Ints | None:
        words = [row[column] for row in rows for column in self._id_columns]
        for at, kind in self._derived:
            words[at :: len(self.ids)] = [self._derive(value, kind) for value in words[at :: len(self.ids)]]
        try:
            return fingerprint_words(words, self._salts) if words else np.empty((len(rows), 0), np.int64)
        except TypeError:
            words = [str(word) if type(word) is int else "" if word is None else word for word in words]
        return fingerprint_words(words, self._salts) if set(map(type, words)) == {str} else None

    def _derive(self, value: Any, kind: str) -> Any:
        """A flag's, an hour's or a weekday's word; or, to give up, NotImplemented."""
        if value is None or kind == "flag":
            return value if value is None else str(value).lower() if type(value) is bool else NotImplemented
        if not (type(value) is str and _ISO.fullmatch(value)):
            return NotImplemented
        try:
            time = dt.datetime.fromisoformat(value)
        except ValueError:
            return NotImplemented
        if time.tzinfo and self._notation.timezone != "UTC":
            return NotImplemented
        time = time.astimezone(dt.UTC) if time.tzinfo else time
        return str(time.hour if kind == "hour" else (time.toordinal() - _EPOCH) % 7)

    def _plain_numbers(self, rows: Sequence[Record]) -> Floats | None:
        values = [row[column] for row in rows for column in self._number_columns]
        if not all(type(value) in _PLAIN_NUMBERS and abs(value or 0) < 1e30 for value in values):
            return None
        return np.array(values, np.float32).reshape(len(rows), len(self.numbers))

    def _read(self, rows: Sequence[Record], fields: Sequence[Field]) -> Cells:
        columns, notation = list(dict.fromkeys(field.column for field in fields)), self._notation
        table = Table(Records.name, [part := Records([{name: row[name] for name in columns} for row in rows])])
        batch = next(part.batches(columns))
        return to_cells(
            batch.frame,
            fields,
            lambda name: NumberColumn(table, name, None, notation.decimal).read(batch),
            lambda name: to_minutes(batch, name, notation.timezone, find_date_order(table, name, notation.date_order)),
        )


class LiveClicks:
    """A model with its side tables read."""

    def __init__(self, model: Fitted, sources: Mapping[int, Source]) -> None:
        self._model, schema = model, model.schema
        self._sides = read_sides(schema, sources)
        self._side_cells = side_cells(schema, self._sides)
        self._fields = [field for field in schema.fields if field.table == OWN]
        self._all = _Group(self._fields, schema.notation)
        self._parted: dict[frozenset[str], tuple[_Group, _Group, Ints, Ints]] = {}
        self.columns = self._reader([]).columns(labelled=False)
        """Those that a row needs."""
        self.not_ids = {schema.time, *(field.column for field in self._fields if field.kind in ("number", "hour"))}

    def probabilities(self, rows: Sequence[Record]) -> Floats:
        """Of a click on each row."""
        try:
            cells = self._all.cells(rows)
        except KeyError:
            rows = self._named(rows, self.columns)
            cells = self._all.cells(rows)
        return self._of(Raw(cells, self._side_cells, self._links(rows)), NO_COLUMNS)

    def for_one_user(self, user: Record, candidates: Sequence[Record]) -> Floats:
        """`probabilities` of each candidate with the `user`'s columns, which are read and multiplied once."""
        given = list(filter(Records([user]).has, self.columns)) if user.keys() - self.columns else user
        common, (user,) = frozenset(given), self._named([user], list(given))
        if common not in self._parted:
            self._parted = dict(list(self._parted.items())[-15:]) | {common: self._part(common)}
        users, others, id_order, number_order = self._parted[common]
        try:
            many = others.cells(candidates)
        except KeyError:
            candidates = self._named(candidates, [name for name in self.columns if name not in common])
            many = others.cells(candidates)
        once = users.cells([user]).take(np.zeros(len(candidates), np.int64))
        lists = dict(zip([*users.lists, *others.lists], [*once.lists, *many.lists], strict=True))
        cells = Cells(
            np.hstack([once.ids, many.ids]).take(id_order, axis=1),
            np.hstack([once.numbers, many.numbers]).take(number_order, axis=1),
            tuple(lists[field] for field in self._all.lists),
        )
        links = self._links([{**row, **user} for row in candidates] if self._sides else candidates)
        return self._of(Raw(cells, self._side_cells, links), common)

    def _part(self, common: frozenset[str]) -> tuple[_Group, _Group, Ints, Ints]:
        """The fields that are common and the others, and how to put their columns back in order."""
        notation = self._model.schema.notation
        one, other = (
            _Group([f for f in self._fields if (f.column in common) == own], notation) for own in (True, False)
        )
        ids, numbers = one.ids + other.ids, one.numbers + other.numbers
        id_order = np.array(list(map(ids.index, self._all.ids)), np.int64)
        return one, other, id_order, np.array(list(map(numbers.index, self._all.numbers)), np.int64)

    def _of(self, raw: Raw, common: frozenset[str]) -> Floats:
        return probabilities(self._model.predictor.log_odds(self._model.inputs(raw, common), _ONE_THREAD))

    def _links(self, rows: Sequence[Record]) -> Ints:
        if not self._sides:
            return np.empty((len(rows), 0), np.int64)
        reader = self._reader(rows)
        return reader.links(next(reader.table.batches(reader.keys)))

    def _reader(self, rows: Sequence[Record]) -> Reader:
        table = Table(Records.name, [Records(rows)])
        return Reader(table, self._model.schema, self._sides, Notation(), self._side_cells)

    @staticmethod
    def _named(rows: Sequence[Record], columns: Sequence[str]) -> list[Record]:
        """With every one of `columns` under its exact name. One that no row has is an error."""
        part = Records(rows)
        if missing := [name for name in columns if not part.has(name)]:
            raise InputError(f"The request has no column {listed(missing)}. Send an empty cell as null.")
        names = {name: find_column(name, part.columns, "The request") for name in columns}
        return [{ours: row.get(theirs) for ours, theirs in names.items()} for row in part.rows]
