"""Reads a whole click table in chunks: its labelled rows, what it lacked, and whether its files overlap."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from propense.clicks.data.conversion import BatchConverter, convert_sides
from propense.clicks.data.labels import LabelReader, Labels
from propense.clicks.data.ripeness import HourTally, UnripeEndError, describe_unripe, find_ripe_until
from propense.clicks.data.times import TimeColumns, find_time_columns
from propense.clicks.data.totals import N_PIECES, deal
from propense.clicks.schema import Schema
from propense.core.arrays import Bools, Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import combine, stable_hash
from propense.core.progress import note, step
from propense.encoding.fields import ID_KINDS, MAIN, SIDES
from propense.encoding.raw import RawColumns, RawFeatures
from propense.encoding.tolerance import Tolerance
from propense.io.overlaps import OverlapSketch, without_copies, without_overlaps
from propense.io.side_table import SideTable, read_side_table
from propense.io.sources import Source
from propense.io.table import Batch, Table, rebatch
from propense.io.values.days import NO_TIME
from propense.io.values.ids import id_text
from propense.io.values.parse_options import ParseOptions

CHUNK_ROWS = 65_536
_MIN_ROWS_FOR_FAILED_JOIN = 100
"""If no row of so many has an entry in a side table, the join is wrong. Fewer rows may all be of new users or items."""

Result = TypeVar("Result")


@dataclass(frozen=True)
class Impressions:
    """Labelled rows, parsed but not yet encoded."""

    raw: RawFeatures
    y: Floats
    weights: Floats
    """How many impressions each row stands for."""
    groups: Ints
    """A hash of each row's group, or else the row's number."""
    minutes: Ints
    """Each row's time, or `NO_TIME`."""
    row_numbers: Ints
    """Each row's number among the table's labelled rows."""
    is_validation: Bools
    """Whether each row comes from the user's table of validation rows. Such rows come last."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_impressions(self) -> float:
        """The number of impressions that the rows stand for."""
        return float(self.weights.sum())

    @property
    def n_clicks(self) -> float:
        """The number of clicks that the rows stand for."""
        return float(np.sum(self.weights * self.y))

    @classmethod
    def concatenate(cls, chunks: Sequence["Impressions"]) -> "Impressions":
        """Concatenate the rows of several chunks."""
        if len(chunks) == 1:
            return chunks[0]
        return cls(
            raw=RawFeatures.join([chunk.raw for chunk in chunks]),
            y=np.concatenate([chunk.y for chunk in chunks]),
            weights=np.concatenate([chunk.weights for chunk in chunks]),
            groups=np.concatenate([chunk.groups for chunk in chunks]),
            minutes=np.concatenate([chunk.minutes for chunk in chunks]),
            row_numbers=np.concatenate([chunk.row_numbers for chunk in chunks]),
            is_validation=np.concatenate([chunk.is_validation for chunk in chunks]),
        )

    def take(self, rows: Ints) -> "Impressions":
        """Return the rows at the given indices."""
        return Impressions(
            raw=self.raw.take(rows),
            y=self.y[rows],
            weights=self.weights[rows],
            groups=self.groups[rows],
            minutes=self.minutes[rows],
            row_numbers=self.row_numbers[rows],
            is_validation=self.is_validation[rows],
        )

    def with_sides(self, sides: tuple[RawColumns, ...]) -> "Impressions":
        """Return the rows with other side tables. Between machines, rows travel with none."""
        return replace(self, raw=replace(self.raw, sides=sides))

    def user_hashes(self, schema: Schema) -> Ints:
        """Return a hash of each row's user or, where that is not known, of its group."""
        if not schema.user_id_column:
            return self.groups
        id_columns = [field.column for field in schema.fields if field.table == MAIN and field.kind in ID_KINDS]
        return self.raw.main.ids[:, id_columns.index(schema.user_id_column)].copy()

    def list_checksums(self) -> list[Ints]:
        """Return, for each list column of the main table, the sum of the fingerprints in each row's list."""
        return [np.diff(np.append(0, matrix.columns.cumsum())[matrix.starts]) for matrix in self.raw.main.lists]

    def feature_hashes(self) -> Ints:
        """Return a hash of each row's time and features."""
        main = self.raw.main
        hashes: Ints = self.minutes.astype(np.int64)
        for column in [*main.ids.T, *main.numbers.view(np.int32).T, *self.list_checksums(), *self.raw.links.T]:
            hashes = combine(column, hashes)
        return hashes

    def identities(self) -> tuple[pl.Series, pl.Series]:
        """Return each row's minute, or null, and a fingerprint of the rest, whatever way its file writes them."""
        main = self.raw.main
        # IDs are salted hashes already, so their sum will do, at next to no cost.
        sums = [main.ids.sum(axis=1), main.numbers.view(np.int32).sum(axis=1), self.groups, self.y, self.weights]
        sums += [*self.raw.links.T, *self.list_checksums()]
        fingerprints = pl.DataFrame({str(index): values for index, values in enumerate(sums)}).hash_rows()
        minutes = pl.Series(self.minutes)
        return minutes.set(minutes == NO_TIME, None), fingerprints


