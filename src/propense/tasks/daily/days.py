"""A table of impressions, by its days."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from propense.errors import InputError
from propense.events.survey import survey
from propense.io.date_formats import find_date_order
from propense.io.dates import to_minutes
from propense.io.days import MINUTES_A_DAY
from propense.io.labels import LabelColumn
from propense.io.notation import Notation
from propense.io.table import Batch, Table, find_column, fold
from propense.partitions import Executor


class Days:
    """`last_day` is the last complete one, and `end` that of the last row."""

    def __init__(self, table: Table, time: str, label: str, notation: Notation, executor: Executor) -> None:
        self.table, (self.time, self.label) = (
            table,
            (find_column(own, table.columns, table.name) for own in (time, label)),
        )
        self._zone, self.order = notation.timezone, notation.date_order or find_date_order(table, self.time)
        labels, minutes = LabelColumn(self.label), []
        self.evidence = Counter[int]()
        """For each day, a number that rises when a row, a label or a click arrives late."""
        for batch in table.batches([self.time, self.label]):
            frame = pl.DataFrame({"minute": self.minutes(batch), "y": labels.read(batch)}).drop_nulls("minute")
            minutes += [frame["minute"].to_numpy().copy()] * bool(frame.height)
            by_day = frame.group_by(pl.col("minute") // MINUTES_A_DAY).agg(pl.len() + pl.count("y") + pl.sum("y"))
            self.evidence.update(dict(by_day.rows()))
        if not minutes:
            raise InputError(f"{table.name} has no rows with a time. It needs impressions of at least two days.")
        self.volume, period, self.last_day, _ = survey(minutes, None, executor)
        self.first_day, self.end = period.first_day, period.last_day

    def minutes(self, batch: Batch) -> pl.Series:
        """Each row's time."""
        return to_minutes(batch, self.time, self._zone, self.order)

    def between(self, first_day: int, last_day: int, without: Sequence[str]) -> Table:
        """The rows of some days. They are read anew each time, so they need not fit in memory."""
        columns = [name for name in self.table.columns if fold(name) not in map(fold, without)]
        return Table(self.table.name, [_Span(self.table.name, columns, self, first_day, last_day)])


@dataclass
class _Span:
    name: str
    columns: list[str]
    days: Days
    first_day: int
    last_day: int

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        for batch in self.days.table.batches(list(dict.fromkeys([*columns, self.days.time]))):
            own = batch.filter((self.days.minutes(batch) // MINUTES_A_DAY).is_between(self.first_day, self.last_day))
            yield replace(own, frame=own.frame[list(columns)])
