"""A table of impressions, by its days."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from propense.errors import InputError
from propense.events.survey import survey
from propense.io.dates import MINUTES_A_DAY, find_date_order, to_minutes
from propense.io.notation import Notation
from propense.io.table import Batch, Table, find_column
from propense.partitions import Executor


class Days:
    """`last_day` is the last complete one, and `end` that of the last row."""

    def __init__(self, table: Table, time: str, notation: Notation, executor: Executor) -> None:
        self.table, self.time = table, find_column(time, table.columns, table.name)
        self._zone, self.order = notation.timezone, notation.date_order or find_date_order(table, self.time)
        pieces = (self.minutes(batch).drop_nulls() for batch in table.batches([self.time]))
        if not (minutes := [piece.to_numpy().copy() for piece in pieces if len(piece)]):
            raise InputError(f"{table.name} has no rows with a time.")
        self.volume, period, self.last_day, _ = survey(minutes, None, executor)
        self.first_day, self.end = period.first_day, period.last_day

    def minutes(self, batch: Batch) -> pl.Series:
        """Each row's time."""
        return to_minutes(batch, self.time, self._zone, self.order)

    def between(self, first_day: int, last_day: int) -> Table:
        """The rows of some days. They are read anew each time, so they need not fit in memory."""
        return Table(self.table.name, [_Span(self.table.name, self.table.columns, self, first_day, last_day)])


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
            yield Batch(own.frame[list(columns)], own.place)
