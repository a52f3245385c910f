import datetime as dt
import re

import numpy as np
import polars as pl
import pytest
from logs import START, log_of_kinds
from sklearn.metrics import adjusted_rand_score

import propense
from propense.activity.segment_names import name_segments

EVEN, VIEWS, SEARCHES, BUYS = (0.34, 0.33, 0.33), (0.8, 0.1, 0.1), (0.1, 0.8, 0.1), (0.1, 0.1, 0.8)
PLANTED = {
    "two": [(0.4, 3, EVEN, 99), (0.1, 2, EVEN, 99)],
    "by frequency": [(0.8, 2, EVEN, 99), (0.2, 2, EVEN, 99), (0.03, 2, EVEN, 99)],
    "by taste": [(0.2, 3, taste, 99) for taste in (VIEWS, SEARCHES, BUYS)],
    "by size": [(chance, size, EVEN, 99) for chance in (0.6, 0.08) for size in (8, 1.2)],
    "lapsed": [(0.7, 6, EVEN, 99), (0.15, 2, VIEWS, 99), (0.15, 3, BUYS, 99), (0.4, 3, SEARCHES, 15)],
}


def trained(log, **options):
    return propense.train_activity(log, model="lr", max_rows=2000, **options)


def segments(model, log):
    return model.score(log, reasons=0).sort("user_id")["segment"]


@pytest.mark.parametrize("name", PLANTED)
def test_planted_segments_are_recovered(name):
    log, kinds = log_of_kinds(PLANTED[name], seed=7)
    assert adjusted_rand_score(kinds, segments(trained(log), log)) >= 0.8


def facts(log):
    """Return what names speak of, for each user in order, from the raw log alone."""
    today = log["timestamp"].max().date()
    amount = pl.col("amount").fill_null(0) if "amount" in log else pl.lit(0)
    actions = log["action"].unique().to_list()
    days = log.group_by("user_id", day=pl.col("timestamp").dt.date()).agg(
        *((pl.col("action") == action).sum().alias(repr(action)) for action in actions), n=pl.len(), spend=amount.sum()
    )
    days_ago = (today - pl.col("day")).dt.total_days()
    users = days.group_by("user_id").agg(
        *((100 * pl.col(repr(action)).sum() / pl.sum("n")).alias(repr(action)) for action in actions),
        visits=pl.len(),
        away=days_ago.min(),
        age=days_ago.max(),
        frequency=100 * pl.len() / (days_ago.max() + 1),
        size=pl.mean("n"),
        spend=pl.max("spend"),
    )
    return users.sort("user_id")


FIXED_PHRASES = {
    "everyone": pl.col("visits") > 0,
    "1 visit": pl.col("visits") == 1,
    "seen today": pl.col("away") == 0,
    "not seen today": pl.col("away") > 0,
    "active every day": pl.col("frequency") == 100,
    "no spend": pl.col("spend") == 0,
    "some spend": pl.col("spend") > 0,
}
SUBJECTS = {
    "# visits": "visits",
    "away # days": "away",
    "seen # days": "away",
    "new # days": "age",
    "first seen # days ago": "age",
    "active on # of days": "frequency",
    "# actions a visit": "size",
    "top spend #": "spend",
}


def meaning(phrase):
    """Read a part of a name as a person would."""
    if phrase in FIXED_PHRASES:
        return FIXED_PHRASES[phrase]
    if only := re.fullmatch("(not )?only (.*)", phrase):
        return (pl.col(only[2]) == 100) != bool(only[1])
    bounds = re.search(r"(under |within )?([\d.,]+)(?:-([\d.,]+))?%?(\+)?", phrase)
    subject = phrase.replace(bounds[0], "#", 1)
    value = pl.col(SUBJECTS.get(subject, subject.removeprefix("# ")))
    low, high = (float(text.replace(",", "")) for text in (bounds[2], bounds[3] or bounds[2]))
    if bounds[1]:
        return value < low
    return value >= low if bounds[4] else value.is_between(low, high)


