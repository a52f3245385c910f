"""Reads a table of impressions in chunks, as the arrays that the encoder takes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from propense.clicks.schema import Schema
from propense.clicks.times import TimeColumns, find_time_columns
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import stable_hash
from propense.core.progress import note, step
from propense.encoding.fields import ID_KINDS, MAIN, POSITION, SIDES
from propense.encoding.raw import RawColumns, RawFeatures, to_cells
from propense.encoding.tolerance import Tolerance
from propense.io.overlaps import OverlapSketch, without_copies, without_overlaps
from propense.io.side_table import SideTable, read_side_table
from propense.io.sources import Source
from propense.io.table import Batch, Table, resized
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_milliseconds, to_minutes
from propense.io.values.days import NO_TIME
from propense.io.values.ids import check_ids, check_single_values, id_text
from propense.io.values.labels import LabelColumn
from propense.io.values.numbers import NumberColumn
from propense.io.values.parse_options import ParseOptions

CHUNK_ROWS = 65_536

Result = TypeVar("Result")


class Overlap(NamedTuple):
    """What a comparison of a table's files has found."""

    all_files: Table
    one_copy: Table
    n_repeated: int


class FilesOverlapError(Exception):
    """Some rows stand in two files, so the work must start anew on one copy of them."""

    def __init__(self, overlap: Overlap) -> None:
        super().__init__()
        self.overlap = overlap


@dataclass(frozen=True)
class Impressions:
    """Labelled rows."""

    raw: RawFeatures
    y: Floats
    groups: Ints
    """A hash of each row's group, or else the row's number."""
    minutes: Ints
    """`NO_TIME` where there is none."""
    numbers: Ints
    """Among the table's labelled rows."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Ints) -> "Impressions":
        """The given rows."""
        return Impressions(self.raw.take(rows), self.y[rows], self.groups[rows], self.minutes[rows], self.numbers[rows])

    def with_sides(self, sides: tuple[RawColumns, ...]) -> "Impressions":
        """Rows travel between machines without their side tables."""
        return replace(self, raw=replace(self.raw, sides=sides))

    def users(self, schema: Schema) -> Ints:
        """A hash of each row's user or, where that is not known, of its group."""
        ids = [field.column for field in schema.fields if field.table == MAIN and field.kind in ID_KINDS]
        return self.raw.main.ids[:, ids.index(schema.viewer)].copy() if schema.viewer else self.groups

    def identities(self) -> tuple[pl.Series, pl.Series]:
        """Return each row's minute, or null, and a fingerprint of the rest, whatever way its file writes them."""
        cells, minutes = self.raw.main, pl.Series(self.minutes)
        # IDs are salted hashes already, so their sum will do, at next to no cost.
        sums = [cells.ids.sum(axis=1), cells.numbers.view(np.int32).sum(axis=1), self.groups, self.y, *self.raw.links.T]
        sums += [np.diff(np.append(0, block.columns.cumsum())[block.starts]) for block in cells.lists]
        fingerprints = pl.DataFrame({str(at): values for at, values in enumerate(sums)}).hash_rows()
        return minutes.set(minutes == NO_TIME, None), fingerprints

    @classmethod
    def join(cls, parts: Sequence["Impressions"]) -> "Impressions":
        """The rows of all parts."""
        columns = zip(*((part.y, part.groups, part.minutes, part.numbers) for part in parts), strict=True)
        return (
            parts[0]
            if len(parts) == 1
            else cls(RawFeatures.join([part.raw for part in parts]), *map(np.concatenate, columns))
        )


def read_sides(schema: Schema, sources: Mapping[int, Source]) -> dict[int, SideTable]:
    """The side tables that `schema` has keys for: the columns of its fields, or all if it has none yet."""
    sides = {}
    for where, role in SIDES.items():
        fields = [field for field in schema.fields if field.table == where]
        if not getattr(schema, role) or (schema.fields and not fields):
            if schema.fields and sources[where] is not None:
                note(f"The model reads nothing from a table of {role}s, so --{role}s is not used.")
            continue
        if sources[where] is None:
            raise InputError(f"The model was trained with a table of {role}s. Give it with --{role}s.")
        columns = list(dict.fromkeys(field.column for field in fields)) or None
        numeric = [
            field.column for field in fields if field.kind == "number" and field.column in schema.tolerance.strict
        ]
        sides[where] = read_side_table(
            sources[where], role, getattr(schema, role), schema.users_time, schema.parse_options, columns, numeric
        )
        if sides[where].is_dated and not schema.time:
            raise InputError(f"The table of {role}s is dated, so the impressions need a time too. Name it with --time.")
    return sides


