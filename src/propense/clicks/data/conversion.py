"""Converts batches of a click table into the arrays that the encoder takes, with or without labels."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl

from propense.clicks.data.times import TimeColumns
from propense.clicks.schema import Schema
from propense.core.arrays import Ints
from propense.encoding.fields import MAIN, POSITION, SIDES
from propense.encoding.raw import RawColumns, RawFeatures, to_cells
from propense.encoding.tolerance import Tolerance
from propense.io.side_table import SideTable
from propense.io.table import Batch, Table
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_milliseconds, to_minutes
from propense.io.values.days import NO_TIME
from propense.io.values.ids import check_ids, check_single_values, id_text
from propense.io.values.numbers import NumberColumn
from propense.io.values.parse_options import ParseOptions


class BatchConverter:
    """Parses the cells of one table's batches, and links each row to its entries in the side tables.

    Args:
        table: The table that the batches come from.
        schema: The model's columns.
        sides: The side tables, by their keys in `SIDES`.
        overrides: The parse options that the user gave for this table. They take precedence over the schema's.
        side_cells: The side tables' features, as `convert_sides` returns them.
        tolerance: The rule for cells that are no number or time.
        time_columns: Where this table keeps its time.
    """

    def __init__(
        self,
        table: Table,
        schema: Schema,
        sides: Mapping[int, SideTable],
        *,
        overrides: ParseOptions,
        side_cells: tuple[RawColumns, ...],
        tolerance: Tolerance,
        time_columns: TimeColumns,
    ) -> None:
        self.table = table
        self.schema = schema
        self.sides = sides
        self.side_cells = side_cells
        self.time_columns = time_columns
        self._overrides = overrides
        self._tolerance = tolerance
        self._fields = [field for field in schema.fields if field.table == MAIN]
        self._number_columns = {
            field.column: NumberColumn(table, field.column, overrides.decimal, schema.parse_options.decimal)
            for field in self._fields
            if field.kind == "number"
        }
        self._date_orders: dict[str, str | None] = {}
        self.parsed_columns = [field.column for field in self._fields if field.kind in ("number", "hour")]
        """The columns of numbers and of times, in which a cell may be unreadable."""

    def columns(self, *, labelled: bool, positions: bool = True) -> list[str]:
        """Return the columns to read from the table. With `labelled`, also the label, time, group and weight."""
        schema = self.schema
        names = [field.column for field in self._fields if positions or field.role != POSITION]
        names += self.key_columns
        if labelled:
            names += [schema.time, schema.label, schema.group, *schema.weighting.columns]
        in_table = (column for name in names for column in (self.time_columns if name == schema.time else [name]))
        return [column for column in dict.fromkeys(in_table) if column]

    @property
    def key_columns(self) -> list[str]:
        """The columns by which the side tables are joined."""
        columns = [getattr(self.schema, SIDES[side]) for side in self.sides]
        if any(table.is_dated for table in self.sides.values()):
            columns.append(self.schema.time)
        return columns

    def with_time(self, batch: Batch) -> Batch:
        """Return a batch of `columns` with its whole time under the model's name, as the other methods take it."""
        return self.time_columns.joined(batch, self.schema.time)

    def features(self, batch: Batch) -> tuple[RawFeatures, Ints]:
        """Return the features of every row, and the number of unreadable cells in each of `parsed_columns`."""
        for field in self._fields:
            if field.kind == "id":
                check_single_values(batch, field.column)
        unreadable: Counter[str] = Counter()

        def read_numbers(column: str) -> pl.Series:
            return self._tolerance.numbers(batch, column, self._number_columns[column], unreadable)

        def read_minutes(column: str) -> pl.Series:
            self._date_order(column)  # Only the user can settle an ambiguous order, so that is no unreadable cell.
            return self._tolerance.minutes(batch, column, lambda cells: self._parse_minutes(cells, column), unreadable)

        main = to_cells(batch.frame, self._fields, read_numbers, read_minutes)
        raw = RawFeatures(main=main, sides=self.side_cells, links=self.links(batch))
        return raw, np.array([unreadable[column] for column in self.parsed_columns], np.int64)

    def minutes(self, batch: Batch) -> Ints:
        """Return each row's time in minutes, or `NO_TIME`."""
        if not self.schema.time or self.schema.time not in batch.frame.columns:
            return np.full(batch.frame.height, NO_TIME, np.int32)
        return self._parse_minutes(batch, self.schema.time).fill_null(NO_TIME).to_numpy()

    def links(self, batch: Batch) -> Ints:
        """Return each row's index into each of `side_cells`, shaped ``(n_rows, n_sides)``. 0 means no entry."""
        entries = np.array([self.entries(batch, side) for side in self.sides], np.int64)
        return entries.reshape(-1, batch.frame.height).T + 1

    def entries(self, batch: Batch, side: int) -> Ints:
        """Return each row's entry in a side table, or -1. In a dated table, it is the entry as of the row's time."""
        schema = self.schema
        column = getattr(schema, SIDES[side])
        check_ids(batch, column)
        keys = id_text(batch.frame[column]).fill_null("")
        if self.sides[side].is_dated:
            times = to_milliseconds(batch, schema.time, schema.parse_options.timezone, self._date_order(schema.time))
            milliseconds = times.fill_null(np.iinfo(np.int64).min).to_numpy()
        else:
            milliseconds = np.zeros(len(keys), np.int64)
        return self.sides[side].entries_as_of(keys, np.arange(len(keys)), milliseconds)

    def _parse_minutes(self, batch: Batch, column: str) -> pl.Series:
        return to_minutes(batch, column, self.schema.parse_options.timezone, self._date_order(column))

    def _date_order(self, column: str) -> str | None:
        if column not in self._date_orders:
            as_trained = self.schema.parse_options.date_order
            in_table = self.time_columns.time if column == self.schema.time else column
            self._date_orders[column] = self._overrides.date_order or find_date_order(self.table, in_table, as_trained)
        return self._date_orders[column]


def convert_sides(
    schema: Schema, sides: Mapping[int, SideTable], tolerance: Tolerance, unreadable: Counter[str]
) -> tuple[RawColumns, ...]:
    """Return the features of each side table, and add the cells that count as missing to `unreadable`.

    Row 0 of each is all missing, and stands for the keys that the table lacks.
    """

    def convert(side: int) -> RawColumns:
        table = sides[side]
        fields = [field for field in schema.fields if field.table == side]
        text = (
            pl.concat([table.attributes.clear(1), table.attributes])
            if fields
            else pl.DataFrame({"": range(len(table.keys) + 1)})
        )
        batch = Batch(text, lambda row: f"{table.source.name}, {SIDES[side]} {table.keys[row - 1]!r}")

        def read_numbers(column: str) -> pl.Series:
            return tolerance.numbers(batch, column, table.number_column(column), unreadable)

        return to_cells(text, fields, read_numbers, text.get_column)

    return tuple(convert(side) for side in sides)
