"""Statuses, value at risk, reasons, the control group and its evaluation."""

import datetime as dt
import json
import re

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


def test_statuses_follow_the_chance_of_a_lapse(shop):
    _, model, scores = shop
    statuses = dict(scores.select("user_id", "status").rows())
    assert [statuses[name] for name in ("regular", "left", "newcomer")] == ["active", "gone", "new"]
    chances = {status: rows["lapse_probability"] for (status,), rows in scores.group_by("status")}
    assert chances["active"].max() < 0.5 <= chances["slipping"].min()
    assert chances["gone"].min() >= 0.9
    assert scores.filter(status="gone")["last_seen"].max() <= TODAY - dt.timedelta(model.lapse)


def test_at_risk_is_the_usual_value_times_the_chance_of_a_lapse(shop):
    log, model, scores = shop
    assert model.lapse == 60
    usual = log.group_by("user_id").agg(usual=pl.sum("amount") * 60 / 120)
    table = scores.join(usual, "user_id")
    assert table["at_risk"].to_list() == pytest.approx(table["usual"] * table["lapse_probability"], rel=1e-5, abs=1e-4)
    assert scores["at_risk"].is_sorted(descending=True)
    order = scores["user_id"].to_list()
    assert order.index("overdue whale") < order.index("overdue") < order.index("regular")


def test_reasons_hold_real_values(shop):
    log, model, scores = shop
    whale = scores.row(by_predicate=pl.col("user_id") == "overdue whale")
    assert "9,000 of usual spend at stake (more at risk)" in whale
    reasons = dict(model.explain(log, "overdue whale", as_of=TODAY).contributions.select("topic", "reason").rows())
    assert reasons["recency"] == "last seen 12 days ago, usually every 3 days"
    assert reasons["frequency"] == "came on 26 of the last 90 days"
    assert "500 in a day" in reasons["spend"]
    assert reasons["trend"] == "0 events this week, 1 the week before"
    said = scores.select(
        "last_seen", days=pl.col("reason_1").str.extract(r"last seen (\d+) day").cast(int)
    ).drop_nulls()
    assert said.height > 20
    assert (said["days"] == (TODAY - said["last_seen"]).dt.total_days()).all()
    assert model.score(log, as_of=TODAY, reasons=0).equals(scores.drop(r"^reason_\d$"))


@pytest.mark.parametrize("options", [{}, {"model": "mlp", "lapse": 7}, {"target": "amount"}])
def test_reasons_agree_with_common_sense(log, options):
    scores = propense.train_activity(log, **options).score(log, reasons=10)
    assert not scores["reason_1"].has_nulls()
    reasons = scores.select(r"^reason_\d+$").unpivot()["value"].drop_nulls()
    more = reasons.filter(reasons.str.ends_with("(more at risk)"))
    less = reasons.filter(reasons.str.ends_with("(less at risk)"))
    assert len(more) + len(less) == len(reasons)
    assert min(len(more), len(less)) > 100
    assert less.str.extract(r"last seen (\d+) day").cast(int).max() < 10
    assert not less.str.contains("only once|came on none|never spent|spent nothing|^0 events").any()
    assert not more.str.contains("on the scoring day|has spent up to").any()
    assert not reasons.str.contains("kinds of action|of events are|commonest action|last came|^0 events").any()
    assert not less.str.contains("only").any()
    told = scores.select("status", text=pl.concat_str(r"^reason_\d+$", separator="; ", ignore_nulls=True))
    assert not told["text"].str.contains("at stake.*spent|spent.*at stake").any()


def test_the_reasons_of_those_who_lapse_lead_with_the_cause(shop):
    _, model, scores = shop
    gone = scores.filter(status="gone")
    slipping = scores.filter(status="slipping")
    assert min(gone.height, slipping.height) > 20
    assert gone["reason_1"].str.contains(r"^last seen \d+ days ago.*\(more at risk\)").all()
    assert not gone.select(r"^reason_\d$").unpivot()["value"].str.contains("less at risk").any()
    assert slipping["reason_1"].str.ends_with("(more at risk)").all()
    assert not slipping["reason_1"].str.contains("at stake").any()
    long_away = slipping.filter(pl.col("last_seen") <= TODAY - dt.timedelta(model.lapse))
    assert long_away["reason_1"].str.starts_with("last seen").all()
    # This user came every other day, so the absence is the only fact against them.
    left = scores.filter(user_id="left").select(r"^reason_\d$").row(0)
    assert left[0] == "last seen 91 days ago, usually every 2 days (more at risk)"
    assert not any(reason and reason.startswith("came") for reason in left)


def test_a_small_log_is_called_rough_once():
    model = propense.train_activity(steady_log(0, 25, 30, 0.02)[0], model="lr")
    assert min(model.test.positives, model.test.rows - model.test.positives) < 30
    assert len(re.findall(r"\brough\b", model.summary())) == 1


def test_a_holdout_comes_on_top_of_those_to_contact(log, model):
    everyone = model.score(log, holdout=0.2)
    contacts = model.score(log, top=100, holdout=0.2)
    assert (~contacts["holdout"]).sum() == 100
    assert contacts["holdout"].sum() > 10
    assert contacts.equals(everyone.head(contacts.height))


def test_the_list_follows_the_target_action():
    log = propense.simulate_events(800, 120)
    last_day = log["timestamp"].max().date()
    rows = [
        (name, dt.datetime.combine(last_day - dt.timedelta(ago), dt.time(12)), action, amount)
        for name, bought_until in (("buyer", 0), ("browser", 70))
        for ago in range(0, 120, 3)
        for action, amount in [("buy", 40.0) if ago >= bought_until else ("view", None)]
    ]
    log = pl.concat([log, pl.DataFrame(rows, log.schema, orient="row")])

    def chance(user, **options):
        scores = propense.train_activity(log, max_rows=20_000, **options).score(log)
        return scores.filter(user_id=user)["lapse_probability"].item()

    assert chance("browser") < 0.05
    assert chance("browser", target_action="buy") > 0.5 > chance("buyer", target_action="buy")
    # Views have no amounts, so days are at stake.
    assert propense.train_activity(log, target_action="view", model="lr").score(log)["at_risk"].max() > 1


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
