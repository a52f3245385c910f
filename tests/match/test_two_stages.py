"""A click model that reads the context, as the second stage of scoring, evaluating and serving."""

import datetime as dt

import numpy as np
import polars as pl
import pytest

import propense
from propense import InputError
from propense.serve.reloader import ModelReloader

CUT = dt.datetime(2026, 8, 25)


@pytest.fixture(scope="module")
def log():
    """Phones click on even items, and desktops on odd ones. A tenth of a user's rows are on their other device."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(200, size=6000), rng.integers(40, size=6000)
    device = (user + (rng.random(6000) < 0.1)) % 2
    return pl.DataFrame(
        {
            "user_id": [f"u{number}" for number in user],
            "item_id": [f"i{number}" for number in item],
            "timestamp": [dt.datetime(2026, 8, 1) + dt.timedelta(minutes=7 * row) for row in range(6000)],
            "device": np.array(["phone", "desktop"])[device],
            "click": (rng.random(6000) < np.where(device == item % 2, 0.8, 0.05)).astype(int),
        }
    )


@pytest.fixture(scope="module")
def clicks(log):
    return propense.train_clicks(log.select("item_id", "device", "click"), model="fm")


@pytest.fixture(scope="module")
def model(log):
    return propense.train_match(log.filter(pl.col("timestamp") < CUT), model="popular")


def assert_scored_by(clicks, lists):
    assert lists["score"].to_list() == pytest.approx(clicks.score(lists)["probability"].to_list(), abs=1e-6)
    assert lists.select((pl.col("score").diff().over("user_id") <= 0).all()).item()


def test_the_context_is_that_of_the_latest_row_up_to_the_day(log, model, clicks):
    lists = model.score(log.reverse(), top=6, rank_with=clicks, as_of="2026-08-24")
    latest = log.filter(pl.col("timestamp") < CUT).group_by("user_id").agg(pl.col("device").last())
    assert_scored_by(clicks, lists.join(latest, "user_id", maintain_order="left"))


def test_a_given_context_counts_first(run, log, model, clicks):
    log.write_csv("log.csv")
    model.save("m.propense")
    clicks.save("ctr.propense")
    score = "score", "m.propense", "log.csv", "--top", 6, "--rank-with", "ctr.propense", "--context"
    assert_scored_by(clicks, pl.read_csv(run(*score, "Device=phone").out.encode()).with_columns(device=pl.lit("phone")))
    assert "cannot set 'devise'" in run(*score, "devise=phone").err
    assert "such as device=phone" in run(*score, "phone").err
    assert "reranked" in run("evaluate", *score[1:], "device=phone").out


def test_a_column_that_is_missing_or_describes_items_is_refused(log, model, clicks):
    with pytest.raises(InputError, match="Give them in"):
        model.score(log.drop("device"), rank_with=clicks)
    with pytest.raises(InputError, match="goes with the item"):
        model.score(log.with_columns(device=pl.col("item_id").str.tail(1)), rank_with=clicks)


def test_evaluate_grades_the_reranked_lists_without_later_context(log, model, clicks):
    table = model.evaluate(log, top=20, rank_with=clicks).table
    reranked, plain = table.filter(k=20).to_dicts()
    assert (reranked["source"], reranked["recall"]) == ("reranked", plain["recall"])
    assert reranked["ndcg"] > plain["ndcg"] + 0.03
    hidden = log.with_columns(device=pl.when(pl.col("timestamp") < CUT).then("device").otherwise(pl.lit("phone")))
    assert model.evaluate(hidden, top=20, rank_with=clicks).table.equals(table)


def test_requests_are_reranked_and_the_click_model_is_watched(model, clicks, tmp_path):
    model.save(tmp_path / "m.propense")
    clicks.save(tmp_path / "ctr.propense")
    reloader = ModelReloader(tmp_path / "m.propense", None, None, str(tmp_path / "ctr.propense"), {"device": "phone"})
    live = reloader.current.live
    listed = pl.DataFrame(live.score([{"user_id": "a"}, {"user_id": "b"}], top=5))
    assert_scored_by(clicks, listed.with_columns(device=pl.lit("phone")))
    candidates = [{"item_id": item} for item in ("new", "i2", "i3", "i4")]
    rows = live.rank({"user_id": "a", "device": "desktop"}, candidates)
    assert (rows[0]["item_id"], rows[-1]["item_id"], rows[-1]["score"]) == ("i3", "new", None)
    assert_scored_by(clicks, pl.DataFrame(rows[:3]).with_columns(device=pl.lit("desktop")))
    clicks.save(tmp_path / "ctr.propense")
    reloader.refresh()
    assert reloader.loads == 2
    with pytest.raises(InputError, match="also reads 'device'"):
        model.live(rank_with=clicks).rank({"user_id": "a"}, candidates)
    with pytest.raises(InputError, match="do not apply"):
        clicks.live(rank_with=clicks)
