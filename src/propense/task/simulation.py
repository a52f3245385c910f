"""What the simulators share: their calendar, and how to tell an earlier simulation from real data.

A simulation is known by properties that hold for every size and seed. The names of its columns prove nothing, since
people give their real logs the same ones.
"""

import datetime as dt
from collections.abc import Sequence

import polars as pl

LAST_DAY = dt.date(2026, 9, 5)
"""Every simulated log ends on this day."""
SECONDS_A_DAY = 86_400
USER_ID = pl.col("user_id")
TIMESTAMP = pl.col("timestamp")


def padded_user_ids(number: pl.Expr, n_users: int) -> pl.Expr:
    """Return IDs of one length, such as ``u0042``, for users numbered from 1."""
    return "u" + number.cast(pl.String).str.zfill(len(str(n_users)))


def has_padded_user_ids() -> pl.Expr:
    """Return the condition that all user IDs have one length."""
    return USER_ID.str.len_bytes().n_unique() == 1


def is_within_last(days: int) -> pl.Expr:
    """Return the condition that a row lies in the last `days` up to `LAST_DAY`."""
    return TIMESTAMP.dt.date() > LAST_DAY - dt.timedelta(days)


def looks_simulated(table: pl.LazyFrame, columns: Sequence[str], conditions: Sequence[pl.Expr]) -> bool:
    """Return whether a table has just these columns, and every row meets the conditions and those of any simulation.

    A file may have turned the cells into text, so the conditions see every column as text but `TIMESTAMP`.
    """
    if table.collect_schema().names() != list(columns):
        return False
    to_the_second = TIMESTAMP.str.head(19).str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
    rows = table.cast(pl.String).with_columns(to_the_second)
    is_simulated = pl.all_horizontal(*conditions, USER_ID.str.contains(r"^u\d+$"), TIMESTAMP.dt.date() <= LAST_DAY)
    return bool(rows.select(is_simulated.fill_null(False).all()).collect(engine="streaming").item())