def chunks(table: Table, columns: Sequence[str]) -> Iterator[Batch]:
    """Batches of one size, however the files are cut, and without the empty rows of text files."""

    def filled(batch: Batch) -> Batch:
        frame = batch.frame
        if frame.width < len(table.columns) or set(frame.dtypes) != {pl.String} or table.name == "the table":
            return batch
        if not (frame.to_series().fill_null("") == "").any():
            return batch
        return batch.filter(frame.select(pl.any_horizontal(pl.all().fill_null("").str.strip_chars() != "")).to_series())

    return resized(map(filled, table.batches(columns, 1)), CHUNK_ROWS, CHUNK_ROWS)


class Reader:
    """Converts batches of one table. `given` is what the user said of this table, which overrides the schema's.

    With `is_training`, the kinds were guessed from this very table, so no cell is refused for not fitting a guess.
    `overlap` is given if the table is what is left of overlapping files, which are then not compared again.
    """

    def __init__(
        self,
        table: Table,
        schema: Schema,
        sides: Mapping[int, SideTable],
        given: ParseOptions,
        cells: tuple[RawColumns, ...] | None = None,
        *,
        is_training: bool = False,
        overlap: Overlap | None = None,
        time_columns: TimeColumns | None = None,
    ) -> None:
        self.time_columns = time_columns or find_time_columns(schema, table)
        self.overlap = overlap
        self.n_labelled = self.n_unlabelled = 0
        """The table's rows with and without a label, once it has been reported."""
        self.table, self.schema, self.sides, self._given = table, schema, sides, given
        self._fields = [field for field in schema.fields if field.table == MAIN]
        numbers = [field.column for field in self._fields if field.kind == "number"]
        self._numbers = {
            name: NumberColumn(table, name, given.decimal, schema.parse_options.decimal) for name in numbers
        }
        self._orders: dict[str, str | None] = {}
        self._tolerance = schema.tolerance
        if is_training:
            every_column = {field.column: 0 for field in schema.fields}
            self._tolerance = Tolerance(strict=schema.tolerance.strict, unreadable=every_column)
        self.parsed_columns = [field.column for field in self._fields if field.kind in ("number", "hour")]
        """The columns of numbers and of times, in which a cell may be unreadable."""
        self.unreadable: Counter[str] = Counter()
        """For each column, the cells that were taken as missing. It is complete once the table has been reported."""
        self.side_cells = side_cells(schema, sides, self._tolerance, self.unreadable) if cells is None else cells

    def final_schema(self) -> Schema:
        """Return the schema with the unreadable cells that this table had, so that scoring accepts their like."""
        tolerance = self.schema.tolerance
        unreadable = dict(sorted((Counter(tolerance.unreadable) + self.unreadable).items()))
        return replace(self.schema, tolerance=replace(tolerance, unreadable=unreadable))

    def columns(self, *, labelled: bool, positions: bool = True) -> list[str]:
        """Those that are needed."""
        schema = self.schema
        own = [field.column for field in self._fields if positions or field.role != POSITION]
        names = [*own, *self.keys, *[schema.time, schema.label, schema.group] * labelled]
        in_table = (column for name in names for column in (self.time_columns if name == schema.time else [name]))
        return list(filter(None, dict.fromkeys(in_table)))

    def with_time(self, batch: Batch) -> Batch:
        """Return a batch of `columns` with its whole time under the model's name, as the other methods take it."""
        return self.time_columns.joined(batch, self.schema.time)

    @property
    def keys(self) -> list[str]:
        """The columns that lead into the side tables."""
        is_dated = any(side.is_dated for side in self.sides.values())
        return [getattr(self.schema, SIDES[where]) for where in self.sides] + [self.schema.time] * is_dated

    def minutes(self, batch: Batch, column: str) -> pl.Series:
        """A time column."""
        return to_minutes(batch, column, self.schema.parse_options.timezone, self._order(column))

    def _order(self, column: str) -> str | None:
        if column not in self._orders:
            usual = self.schema.parse_options.date_order
            in_table = self.time_columns.time if column == self.schema.time else column
            self._orders[column] = self._given.date_order or find_date_order(self.table, in_table, usual)
        return self._orders[column]

    def times(self, batch: Batch) -> Ints:
        """Each row's minute."""
        if not self.schema.time or self.schema.time not in batch.frame.columns:
            return np.full(batch.frame.height, NO_TIME, np.int32)
        return self.minutes(batch, self.schema.time).fill_null(NO_TIME).to_numpy()

    def entries(self, batch: Batch, where: int) -> Ints:
        """Each row's entry in a side table, or -1."""
        column = getattr(self.schema, SIDES[where])
        check_ids(batch, column)
        keys = id_text(batch.frame[column]).fill_null("")
        times, time = np.zeros(len(keys), np.int64), self.schema.time
        if self.sides[where].is_dated:
            read = to_milliseconds(batch, time, self.schema.parse_options.timezone, self._order(time))
            times = read.fill_null(np.iinfo(np.int64).min).to_numpy()
        return self.sides[where].entries(keys, np.arange(len(keys)), times)

    def raw(self, batch: Batch) -> tuple[RawFeatures, Ints]:
        """Return the features of every row, and the number of unreadable cells in each of `parsed_columns`."""
        for field in self._fields:
            if field.kind == "id":
                check_single_values(batch, field.column)
        unreadable: Counter[str] = Counter()

        def numbers(column: str) -> pl.Series:
            return self._tolerance.numbers(batch, column, self._numbers[column], unreadable)

        def minutes(column: str) -> pl.Series:
            self._order(column)  # Only the user can settle an ambiguous order, so that is no unreadable cell.
            return self._tolerance.minutes(batch, column, lambda cells: self.minutes(cells, column), unreadable)

        raw = RawFeatures(to_cells(batch.frame, self._fields, numbers, minutes), self.side_cells, self.links(batch))
        return raw, np.array([unreadable[column] for column in self.parsed_columns], np.int64)

    def links(self, batch: Batch) -> Ints:
        """Each row's place in `side_cells`."""
        entries = np.array([self.entries(batch, where) for where in self.sides], np.int64)
        return entries.reshape(-1, batch.frame.height).T + 1

    def labelled(self, batches: Iterable[Batch], executor: Executor) -> Iterator[Impressions]:
        """Yield the rows that have a label. After the last, raise `FilesOverlapError` if some stood in two files."""
        tally, sketch = self.new_tally(), self.new_sketch()
        yield from self.converted(batches, tally, sketch, executor)
        self.check_overlap(sketch)
        self.report(tally)

    def new_sketch(self) -> OverlapSketch | None:
        """Return an empty sketch of the rows, if there are files that may overlap."""
        return OverlapSketch() if len(self.table.parts) > 1 and not self.overlap else None

    def check_overlap(self, sketch: OverlapSketch | None) -> None:
        """Compare the files if the sketch calls for it, and raise `FilesOverlapError` if they do overlap."""
        if not (sketch and sketch.shows_overlap()):
            return
        step("Comparing the files")
        label = LabelColumn(self.schema.label)

        def identify(batch: Batch) -> tuple[pl.Series, pl.Series]:
            y = label.read(batch)
            times, fingerprints = (pl.repeat(None, len(y), dtype=t, eager=True) for t in (pl.Int32, pl.UInt64))
            if y.count():
                rows, _ = self._impressions(batch.filter(y.is_not_null()), y.drop_nulls())
                for column, values in zip((times, fingerprints), rows.identities(), strict=True):
                    column.scatter(y.is_not_null().arg_true(), values)
            return times, fingerprints

        table, n_repeated = without_overlaps(self.table, self.columns(labelled=True), identify)
        if n_repeated:
            raise FilesOverlapError(
                Overlap(all_files=self.table, one_copy=without_copies(table), n_repeated=n_repeated)
            )

    def new_tally(self) -> Ints:
        """Of the rows with a label, those without, those that each side table lacks, and the unreadable cells."""
        return np.zeros(2 + len(self.sides) + len(self.parsed_columns), np.int64)

    def _impressions(self, batch: Batch, y: pl.Series) -> tuple[Impressions, Ints]:
        """Return labelled rows, not yet numbered, and the number of unreadable cells in each of `parsed_columns`."""
        batch, groups = self.with_time(batch), np.zeros(len(y), np.int64)
        if self.schema.group:
            names = id_text(batch.frame[self.schema.group])
            groups = np.where(names.is_null().to_numpy(), 0, stable_hash(names.fill_null("")).view(np.int64))
        raw, unreadable = self.raw(batch)
        return Impressions(raw, y.to_numpy().astype(np.float64), groups, self.times(batch), groups), unreadable

    def converted(
        self, batches: Iterable[Batch], tally: Ints, sketch: OverlapSketch | None, executor: Executor
    ) -> Iterator[Impressions]:
        """Yield the labelled rows of a piece of the table, and add them to `tally` and `sketch`."""
        label = LabelColumn(self.schema.label)

        def convert(pair: tuple[Batch, pl.Series]) -> tuple[Impressions, Ints, tuple[int, ...]]:
            return *self._impressions(*pair), pair[0].seams

        def with_labels() -> Iterator[tuple[Batch, pl.Series]]:
            for batch in batches:
                y = label.read(batch)
                tally[1] += y.null_count()
                if y.count():
                    yield batch.filter(y.is_not_null()), y.drop_nulls()

        for chunk, unreadable, seams in executor.stream(convert, with_labels()):
            if sketch:
                sketch.add(*chunk.identities(), seams)
            numbers = tally[0] + np.arange(len(chunk))
            # A row without a group is a group of its own.
            yield replace(chunk, groups=np.where(chunk.groups == 0, numbers, chunk.groups), numbers=numbers)
            tally += [len(chunk), 0, *(chunk.raw.links == 0).sum(axis=0), *unreadable]
            step(f"Reading impressions: {tally[0]:,} so far")

    def report(self, tally: Ints) -> None:
        """Say what the whole table lacked."""
        rows, unlabelled, *others = tally.tolist()
        if not rows:
            raise InputError(f"{self.table.name} has no rows with a label. It needs both clicks and misses.")
        self.n_labelled, self.n_unlabelled = rows, unlabelled
        self.report_unlisted(others[: len(self.sides)], rows)
        self.report_unreadable(others[len(self.sides) :])

    def report_unreadable(self, counts: Sequence[int]) -> None:
        """Say how many cells were taken as missing, in the side tables and in each of `parsed_columns`."""
        self.unreadable += Counter(dict(zip(self.parsed_columns, counts, strict=True)))
        if self.unreadable:
            cells = ", ".join(f"{count:,} in {column!r}" for column, count in self.unreadable.items())
            note(f"Cells that are no number or time, and count as missing: {cells}.")

    def report_unlisted(self, unlisted: Sequence[int], rows: int) -> None:
        """Say how many rows found no entry in each side table."""
        for (where, side), missing in zip(self.sides.items(), unlisted, strict=True):
            if missing == rows >= 100:
                raise InputError(
                    f"{side.source.name} has no entry for any {SIDES[where]} of {self.table.name}"
                    + " up to the row's time. Training with --users-time '' takes side tables as constant"
                    * side.is_dated
                    + "."
                )
            if missing:
                note(f"{side.source.name} has no entry for {missing / rows:.1%} of the rows.")


