"""Which day is the last complete one, and which dates are strays."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import propense
from propense.activity.simulation import LAST_DAY
from propense.health.period import find_stray_times
from propense.io.values.days import MINUTES_PER_DAY, NO_TIME

DAY = dt.timedelta(1)
date, hour, weekday = pl.col("timestamp").dt.date(), pl.col("timestamp").dt.hour(), pl.col("timestamp").dt.weekday()


def last_day(log, **options):
    return propense.snapshots(log, features="core", **options)["as_of"].max()


@pytest.mark.parametrize("stop", [9, 17])
def test_an_export_that_stops_early_loses_its_last_day(log, caplog, stop):
    cut = log.filter((date < LAST_DAY) | (hour < stop))
    assert last_day(cut) == LAST_DAY - DAY
    assert f"{LAST_DAY} looks unfinished" in caplog.text
    assert propense.snapshots(cut, days=LAST_DAY - 7 * DAY)["label"].is_null().all()
    assert last_day(cut, as_of=LAST_DAY) == LAST_DAY


def test_with_dates_alone_the_volume_tells(log):
    assert last_day(log.filter((date < LAST_DAY) | (hour < 11)).with_columns(date)) == LAST_DAY - DAY


def test_stragglers_after_an_unfinished_day_do_not_hide_it(log):
    straggler = log.tail(1).with_columns(pl.col("timestamp") + 3 * DAY)
    assert last_day(pl.concat([log.filter((date < LAST_DAY) | (hour < 13)), straggler])) == LAST_DAY - DAY


@pytest.mark.parametrize("back", range(14))
def test_a_shop_closed_on_saturdays_and_early_on_sundays_raises_no_alarm(log, caplog, back):
    shop = log.filter(weekday != 6, (weekday != 7) | (hour < 13), date <= LAST_DAY - back * DAY)
    assert last_day(shop) == shop["timestamp"].max().date()
    assert not caplog.text


@pytest.mark.parametrize("year", [1, 1970, 2027, 2099, 9999])
def test_a_stray_date_is_named_and_changes_nothing(log, caplog, year):
    stray = log.head(1).with_columns(timestamp=pl.lit(dt.datetime(year, 1, 1)))
    assert_frame_equal(propense.snapshots(pl.concat([log, stray])), propense.snapshots(log))
    assert "1 row dated " + (f"{year:04}-01-01" if year < 6000 else "after the year 6000") in caplog.text


def test_many_placeholder_dates_are_strays_too(log):
    strays = log.head(log.height // 20).with_columns(timestamp=pl.lit(dt.datetime(1970, 1, 1)))
    assert_frame_equal(propense.snapshots(pl.concat([log, strays])), propense.snapshots(log))


def test_a_long_pause_is_no_stray(log, caplog):
    earlier = log.with_columns(pl.col("timestamp") - 364 * DAY)
    table = propense.snapshots(pl.concat([earlier, log]), days=LAST_DAY, features="core")
    assert table["total_events"].sum() == 2 * log.height
    assert not caplog.text


@pytest.mark.parametrize("after", [2, 5, 9, 15, 27])
def test_one_row_soon_after_the_end_does_not_set_the_day(log, after):
    stray = log.tail(1).with_columns(pl.col("timestamp") + after * DAY)
    assert last_day(pl.concat([log, stray])) == LAST_DAY


def test_an_earlier_holiday_does_not_hide_an_unfinished_day(log):
    cut = log.filter(date != LAST_DAY - 14 * DAY, (date < LAST_DAY) | (hour < 11))
    assert last_day(cut.with_columns(date)) == LAST_DAY - DAY


def test_messages_sent_after_the_last_visit_do_not_extend_the_log(log):
    mail = log.tail(3000).with_columns(pl.col("timestamp") + 10 * DAY, action=pl.lit("email"))
    assert last_day(pl.concat([log, mail]), passive_action="email") == LAST_DAY


@pytest.mark.parametrize(("days_ago", "is_named"), [(12, True), (200, False)])
def test_scoring_names_only_a_recent_outage(log, model, caplog, days_ago, is_named):
    n_days = log["timestamp"].dt.date().n_unique()
    longer = pl.concat(log.with_columns(pl.col("timestamp") - copy * n_days * DAY) for copy in range(4))
    first, last = LAST_DAY - (days_ago + 8) * DAY, LAST_DAY - days_ago * DAY
    model.score(longer.filter(~date.is_between(first, last)), reasons=0)
    assert caplog.text.count("next to no") == caplog.text.count(f"no events from {first} to {last}") == is_named


@pytest.mark.parametrize("year", [1970, 2099])
def test_rows_outside_the_period_are_reported_once(log, caplog, year):
    cut = log.filter((date < LAST_DAY) | (hour < 11))
    strays = log.head(2).with_columns(timestamp=pl.lit(dt.datetime(year, 1, 1)))
    last_day(pl.concat([cut, strays]))
    first, second = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert first.startswith(f"Left out 2 rows dated {year}-01-01")
    assert second.startswith(f"Left out {cut.filter(date == LAST_DAY).height} rows because {LAST_DAY} looks unfinished")


def test_stray_times_are_returned_with_the_bulk_of_the_rows(caplog):
    bulk = 20_000 * MINUTES_PER_DAY + 60 * np.arange(1000)
    early, late = 0, 30_000 * MINUTES_PER_DAY
    strays = find_stray_times(np.r_[early, bulk, late, NO_TIME])
    assert strays.minutes.tolist() == [early, late]
    assert strays.latest == bulk[-1]
    quantiles = np.quantile(np.r_[early, bulk, late], [0.005, 0.995], method="nearest")
    assert [strays.bulk_start, strays.bulk_end] == quantiles.tolist()
    assert not caplog.text
    strays.report()
    assert "Kept 2 rows dated 1970-01-01" in caplog.text


def test_snapshots_and_grades_name_an_outage_in_their_period(log, caplog):
    first, last = LAST_DAY - 40 * DAY, LAST_DAY - 37 * DAY
    model = propense.train_activity(log, as_of=first - 5 * DAY, model="lr", max_rows=2000)
    for run in last_day, model.evaluate:
        caplog.clear()
        run(log.filter(~date.is_between(first, last)))
        assert caplog.text.count(f"no events from {first} to {last}") == 1
