"""Scores a few impressions that come as Python values, in microseconds."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from propense.clicks.data.conversion import BatchConverter, convert_sides
from propense.clicks.data.reading import read_side_tables
from propense.clicks.data.times import TimeColumns, find_time_columns
from propense.clicks.scoring.score import is_known_position
from propense.clicks.scoring.side_index import SideIndex
from propense.clicks.state import ClickState
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.fields import MAIN, SIDES
from propense.encoding.layout import NO_COLUMNS
from propense.encoding.plain_values import NotPlainError, plain_milliseconds, plain_text
from propense.encoding.raw import RawColumns, RawFeatures
from propense.encoding.records import RecordReader
from propense.io.readers.records import Record, Records, to_series
from propense.io.sources import Source
from propense.io.table import Table, find_column, quote_names
from propense.io.values.dates import join_date_and_clock
from propense.io.values.ids import id_text
from propense.io.values.parse_options import ParseOptions
from propense.metrics.losses import probabilities
from propense.task.monitor import Monitor

_ONE_THREAD = Executor(1)
_MAX_POSITION_LENGTH = 1000
"""Longer text is no position, and is kept out of the cache of known ones."""
_CACHED_POSITIONS = 1024
_CACHED_SPLITS = 16
"""Each request chooses which columns are the user's, so the cache of their readers must be bounded."""
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ISO_CLOCK = re.compile(r"\d\d:\d\d(:\d\d)?")


class _SplitReaders(NamedTuple):
    """Readers of the user's fields and of the candidates', and the indices that put their columns back in order."""

    user: RecordReader
    candidates: RecordReader
    id_order: Ints
    number_order: Ints