@dataclass
class Tally:
    """Running counts of what a table, or one worker's piece of it, has held and lacked."""

    n_unlisted: Ints
    """For each side table, the labelled rows that have no entry in it."""
    n_unreadable: Ints
    """For each of the reader's `parsed_columns`, the cells that were taken as missing."""
    n_labelled: int = 0
    """The rows that are used. They have a label and a weight, and are ripe."""
    n_unlabelled: int = 0
    n_weightless: int = 0
    n_unripe: int = 0
    n_pieces: int = 0
    """The rows of `Impressions` that were made of those used. A row of totals makes several."""
    impressions: float = 0.0
    clicks: float = 0.0
    hours: HourTally = field(default_factory=HourTally)

    def add(self, other: "Tally") -> None:
        """Add the counts of other rows."""
        for name, count in vars(other).items():
            if name != "hours":
                setattr(self, name, getattr(self, name) + count)
        self.hours = HourTally.merged([self.hours, other.hours])


class Overlap(NamedTuple):
    """A table whose files share rows, and the same table with each row once."""

    all_files: Table
    one_copy: Table
    n_repeated: int


class FilesOverlapError(Exception):
    """Some rows stand in two files, so the work must start anew on one copy of them."""

    def __init__(self, overlap: Overlap) -> None:
        super().__init__()
        self.overlap = overlap


