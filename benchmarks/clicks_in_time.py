"""Click models on later days, on combinations of IDs, and with little memory.

Usage: python benchmarks/clicks_in_time.py TABLES_FOLDER [FRAPPE.parquet]. Frappe has a `label` and ten columns of IDs.
"""

import logging
import sys
import time
from pathlib import Path

import numpy as np
import peer_clicks
import peer_clicks_in_time
import polars as pl
from clicks_accuracy import timed
from sklearn.metrics import log_loss

import propense

SHUFFLED = "avazu_15k", "amazon_access", "movielens_likes", "adult", "open_bandit"


def resumed_daily(model, later):
    """Each day's probabilities, from a model that has learned up to the day before."""
    probabilities = []
    for _, day in later.group_by(pl.col("time").dt.date(), maintain_order=True):
        probabilities.append(model.score(day.drop("label"))["probability"])
        model = propense.train_clicks(day, resume=model)
    return pl.concat(probabilities)


def later_days(train, later):
    propense.train_clicks(train.gather_every(20))  # Compiles.
    started = time.perf_counter()
    model = propense.train_clicks(train)
    frozen = model.score(later.drop("label"))["probability"]
    print(f"kuairand: training and scoring take {time.perf_counter() - started:.1f} s")
    results = {
        "peer, frozen": peer_clicks_in_time.peer(train, later, daily=False),
        "peer, daily": peer_clicks_in_time.peer(train, later, daily=True),
        "ours, frozen": frozen,
        "ours, daily": resumed_daily(model, later),
    }
    for name, p in results.items():
        level = p.mean() / later["label"].mean()
        print(f"  {name:13} log loss {log_loss(later['label'], p):.4f}, predicted over observed {level:.3f}")


def combinations(table):
    train, test = peer_clicks.split(table)
    print("Frappe")
    for name, (p, seconds) in (peer_clicks.peers(train, test, []) | {"ours": timed(train, test)}).items():
        print(f"  {name:9} log loss {log_loss(test['label'], p):.4f}, {seconds:.1f} s")


def little_memory(splits):
    print("| Table | In memory | An eighth in memory | Change |\n|---|---|---|---|")
    for name, (train, test) in splits.items():
        whole, eighth = (
            log_loss(test["label"], timed(train, test, label_delay=0, **options)[0])
            for options in ({}, {"max_rows": len(train) // 8})
        )
        print(f"| {name} | {whole:.4f} | {eighth:.4f} | {eighth / whole - 1:+.1%} |", flush=True)


def main(folder, frappe=None):
    logging.getLogger("propense").setLevel(logging.ERROR)
    kuairand = [
        pl.read_parquet(folder / f"kuairand_{part}.parquet").sort("time", maintain_order=True)
        for part in ("train", "test")
    ]
    later_days(*kuairand)
    if frappe:
        combinations(pl.read_parquet(frappe))
    splits = {name: peer_clicks.split(pl.read_parquet(folder / f"{name}.parquet")) for name in SHUFFLED}
    pages = pl.read_parquet(folder / "yandex.parquet")
    page_ids = pages["serp_id"].unique().sort()
    is_new = pl.col("serp_id").is_in(page_ids.filter(np.random.default_rng(0).random(len(page_ids)) < 0.2).implode())
    little_memory(splits | {"yandex": (pages.filter(~is_new), pages.filter(is_new)), "kuairand": kuairand})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