def on_one_copy(table: Table, work: Callable[[Table, Overlap | None], Result]) -> Result:
    """Do `work` on a table and, if its files turn out to overlap, again on one copy of their rows."""
    try:
        return work(table, None)
    except FilesOverlapError as error:
        overlap = error.overlap
    return work(overlap.one_copy, overlap)


def side_cells(
    schema: Schema, sides: Mapping[int, SideTable], tolerance: Tolerance, unreadable: Counter[str]
) -> tuple[RawColumns, ...]:
    """Row 0 of each is all missing, for keys that the table lacks. Cells that count as missing go to `unreadable`."""

    def of_side(where: int) -> RawColumns:
        side, fields = sides[where], [field for field in schema.fields if field.table == where]
        text = pl.concat([side.text.clear(1), side.text]) if fields else pl.DataFrame({"": range(len(side.keys) + 1)})
        batch = Batch(text, lambda row: f"{side.source.name}, {SIDES[where]} {side.keys[row - 1]!r}")

        def numbers(column: str) -> pl.Series:
            return tolerance.numbers(batch, column, side.number_column(column), unreadable)

        return to_cells(text, fields, numbers, text.get_column)

    return tuple(map(of_side, sides))


def peek(batches: Iterator[Batch], table: Table) -> tuple[Batch, Iterator[Batch]]:
    """The first batch, and all of them."""
    first = next(batches, None)
    if first is None:
        raise InputError(f"{table.name} has no rows. It needs a header and rows of impressions.")
    return first, chain([first], batches)
