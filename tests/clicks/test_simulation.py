"""The made-up ad log has the long tails and the drift of a real one."""

import numpy as np
import polars as pl
import pytest

import propense
from propense.clicks import simulation
from propense.clicks.data.ripeness import HourTally, find_ripe_until
from propense.clicks.schema import HourlyCounts

DAY = (pl.col("timestamp") - pl.col("timestamp").min()).dt.total_days()


@pytest.fixture(scope="module")
def table():
    return propense.simulate_clicks(200_000).with_columns(day=DAY)


def counts(table, *columns):
    return table.group_by(columns).agg(rows=pl.len(), clicks=pl.col("click").cast(pl.Int64).sum())


@pytest.mark.parametrize("column", ["user_id", "ad_id"])
def test_many_ids_are_seen_once_or_twice_and_a_few_very_often(table, column):
    pages = table.group_by(column).agg(pl.col("request_id").n_unique())["request_id"].sort()
    assert (pages <= 2).mean() > 0.4
    assert pages.tail(len(pages) // 100).sum() > 0.2 * pages.sum()


def test_ads_are_launched_and_retired(table):
    ads = table.group_by("ad_id").agg(rows=pl.len(), first=pl.min("day"), last=pl.max("day"))
    ads = ads.filter(pl.col("rows") >= 30)
    # An ad of 30 rows that ran throughout would miss four given days once in 20,000 times.
    assert (ads["first"] >= 4).mean() > 0.04
    assert (ads["last"] <= 9).mean() > 0.04
    assert ((ads["first"] == 0) & (ads["last"] == 13)).mean() > 0.1


def test_the_level_and_the_quality_of_ads_drift(table):
    is_late = pl.col("day") >= 7
    early, late = (table.filter(is_late == half)["click"].mean() for half in (False, True))
    assert 1.03 < late / early < 1.2
    common = table.filter(pl.len().over("ad_id") >= 1000)
    halves = counts(common.with_columns(is_late=is_late), "ad_id", "is_late").sort("ad_id", "is_late")
    clicks, rows = (halves[name].to_numpy().reshape(-1, 2) for name in ("clicks", "rows"))
    changes = np.diff(np.log(clicks / rows)).ravel()
    # Ads differ in their change by more than the noise of their counts.
    assert np.mean((changes - changes.mean()) ** 2 / (1 / clicks).sum(axis=1)) > 2


def test_users_of_one_group_differ_in_their_taste_for_categories(table):
    busy = table.filter(pl.len().over("user_id") >= 600)
    cells = counts(busy, "user_id", "category").sort("user_id", "category")
    clicks, rows = (cells[name].to_numpy().reshape(-1, 8) + 0.5 for name in ("clicks", "rows"))
    tastes = np.log(clicks / (rows + 0.5 - clicks))
    tastes -= tastes.mean(axis=1, keepdims=True)
    # The user with the nearest tastes is most likely of the same group, and would differ only by noise.
    distances = ((tastes[:, None] - tastes) ** 2 / (1 / clicks[:, None] + 1 / clicks)).mean(axis=2)
    assert np.median(np.sort(distances, axis=1)[:, 1]) > 0.8


@pytest.mark.parametrize("seed", range(5))
def test_the_drift_does_not_look_like_late_labels(seed):
    table = propense.simulate_clicks(50_000, seed)
    clicks = table["click"].to_numpy().astype(float)
    tally = HourTally.of((table["timestamp"].dt.epoch("s") // 60).to_numpy(), clicks, 1 - clicks)
    assert find_ripe_until(tally, None, HourlyCounts()) is None


def test_batches_make_one_repeatable_log_in_time_order(monkeypatch):
    monkeypatch.setattr(simulation, "_PAGES_A_BATCH", 300)
    table = propense.simulate_clicks(5003, seed=4)
    assert (table.height, table["timestamp"].is_sorted()) == (5003, True)
    assert table.equals(propense.simulate_clicks(5003, seed=4))
    assert simulation.is_simulated(table.lazy())
    assert table.n_unique(["ad_id", "category", "price"]) == table["ad_id"].n_unique()
