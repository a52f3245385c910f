"""Scores a few impressions that come as Python values, in microseconds."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from propense.clicks.positions import is_known_position
from propense.clicks.reading import Reader, read_sides, side_cells
from propense.clicks.state import ClickState
from propense.clicks.times import TimeColumns, find_time_columns
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.fields import MAIN, SIDES
from propense.encoding.layout import NO_COLUMNS
from propense.encoding.raw import RawColumns, RawFeatures
from propense.encoding.records import RecordReader
from propense.io.readers.records import Record, Records, column_of
from propense.io.sources import Source
from propense.io.table import Table, find_column, listed
from propense.io.values.dates import join_date_and_clock
from propense.io.values.ids import id_text
from propense.io.values.parse_options import ParseOptions
from propense.metrics.losses import probabilities

_ONE_THREAD = Executor(1)
_LONGEST_POSITION = 1000
"""Longer text is no position, and is kept out of the cache of known ones."""
_ISO_DATE, _ISO_CLOCK = re.compile(r"\d{4}-\d\d-\d\d"), re.compile(r"\d\d:\d\d(:\d\d)?")


class LiveClicks:
    """A model with its side tables read."""

    def __init__(self, model: ClickState, sources: Mapping[int, Source]) -> None:
        self._model, schema = model, model.schema
        self._sides = read_sides(schema, sources)
        self._side_cells = side_cells(schema, self._sides, schema.tolerance, Counter())
        self._fields = [field for field in schema.fields if field.table == MAIN]
        self._all = RecordReader(self._fields, schema.parse_options, schema.tolerance)
        self._parted: dict[frozenset[str], tuple[RecordReader, RecordReader, Ints, Ints]] = {}
        self._positions = [column for column in schema.position_columns if column in {f.column for f in self._fields}]
        self._is_known = lru_cache(maxsize=1024)(partial(is_known_position, model))
        self._needed = self._reader([]).columns(labelled=False)
        self.columns = [*self._needed, schema.clock] if schema.clock else self._needed
        """Those that a row has. One whole time may stand for a date and its clock."""
        self.not_ids = {
            schema.time,
            schema.clock,
            *(field.column for field in self._fields if field.kind in ("number", "hour")),
        }

    def probabilities(self, rows: Sequence[Record]) -> Floats:
        """Return the chance of a click on each row."""
        if not self._model.schema.clock:
            # A time in two columns is looked for only once the usual way has failed, which costs that way nothing.
            with suppress(InputError):
                return self._probabilities(rows)
        return self._probabilities(self._with_time(rows))

    def _probabilities(self, rows: Sequence[Record]) -> Floats:
        try:
            cells = self._all.cells(rows)
        except KeyError:
            rows = self._named(rows, self._needed)
            cells = self._all.cells(rows)
        for column in self._positions:
            for row in rows:
                self._check_position(column, row[column])
        return self._of(RawFeatures(cells, self._side_cells, self._links(rows)), NO_COLUMNS)

    def for_one_user(self, user: Record, candidates: Sequence[Record]) -> Floats:
        """`probabilities` of each candidate with the `user`'s columns, which are read and multiplied once.

        All candidates stand at the position that `user` gives, or else at the default one.
        """
        schema = self._model.schema
        if not schema.clock:
            with suppress(InputError):
                return self._for_one_user(user, candidates)
        in_user, in_candidates = Records([user]), Records(candidates[:1])
        shared = [name for name in (schema.time, schema.clock) if name and in_user.has(name)]
        if len(shared) == 1 and any(in_candidates.has(name) for name in {schema.time, schema.clock} - {"", *shared}):
            # The user has one half of the time, and each candidate the other.
            half = find_column(shared[0], list(user), "The user")
            candidates = [{**row, half: user[half]} for row in candidates]
            user = {name: value for name, value in user.items() if name != half}
        return self._for_one_user(self._with_time([user])[0], self._with_time(candidates))

    def _with_time(self, rows: Sequence[Record]) -> Sequence[Record]:
        """Return the rows with their whole time under the model's name, if they have a time."""
        name, clock_name = self._model.schema.time, self._model.schema.clock
        if clock_name and all(_is_iso_pair(row.get(name), row.get(clock_name)) for row in rows):
            return [{**row, name: f"{row[name]} {row[clock_name]}"} for row in rows]
        part = Records(rows)
        time, clock = find_time_columns(self._model.schema, Table(part.name, [part]))
        if (time, clock) == (name, ""):
            return rows
        time = find_column(time, part.columns, "The request")
        times = [row.get(time) for row in part.rows]
        if clock:
            clock = find_column(clock, part.columns, "The request")
            clocks = [row.get(clock) for row in part.rows]
            joined = join_date_and_clock(column_of(times), column_of(clocks))
            times = [date if hour is None else both for date, hour, both in zip(times, clocks, joined, strict=True)]
        return [
            {**{key: cell for key, cell in row.items() if key != time}, name: value}
            for row, value in zip(part.rows, times, strict=True)
        ]

    def _for_one_user(self, user: Record, candidates: Sequence[Record]) -> Floats:
        given = list(filter(Records([user]).has, self._needed)) if user.keys() - self._needed else user
        (user,) = self._named([user], list(given))
        user = {**user, **{column: self._position(column, user.get(column)) for column in self._positions}}
        common = frozenset(user)
        if common not in self._parted:
            self._parted = dict(list(self._parted.items())[-15:]) | {common: self._part(common)}
        users, others, id_order, number_order = self._parted[common]
        try:
            many = others.cells(candidates)
        except KeyError:
            candidates = self._named(candidates, [name for name in self._needed if name not in common])
            many = others.cells(candidates)
        one = users.cells([user])
        # The user's lists keep their one row, or memory would grow with their length times the candidates.
        once = replace(one, lists=()).take(np.zeros(len(candidates), np.int64))
        lists = dict(zip([*users.lists, *others.lists], [*one.lists, *many.lists], strict=True))
        cells = RawColumns(
            np.hstack([once.ids, many.ids]).take(id_order, axis=1),
            np.hstack([once.numbers, many.numbers]).take(number_order, axis=1),
            tuple(lists[field] for field in self._all.lists),
        )
        return self._of(RawFeatures(cells, self._side_cells, self._links_for_one_user(user, candidates)), common)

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
            RecordReader(
                [f for f in self._fields if (f.column in common) == own], schema.parse_options, schema.tolerance
            )
            for own in (True, False)
        )
        ids, numbers = one.ids + other.ids, one.numbers + other.numbers
        id_order = np.array(list(map(ids.index, self._all.ids)), np.int64)
        return one, other, id_order, np.array(list(map(numbers.index, self._all.numbers)), np.int64)

    def _of(self, raw: RawFeatures, common: frozenset[str]) -> Floats:
        return probabilities(self._model.ensemble.decision_function(self._model.inputs(raw, common), _ONE_THREAD))

    def _links(self, rows: Sequence[Record]) -> Ints:
        if not self._sides:
            return np.empty((len(rows), 0), np.int64)
        reader = self._reader(rows)
        return reader.links(next(reader.table.batches(reader.keys)))

    def _reader(self, rows: Sequence[Record]) -> Reader:
        table, schema = Table(Records.name, [Records(rows)]), self._model.schema
        return Reader(
            table, schema, self._sides, ParseOptions(), self._side_cells, time_columns=TimeColumns(schema.time)
        )

    @staticmethod
    def _named(rows: Sequence[Record], columns: Sequence[str]) -> list[Record]:
        """With every one of `columns` under its exact name. One that no row has is an error."""
        part = Records(rows)
        if missing := [name for name in columns if not part.has(name)]:
            raise InputError(f"The request has no column {listed(missing)}. Send an empty cell as null.")
        names = {name: find_column(name, part.columns, "The request") for name in columns}
        return [{ours: row.get(theirs) for ours, theirs in names.items()} for row in part.rows]


def _is_iso_pair(date: Any, clock: Any) -> bool:
    return type(date) is type(clock) is str and bool(_ISO_DATE.fullmatch(date) and _ISO_CLOCK.fullmatch(clock))