class ImpressionReader(BatchConverter):
    """Reads the labelled rows of one table, and reports on the whole of it afterwards.

    One machine calls `read_labelled`. On a cluster, each worker calls `read_piece`, and the client then calls
    `check_overlap` and `report` with what they have gathered.

    Args:
        table: The table of impressions.
        schema: The model's columns.
        sides: The side tables, by their keys in `SIDES`.
        overrides: The parse options that the user gave for this table. They take precedence over the schema's.
        is_training: Whether the kinds were guessed from this very table. No cell is then refused for not fitting one.
        overlap: Given if `table` is what is left of overlapping files, which are then not compared again.
        time_columns: Where the table keeps its time. By default, that is looked for.
        validation: The reader of the user's table of validation rows, if there is one.
    """

    def __init__(
        self,
        table: Table,
        schema: Schema,
        sides: Mapping[int, SideTable],
        overrides: ParseOptions,
        *,
        is_training: bool = False,
        overlap: Overlap | None = None,
        time_columns: TimeColumns | None = None,
        validation: "ImpressionReader | None" = None,
    ) -> None:
        self.overlap = overlap
        self.validation = validation
        self.unreadable: Counter[str] = Counter()
        """For each column, the cells that were taken as missing. It is complete once the table has been reported."""
        tolerance = schema.tolerance
        if is_training:
            tolerance = Tolerance(strict=tolerance.strict, unreadable={field.column: 0 for field in schema.fields})
        super().__init__(
            table,
            schema,
            sides,
            overrides=overrides,
            time_columns=time_columns or find_time_columns(schema, table),
            side_cells=convert_sides(schema, sides, tolerance, self.unreadable),
            tolerance=tolerance,
        )
        self.tally = self.new_tally()
        """The counts of the whole table, once it has been reported."""

    @property
    def unripe_reason(self) -> str:
        """The words, to follow "rows", for those that are left out as unripe."""
        ripe_until = self.schema.ripe_until
        return "" if ripe_until is None else describe_unripe(ripe_until, self.schema.label_delay)

    def read_labelled(self, batches: Iterable[Batch], executor: Executor) -> Iterator[Impressions]:
        """Yield the rows that have a label, and then those of the validation table.

        After the last, raise `FilesOverlapError` if some stood in two files, or `UnripeEndError` if some are unripe.
        """
        tally = self.new_tally()
        sketch = self.new_sketch()
        yield from self.read_piece(batches, tally, sketch, executor)
        self.check_overlap(sketch)
        if other := self.validation:
            other_batches = read_chunks(other.table, other.columns(labelled=True))
            other_tally = other.new_tally()
            for chunk in other.read_piece(other_batches, other_tally, None, executor, first_number=tally.n_pieces):
                yield replace(chunk, is_validation=np.ones(len(chunk), bool))
            other.keep_tally(other_tally)
        self.report([tally])

    def new_tally(self) -> Tally:
        """Return a tally of no rows."""
        return Tally(
            n_unlisted=np.zeros(len(self.sides), np.int64), n_unreadable=np.zeros(len(self.parsed_columns), np.int64)
        )

    def new_sketch(self) -> OverlapSketch | None:
        """Return an empty sketch of the rows, if there are files that may overlap."""
        return OverlapSketch() if len(self.table.parts) > 1 and not self.overlap else None

    def read_piece(
        self,
        batches: Iterable[Batch],
        tally: Tally,
        sketch: OverlapSketch | None,
        executor: Executor,
        first_number: int = 0,
    ) -> Iterator[Impressions]:
        """Yield the labelled rows of a piece of the table, and add them to `tally` and `sketch`."""
        label_reader = self._label_reader()

        def labelled_batches() -> Iterator[tuple[Batch, Labels]]:
            for batch in batches:
                labels = label_reader.read(batch)
                is_usable = labels.is_usable
                n_unlabelled = int(np.isnan(labels.y).sum())
                tally.n_unlabelled += n_unlabelled
                tally.n_weightless += int((~is_usable).sum()) - n_unlabelled
                if is_usable.any():
                    yield batch.filter(pl.Series(is_usable)), labels.usable()

        def convert(labelled_batch: tuple[Batch, Labels]) -> tuple[Impressions, Impressions, Tally, tuple[int, ...]]:
            batch, labels = labelled_batch
            as_read, n_unreadable = self._impressions(batch, labels)
            return as_read, *self._ripe_pieces(as_read, n_unreadable), batch.file_starts

        for as_read, chunk, counts, file_starts in executor.stream(convert, labelled_batches()):
            if sketch:
                sketch.add(*as_read.identities(), file_starts)
            numbers = first_number + tally.n_pieces + np.arange(len(chunk))
            # A row without a group is a group by itself.
            numbered = replace(chunk, groups=np.where(chunk.groups == 0, numbers, chunk.groups), row_numbers=numbers)
            if len(chunk) > CHUNK_ROWS:
                yield from map(numbered.take, np.array_split(np.arange(len(chunk)), -(-len(chunk) // CHUNK_ROWS)))
            elif len(chunk):
                yield numbered
            tally.add(counts)
            step(f"Reading impressions: {tally.n_labelled:,} so far")

    def _ripe_pieces(self, rows: Impressions, n_unreadable: Ints) -> tuple[Impressions, Tally]:
        """Return the rows to learn from, each a click or a miss with its final weight, and their tally."""
        weighting = self.schema.weighting
        n_read = len(rows)
        if self.schema.ripe_until is not None:
            rows = rows.take(np.flatnonzero((rows.minutes < self.schema.ripe_until) | (rows.minutes == NO_TIME)))
        pieces = _split_totals(rows) if weighting.is_totals and len(rows) else rows
        if weighting.negatives_kept < 1:
            pieces = replace(pieces, weights=pieces.weights / np.where(pieces.y, 1, weighting.negatives_kept))
        clicks, misses = Labels(y=rows.y, weights=rows.weights).clicks_and_misses(weighting.negatives_kept)
        return pieces, Tally(
            n_unlisted=(rows.raw.links == 0).sum(axis=0),
            n_unreadable=n_unreadable,
            n_labelled=len(rows),
            n_unripe=n_read - len(rows),
            n_pieces=len(pieces),
            impressions=pieces.n_impressions,
            clicks=pieces.n_clicks,
            hours=HourTally.of(rows.minutes, clicks, misses),
        )

    def _label_reader(self) -> LabelReader:
        return LabelReader(self.table, self.schema.label, self.schema.weighting, self._overrides.decimal)

    def check_overlap(self, sketch: OverlapSketch | None) -> None:
        """Compare the files if the sketch calls for it, and raise `FilesOverlapError` if they do overlap."""
        if not (sketch and sketch.shows_overlap()):
            return
        step("Comparing the files")
        label_reader = self._label_reader()

        def identify(batch: Batch) -> tuple[pl.Series, pl.Series]:
            labels = label_reader.read(batch)
            is_usable = pl.Series(labels.is_usable)
            times = pl.repeat(None, len(is_usable), dtype=pl.Int32, eager=True)
            fingerprints = pl.repeat(None, len(is_usable), dtype=pl.UInt64, eager=True)
            if is_usable.any():
                rows, _ = self._impressions(batch.filter(is_usable), labels.usable())
                for column, values in zip((times, fingerprints), rows.identities(), strict=True):
                    column.scatter(is_usable.arg_true(), values)
            return times, fingerprints

        table, n_repeated = without_overlaps(self.table, self.columns(labelled=True), identify)
        if n_repeated:
            overlap = Overlap(all_files=self.table, one_copy=without_copies(table), n_repeated=n_repeated)
            raise FilesOverlapError(overlap)

    def report(self, tallies: Sequence[Tally]) -> None:
        """Keep the counts of all pieces of the table and say what it lacked, or raise `UnripeEndError`."""
        total = self.new_tally()
        for tally in tallies:
            total.add(tally)
        self.keep_tally(total)
        schema = self.schema
        if schema.ripe_until is None:
            ripe_until = find_ripe_until(self._hours(), schema.label_delay, schema.recent_hours)
            if ripe_until is not None:
                raise UnripeEndError(ripe_until)
        self.report_unlisted(total.n_unlisted, total.n_labelled)
        self.report_unreadable(total.n_unreadable)

    def keep_tally(self, tally: Tally) -> None:
        """Keep the counts of the whole table, and stop if none of its rows can be used."""
        self.tally = tally
        if tally.n_labelled:
            return
        if tally.n_unripe:
            raise InputError(f"{self.table.name} has only rows {self.unripe_reason}. Give a shorter --label-delay.")
        weighed = " and a weight above 0" if tally.n_weightless else ""
        raise InputError(f"{self.table.name} has no rows with a label{weighed}. It needs rows of both labels.")

    def _hours(self) -> HourTally:
        """Return the hours of the table and of the validation table, which are taken for parts of one log."""
        return HourTally.merged([reader.tally.hours for reader in (self, self.validation) if reader])

    def report_unlisted(self, n_unlisted: Ints, n_rows: int) -> None:
        """Say how many of the rows found no entry in each side table, and stop if none found one."""
        for (side, table), count in zip(self.sides.items(), n_unlisted.tolist(), strict=True):
            if count == n_rows >= _MIN_ROWS_FOR_FAILED_JOIN:
                message = f"{table.source.name} has no entry for any {SIDES[side]} of {self.table.name}"
                if table.is_dated:
                    message += " up to the row's time. Training with --users-time '' takes side tables as constant"
                raise InputError(f"{message}.")
            if count:
                note(f"{table.source.name} has no entry for {count / n_rows:.1%} of the rows.")

    def report_unreadable(self, n_unreadable: Ints) -> None:
        """Say how many cells were taken as missing, in the side tables and in each of `parsed_columns`."""
        self.unreadable += Counter(dict(zip(self.parsed_columns, n_unreadable.tolist(), strict=True)))
        if self.unreadable:
            cells = ", ".join(f"{count:,} in {column!r}" for column, count in self.unreadable.items())
            note(f"Cells that are no number or time, and count as missing: {cells}.")

    def final_schema(self) -> Schema:
        """Return the schema with this table's last hours, and its unreadable cells, whose like scoring then accepts."""
        tolerance = self.schema.tolerance
        unreadable = dict(sorted((Counter(tolerance.unreadable) + self.unreadable).items()))
        recent_hours = self._hours().recent(self.schema.recent_hours)
        return replace(self.schema, tolerance=replace(tolerance, unreadable=unreadable), recent_hours=recent_hours)

    def _impressions(self, batch: Batch, labels: Labels) -> tuple[Impressions, Ints]:
        """Return labelled rows, not yet numbered, and the number of unreadable cells in each of `parsed_columns`."""
        batch = self.with_time(batch)
        groups = zeros = np.zeros(len(labels.y), np.int64)
        if self.schema.group:
            names = id_text(batch.frame[self.schema.group])
            groups = np.where(names.is_null().to_numpy(), 0, stable_hash(names.fill_null("")).view(np.int64))
        raw, n_unreadable = self.features(batch)
        rows = Impressions(
            raw=raw,
            y=labels.y,
            weights=labels.weights,
            groups=groups,
            minutes=self.minutes(batch),
            row_numbers=zeros,
            is_validation=np.zeros(len(zeros), bool),
        )
        return rows, n_unreadable


def _split_totals(rows: Impressions) -> Impressions:
    """Return the pieces of rows of totals, whose `y` is the share of clicks. Clicks and misses get a row each.

    The clicks and the misses of one piece share a group, even where they come from two rows of the table.
    """
    cells = rows.feature_hashes()
    # Rounding undoes the division by the impressions.
    clicks = np.round(rows.y * rows.weights, 6)
    by_label = [np.maximum(rows.weights - clicks, 0), clicks]
    counts = np.zeros((len(rows), N_PIECES, 2))
    for label, totals in enumerate(by_label):
        filled = np.flatnonzero(totals)
        counts[filled, :, label] = deal(totals[filled], combine(np.full(len(filled), label), cells[filled]))
    is_grouped = rows.groups != 0
    counts[is_grouped, 0] = counts[is_grouped].sum(axis=1)  # A group that the user has named stays whole.
    counts[is_grouped, 1:] = 0
    row, piece, labels = np.nonzero(counts)
    groups = np.where(is_grouped[row], rows.groups[row], combine(piece, cells[row]))
    return replace(rows.take(row), y=labels.astype(np.float64), weights=counts[row, piece, labels], groups=groups)


def retry_without_overlap(table: Table, work: Callable[[Table, Overlap | None], Result]) -> Result:
    """Do `work` on a table and, if its files turn out to overlap, again on one copy of their rows."""
    try:
        return work(table, None)
    except FilesOverlapError as error:
        overlap = error.overlap
    return work(overlap.one_copy, overlap)


def read_side_tables(schema: Schema, sources: Mapping[int, Source]) -> dict[int, SideTable]:
    """Read the side tables that `schema` has keys for: the columns of its fields, or all if it has no fields yet."""
    sides = {}
    for side, role in SIDES.items():
        key = getattr(schema, role)
        fields = [field for field in schema.fields if field.table == side]
        if not key or (schema.fields and not fields):
            if schema.fields and sources[side] is not None:
                note(f"The model reads nothing from a table of {role}s, so --{role}s is not used.")
            continue
        if sources[side] is None:
            raise InputError(f"The model was trained with a table of {role}s. Give it with --{role}s.")
        columns = list(dict.fromkeys(field.column for field in fields)) or None
        strict = schema.tolerance.strict
        numeric = [field.column for field in fields if field.kind == "number" and field.column in strict]
        sides[side] = read_side_table(
            sources[side], role, key, schema.users_time, schema.parse_options, columns, numeric
        )
        if sides[side].is_dated and not schema.time:
            raise InputError(f"The table of {role}s is dated, so the impressions need a time too. Name it with --time.")
    return sides


def read_chunks(table: Table, columns: Sequence[str]) -> Iterator[Batch]:
    """Return batches of `CHUNK_ROWS` rows, however the files are cut, and without the blank rows of text files."""

    def without_blank_rows(batch: Batch) -> Batch:
        frame = batch.frame
        if frame.width < len(table.columns) or set(frame.dtypes) != {pl.String} or table.name == "the table":
            return batch
        if not (frame.to_series().fill_null("") == "").any():  # The first column rules out most batches cheaply.
            return batch
        is_filled = pl.any_horizontal(pl.all().fill_null("").str.strip_chars() != "")
        return batch.filter(frame.select(is_filled).to_series())

    return rebatch(map(without_blank_rows, table.batches(columns, 1)), CHUNK_ROWS, CHUNK_ROWS)


def peek(batches: Iterator[Batch], table: Table) -> tuple[Batch, Iterator[Batch]]:
    """Return the first batch, and an iterator that still yields all of them."""
    first = next(batches, None)
    if first is None:
        raise InputError(f"{table.name} has no rows. It needs a header and rows of impressions.")
    return first, chain([first], batches)
