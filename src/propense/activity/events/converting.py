"""Converts batches of raw events to typed columns, and leaves out the rows that are no events."""

import polars as pl

from propense.activity.events.columns import EventColumns
from propense.io.roles.checks import currencies
from propense.io.roles.evidence import as_text
from propense.io.roles.meanings import is_failure, is_purchase, rows_matching
from propense.io.table import Batch, Table
from propense.io.values.dates import to_milliseconds, to_minutes, with_clock
from propense.io.values.days import MINUTES_PER_DAY, to_date
from propense.io.values.ids import check_ids, check_single_values, id_text
from propense.io.values.numbers import NumberColumn

_LARGEST_AMOUNT = 1e30
"""Amounts are clipped, so that they stay finite in Float32."""


class Converter:
    """Converts the batches of one table.

    Args:
        table: The log.
        columns: Its resolved columns.
        defaults: Decides how numbers are written where the table leaves that open.
        as_of: If given, rows after this day are left out.
    """

    def __init__(self, table: Table, columns: EventColumns, defaults: EventColumns, as_of: int | None) -> None:
        self._spec = columns
        self._as_of = as_of
        self._names = columns.all_columns
        self.columns = list(dict.fromkeys(self._names.values()))
        """The names of the table's columns that a batch needs."""
        self._numeric = {
            role: NumberColumn(table, column, columns.decimal, defaults.decimal)
            for role, column in self._names.items()
            if role in ("count", "amount", "quantity", "price")
        }

    def __call__(self, batch: Batch) -> tuple[pl.DataFrame, dict[str, int]]:
        """Return the columns under their roles' names, and how many rows were left out for which reason."""
        names = self._names
        batch, minutes, left_out = self._valid_rows(batch)
        check_ids(batch, names["user"])
        if "action" in names:
            check_single_values(batch, names["action"])
        ids = {role: batch.frame[names[role]] for role in ("user", "action") if role in names}
        frame = pl.DataFrame({"minutes": minutes} | ids)
        numbers = {role: column.read(batch) for role, column in self._numeric.items()}
        if "price" in numbers:
            numbers["amount"] = numbers["price"] * (numbers["quantity"].fill_null(1) if "quantity" in numbers else 1)
        if "amount" in numbers:
            amounts = numbers["amount"].fill_null(0).clip(-_LARGEST_AMOUNT, _LARGEST_AMOUNT)
            self._check_currency(batch, amounts)
            frame = frame.with_columns(amount=amounts.cast(pl.Float32))
        if "count" in numbers:
            batch.refuse(names["count"], numbers["count"] < 0, "is negative, and so is no number of events.")
            frame = frame.with_columns(count=numbers["count"].fill_null(1).cast(pl.Float32)).filter(pl.col("count") > 0)
        return frame, left_out | {"with a count of 0": len(minutes) - frame.height}

    def identify(self, batch: Batch) -> tuple[pl.Series, pl.Series]:
        """Return each row's time and a fingerprint of the rest, which do not depend on how its file writes them."""
        names = self._names
        batch = with_clock(batch, names["time"], self._spec.clock)
        times = to_milliseconds(batch, names["time"], self._spec.timezone, self._spec.date_order)
        ids = {role: id_text(batch.frame[names[role]]) for role in ("user", "action") if role in names}
        numbers = {role: column.read(batch) for role, column in self._numeric.items()}
        return times, pl.DataFrame(ids | numbers).hash_rows()

    def _valid_rows(self, batch: Batch) -> tuple[Batch, pl.Series, dict[str, int]]:
        """Keep the rows that have a time up to the last day, and are no failed payment. Also return their minutes."""
        names = self._names
        timed_batch = with_clock(batch, names["time"], self._spec.clock)
        minutes = to_minutes(timed_batch, names["time"], self._spec.timezone, self._spec.date_order)
        left_out: dict[str, int] = {}
        faults = {}
        if minutes.null_count():
            faults["with no time"] = minutes.is_null()
        if self._as_of is not None:
            faults[f"after {to_date(self._as_of)}"] = (minutes >= (self._as_of + 1) * MINUTES_PER_DAY).fill_null(False)
        if "status" in names:
            reason = f"of payments that failed, by {names['status']!r} (--status '' keeps them)"
            faults[reason] = self._failed_payments(batch.frame)
        if not faults:
            return batch, minutes, left_out
        keep = pl.repeat(True, len(minutes), eager=True)
        for reason, is_faulty in faults.items():
            left_out[reason] = int((keep & is_faulty).sum())
            keep &= ~is_faulty
        if minutes.null_count():  # A row with neither a time nor a user is a blank line, and no data.
            users = batch.frame[names["user"]].filter(minutes.is_null())
            left_out["with no time"] = int((users.cast(pl.String) != "").sum())
        return batch.filter(keep), minutes.filter(keep), left_out

    def _failed_payments(self, frame: pl.DataFrame) -> pl.Series:
        """Return whether each row belongs to a payment that failed."""
        names = self._names
        statuses = frame[names["status"]]
        is_failed = rows_matching(statuses, is_failure)
        if not is_failed.any():
            return is_failed
        money_column = names.get("amount") or names.get("price")
        if "action" in names and money_column:
            # Where a login failed, the user was there all the same.
            has_amount = as_text(frame[money_column]).str.contains("[1-9]").fill_null(False)
            is_failed &= has_amount | rows_matching(frame[names["action"]], is_purchase)
        has_no_status = as_text(statuses).is_null()
        if has_no_status.any():  # A shop's export has an order's status on its first line only.
            orders = frame.select(names[role] for role in ("user", "time", "clock") if role in names).hash_rows()
            is_failed |= has_no_status & orders.is_in(orders.filter(is_failed).implode())
        return is_failed

    def _check_currency(self, batch: Batch, amounts: pl.Series) -> None:
        """Refuse an amount in another currency than the log's."""
        column = self._spec.currency
        if not column:
            return
        code = self._spec.currency_code
        values = batch.frame[column]
        if (currencies(values.unique()) != code).any():
            advice = "Name a column of converted amounts with --amount."
            problem = f"is another currency than {code!r}, so the amounts cannot be added. {advice}"
            batch.refuse(column, (currencies(values) != code) & (amounts != 0), problem)
