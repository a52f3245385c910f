"""A table of impressions, by its days."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.health.survey import survey
from propense.io.overlaps import REPEATED, OverlapSketch, without_copies, without_overlaps
from propense.io.roles.evidence import as_text
from propense.io.table import Batch, Table, find_column, normalise_name
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_milliseconds, to_minutes, with_clock
from propense.io.values.days import MINUTES_A_DAY
from propense.io.values.labels import LabelColumn
from propense.io.values.parse_options import ParseOptions


class Days:
    """`last_day` is the last complete one, and `end` that of the last row."""

    def __init__(
        self, table: Table, time: str, clock: str, label: str, notation: ParseOptions, executor: Executor
    ) -> None:
        self.table, (self.time, self.label) = (
            table,
            (find_column(own, table.columns, table.name) for own in (time, label)),
        )
        self._zone, self.order = notation.timezone, notation.date_order or find_date_order(table, self.time)
        self._clock, self._labels = clock, LabelColumn(self.label)
        self.time_columns = [self.time, clock] if clock else [self.time]
        self.evidence = Counter[int]()
        """For each day, a number that rises when a row, a label or a click arrives late."""
        sketch = OverlapSketch() if len(table.parts) > 1 else None
        minutes = self._count(sketch)
        if sketch and sketch.shows_overlap():
            step("Comparing the files")
            one_copy, n_repeated = without_overlaps(table, table.common_columns, self._identify)
            if n_repeated:
                note(f"Left out {counted(n_repeated, 'row')} {REPEATED}.")
                self.table = without_copies(one_copy)
                minutes = self._count(None)
        if not minutes:
            raise InputError(f"{table.name} has no rows with a time. It needs impressions of at least two days.")
        self.volume, period, self.last_day, _ = survey(minutes, None, executor)
        self.first_day, self.end = period.first_day, period.last_day

    def _count(self, sketch: OverlapSketch | None) -> list[Ints]:
        """Read the times and labels, fill `evidence` and `sketch`, and return the minutes of each batch."""
        self.evidence.clear()
        minutes = []
        for batch in self.table.batches([*self.time_columns, self.label]):
            frame = pl.DataFrame({"minute": self.minutes(batch), "y": self._labels.read(batch)})
            if sketch:
                sketch.add(frame["minute"], frame["y"], batch.seams)
            frame = frame.drop_nulls("minute")
            if frame.height:
                minutes.append(frame["minute"].to_numpy().copy())
            by_day = frame.group_by(pl.col("minute") // MINUTES_A_DAY).agg(pl.len() + pl.count("y") + pl.sum("y"))
            self.evidence.update(dict(by_day.rows()))
        return minutes

    def _identify(self, batch: Batch) -> tuple[pl.Series, pl.Series]:
        times = to_milliseconds(with_clock(batch, self.time, self._clock), self.time, self._zone, self.order)
        cells = pl.DataFrame([as_text(values) for values in batch.frame.drop(self.time_columns)])
        return times, cells.with_columns(self._labels.read(batch).alias(self.label)).hash_rows()

    def minutes(self, batch: Batch) -> pl.Series:
        """Each row's time."""
        return to_minutes(with_clock(batch, self.time, self._clock), self.time, self._zone, self.order)

    def between(self, first_day: int, last_day: int, without: Sequence[str]) -> Table:
        """The rows of some days. They are read anew each time, so they need not fit in memory."""
        columns = [name for name in self.table.columns if normalise_name(name) not in map(normalise_name, without)]
        return Table(self.table.name, [_Span(self.table.name, columns, self, first_day, last_day)])


@dataclass
class _Span:
    name: str
    columns: list[str]
    days: Days
    first_day: int
    last_day: int

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        for batch in self.days.table.batches(list(dict.fromkeys([*columns, *self.days.time_columns]))):
            own = batch.filter((self.days.minutes(batch) // MINUTES_A_DAY).is_between(self.first_day, self.last_day))
            yield replace(own, frame=own.frame[list(columns)])