def shares_fitted(model, log):
    """Return the share of each segment's members (rows) that each name (columns) is true of."""
    users = facts(log).with_columns(segments(model, log).cast(pl.String))
    fits = [pl.all_horizontal(map(meaning, name.split(", "))).mean().alias(name) for name in model.segments]
    return np.array([users.filter(segment=name).select(fits).row(0) for name in model.segments])


@pytest.mark.parametrize("number", [1, 2, 5, 12, 20])
def test_names_are_distinct_short_and_true(log, number):
    model = trained(log, segments=number)
    assert len(set(model.segments)) == number
    assert max(map(len, model.segments)) <= 80
    assert shares_fitted(model, log).diagonal().min() >= 0.95


@pytest.mark.parametrize("name", PLANTED)
def test_a_name_tells_its_segment_from_the_others(name):
    log, _ = log_of_kinds(PLANTED[name], seed=7)
    shares = shares_fitted(trained(log), log)
    assert shares.diagonal().min() >= 0.95
    assert shares[~np.eye(len(shares), dtype=bool)].max() < 0.35


def test_segments_that_no_measure_tells_apart_still_get_different_names():
    features = ["active_days", "age", "recency", "total_events"]
    x = np.log1p(np.tile([[3], [40], [5], [6]], 40))
    names = name_segments(x, features, np.arange(40) % 20, {})
    users = pl.DataFrame({"visits": 3, "age": 40, "away": 5, "size": 2})
    assert len(set(names)) == 20
    assert all(users.select(meaning(name)).item() for name in names)


def test_segments_never_see_the_label(log):
    assert segments(trained(log), log).equals(segments(trained(log, horizon=3, target_action="buy"), log))


def test_true_names_outlive_retraining(tmp_path):
    log, _ = log_of_kinds(PLANTED["by size"], seed=7)
    earlier = trained(log, as_of=START + dt.timedelta(55))
    earlier.save(tmp_path / "model")
    heir = trained(log, previous=tmp_path / "model")
    assert set(heir.segments) == set(earlier.segments) != set(trained(log).segments)
    assert (segments(heir, log) == segments(earlier, log)).mean() > 0.9
    assert shares_fitted(heir, log).diagonal().min() >= 0.9


@pytest.mark.parametrize("number", [None, 7])
def test_a_name_that_is_no_longer_true_is_replaced(number):
    earlier = trained(log_of_kinds(PLANTED["by frequency"], seed=7, days=40)[0])
    log, _ = log_of_kinds(PLANTED["by frequency"], seed=7, days=99)
    heir = trained(log, previous=earlier, segments=number)
    assert not set(earlier.segments) <= set(heir.segments)
    assert shares_fitted(heir, log).diagonal().min() >= 0.9


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [
        ("1,000+ visits, away 2-8 days", True),
        ("1,100-1,300 visits, 50%+ 'a, {low} 7'", True),
        ("1,500+ visits", False),
        ("seen within 30 days", False),  # It is true, but of the other segment too.
        ("many visits, seen lately", False),
    ],
)
def test_an_earlier_name_is_read_back_and_checked(name, is_kept):
    features = ["active_days", "age", "recency", "total_events", "share:a, {low} 7"]
    x = np.vstack([np.log1p([[1200, 2], [2000, 2000], [5, 5], [2400, 4]]), np.sqrt([[0.6, 0.1]])])
    assert (name_segments(x, features, np.arange(2), {0: name})[0] == name) == is_kept


def test_the_tables_agree_with_the_scores(log, model):
    scores, tables = model.score(log), model.tables
    for name, key in ("segments", "segment"), ("statuses", "status"):
        expected = scores.group_by(key).agg(pl.len(), pl.mean("probability"), pl.sum("at_risk")).sort(key)
        found = tables[name].select(key, "users", "probability", "at_risk").sort(key)
        assert found[key].equals(expected[key])
        assert found.drop(key).to_numpy() == pytest.approx(expected.drop(key).to_numpy(), abs=0.01)
    moved = tables["movement"].group_by("segment").agg(pl.sum("users"))
    assert dict(moved.rows()) == dict(tables["segments"].select("segment", "users").rows())
