"""What lists are trained to foresee, and which sources fusion keeps for that."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import propense
from propense import InputError
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.match.data.histories import UserHistories
from propense.match.data.holdout import EACH_USER, is_held_out, next_rows
from propense.match.data.interactions import InteractionColumns, read_interactions
from propense.match.selection import useful_retrievers, useful_sources

DAY = 86_400_000


@pytest.fixture(scope="module")
def groceries():
    """Each of 400 users shops weekly, mostly for their own five staples."""
    rng = np.random.default_rng(0)
    staples = rng.integers(200, size=(400, 5))
    user, week, slot = np.nonzero(rng.random((400, 12, 5)) < 0.7)
    item = np.where(rng.random(len(user)) < 0.8, staples[user, slot], rng.integers(200, size=len(user)))
    days = pl.Series(7 * week + user % 7) * DAY
    return pl.DataFrame(
        {"user_id": user, "item_id": item, "timestamp": days.cast(pl.Duration("ms")) + dt.datetime(2026, 1, 1)}
    )


def test_habits_count_days_and_visits():
    user = np.array([0, 0, 0, 0, 0, 1], np.int32)
    item = np.array([5, 5, 2, 5, 2, 5], np.int32)
    times = np.array([0, 1, 90 * DAY, 180 * DAY, 180 * DAY + 1, 3 * DAY])
    histories = UserHistories.of(user, item, times, 2, np.arange(3))
    assert histories.items.tolist() == [5, 2, 5]
    assert histories.habits == pytest.approx(
        np.array([[2, 1.25, 1 + 0.5 ** (2 / 3), 0, 180, 2], [2, 1.5, 1 + 0.5 ** (1 / 3), 0, 90, 1], [1, 1, 1, 0, 0, 0]])
    )


@pytest.mark.parametrize("n_next", [None, 1, 4])
def test_a_split_cuts_no_basket(groceries, n_next):
    log = read_interactions(groceries, InteractionColumns(), None)
    is_late = is_held_out(log, EACH_USER, 0, n_next)
    rows = pl.DataFrame({"user": log.user, "time": log.times, "late": is_late})
    assert rows.group_by("user", "time").agg(pl.col("late").n_unique())["late"].max() == 1
    by_user = rows.group_by("user").agg(n=pl.col("late").sum(), first=pl.col("late").first())
    assert not by_user["first"].any()
    assert (n_next or 1) <= by_user["n"].min()


def test_the_next_item_is_the_whole_next_basket(groceries):
    log = read_interactions(groceries, InteractionColumns(), None)
    first_baskets = groceries.filter(pl.col("timestamp") == pl.col("timestamp").min().over("user_id")).unique()
    assert len(next_rows(log, 1)) == first_baskets.height


def test_lists_with_repeats_are_learned_graded_and_kept(groceries, tmp_path):
    as_of = dt.date(2026, 3, 11)
    propense.train_match(groceries, keep_seen=True, as_of=as_of).save(tmp_path / "m")
    model = propense.load(tmp_path / "m")
    assert "repeat" in model.fitted.sources.names
    assert "repeats included" in model.summary()
    recalls = dict(model.evaluate(groceries, top=5).table.filter(k=5).select("source", "recall").rows())
    assert recalls["fused"] > max(0.65, recalls["repeat"] - 0.02)
    lists = model.score(groceries, top=3)
    assert lists.join(groceries, on=["user_id", "item_id"], how="semi").height > 0.95 * lists.height


def test_the_summary_points_out_many_repeats(groceries, interactions):
    assert "train with --keep-seen" in propense.train_match(groceries, model="popular").summary()
    distinct = interactions.unique(["user_id", "item_id"], maintain_order=True)
    assert "--keep-seen" not in propense.train_match(distinct, model="popular").summary()


def test_next_must_be_positive(groceries):
    with pytest.raises(InputError, match="1 or more"):
        propense.train_match(groceries, next=0)


def test_noise_and_one_of_two_copies_are_dropped():
    rng = np.random.default_rng(0)
    first, second, noise, other_noise = rng.normal(size=(4, 20_000))
    y = (rng.logistic(first + second / 2 - 2) > 0).astype(float)
    x = np.array([first, first + other_noise / 10, second, noise, other_noise**2], np.float32)
    sources = ["first", "copy", "second", "noise", "needed"]
    examples = Dataset(x, y=y, weights=np.ones(len(y)))
    kept = useful_sources(examples, [f"{name}: score" for name in sources], sources, ["needed"], Executor(1))
    assert kept in (["first", "second", "needed"], ["copy", "second", "needed"])


def test_a_source_that_finds_nothing_of_its_own_does_not_retrieve():
    hit = np.arange(100)
    found_by = {"wide": hit < 80, "inside": hit < 40, "other": hit >= 70, "cold": hit < 0}
    assert useful_retrievers(found_by, needed=["cold"]) == ["wide", "other", "cold"]
