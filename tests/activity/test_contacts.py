"""Statuses, value at risk, reasons, the control group and its evaluation."""

import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from logs import START, day, steady_log

import propense
from propense import InputError

TODAY = day(119)
# Each user's days and the amount of a visit.
CAST = {
    "regular": (range(119, 0, -3), 50),
    "overdue": (range(107, 0, -3), 50),
    "overdue whale": (range(107, 0, -3), 500),
    "monthly": (range(107, 0, -30), 50),
    "left": (range(0, 30, 2), 5000),
    "newcomer": ([118], 50),
}


@pytest.fixture(scope="module")
def shop():
    crowd = propense.simulate_events(800, 120).select("user_id", pl.col("timestamp").dt.date(), "amount")
    crowd = crowd.with_columns(pl.col("timestamp") + (TODAY - crowd["timestamp"].max()))
    rows = [(name, day(offset), float(amount)) for name, (days, amount) in CAST.items() for offset in days]
    log = pl.concat([crowd, pl.DataFrame(rows, crowd.schema, orient="row")])
    model = propense.train_activity(log, as_of=TODAY, max_rows=20_000)
    return log, model, model.score(log, as_of=TODAY)


def test_statuses_follow_each_users_own_rhythm(shop):
    statuses = dict(shop[2].filter(pl.col("user_id").is_in(list(CAST))).select("user_id", "status").rows())
    assert statuses == {
        "regular": "active",
        "overdue": "slipping",
        "overdue whale": "slipping",
        "monthly": "active",
        "left": "gone",
        "newcomer": "new",
    }


def test_the_valuable_who_are_slipping_come_first_and_the_gone_last(shop):
    scores = shop[2]
    whale, gap = scores.row(0, named=True), shop[1].fitted.training.typical_gap
    assert (whale["user_id"], whale["last_seen"]) == ("overdue whale", day(107))
    usual_value, norm = 36 * 500 * 7 / (105 + (105 + gap) / 36), 105 / (105 + 7)
    assert whale["at_risk"] == pytest.approx(usual_value * (norm - whale["probability"]), rel=1e-6)
    assert (scores["status"] == "gone").is_sorted()
    assert scores.filter(pl.col("status") != "slipping")["at_risk"].max() == 0


def test_reasons_hold_real_values(shop):
    log, model, scores = shop
    assert "last seen 12 days ago (lowers)" in scores.row(0)
    reasons = dict(model.explain(log, "overdue whale", as_of=TODAY).contributions.select("topic", "reason").rows())
    assert reasons["frequency"] == "came on 6 of the last 28 days, and on 36 in all"
    assert reasons["spend"] == "spent 3,000 in the last 28 days, and 18,000 in all"
    assert reasons["trend"] == "0 events this week, 1 the week before"
    said = scores.select(
        "last_seen", days=pl.col("reason_1").str.extract(r"last seen (\d+) day").cast(int)
    ).drop_nulls()
    assert said.height > 50
    assert (said["days"] == (TODAY - said["last_seen"]).dt.total_days()).all()
    assert model.score(log, as_of=TODAY, reasons=0).equals(scores.drop(r"^reason_\d$"))


def test_explain_shows_the_timeline_and_the_trees(log, model, run):
    log.write_csv("events.csv")
    model.save("model")
    user, p = model.score(log).select("user_id", "probability").row(0)
    found = json.loads(run("explain", "model", "events.csv", "--id", user, "--json").out)
    by_day = log.filter(user_id=user).group_by(pl.col("timestamp").dt.date().cast(str)).len().sort("timestamp")
    assert [(row["day"], row["events"]) for row in found["timeline"]] == by_day.rows()
    assert found["by_trees"][-1]["probability"] == pytest.approx(p) != found["by_trees"][0]["probability"]
    assert f"{p:.1%}" in run("explain", "model", "events.csv", "--id", user).out
    assert "no user 'nobody'" in run("explain", "model", "events.csv", "--id", "nobody").err


def test_the_control_group_is_stable_and_seeded(log, model):
    def held(**options):
        return dict(model.score(log, holdout=0.2, reasons=0, **options).select("user_id", "holdout").rows())

    today = held()
    assert np.mean(list(today.values())) == pytest.approx(0.2, abs=0.05)
    assert held(top=100).items() < today.items()
    assert held(as_of="2026-08-25").items() < today.items()
    assert held(seed=1) != today
    with pytest.raises(InputError, match="`holdout`"):
        model.score(log, holdout=10)


@pytest.fixture(scope="module")
def campaign():
    log = steady_log(0, 4000, 60, 0.05)[0].with_columns(user_id="=u" + pl.col("user_id").cast(str), amount=10.0)
    return log, propense.train_activity(log, as_of=day(50), model="lr", max_rows=5000)


@pytest.mark.parametrize("effect", [0, 0.3])
def test_the_effect_of_contacting_is_recovered(campaign, run, effect):
    log, model = campaign
    model.save("model")
    log.write_parquet("events.parquet")
    assert not run(
        "score", "model", "events.parquet", "--as-of", day(50), "--top", 3000, "--holdout", 0.2, "--out", "list.csv"
    ).code
    listed = pl.read_csv("list.csv").with_columns(pl.col("user_id").str.strip_prefix("'"))
    moved = (
        listed.filter(~pl.col("holdout"))
        .sample(fraction=effect, seed=0)
        .select("user_id", timestamp=day(53), amount=10.0)
    )
    later = pl.concat([log, moved]).filter(pl.col("timestamp") > day(50))
    later.write_parquet("later.parquet")
    found = json.loads(run("evaluate", "model", "later.parquet", "--list", "list.csv", "--json").out)

    spent = later.filter(pl.col("timestamp") <= day(57)).group_by("user_id").agg(pl.sum("amount"))
    groups = listed.join(spent, "user_id", "left").fill_null(0).sort("holdout").partition_by("holdout")
    assert [found["contacted"], found["control"]] == [group.height for group in groups]
    for name, value in ("returns", pl.col("amount") > 0), ("spend", pl.col("amount")):
        means = [group.select(value.mean()).item() for group in groups]
        assert [found[name]["contacted"], found[name]["control"]] == pytest.approx(means)
    assert found["spend"]["difference"]["low"] < 10 * effect < found["spend"]["difference"]["high"]
    verdict = "Contacting helped" if effect else "within noise"
    assert verdict in run("evaluate", "model", "later.parquet", "--list", "list.csv").out


def test_a_list_that_cannot_be_graded_is_refused(campaign):
    log, model = campaign
    listed = model.score(log, as_of=day(50), holdout=0.2)
    for events, contacts, message in (
        (log, listed.drop("holdout"), "'holdout'"),
        (log, listed.with_columns(holdout=False), "at least two users"),
        (log, listed.with_columns(pl.col("user_id") + "x"), "No user of the list"),
        (log, pl.concat([listed, listed.with_columns(as_of=START)]), "one day's list"),
        (log.filter(pl.col("timestamp") < day(55)), listed, f"to {day(50) + dt.timedelta(7)}"),
    ):
        with pytest.raises(InputError, match=message):
            model.evaluate_list(events, contacts)
