"""Cuts a table of impressions into days, for the daily run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from propense.clicks.data.labels import LabelReader
from propense.clicks.data.reading import peek, read_chunks
from propense.clicks.data.ripeness import HourTally, checked_label_delay, find_ripe_until
from propense.clicks.data.weighting import find_totals, find_weighting, with_negatives_kept
from propense.clicks.schema import ColumnSpec, HourlyCounts, Weighting
from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.health.survey import survey_log
from propense.io.overlaps import OVERLAP_REASON, OverlapSketch, without_copies, without_overlaps
from propense.io.roles.evidence import as_text
from propense.io.table import Batch, Table, find_column, normalise_name
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_milliseconds, to_minutes, with_clock
from propense.io.values.days import MINUTES_PER_DAY, NO_TIME
from propense.io.values.parse_options import ParseOptions


class ImpressionsByDay:
    """A table of impressions that is surveyed once, and then read a few days at a time.

    Attributes:
        table: The impressions, without the rows that overlapping files repeat.
        label_counts: For each day, its rows plus its labels plus its clicks, which rises when any of them arrives late.
        weighting: How much the rows count. It is found on the whole table, so that every day is read alike.
        ripe_until: The first minute of the table's unripe end, if it has one.
    """

    def __init__(
        self,
        table: Table,
        *,
        time: str,
        clock: str,
        label: str,
        spec: ColumnSpec,
        parse_options: ParseOptions,
        executor: Executor,
    ) -> None:
        self.table = table
        self.time = find_column(time, table.columns, table.name)
        self.label = find_column(label, table.columns, table.name)
        self.time_columns = [self.time, clock] if clock else [self.time]
        self.date_order = parse_options.date_order or find_date_order(table, self.time)
        self.label_counts = Counter[int]()
        self._timezone = parse_options.timezone
        self._clock = clock
        head = peek(read_chunks(table, table.common_columns), table)[0].frame
        spec = replace(spec, label=self.label, ignore=(*spec.ignore, *set(table.columns) - set(head.columns)))
        if totals := find_totals(table, head, spec, parse_options.decimal):
            weighting = Weighting(impressions=totals[1], is_totals=True)
        else:
            weighting = find_weighting(table, head, self.label, spec, parse_options.decimal)
        self.weighting = with_negatives_kept(weighting, spec.negatives_kept)
        self.labels = LabelReader(table, self.label, self.weighting, parse_options.decimal)
        self._hours = HourTally()

        sketch = OverlapSketch() if len(table.parts) > 1 else None
        minutes = self._scan(sketch)
        if sketch and sketch.shows_overlap():
            step("Comparing the files")
            one_copy, n_repeated = without_overlaps(table, table.common_columns, self._identify)
            if n_repeated:
                note(f"Left out {counted(n_repeated, 'row')} {OVERLAP_REASON}.")
                self.table = without_copies(one_copy)
                minutes = self._scan(None)
        if not minutes:
            raise InputError(f"{table.name} has no rows with a time. It needs impressions of at least two days.")
        self.volume, period, self.last_complete_day, _ = survey_log(minutes, None, executor)
        self.first_day = period.first_day
        self.last_row_day = period.last_day
        self.ripe_until = find_ripe_until(self._hours, checked_label_delay(spec.label_delay), HourlyCounts())

    def _scan(self, sketch: OverlapSketch | None) -> list[Ints]:
        """Read the times and labels, fill `label_counts` and `sketch`, and return the minutes of each batch."""
        self.label_counts.clear()
        self._hours = HourTally()
        minutes = []
        for batch in self.table.batches([*self.time_columns, *self.labels.columns]):
            labels = self.labels.read(batch)
            counts = pl.Series(labels.y * labels.weights if self.weighting.is_totals else labels.y, nan_to_null=True)
            frame = pl.DataFrame({"minute": self.minutes(batch), "y": counts.round().cast(pl.Int64)})
            labelled_minutes = frame["minute"].fill_null(NO_TIME).to_numpy()[labels.is_usable]
            hours = HourTally.of(labelled_minutes, *labels.usable().clicks_and_misses(self.weighting.negatives_kept))
            self._hours = HourTally.merged([self._hours, hours])
            if sketch:
                sketch.add(frame["minute"], frame["y"], batch.file_starts)
            frame = frame.drop_nulls("minute")
            if frame.height:
                minutes.append(frame["minute"].to_numpy().copy())
            by_day = frame.group_by(pl.col("minute") // MINUTES_PER_DAY).agg(pl.len() + pl.count("y") + pl.sum("y"))
            self.label_counts.update(dict(by_day.rows()))
        return minutes

    def _identify(self, batch: Batch) -> tuple[pl.Series, pl.Series]:
        """Return each row's time and a hash of its other cells, by which repeated rows are found."""
        times = to_milliseconds(with_clock(batch, self.time, self._clock), self.time, self._timezone, self.date_order)
        cells = pl.DataFrame([as_text(values) for values in batch.frame.drop(self.time_columns)])
        return times, cells.with_columns(pl.Series(self.label, self.labels.read(batch).y, nan_to_null=True)).hash_rows()

    def minutes(self, batch: Batch) -> pl.Series:
        """Return each row's time, in minutes."""
        return to_minutes(with_clock(batch, self.time, self._clock), self.time, self._timezone, self.date_order)

    def between(self, first_day: int, last_day: int, without: Sequence[str]) -> Table:
        """Return the rows of some days, less the columns `without`.

        They are read anew each time, so they need not fit in memory.
        """
        columns = [name for name in self.table.columns if normalise_name(name) not in map(normalise_name, without)]
        part = _DayRange(
            name=self.table.name, columns=columns, impressions=self, first_day=first_day, last_day=last_day
        )
        return Table(self.table.name, [part])


@dataclass
class _DayRange:
    """A part of a `Table` that yields only the rows of some days."""

    name: str
    columns: list[str]
    impressions: ImpressionsByDay
    first_day: int
    last_day: int
    encoding = None

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        with_times = list(dict.fromkeys([*columns, *self.impressions.time_columns]))
        for batch in self.impressions.table.batches(with_times):
            days = self.impressions.minutes(batch) // MINUTES_PER_DAY
            in_range = batch.filter(days.is_between(self.first_day, self.last_day))
            yield replace(in_range, frame=in_range.frame[list(columns)])
