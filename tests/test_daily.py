import datetime as dt
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import propense
from propense import InputError

LAST = dt.date(2026, 9, 5)
QUICK = {"model": "lr", "segments": 3, "max_rows": 4000}
DAY = pl.col("timestamp").dt.date()


def ago(days):
    return LAST - dt.timedelta(days)


def contents(folder, *, times=False):
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): (path.read_bytes(), times and path.stat().st_mtime_ns) for path in files}


def assert_grades_are_right(history, folder, log, horizon=7):
    visits = log.drop_nulls("user_id").select(pl.col("user_id").cast(pl.String), day=DAY).unique()
    graded = history.drop_nulls("log_loss")
    assert graded.height == history.height - horizon
    for row in graded.iter_rows(named=True):
        scores = pl.read_csv(folder / "scores" / f"{row['day']}.csv", schema_overrides={"user_id": pl.String})
        back = visits.filter(pl.col("day").is_between(row["day"], row["day"] + dt.timedelta(horizon), "right"))
        y, p = scores["user_id"].is_in(back["user_id"].implode()), scores["probability"]
        expected = len(y), y.mean(), p.mean(), log_loss(y, p), brier_score_loss(y, p), roc_auc_score(y, p)
        assert [row[name] for name in ("rows", "observed", "predicted", "log_loss", "brier", "auc")] == pytest.approx(
            expected
        )
        assert row["model"] <= str(row["day"])


