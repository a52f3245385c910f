"""Tells an earlier simulation from real data, by properties that hold for every size and seed.

The names of the columns prove nothing, since people give their real logs the same ones.
"""

import datetime as dt

import polars as pl

from propense.activity import simulation as events
from propense.clicks import simulation as clicks
from propense.match import simulation as interactions

_USER, _TIME = pl.col("user_id"), pl.col("timestamp")
_CLICK_COLUMNS = "request_id timestamp user_id age device interests ad_id category price position click".split()  # noqa: SIM905


def is_simulation(table: pl.LazyFrame) -> bool:
    """Return whether a simulator could have made every row of a table, whose cells may have become text."""
    columns = table.collect_schema().names()
    if columns == ["user_id", "timestamp", "action", "amount"]:
        conditions = _of_events()
    elif columns == ["user_id", "item_id", "timestamp"]:
        conditions = [
            _has_padded_users(),
            pl.col("item_id").str.contains(r"^c\d+-\d\d?$"),
            _is_within(interactions.DAYS),
        ]
    elif columns == _CLICK_COLUMNS:
        conditions = _of_clicks()
    else:
        return False
    conditions += [_USER.str.contains(r"^u\d+$"), _TIME.dt.date() <= events.LAST_DAY]
    to_the_second = _TIME.str.head(19).str.replace("T", " ").str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
    rows = table.cast(pl.String).with_columns(to_the_second)
    return bool(rows.select(pl.all_horizontal(conditions).fill_null(False).all()).collect(engine="streaming").item())


def _of_events() -> list[pl.Expr]:
    visit_length = (_TIME.max() - _TIME.min()).over(_USER, _TIME.dt.date())
    return [
        _has_padded_users(),
        pl.col("action").is_in(events.ACTIONS),
        pl.col("amount").is_not_null() == (pl.col("action") == "buy"),
        visit_length <= dt.timedelta(seconds=events.VISIT_SECONDS),
        (_TIME.dt.second() > 0).any(),
    ]


def _of_clicks() -> list[pl.Expr]:
    return [
        pl.col("ad_id").str.contains(r"^a\d+$"),
        pl.col("category").is_in(clicks.CATEGORIES),
        pl.col("age").is_in(clicks.AGES),
        _is_within(clicks.DAYS),
    ]


def _has_padded_users() -> pl.Expr:
    return _USER.str.len_bytes().n_unique() == 1


def _is_within(days: int) -> pl.Expr:
    return _TIME.dt.date() > events.LAST_DAY - dt.timedelta(days)
