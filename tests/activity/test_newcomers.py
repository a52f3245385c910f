"""Retention by joining week and the test by tenure, against calculations in Polars and scikit-learn."""

import datetime as dt
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import log_loss, roc_auc_score

from propense.activity.evaluation.newcomers import newcomer_lines, retention_table, tenure_table
from propense.activity.events.columns import EventColumns
from propense.activity.events.reading import read_log
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.prepare import LabelledLog
from propense.core.executor import Executor
from propense.io.values.days import to_date
from propense.report.render import offline_page
from propense.store.codec import decode, encode

DAY = pl.col("timestamp").dt.date()
WINDOWS = (1, 7, 30)
EXECUTOR = Executor(1)


def read(events):
    return read_log(events, EventColumns(), None, EXECUTOR)


def retention(log, executor=EXECUTOR, **target):
    return retention_table(Snapshots(log, TargetSpec(7, **target)), executor)


def first_visits(events, last_day, target_actions=(), passive_actions=()):
    """Return each user's joining week, and for each window whether they were back, or null if the week's is open."""
    visits = events.with_columns(day=DAY).filter(pl.col("day") <= last_day, ~pl.col("action").is_in(passive_actions))
    is_return = pl.col("action").is_in(target_actions) if target_actions else pl.lit(True)
    days_since = (pl.col("day") - pl.col("day").min()).dt.total_days()
    users = visits.group_by("user_id").agg(
        week=pl.col("day").min().dt.truncate("1w"),
        **{f"back_{n}": (is_return & days_since.is_between(1, n)).any() for n in WINDOWS},
    )
    return users.with_columns(
        pl.when(pl.col("week") + dt.timedelta(6 + n) <= last_day).then(f"back_{n}") for n in WINDOWS
    )


@pytest.mark.parametrize(
    ("target", "days_cut"),
    [({}, 0), ({}, 10), ({"target_actions": ("buy",)}, 0), ({"passive_actions": ("view", "search")}, 3)],
)
def test_retention_is_that_of_the_raw_log(log, target, days_cut):
    whole = read(log)
    # The events after the last day stay in memory, and must have no say.
    table = retention(replace(whole, last_day=whole.last_day - days_cut), **target)
    users = first_visits(log, to_date(whole.last_day - days_cut), **target)
    is_opening = pl.col("week") <= dt.date.fromisoformat(table["last_day"][-2])
    figures = pl.len().cast(pl.Int64).alias("users"), pl.col("^back_.*$").mean()
    weeks = users.group_by("week").agg(figures).sort("week")
    expected = [weeks.drop("week"), users.filter(is_opening).select(figures), users.filter(~is_opening).select(figures)]
    cohorts = ["opening week" if early else "week" for early in weeks.select(is_opening).to_series()]
    assert table["cohort"].to_list() == [*cohorts, "opening", "all"]
    assert table["first_day"][1:-2].to_list() == weeks["week"][1:].cast(pl.String).to_list()
    assert_frame_equal(table.drop("cohort", "first_day", "last_day"), pl.concat(expected))
    assert 0 < table["back_30"].null_count() < weeks.height


def test_retention_ignores_threads_and_partitions(log):
    whole = read(log)
    pieces = [
        part.between(first, min(first + 97, len(part.users)))
        for part in whole.partitions
        for first in range(0, len(part.users), 97)
    ]
    assert retention(replace(whole, partitions=tuple(pieces)), Executor(2)).equals(retention(whole))


def test_old_customers_are_not_called_new():
    # Each comes every 20 days, so the last of them first shows up in the log's third week.
    start = dt.date(2026, 1, 5)
    visits = [(user, start + dt.timedelta(day)) for user in range(400) for day in range(user % 20, 120, 20)]
    table = retention(read(pl.DataFrame(visits, ["user_id", "date"], orient="row")))
    assert table["cohort"].to_list() == [*["opening week"] * 3, "opening"]
    assert table.row(-1) == ("opening", "2026-01-05", "2026-01-25", 400, 0.0, 0.0, 1.0)


@pytest.fixture(scope="module")
def tested(log):
    """A test sample, each row's tenure in days from the raw log, and some log-odds."""
    events = read(log)
    labelled = LabelledLog.of(events, TargetSpec(7), None, 20_000, EXECUTOR)
    test = labelled.split_and_sample(labelled.all_days.last_day, 0, EXECUTOR)[1][2]
    first_days = dict(log.group_by("user_id").agg(DAY.min().cast(pl.Int32)).rows())
    by_hash = {
        key: first_days[user] for part in events.partitions for key, user in zip(part.hashes, part.users, strict=True)
    }
    return test, test.days - np.array([by_hash[key] for key in test.user_hashes]), 1 - test.feature("recency")


def test_the_figures_by_tenure_are_those_of_its_rows(tested):
    test, tenure, log_odds = tested
    table = tenure_table(test, log_odds)
    assert table["tenure"].to_list() == ["first day", "first week", "first month", "later"]
    for row, (low, high) in zip(table.rows(named=True), [(0, 0), (1, 6), (7, 29), (30, 999)], strict=True):
        chosen = (tenure >= low) & (tenure <= high)
        y, p = test.dataset.y[chosen], 1 / (1 + np.exp(-log_odds[chosen]))
        assert row["rows"] == chosen.sum()
        assert [row["log_loss"], row["predicted"], row["observed"]] == pytest.approx(
            [log_loss(y, p), p.mean(), y.mean()]
        )
        if low:
            assert row["auc"] == pytest.approx(roc_auc_score(y, p))


def test_a_handful_of_rows_gets_no_auc(tested):
    test, tenure, log_odds = tested
    rows = np.r_[np.flatnonzero(tenure == 0)[:40], np.flatnonzero(tenure >= 30)]
    table = tenure_table(test.take(rows), log_odds[rows])
    assert table.select("tenure", pl.col("auc").is_null()).rows() == [("first day", True), ("later", False)]


def test_the_stored_tables_are_summed_up_and_shown(log, tested):
    test, _, log_odds = tested
    tables = {"retention": retention(read(log)), "tenure": tenure_table(test, log_odds)}
    tables = {name: decode(pl.DataFrame, encode(table, {}, name), {}) for name, table in tables.items()}
    lines = newcomer_lines(tables)
    page = offline_page(
        "propense.activity:newcomers.html", tables={name: table.to_dicts() for name, table in tables.items()}
    )
    assert len(lines) == 6
    for figure in f"{tables['retention']['back_30'][-1]:.1%}", f"{tables['tenure']['auc'][-1]:.3f}":
        assert figure in "\n".join(lines)
        assert figure in page


def test_a_model_without_the_tables_shows_nothing():
    assert newcomer_lines({}) == []
    assert not offline_page("propense.activity:newcomers.html", tables={}).strip()
