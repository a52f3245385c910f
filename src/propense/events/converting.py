"""Raw events as typed columns."""

import polars as pl

from propense.events.layout import Layout
from propense.io.dates import to_minutes
from propense.io.days import MINUTES_A_DAY
from propense.io.ids import check_ids, check_single_values
from propense.io.numbers import NumberColumn
from propense.io.table import Batch, Table


class Converter:
    """For the batches of one table. `usual` decides how numbers are written where the table leaves it open."""

    def __init__(self, table: Table, layout: Layout, usual: Layout, as_of: int | None) -> None:
        self._layout, self._as_of, self.columns = layout, as_of, list(layout.columns.values())
        self._numeric = {
            role: NumberColumn(table, column, layout.decimal, usual.decimal)
            for role, column in layout.columns.items()
            if role not in ("user", "time", "action")
        }

    def __call__(self, batch: Batch) -> tuple[pl.DataFrame, dict[str, int]]:
        """The columns under their roles' names, and how many rows were left out for which reason."""
        layout, as_of, numeric = self._layout, self._as_of, self._numeric
        names = layout.columns
        minutes = to_minutes(batch, names["time"], layout.timezone, layout.date_order)
        undated = 0
        if minutes.null_count():
            undated = int((batch.frame[names["user"]].filter(minutes.is_null()).cast(pl.String) != "").sum())
        if minutes.null_count() or as_of is not None:
            keep = minutes.is_not_null() if as_of is None else minutes < (as_of + 1) * MINUTES_A_DAY
            batch, minutes = batch.filter(keep), minutes.filter(keep)
        check_ids(batch, names["user"])
        if "action" in names:
            check_single_values(batch, names["action"])
        frame = pl.DataFrame(
            {"minutes": minutes} | {r: batch.frame[names[r]] for r in ("user", "action") if r in names}
        )
        numbers = {role: column.read(batch) for role, column in numeric.items()}
        if "price" in numbers:
            numbers["amount"] = numbers["price"] * (numbers["quantity"].fill_null(1) if "quantity" in numbers else 1)
        if "amount" in numbers:
            frame = frame.with_columns(amount=numbers["amount"].fill_null(0).clip(-1e30, 1e30).cast(pl.Float32))
        if "count" in numbers:
            batch.refuse(names["count"], numbers["count"] < 0, "is negative, and so is no number of events.")
            frame = frame.with_columns(count=numbers["count"].fill_null(1).cast(pl.Float32)).filter(pl.col("count") > 0)
        return frame, {"no time": undated, "a count of 0": len(minutes) - frame.height}