@pytest.fixture(scope="module")
def started(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("daily")
    propense.daily(log.filter(ago(20) >= DAY), folder, retrain_every=10, **QUICK)
    return folder


@pytest.fixture
def folder(started, tmp_path):
    return Path(shutil.copytree(started, tmp_path / "daily"))


def test_a_replay_of_a_real_shop(real_data, tmp_path):
    log = pl.read_parquet(real_data / "events" / "online_retail.parquet")
    propense.daily(log, tmp_path, as_of="2011-10-10")
    run = propense.daily(log, tmp_path)
    assert run.history.height == 60
    assert_grades_are_right(run.history, tmp_path, log.filter(pl.col("amount") >= 0))  # A refund is no return.


def test_missed_days_are_done_as_on_their_own_mornings(log, folder, started, tmp_path):
    run = propense.daily(log, folder, as_of=ago(8))
    assert run.scored == [str(ago(days)) for days in range(19, 7, -1)]
    assert_grades_are_right(run.history, folder, log)
    assert "A candidate" in (folder / "report.html").read_text()

    every_day = Path(shutil.copytree(started, tmp_path / "every day"))
    for days in range(19, 7, -1):
        propense.daily(log.filter(ago(days) >= DAY), every_day, as_of=ago(days))
    assert contents(every_day) == contents(folder)

    scores = pl.read_csv(folder / "scores" / f"{ago(8)}.csv", try_parse_dates=True)
    assert_frame_equal(scores, propense.load(folder / "model.propense").score(log, as_of=ago(8)))
    before = pl.read_csv(folder / "scores" / f"{ago(9)}.csv").filter(pl.col("status").is_in(["slipping", "gone"]))
    started_slipping = scores.filter(status="slipping").join(before, "user_id", "anti", maintain_order="left")
    assert (
        pl.read_csv(folder / "slipping" / f"{ago(8)}.csv")["user_id"].to_list()
        == started_slipping["user_id"].to_list()
        != []
    )


def test_running_twice_changes_nothing(log, folder):
    propense.daily(log, folder, as_of=ago(18))
    before = contents(folder, times=True)
    assert propense.daily(log, folder, as_of=ago(18)).scored == propense.daily(log, folder, as_of=ago(19)).scored == []
    assert contents(folder, times=True) == before


def test_late_events_are_regraded(log, folder):
    is_late = (ago(14) == DAY) & pl.col("user_id").str.contains("[13579]$")
    early = propense.daily(log.filter(~is_late), folder, as_of=ago(12))
    run = propense.daily(log, folder, as_of=ago(12))
    assert run.regraded == [str(ago(20)), str(ago(19))]
    assert run.history["observed"][0] > early.history["observed"][0]
    assert_grades_are_right(run.history, folder, log)


@pytest.mark.parametrize(
    ("keep", "as_of", "message"),
    [
        (ago(19) >= DAY, ago(17), "before --as-of"),
        (ago(23) >= DAY, None, "before the previous run"),
        (pl.col("user_id").str.ends_with("1"), None, "at the previous run"),
        ((ago(19) >= DAY) | ((ago(18) == DAY) & pl.col("user_id").str.ends_with("1")), ago(18), "are usual"),
        (~pl.col("user_id").str.contains("[123]$"), None, "two weeks up to"),
        (~DAY.is_between(ago(52), ago(45)), None, "two weeks up to"),
        (~DAY.is_between(ago(19), ago(11)), None, "are usual"),
        ((ago(20) >= DAY) | (pl.int_range(pl.len()) % 100 == 0), None, "are usual"),
        ((ago(20) >= DAY) | ((ago(15) >= DAY) & pl.col("user_id").str.contains("[12]$")), None, "are usual"),
    ],
)
def test_a_broken_export_is_refused(log, folder, keep, as_of, message):
    before = contents(folder, times=True)
    with pytest.raises(InputError, match=message):
        propense.daily(log.filter(keep), folder, as_of=as_of)
    assert contents(folder, times=True) == before


def test_an_export_may_roll_but_not_lose_its_start(tmp_path):
    log = propense.simulate_events(users=200, days=200, seed=4)
    propense.daily(log, tmp_path, as_of=ago(3), **QUICK)
    assert propense.daily(log.filter(ago(190) <= DAY), tmp_path, as_of=ago(2)).scored
    with pytest.raises(InputError, match="starts about 10 weeks later"):
        propense.daily(log.filter(ago(120) <= DAY), tmp_path)


def test_days_can_be_done_again_after_a_repair(log, folder, started, tmp_path):
    propense.daily(log.filter(~DAY.is_between(ago(19), ago(17))), folder, as_of=ago(15))
    clean = Path(shutil.copytree(started, tmp_path / "clean"))
    propense.daily(log, clean, as_of=ago(15))
    assert contents(folder) != contents(clean)
    propense.daily(log, folder, as_of=ago(15), redo=ago(19))
    assert contents(folder) == contents(clean)


def test_scoring_goes_on_past_a_failed_candidate_and_days_that_are_out_of_reach(log, folder):
    with pytest.raises(InputError, match="--model takes"):
        propense.daily(log, folder, model="lightgbm")
    run = propense.daily(log.filter(ago(40) <= DAY), folder, as_of=ago(6), set={"solver": "online"})
    assert run.scored[-1] == str(ago(6))
    assert str(ago(19)) not in run.scored
    assert "no candidate could be trained" in (folder / "report.html").read_text()


def test_late_labels_are_regraded_and_a_column_may_go(impressions, tmp_path):
    table, out = impressions.early, tmp_path / "latest.csv"
    day = table.select(DAY).to_series().max() - dt.timedelta(2)
    unjoined = table.with_columns(
        click=pl.when((day - dt.timedelta(1) == DAY) & (pl.col("position") > 1)).then(0).otherwise("click")
    )
    options = {"label": "click", "time": "timestamp", "model": "lr", "set": {"crosses": 0}, "out": out}
    propense.daily(unjoined, tmp_path / "d", as_of=day - dt.timedelta(1), **options)
    propense.daily(unjoined, tmp_path / "d", as_of=day)
    run = propense.daily(table, tmp_path / "d", as_of=day)
    assert run.history["observed"][0] == table.filter(day - dt.timedelta(1) == DAY)["click"].mean()
    assert pl.read_csv(out)["as_of"][0] == str(day)
    assert propense.daily(
        table.drop("age").with_columns(probability=0.1),
        tmp_path / "d",
        as_of=day + dt.timedelta(1),
        ignore="probability",
    ).scored


def test_a_closed_weekday_and_a_holiday_raise_no_alarm(log, tmp_path):
    shop = log.filter(DAY.dt.weekday() != 6, ago(3) != DAY)
    assert propense.daily(shop, tmp_path, as_of=ago(3), **QUICK).scored == [str(ago(3))]
    assert propense.daily(shop, tmp_path, as_of=LAST).scored[-1] == str(LAST)
    assert propense.daily(shop, tmp_path).scored == []


def test_a_worse_candidate_is_refused_and_a_model_can_be_restored(log, folder):
    propense.daily(log, folder, as_of=ago(15), model="tree", set={"max_depth": 1})
    assert len(json.loads((folder / "daily.json").read_text())["decisions"]) == 1  # No labelled day is new yet.
    assert propense.daily(log, folder, as_of=ago(13)).model == str(ago(20))
    assert "was worse" in json.loads((folder / "daily.json").read_text())["decisions"][-1][1]
    with pytest.raises(InputError, match="changes the question"):
        propense.daily(log, folder, horizon=14)


def test_a_better_candidate_is_promoted(log, tmp_path):
    propense.daily(log, tmp_path, as_of=ago(9), **QUICK | {"model": "tree", "set": {"max_depth": 1}})
    segments = propense.load(tmp_path / "model.propense").segments
    assert propense.daily(log, tmp_path, as_of=ago(1), model="lr").model == str(ago(2))
    assert {*propense.load(tmp_path / "model.propense").segments} == {*segments}
    with pytest.raises(InputError, match=f"It has: {ago(9)}, {ago(2)}"):
        propense.daily(dir=tmp_path, restore=ago(5))
    propense.daily(dir=tmp_path, restore=ago(9))
    assert (tmp_path / "model.propense").read_bytes() == (tmp_path / "models" / f"{ago(9)}.propense").read_bytes()
    assert propense.daily(log, tmp_path).history["model"][-1] == str(ago(9))


def test_drift_is_noticed_and_a_slipped_model_is_challenged(log, folder):
    swapped = pl.col("user_id").str.replace(r"(\d)(\d)$", "${2}${1}")
    after = ago(20) < DAY
    changed = log.with_columns(
        user_id=pl.when(after).then(swapped).otherwise("user_id"),
        timestamp=pl.when(after)
        .then(DAY.cast(pl.Datetime) + pl.duration(hours=3, minutes=DAY.dt.day()))
        .otherwise("timestamp"),
    )
    run = propense.daily(changed, folder, as_of=ago(10), retrain_every=99)
    assert (run.history["drifted"][0], run.history["drifted"].str.contains("last_hour").any()) == (None, True)
    assert "had slipped" in (folder / "report.html").read_text()


def test_killed_or_doubled_runs_end_like_a_clean_one(log, folder, started, tmp_path):
    log.write_parquet(tmp_path / "log.parquet")
    clean = Path(shutil.copytree(started, tmp_path / "clean"))
    propense.daily(tmp_path / "log.parquet", clean, as_of=ago(4))
    command = [
        sys.executable,
        "-m",
        "propense",
        "daily",
        tmp_path / "log.parquet",
        "--dir",
        folder,
        "--as-of",
        str(ago(4)),
    ]
    for wait in np.random.default_rng(0).uniform(0, 0.15, 4):
        with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            assert any(b"Scored" in line for line in process.stderr)
            time.sleep(wait)
            process.kill()
        propense.load(folder / "model.propense")
        assert all(
            own == contents(clean)[name] for name, own in contents(folder).items() if name.startswith("scores/2")
        )
    both = [subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert contents(folder) == contents(clean)


def test_a_failure_at_any_write_is_made_good(log, folder, started, tmp_path, monkeypatch):
    propense.daily(log, folder, as_of=ago(19))
    fsync, left = os.fsync, 0

    def failing(descriptor):
        nonlocal left
        if (left := left - 1) < 0:
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    for writes in range(6):
        own, left = Path(shutil.copytree(started, tmp_path / str(writes))), writes
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):  # noqa: PT012
            patch.setattr(os, "fsync", failing)
            propense.daily(log, own, as_of=ago(19))
        propense.daily(log, own, as_of=ago(19))
        assert contents(own) == contents(folder)


@pytest.mark.parametrize("name", ["lr", "gbdt"])
def test_a_click_model_learns_each_day_once(impressions, name, tmp_path):
    table = pl.concat([impressions.early, impressions.late])
    days = table.select(DAY).to_series().unique().sort().to_list()
    options = {"label": "click", "time": "timestamp", "model": name, "set": {"crosses": 0}, "retrain_every": 3}
    propense.daily(table, tmp_path, as_of=days[-5], window=6, **options)
    run = propense.daily(table, tmp_path, as_of=days[-1])
    assert propense.daily(table, tmp_path, as_of=days[-1], **options).scored == []
    assert "A candidate" in (tmp_path / "report.html").read_text()
    for row in run.history.iter_rows(named=True):
        model, rows = propense.load(tmp_path / "models" / f"{row['model']}.propense"), table.filter(row["day"] == DAY)
        assert row["model"] < str(row["day"])
        assert row["log_loss"] == pytest.approx(log_loss(rows["click"], model.score(rows)["probability"]))
    if name == "lr":
        first, second = (propense.load(tmp_path / "models" / f"{day}.propense") for day in days[-5:-3])
        resumed = propense.train_clicks(table.filter(days[-4] == DAY), resume=first)
        assert_frame_equal(resumed.score(table.head(99)), second.score(table.head(99)))


@pytest.mark.parametrize(
    "saved", sorted(Path(__file__).parent.glob("fixtures/format-*/daily")), ids=lambda path: path.parent.name
)
def test_folders_of_every_format_go_on(saved, tmp_path):
    folder, log = Path(shutil.copytree(saved, tmp_path / "daily")), saved.with_name("events.csv")
    before = pl.read_csv(folder / "history.csv")
    run = propense.daily(log, folder, as_of=LAST)
    assert run.history["predicted"][: before.height].to_list() == before["predicted"].to_list()
    assert_grades_are_right(run.history, folder, pl.read_csv(log, try_parse_dates=True), horizon=2)


def test_the_command_remembers_its_options(run, log):
    log.write_csv("events.csv")
    first = run(
        "daily", "events.csv", "--dir", "d", "--as-of", ago(1), "--horizon", 3, "--model", "lr", "--holdout", 0.2
    )
    assert "started slipping" in first.out
    assert json.loads(run("daily", "events.csv", "--dir", "d", "--json").out)["scored"] == [str(LAST)]
    assert propense.load("d/model.propense").horizon == 3
    assert "holdout" in pl.read_csv(f"d/scores/{LAST}.csv").columns
    assert "would be read as data" in run("daily", ".", "--dir", "d").err
    assert "does not apply" in run("daily", "events.csv", "--dir", "d", "--position", "slot").err
