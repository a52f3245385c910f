"""Broken exports, copied folders and damaged files, in scoring and in the daily run."""

import datetime as dt
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from daily_run.test_daily import DAY, LAST, QUICK, ago, assert_metrics_are_right, contents

import propense
from propense import InputError
from propense.health.guards import check_volume
from propense.health.period import DailyVolume

TIME, USER = pl.col("timestamp"), pl.col("user_id")
TO_TWO_PM = dt.time(14)


def lose_last_users(log):
    return log.filter(USER.rank("dense") <= 0.85 * USER.n_unique())


def change_ids(log, since=dt.datetime(1970, 1, 1)):
    return log.with_columns(user_id=pl.when(since <= TIME).then(USER.str.to_uppercase()).otherwise(USER))


def stop_at_two(log, day):
    return log.filter(dt.datetime.combine(day, TO_TWO_PM) > TIME)


BROKEN = {
    "two empty days": (lambda log: log.filter(~DAY.is_between(ago(2), ago(1))), None, "next to no rows on"),
    "a day short": (lambda log: log.filter(DAY < LAST), LAST, "before `as_of`"),
    "a year short": (lambda log: log, ago(-365), "before `as_of`"),
    "a straggler": (lambda log: pl.concat([log.filter(ago(4) > DAY), log.tail(1)]), LAST, "are usual"),
    "stopped at two": (lambda log: stop_at_two(log, LAST), LAST, "it ends at 13:"),
    "new IDs today": (lambda log: change_ids(log, dt.datetime.combine(LAST, dt.time())), None, "IDs seem"),
    "new IDs at two": (lambda log: change_ids(log, dt.datetime.combine(ago(2), TO_TWO_PM)), None, "IDs seem"),
}


