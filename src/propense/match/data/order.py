"""Tells a column that numbers each user's rows, which stands in for the time in a log that has none."""

from collections.abc import Collection

import polars as pl

from propense.io.roles.evidence import Evidence, as_text
from propense.io.table import Table, find_column, normalise_name

MAX_STEP = 10_000_000
"""A larger number is a date, a time or an ID."""
_DISPLAY_NAMES = ("pos", "position")
_NAMES = (*_DISPLAY_NAMES, "order", "seq", "seqno", "seqnum", "sequence", "sequencenumber", "step", "ordinal")
_MIN_NUMBERED_SHARE = 0.9
"""The share of users whose rows must be numbered without a gap or a repeat."""


def named_order(table: Table, time: str) -> str:
    """Return the column that ``--time`` names if it has the name and the values of an order, or else ``""``."""
    if normalise_name(time) not in _NAMES:
        return ""
    column = find_column(time, table.columns, table.name)
    return column if _holds_steps(Evidence(table, []).values(column)) else ""


def find_order(evidence: Evidence, columns: Collection[str], user: str, *, has_label: bool) -> str:
    """Return the first of `columns` that counts each user's rows one by one, or ``""``.

    An order's ID does not start anew with each user, and a position on a page repeats or has gaps. Beside a label
    the rows are impressions, whose position is always taken for that on a page.
    """
    for column in columns:
        name = normalise_name(column)
        if name not in _NAMES or (has_label and name in _DISPLAY_NAMES) or not _holds_steps(evidence.values(column)):
            continue
        rows = evidence.histories(user, column)
        steps = pl.DataFrame({"user": rows[user], "step": rows[column].cast(pl.Int64, strict=False)})
        step = pl.col("step")
        is_numbered = (step.count() == pl.len()) & (step.n_unique() == pl.len())
        is_numbered &= step.max() - step.min() + 1 == pl.len()
        users = steps.group_by("user").agg(pl.len(), is_numbered=is_numbered).filter(pl.col("len") > 1)
        starts_anew = 2 * steps["step"].n_unique() <= steps.height
        if starts_anew and users.height and users["is_numbered"].sum() >= _MIN_NUMBERED_SHARE * users.height:
            return column
    return ""


def _holds_steps(values: pl.Series) -> bool:
    steps = as_text(values).drop_nulls().cast(pl.Int64, strict=False)
    return len(steps) > 0 and bool(steps.is_between(-MAX_STEP, MAX_STEP).fill_null(False).all())
