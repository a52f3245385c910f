import datetime as dt
import json

import numpy as np
import polars as pl
import pytest

import propense
from propense import InputError
from propense.health.period import DailyVolume
from propense.health.volume import check_daily_volume

DATE = pl.col("timestamp").dt.date()


def alarms(health):
    assert all(finding.advice for finding in health.findings if finding.level != "ok")
    return {finding.check: finding for finding in health.alarms}


@pytest.mark.parametrize(("users", "days", "seed"), [(5000, 120, 0), (600, 70, 1), (1500, 30, 2), (400, 400, 3)])
def test_a_clean_log_raises_no_alarm(users, days, seed):
    assert not alarms(propense.check_activity(propense.simulate_events(users, days, seed)))


@pytest.mark.parametrize("rows", [20_000, 100_000])
def test_a_clean_table_raises_no_alarm(rows):
    assert not alarms(propense.check_clicks(propense.simulate_clicks(rows)))


def test_a_shop_that_is_closed_on_saturdays_misses_no_day(log):
    assert not alarms(propense.check_activity(log.filter(DATE.dt.weekday() != 6)))


@pytest.mark.parametrize("missing", [dt.date(2026, 7, 2), dt.date(2026, 8, 4), dt.date(2026, 9, 2)])
def test_a_missing_day_is_named(log, missing):
    assert str(missing) in alarms(propense.check_activity(log.filter(missing != DATE)))["days"].text
    assert str(missing) in propense.train_activity(log.filter(missing != DATE), model="lr", max_rows=2000).summary()


def test_a_missing_day_of_impressions_is_named():
    table = propense.simulate_clicks(20_000)
    table = pl.concat([table.with_columns(pl.col("timestamp") - dt.timedelta(14)), table]).drop("request_id")
    assert "2026-08-20" in alarms(propense.check_clicks(table.filter(dt.date(2026, 8, 20) != DATE)))["days"].text


@pytest.mark.parametrize("falls", [True, False])
def test_a_break_in_volume_is_dated(log, falls):
    thinned = log.filter(((dt.date(2026, 8, 5) <= DATE) != falls) | (pl.int_range(pl.len()) % 3 == 0))
    found = alarms(propense.check_activity(thinned))
    assert "days" not in found
    assert any(f"2026-08-0{day}" in found["volume"].text for day in (4, 5, 6))


CLOSED = dt.date(2026, 7, 27), dt.date(2026, 8, 2)


@pytest.mark.parametrize(
    "command",
    [
        "train activity events.parquet --out model.propense --model lr --max-rows 2000",
        "check activity events.parquet",
        "daily events.parquet --dir daily --model lr --max-rows 2000",
    ],
)
def test_a_closure_is_reported_once(log, run, command):
    is_winding_down = DATE.is_between(CLOSED[0] - dt.timedelta(6), CLOSED[0]) & (pl.int_range(pl.len()) % 3 > 0)
    log.filter(~DATE.is_between(*CLOSED), ~is_winding_down).write_parquet("events.parquet")
    result = run(*command.split())
    said = " ".join((result.out + result.err).split())
    # With a horizon of 7 days, a gap of 7 is met from 13 scoring days.
    for fact in "next to no", f"{CLOSED[0]} to {CLOSED[1]}", "hardly any weight to the 13 scoring days", "fill them in":
        assert said.count(fact) == 1
    assert "The rows a day go" not in said


@pytest.mark.parametrize(
    ("weekly_levels", "is_break"),
    [
        ([90] * 6 + [30, 0, 30] + [90] * 6, False),
        ([90] * 6 + [30, 0] + [35] * 6 + [50, 70, 90, 90], False),
        ([35] * 4 + [50, 70, 90, 90, 90, 30, 0] + [35] * 6, False),
        ([90] * 6 + [30, 0] + [30] * 7, True),
        ([90] * 7 + [0] + [30] * 7, True),
        ([30] * 7 + [0] + [90] * 7, True),
    ],
)
def test_a_change_at_a_closure_is_a_break_only_if_it_lasts(weekly_levels, is_break):
    rows = np.random.default_rng(0).poisson(10 * np.repeat(weekly_levels, 7))
    volume = DailyVolume(days=np.flatnonzero(rows), rows=rows[rows > 0])
    days, breaks = check_daily_volume(volume, 0, len(rows) - 1)
    assert days.level == "warning"
    assert breaks.text.count("around") == is_break