@pytest.fixture(scope="module")
def started(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("daily")
    propense.daily(log, folder, as_of=ago(4), horizon=2, **QUICK)
    return folder


@pytest.fixture
def folder(started, tmp_path):
    return Path(shutil.copytree(started, tmp_path / "daily"))


@pytest.mark.parametrize("fault", BROKEN)
def test_score_explain_and_daily_refuse_the_same_exports(log, model, folder, fault):
    damage, as_of, message = BROKEN[fault]
    broken, before = damage(log), contents(folder, times=True)
    with pytest.raises(InputError, match=f"{message}.*`force=True`"):
        model.score(broken, as_of=as_of)
    with pytest.raises(InputError, match=message):
        model.explain(broken, log["user_id"][0], as_of=as_of)
    with pytest.raises(InputError, match="`force=True`"):
        propense.daily(broken, folder, as_of=as_of)
    assert contents(folder, times=True) == before
    assert model.score(broken, as_of=as_of, force=True, reasons=0)["as_of"][0] == (as_of or LAST)


def test_force_on_the_command_line(run, log, started):
    log.write_parquet("events.parquet")
    for command, *more in ["score"], ["explain", "--id", log["user_id"][0]], ["evaluate"]:
        arguments = command, started / "model.propense", "events.parquet", "--as-of", ago(-3), *more
        assert run(*arguments).code == 2
        assert run(*arguments, "--force").code == 0


def test_days_after_the_end_are_no_labels(log, started):
    model, short = propense.load(started / "model.propense"), log.filter(ago(3) >= DAY)
    contacts = model.score(log, as_of=ago(4), holdout=0.3)
    with pytest.raises(InputError, match="before `as_of`"):
        model.evaluate(short, as_of=ago(2))
    with pytest.raises(InputError, match="before `as_of`"):
        model.evaluate_list(short, contacts, as_of=ago(2))
    with pytest.raises(InputError, match="unfinished"):
        model.evaluate_list(stop_at_two(log, ago(2)), contacts, as_of=ago(2))
    with pytest.raises(InputError, match=f"give `as_of='{ago(3)}'`"):
        propense.snapshots(short, as_of=ago(2))
    with pytest.raises(InputError, match=f"give `as_of='{ago(3)}'`"):
        propense.train_activity(short, as_of=ago(2))


def test_closures_and_a_few_users_are_scored(log, model):
    shop = log.filter(DAY.dt.weekday() != 6, ago(10) != DAY)
    for day in LAST, ago(6), ago(9), ago(10):  # A Saturday, the day after one, the day after a holiday, and that.
        assert model.score(shop, as_of=day, reasons=0)["as_of"][0] == day
    assert propense.snapshots(shop, as_of=ago(10), features="core")["as_of"].max() == ago(10)
    few = log.filter(USER.is_in(log["user_id"].head(5).implode()))
    assert model.score(few, as_of=ago(-70)).height == few["user_id"].n_unique()


def test_a_holiday_week_passes_if_last_year_had_it_too():
    def volume(*slow_weeks_end):
        rows = np.full(500, 100)
        for last_day in slow_weeks_end:
            rows[last_day - 6 : last_day + 1] = 40
        return DailyVolume(days=np.arange(500), rows=rows)

    check_volume(volume(134, 499), end=499, day=499)
    for at_another_time in volume(499), volume(100, 499):
        with pytest.raises(InputError, match=r"280 rows for the 7 days.*700 are usual"):
            check_volume(at_another_time, end=499, day=499)


def test_a_lower_level_is_accepted_once_it_has_held(log, model):
    smaller = log.filter((ago(15) > DAY) | USER.str.contains("[0-3]$"))
    assert model.score(smaller, reasons=0)["as_of"][0] == LAST


@pytest.mark.parametrize("fault", [lose_last_users, change_ids, lambda log: log.with_columns(user_id="0" + USER)])
def test_daily_refuses_an_export_without_its_users(log, folder, fault):
    before = contents(folder, times=True)
    with pytest.raises(InputError, match=r"lacks \d+ of the \d+ users"):
        propense.daily(fault(log), folder)
    assert contents(folder, times=True) == before


def test_a_few_erased_accounts_are_no_fault(log, folder):
    erased = log["user_id"].unique().sort().head(6)
    assert propense.daily(log.filter(~USER.is_in(erased.implode())), folder, as_of=ago(3)).scored == [str(ago(3))]


@pytest.mark.parametrize("fault", [lose_last_users, change_ids, lambda log: stop_at_two(log, ago(2))])
def test_metrics_from_a_forced_export_are_corrected_after_the_repair(log, folder, fault):
    propense.daily(fault(log), folder, as_of=ago(2), force=True)
    history = propense.daily(log, folder, as_of=ago(1)).history
    back = log.filter(DAY.is_between(ago(3), ago(2)))["user_id"]
    scored = pl.read_csv(folder / "scores" / f"{ago(4)}.csv")["user_id"]
    assert history["observed"][0] == pytest.approx(scored.is_in(back.implode()).mean())
    assert history["observed"].min() > 0
    assert_metrics_are_right(propense.daily(log, folder, redo=ago(3)).history, folder, log, horizon=2)


def test_metrics_from_doubled_rows_are_corrected(log, tmp_path):
    propense.daily(log, tmp_path, as_of=ago(3), horizon=2, target="events", **QUICK)
    doubled = propense.daily(pl.concat([log, log]), tmp_path, as_of=ago(1), force=True).history
    assert propense.daily(log, tmp_path).history["observed"][0] == pytest.approx(doubled["observed"][0] / 2)


def test_daily_clicks_refuse_a_cut_export(impressions, tmp_path):
    table = impressions.early
    day = table.select(DAY).to_series().max() - dt.timedelta(1)
    options = {"label": "click", "time": "timestamp", "model": "lr", "set": {"crosses": 0}}
    propense.daily(table, tmp_path, as_of=day - dt.timedelta(1), **options)
    before = contents(tmp_path, times=True)
    for broken, message in (stop_at_two(table, day), "unfinished"), (table.filter(USER.hash() % 6 > 0), "previous run"):
        with pytest.raises(InputError, match=message):
            propense.daily(broken, tmp_path, as_of=day)
    assert contents(tmp_path, times=True) == before
    propense.daily(stop_at_two(table, day), tmp_path, as_of=day, force=True)
    assert (
        propense.daily(table, tmp_path, as_of=day).history["observed"][-1] == table.filter(day == DAY)["click"].mean()
    )


def last_day_in(out):
    if isinstance(out, Path):
        return pl.read_csv(out)["as_of"][0]
    with closing(sqlite3.connect(out.removeprefix("sqlite:///").partition("#")[0])) as database:
        return database.execute("SELECT max(as_of) FROM scores").fetchone()[0]


@pytest.mark.parametrize("in_database", [False, True])
def test_a_copy_leaves_the_originals_output_alone_and_a_moved_folder_keeps_it(log, folder, tmp_path, in_database):
    out = f"sqlite:///{tmp_path}/crm.db#scores" if in_database else tmp_path / "latest.csv"
    propense.daily(log, folder, as_of=ago(3), out=out)
    copy = shutil.copytree(folder, tmp_path / "copy")
    assert propense.daily(log, copy, as_of=ago(2)).scored == [str(ago(2))]
    assert last_day_in(out) == str(ago(3))

    moved = folder.rename(tmp_path / "moved")
    propense.daily(log, moved, as_of=ago(2))
    with pytest.raises(InputError, match="may be a copy"):
        propense.daily(log, copy, as_of=ago(1))
    propense.daily(log, copy, as_of=ago(1), out="")
    propense.daily(log, copy)
    assert last_day_in(out) == str(ago(2))


def test_an_output_inside_the_folder_goes_with_it(log, folder, tmp_path):
    propense.daily(log, folder, as_of=ago(3), out=folder / "latest.csv")
    copy = shutil.copytree(folder, tmp_path / "copy")
    propense.daily(log, copy, as_of=ago(2))
    assert [last_day_in(path / "latest.csv") for path in (folder, copy)] == [str(ago(3)), str(ago(2))]


def test_a_folder_of_format_1_asks_once_whose_output_it_is(tmp_path):
    saved, out = Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path / "latest.csv"
    folder = shutil.copytree(saved / "daily", tmp_path / "daily")
    journal = json.loads((folder / "daily.json").read_text())
    journal["options"]["out"] = str(out)
    (folder / "daily.json").write_text(json.dumps(journal))
    with pytest.raises(InputError, match="Give `out` once more"):
        propense.daily(saved / "events.csv", folder, as_of=ago(1))
    assert not out.exists()
    propense.daily(saved / "events.csv", folder, as_of=ago(1), out=out)
    propense.daily(saved / "events.csv", folder, as_of=LAST)
    assert last_day_in(out) == str(LAST)


@pytest.mark.parametrize("name", ["scores", "reference"])
@pytest.mark.parametrize("kept_share", [0, 0.5, None])
def test_a_damaged_kept_file_is_named_and_may_be_deleted(log, folder, name, kept_share):
    path = folder / ".kept" / f"{name}-{ago(4)}.parquet"
    content = path.read_bytes()
    middle = len(content) // 2
    flipped = content[:middle] + bytes(byte ^ 255 for byte in content[middle : middle + 200]) + content[middle + 200 :]
    path.write_bytes(flipped if kept_share is None else content[: int(kept_share * len(content))])
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        propense.daily(log, folder, as_of=ago(3))
    path.unlink()
    assert propense.daily(log, folder, as_of=ago(3)).scored == [str(ago(3))]


@pytest.mark.parametrize(
    "damage",
    ["", "[]", "null", "{", {"days": []}, {"days": [1]}, {"options": None}, {"afresh": []}, {"fortnights": ["x"]}],
)
def test_a_damaged_journal_is_named(log, folder, damage):
    path = folder / "daily.json"
    path.write_text(damage if isinstance(damage, str) else json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(InputError, match=r"daily\.json is damaged"):
        propense.daily(log, folder)


def test_a_model_that_learned_hours_refuses_dates_in_any_form(log, model):
    noon = log.with_columns(DAY.cast(pl.Datetime) + dt.timedelta(hours=12))
    lately = log.with_columns(timestamp=pl.when(ago(60) < DAY).then(DAY.cast(pl.Datetime)).otherwise(TIME))
    for events in noon, lately, log.head(3).with_columns(DAY):
        with pytest.raises(InputError, match="only dates"):
            model.score(events)
    event = {"user_id": "a", "action": "view", "amount": None}
    with pytest.raises(InputError, match="only dates"):
        model.live().score([event | {"timestamp": "2026-09-01"}], as_of=LAST)
    for midnight in "2026-09-01T00:00:00", 1788220800:
        assert len(model.live().score([event | {"timestamp": midnight}], as_of=LAST)) == 1
