"""Snapshots and training beside the by-hand routes. Usage: python benchmarks/speed.py SCRATCH_FOLDER [USERS]."""

import datetime as dt
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import polars as pl
from peer_snapshots import SCORING_DAYS, simulate, with_duckdb, with_polars
from polars.testing import assert_frame_equal
from sklearn.metrics import log_loss

import propense

ROUNDS = 5
THEIR_NAMES = {"total": "total_events", "days_total": "active_days", "task_types": "action_types"}


def our_snapshots(path):
    return propense.snapshots(path, days=SCORING_DAYS, features="core")


def features(table):
    return table.drop("user_id", "as_of", "label").to_numpy()


def fit_lightgbm(table):
    return lightgbm.LGBMClassifier(verbose=-1).fit(features(table), table["label"].to_numpy())


def medians(routes, path):
    """The routes take turns, so that a noisy minute falls on all of them."""
    seconds = {name: [] for name in routes}
    for _ in range(ROUNDS):
        for name, route in routes.items():
            started = time.perf_counter()
            route(path)
            seconds[name].append(time.perf_counter() - started)
    ours = statistics.median(seconds["Propense"])
    for name, times in seconds.items():
        median = statistics.median(times)
        print(f"  {name:<18} {median:6.2f} s ({min(times):.2f} to {max(times):.2f})  {median / ours:4.1f} times")


def check_and_evaluate(path):
    """Check that the tables agree, and print both models' loss on the last scoring day, trained on the days before."""
    theirs, ours = with_polars(path).rename(THEIR_NAMES), our_snapshots(path)
    keys = ["user_id", "as_of"]
    assert_frame_equal(ours.sort(keys), theirs.select(ours.columns).sort(keys), check_dtypes=False, abs_tol=1e-9)
    day = SCORING_DAYS[-1]
    test = theirs.filter(as_of=day).sort("user_id")
    by_hand = fit_lightgbm(theirs.filter(pl.col("as_of") <= day - dt.timedelta(7))).booster_.predict(features(test))
    scores = propense.train_activity(path, as_of=day).score(path, as_of=day).sort("user_id")["probability"]
    print(f"The tables agree. Log loss on {day}: ", end="")
    print(f"Propense {log_loss(test['label'], scores):.4f}, by hand {log_loss(test['label'], by_hand):.4f}")


def time_commands(path):
    """Time whole processes: the first with nothing compiled, the second with the cache that it left."""
    with tempfile.TemporaryDirectory() as folder:
        model = f"{folder}/model"
        for words in ["train", "activity", path, "--out", model], ["score", model, path, "--out", f"{folder}/s.csv"]:
            for run in "first", "later":
                started = time.perf_counter()
                environment = {**os.environ, "NUMBA_CACHE_DIR": folder}
                subprocess.run(
                    [sys.executable, "-m", "propense", *words], env=environment, capture_output=True, check=True
                )
                print(f"  propense {words[0]}, {run} run: {time.perf_counter() - started:.1f} s")


def main(folder, users=300_000):
    logging.getLogger("propense").setLevel(logging.ERROR)
    path = Path(folder) / f"events-{users}.parquet"
    if not path.exists():
        simulate(path, int(users))
    print(f"{pl.scan_parquet(path).select(pl.len()).collect().item():,} events")
    check_and_evaluate(path)
    print("Snapshots, median of", ROUNDS)
    medians({"Propense": our_snapshots, "Polars": with_polars, "DuckDB": with_duckdb}, path)
    print("Training, median of", ROUNDS)
    medians({"Propense": propense.train_activity, "Polars + LightGBM": lambda p: fit_lightgbm(with_polars(p))}, path)
    print("Scoring, median of", ROUNDS)
    model = propense.train_activity(path)
    medians({"Propense": lambda p: model.score(p, reasons=0), "with reasons": model.score}, path)
    print("Commands")
    time_commands(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
