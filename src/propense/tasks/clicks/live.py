"""Scores a few impressions that come as Python values, in microseconds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from propense.arrays import Floats, Ints
from propense.encoding.fields import OWN, SIDES
from propense.encoding.layout import NO_COLUMNS
from propense.encoding.raw import Cells, Raw
from propense.encoding.records import RecordReader
from propense.errors import InputError
from propense.io.ids import id_text
from propense.io.notation import Notation
from propense.io.records import Record, Records, column_of
from propense.io.sources import Source
from propense.io.table import Table, find_column, listed
from propense.metrics.measures import probabilities
from propense.partitions import Executor
from propense.tasks.clicks.fitted import Fitted
from propense.tasks.clicks.positions import is_known_position
from propense.tasks.clicks.reading import Reader, read_sides, side_cells

_ONE_THREAD = Executor(1)
_LONGEST_POSITION = 1000
"""Longer text is no position, and is kept out of the cache of known ones."""


class LiveClicks:
    """A model with its side tables read."""

    def __init__(self, model: Fitted, sources: Mapping[int, Source]) -> None:
        self._model, schema = model, model.schema
        self._sides = read_sides(schema, sources)
        self._side_cells = side_cells(schema, self._sides, schema.tolerance, Counter())
        self._fields = [field for field in schema.fields if field.table == OWN]
        self._all = RecordReader(self._fields, schema.notation, schema.tolerance)
        self._parted: dict[frozenset[str], tuple[RecordReader, RecordReader, Ints, Ints]] = {}
        self._positions = [column for column in schema.position_columns if column in {f.column for f in self._fields}]
        self._is_known = lru_cache(maxsize=1024)(partial(is_known_position, model))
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
        for column in self._positions:
            for row in rows:
                self._check_position(column, row[column])
        return self._of(Raw(cells, self._side_cells, self._links(rows)), NO_COLUMNS)

    def for_one_user(self, user: Record, candidates: Sequence[Record]) -> Floats:
        """`probabilities` of each candidate with the `user`'s columns, which are read and multiplied once.

        All candidates stand at the position that `user` gives, or else at the default one.
        """
        given = list(filter(Records([user]).has, self.columns)) if user.keys() - self.columns else user
        (user,) = self._named([user], list(given))
        user = {**user, **{column: self._position(column, user.get(column)) for column in self._positions}}
        common = frozenset(user)
        if common not in self._parted:
            self._parted = dict(list(self._parted.items())[-15:]) | {common: self._part(common)}
        users, others, id_order, number_order = self._parted[common]
        try:
            many = others.cells(candidates)
        except KeyError:
            candidates = self._named(candidates, [name for name in self.columns if name not in common])
            many = others.cells(candidates)
        one = users.cells([user])
        # The user's lists keep their one row, or memory would grow with their length times the candidates.
        once = replace(one, lists=()).take(np.zeros(len(candidates), np.int64))
        lists = dict(zip([*users.lists, *others.lists], [*one.lists, *many.lists], strict=True))
        cells = Cells(
            np.hstack([once.ids, many.ids]).take(id_order, axis=1),
            np.hstack([once.numbers, many.numbers]).take(number_order, axis=1),
            tuple(lists[field] for field in self._all.lists),
        )
        return self._of(Raw(cells, self._side_cells, self._links_for_one_user(user, candidates)), common)

    def _position(self, column: str, given: Any) -> Any:
        if given is not None and given != "":
            self._check_position(column, given)
            return given
        defaults = self._model.schema.default_positions or {}
        if column not in defaults:
            raise InputError(f"The model does not record the values of {column!r}. Give one of them in 'user'.")
        return defaults[column]

    def _check_position(self, column: str, value: Any) -> None:
        """An unknown position would give a factor that means nothing. An empty cell passes, as in any column."""
        if value is None:
            return
        text = str(value) if type(value) in (int, str) else id_text(column_of([value]))[0]
        if text and (len(text) > _LONGEST_POSITION or not self._is_known(column, text)):
            raise InputError(f"{text[:80]!r} is a value that {column!r} never had in training.")

    def _links_for_one_user(self, user: Record, candidates: Sequence[Record]) -> Ints:
        """A side table whose key and time are the user's is searched once."""
        schema, links = self._model.schema, np.empty((len(candidates), len(self._sides)), np.int64)
        for at, (where, side) in enumerate(self._sides.items()):
            key = getattr(schema, SIDES[where])
            needed = [key, schema.time] if side.is_dated else [key]
            rows = [user] if user.keys() >= set(needed) else [{**row, **user} for row in candidates]
            reader = self._reader(rows)
            links[:, at] = reader.entries(next(reader.table.batches(needed)), where) + 1
        return links

    def _part(self, common: frozenset[str]) -> tuple[RecordReader, RecordReader, Ints, Ints]:
        """The fields that are common and the others, and how to put their columns back in order."""
        schema = self._model.schema
        one, other = (
            RecordReader([f for f in self._fields if (f.column in common) == own], schema.notation, schema.tolerance)
            for own in (True, False)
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