def test_a_peak_that_training_discounts_is_named(log):
    day = dt.date(2026, 8, 4)
    copies = [log.filter(day == DATE).with_columns(pl.col("user_id") + str(copy)) for copy in range(6)]
    text = alarms(propense.check_activity(pl.concat([log, *copies])))["days"].text
    assert f"peak: {day}. Training gives hardly any weight to the 7 scoring days" in text


def test_duplicates_a_bot_and_idle_columns(log):
    assert "4.8%" in alarms(propense.check_activity(pl.concat([log, log.gather_every(20)])))["duplicates"].text
    assert (
        "25%"
        in alarms(propense.check_activity(pl.concat([log, log.gather_every(3).with_columns(user_id=pl.lit("bot"))])))[
            "dominance"
        ].text
    )
    health = propense.check_activity(log.with_columns(country=pl.lit("NZ"), coupon=None))
    assert (
        health.table().filter(check="columns")["text"][0]
        == "Empty in the rows: 'coupon'. Constant in the rows: 'country'."
    )


def test_few_rows_and_a_rare_label(impressions):
    rare = impressions.early.with_columns(pl.col("click") * (pl.int_range(pl.len()) % 60 == 0))
    levels = dict(propense.check_clicks(rare).table().select("check", "level").rows())
    assert (levels["size"], levels["balance"]) == ("warning", "note")


def test_drift_names_the_feature_that_moved(log, impressions):
    late = dt.date(2026, 8, 15) < DATE
    assert (
        "amount"
        in alarms(propense.check_activity(log.with_columns(pl.col("amount") * pl.when(late).then(100).otherwise(1))))[
            "drift"
        ].text
    )
    late = pl.int_range(pl.len()) > 17_000
    moved = impressions.early.with_columns(
        pl.when(late).then(pl.col("price") * 5).otherwise("price"),
        device=pl.when(late).then(pl.lit("tv")).otherwise("device"),
    )
    assert set(propense.check_clicks(moved).features.filter(pl.col("psi") > 0.25)["feature"]) == {"price", "device"}


@pytest.mark.parametrize(
    "leak",
    [
        pl.col("click") * pl.col("price"),
        pl.when(pl.col("click") == 1).then(pl.col("price")),
        pl.when(pl.col("click") == 1).then(pl.col("category")).otherwise(pl.lit("none")),
    ],
)
def test_a_column_that_gives_the_label_away_stops_training(impressions, leak):
    table = impressions.early.with_columns(landing=leak)
    health = propense.check_clicks(table)
    assert not health.can_train
    assert health.features.row(0)[::2] == ("landing", pytest.approx(1))
    for options in {}, {"max_rows": 1000}, {"set": {"solver": "online"}}:
        with pytest.raises(InputError, match=r"'landing' gives the label away.*`ignore`.*`trust`"):
            propense.train_clicks(table, **options)
    assert propense.check_clicks(table, ignore="landing").can_train
    assert propense.train_clicks(table, trust="landing", model="lr").test.auc.value > 0.99


def test_a_partial_leak_is_a_warning(impressions):
    table = impressions.early.with_columns(bought=pl.col("click") * (pl.int_range(pl.len()) % 5 < 2))
    assert alarms(propense.check_clicks(table))["leaks"].level == "warning"


def test_an_attribute_from_after_the_scoring_day_is_left_out(log, run):
    users = log.group_by("user_id").agg(days_since_login=(dt.date(2026, 9, 5) - DATE.max()).dt.total_days())
    users = users.sort("user_id").with_columns(shoe_size=np.random.default_rng(0).integers(35, 47, users.height))
    log.write_csv("events.csv")
    users.write_csv("users.csv")
    checked = run("check", "activity", "events.csv", "--users", "users.csv", "--json")
    (found,) = (finding for finding in json.loads(checked.out)["findings"] if finding["check"] == "leaks")
    assert (checked.code, found["level"]) == (0, "note")
    assert "'days_since_login' is left out" in found["text"]
    assert not alarms(propense.check_activity(log, users=users.drop("days_since_login")))