class LiveClickScorer:
    """Scores requests with a click model. The side tables are read once, from `sources`."""

    def __init__(self, model: ClickState, sources: Mapping[int, Source]) -> None:
        schema = model.schema
        self._model = model
        self._sides = read_side_tables(schema, sources)
        self._side_cells = convert_sides(schema, self._sides, schema.tolerance, Counter())
        self._side_indexes = {side: SideIndex(table) for side, table in self._sides.items()}
        self._fields = [field for field in schema.fields if field.table == MAIN]
        self._reader = RecordReader(self._fields, schema.parse_options, schema.tolerance)
        self._split_readers: dict[frozenset[str], _SplitReaders] = {}
        main_columns = {field.column for field in self._fields}
        self._positions = [column for column in schema.position_columns if column in main_columns]
        self._is_known_position = lru_cache(maxsize=_CACHED_POSITIONS)(partial(is_known_position, model))
        self._needed = self._converter([]).columns(labelled=False)
        self.columns = [*self._needed, schema.clock] if schema.clock else self._needed
        """The columns of a request's row. One whole time may stand for a date and its clock."""
        self.non_id_columns = {
            schema.time,
            schema.clock,
            *(field.column for field in self._fields if field.kind in ("number", "hour")),
        }
        """The columns that hold numbers or times."""
        self.monitor: Monitor | None = None
        """If there is one, it is given the IDs of every row that is scored."""

    def probabilities(self, rows: Sequence[Record]) -> Floats:
        """Return the chance of a click on each row."""
        if not self._model.schema.clock:
            # A time in two columns is looked for only once the usual way has failed, which costs that way nothing.
            with suppress(InputError):
                return self._probabilities(rows)
        return self._probabilities(self._with_time(rows))

    def _probabilities(self, rows: Sequence[Record]) -> Floats:
        try:
            cells = self._reader.cells(rows)
        except KeyError:
            rows = self._with_model_names(rows, self._needed)
            cells = self._reader.cells(rows)
        for column in self._positions:
            for row in rows:
                self._check_position(column, row[column])
        return self._predict(RawFeatures(cells, self._side_cells, self._links(rows)), NO_COLUMNS)

    def for_one_user(self, user: Record, candidates: Sequence[Record]) -> Floats:
        """Return the chance of a click on each candidate. The `user`'s columns are read and multiplied only once.

        All candidates stand at the position that `user` gives, or else at the default one.
        """
        schema = self._model.schema
        if not schema.clock:
            with suppress(InputError):
                return self._for_one_user(user, candidates)
        in_user = Records([user])
        in_candidates = Records(candidates[:1])
        shared = [name for name in (schema.time, schema.clock) if name and in_user.has_column(name)]
        if len(shared) == 1 and any(
            in_candidates.has_column(name) for name in {schema.time, schema.clock} - {"", *shared}
        ):
            # The user has one half of the time, and each candidate the other.
            half = find_column(shared[0], list(user), "The user")
            candidates = [{**row, half: user[half]} for row in candidates]
            user = {name: value for name, value in user.items() if name != half}
        return self._for_one_user(self._with_time([user])[0], self._with_time(candidates))

    def _with_time(self, rows: Sequence[Record]) -> Sequence[Record]:
        """Return the rows with their whole time under the model's name, if they have a time."""
        name = self._model.schema.time
        clock_name = self._model.schema.clock
        if clock_name and all(_is_iso_pair(row.get(name), row.get(clock_name)) for row in rows):
            return [{**row, name: f"{row[name]} {row[clock_name]}"} for row in rows]
        records = Records(rows)
        time, clock = find_time_columns(self._model.schema, Table(records.name, [records]))
        if (time, clock) == (name, ""):
            return rows
        time = find_column(time, records.columns, "The request")
        times = [row.get(time) for row in records.rows]
        if clock:
            clock = find_column(clock, records.columns, "The request")
            clocks = [row.get(clock) for row in records.rows]
            joined = join_date_and_clock(to_series(times), to_series(clocks))
            times = [date if hour is None else both for date, hour, both in zip(times, clocks, joined, strict=True)]
        return [
            {**{key: cell for key, cell in row.items() if key != time}, name: value}
            for row, value in zip(records.rows, times, strict=True)
        ]

    def _for_one_user(self, user: Record, candidates: Sequence[Record]) -> Floats:
        has_other_names = user.keys() - self._needed
        user_columns = list(filter(Records([user]).has_column, self._needed)) if has_other_names else list(user)
        (user,) = self._with_model_names([user], user_columns)
        user = {**user, **{column: self._position(column, user.get(column)) for column in self._positions}}
        shared = frozenset(user)
        readers = self._split_readers.get(shared) or self._new_split_readers(shared)
        try:
            candidate_cells = readers.candidates.cells(candidates)
        except KeyError:
            candidates = self._with_model_names(candidates, [name for name in self._needed if name not in shared])
            candidate_cells = readers.candidates.cells(candidates)
        user_cells = readers.user.cells([user])
        # The user's lists keep their one row, or memory would grow with their length times the candidates.
        repeated = replace(user_cells, lists=()).take(np.zeros(len(candidates), np.int64))
        list_fields = [*readers.user.lists, *readers.candidates.lists]
        lists = dict(zip(list_fields, [*user_cells.lists, *candidate_cells.lists], strict=True))
        cells = RawColumns(
            ids=np.hstack([repeated.ids, candidate_cells.ids]).take(readers.id_order, axis=1),
            numbers=np.hstack([repeated.numbers, candidate_cells.numbers]).take(readers.number_order, axis=1),
            lists=tuple(lists[field] for field in self._reader.lists),
        )
        return self._predict(RawFeatures(cells, self._side_cells, self._links_for_one_user(user, candidates)), shared)

    def _position(self, column: str, given: Any) -> Any:
        """Return the position that the request gives, or else the model's default."""
        if given is not None and given != "":
            self._check_position(column, given)
            return given
        defaults = self._model.schema.default_positions
        if column not in defaults:
            raise InputError(f"The model does not record the values of {column!r}. Give one of them in 'user'.")
        return defaults[column]

    def _check_position(self, column: str, value: Any) -> None:
        """Refuse a position that training never had. An empty cell passes, as in any column."""
        if value is None:
            return
        try:
            text = plain_text(value)
        except NotPlainError:
            text = id_text(to_series([value]))[0]
        if text and (len(text) > _MAX_POSITION_LENGTH or not self._is_known_position(column, text)):
            raise InputError(f"{text[:80]!r} is a value that {column!r} never had in training.")

    def _links_for_one_user(self, user: Record, candidates: Sequence[Record]) -> Ints:
        """Return the candidates' links. A side table whose key and time are the user's is searched only once."""
        schema = self._model.schema
        links = np.empty((len(candidates), len(self._sides)), np.int64)
        for index, (side, table) in enumerate(self._sides.items()):
            key = getattr(schema, SIDES[side])
            needed = [key, schema.time] if table.is_dated else [key]
            rows = [user] if user.keys() >= set(needed) else [{**row, **user} for row in candidates]
            links[:, index] = self._side_links(rows, side)
        return links

    def _new_split_readers(self, shared: frozenset[str]) -> _SplitReaders:
        """Make and cache the readers for requests in which the user has the `shared` columns."""
        schema = self._model.schema
        user_fields = [field for field in self._fields if field.column in shared]
        candidate_fields = [field for field in self._fields if field.column not in shared]
        user = RecordReader(user_fields, schema.parse_options, schema.tolerance)
        candidates = RecordReader(candidate_fields, schema.parse_options, schema.tolerance)
        ids = user.ids + candidates.ids
        numbers = user.numbers + candidates.numbers
        readers = _SplitReaders(
            user=user,
            candidates=candidates,
            id_order=np.array([ids.index(field) for field in self._reader.ids], np.int64),
            number_order=np.array([numbers.index(field) for field in self._reader.numbers], np.int64),
        )
        # The cache is replaced and not changed, since other threads may be reading it.
        self._split_readers = dict([*self._split_readers.items(), (shared, readers)][-_CACHED_SPLITS:])
        return readers

    def _predict(self, raw: RawFeatures, shared: frozenset[str]) -> Floats:
        if self.monitor:
            self.monitor.add_ids(raw.main.ids)
        return probabilities(self._model.ensemble.decision_function(self._model.encode(raw, shared), _ONE_THREAD))

    def _links(self, rows: Sequence[Record]) -> Ints:
        links = np.empty((len(rows), len(self._sides)), np.int64)
        for index, side in enumerate(self._sides):
            links[:, index] = self._side_links(rows, side)
        return links

    def _side_links(self, rows: Sequence[Record], side: int) -> Ints:
        """Return each row's place in the cells of a side table, where 0 stands for no entry."""
        schema = self._model.schema
        key = getattr(schema, SIDES[side])
        is_dated = self._sides[side].is_dated
        try:
            times = None
            if is_dated:
                times = plain_milliseconds([row[schema.time] for row in rows], schema.parse_options, needs_clock=False)
            return self._side_indexes[side].links([row[key] for row in rows], times)
        except (KeyError, NotPlainError):
            converter = self._converter(rows)
            batch = next(converter.table.batches([key, schema.time] if is_dated else [key]))
            return converter.entries(batch, side) + 1

    def _converter(self, rows: Sequence[Record]) -> BatchConverter:
        schema = self._model.schema
        return BatchConverter(
            Table(Records.name, [Records(rows)]),
            schema,
            self._sides,
            overrides=ParseOptions(),
            side_cells=self._side_cells,
            tolerance=schema.tolerance,
            time_columns=TimeColumns(schema.time),
        )

    @staticmethod
    def _with_model_names(rows: Sequence[Record], columns: Sequence[str]) -> list[Record]:
        """Return the rows with each of `columns` under its exact name. A column that no row has is an error."""
        records = Records(rows)
        if missing := [name for name in columns if not records.has_column(name)]:
            raise InputError(f"The request has no column {quote_names(missing)}. Send an empty cell as null.")
        names = {name: find_column(name, records.columns, "The request") for name in columns}
        return [{name: row.get(in_request) for name, in_request in names.items()} for row in records.rows]


def _is_iso_pair(date: Any, clock: Any) -> bool:
    return type(date) is type(clock) is str and bool(_ISO_DATE.fullmatch(date) and _ISO_CLOCK.fullmatch(clock))
