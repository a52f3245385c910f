import json
import os
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal


@pytest.fixture
def files(run, log, model):
    log.write_csv("events.csv")
    model.save("return.propense")


def test_the_main_job_equals_the_python_api(run, files, log, model):
    trained = run("train", "activity", "events.csv", "--out", "cli.propense")
    assert (trained.code, trained.out) == (0, model.summary() + "\n")
    assert "user = 'user_id', time = 'timestamp'" in trained.err
    assert run("score", "cli.propense", "events.csv", "--out", "scores.csv").code == 0
    assert_frame_equal(pl.read_csv("scores.csv", try_parse_dates=True), model.score(log))
    assert run("score", "cli.propense", "events.csv").out == Path("scores.csv").read_text()


def test_json_is_one_document(run, files):
    options = ["--as-of", "2026-08-20", "--horizon", "3", "--target-action", "buy", "--target-action", "cart"]
    trained = run("train", "activity", "events.csv", "--out", "m", "--json", "--set", "learning_rate=.2", *options)
    assert json.loads(trained.out)["last_day"] == "2026-08-17"
    figures = json.loads(run("evaluate", "m", "events.csv", "--json").out)
    assert (figures["first_day"], figures["question"]) == ("2026-08-20", "back to 'buy' or 'cart' within 3 days")
    assert f"{figures['auc']['value']:.3f}" in run("evaluate", "m", "events.csv").out


def test_snapshots_and_simulate(run):
    assert run("simulate", "events", "--users", "50", "--seed", "3", "--out", "e.xlsx").code == 0
    run("snapshots", "e.xlsx", "--features", "core", "--day", "2026-08-01", "--day", "2026-09-05", "--out", "s.parquet")
    table = pl.read_parquet("s.parquet")
    assert (table.width, table["as_of"].n_unique()) == (13, 2)


def test_the_demo_finds_something_and_raises_no_alarm(run):
    result = run("demo")
    assert result.code == 0
    assert "It beats going by recency" in result.out
    assert "Note" not in result.err
    assert pl.read_csv("propense-demo/scores.csv").height > 4000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("score return.propense events.csv --out ./events.csv", "also an input"),
        ("score return.propense *.csv --out events.csv", "also an input"),
        ("score return.propense events.csv --out return.propense", "also an input"),
        ("train activity events.csv --out events.csv", "also an input"),
        ("snapshots . --out more.csv", "input folder"),
        ("demo --out .", "not from a demo"),
        ("score return.propense events.csv --out scores.pdf", ".parquet"),
        ("score return.propense events.csv --out nowhere/scores.csv", "does not exist"),
        ("score events.csv return.propense", "not a Propense model"),
        ("score return.propense absent.csv", "no such file"),
        ("score return.propense events.csv --as-of 2020-01-01", "no events up to 2020-01-01"),
        ("train activity events.csv --out m --set num_leaves", "num_leaves=31"),
        ("train activity events.csv --out m --set num_leaves=1", "num_leaves"),
        ("train activity events.csv --out m --encoding klingon", "klingon"),
    ],
)
def test_bad_input_exits_with_2_and_touches_nothing(run, files, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(*arguments.split())
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_users_text_stays_text_in_the_terminal(run, log):
    log.with_columns(pl.col("action").replace({"buy": "[bold]", "view": "<script>\x1b[2J"})).write_csv("events.csv")
    assert "back to '[bold]'" in run("train", "activity", "events.csv", "--out", "m", "--target-action", "[bold]").out
    assert "\x1b" not in run("train", "activity", "\x1b[2J.csv", "--out", "m").err


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs a settable time zone")
def test_the_systems_time_zone_changes_nothing(files, run):
    command = [sys.executable, "-m", "propense", "score", "return.propense", "events.csv"]
    elsewhere = subprocess.run(command, env={**os.environ, "TZ": "Pacific/Kiritimati"}, capture_output=True, check=True)
    assert elsewhere.stdout.decode() == run(*command[3:]).out


def modules_loaded_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "propense", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.mark.parametrize("command", [[], ["train", "activity"]])
def test_help_loads_no_numeric_library(command):
    loaded = modules_loaded_by(*command, "--help")
    assert "typer" in loaded
    assert not loaded & {"numpy", "polars", "pyarrow", "numba", "scipy", "sklearn", "lightgbm", "pandas"}


def test_scoring_loads_no_training_library(files):
    assert not modules_loaded_by("score", "return.propense", "events.csv") & {"lightgbm", "sklearn"}
