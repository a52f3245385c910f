"""Match under the papers' protocols, and on repeat buying.

Usage: python benchmarks/match_published.py DATA_FOLDER [MOVIELENS_1M.txt]. The folder has match/gowalla.parquet,
match/beauty.parquet and events/online_retail.parquet. The text file has a user's items a line, in order.
"""

import datetime as dt
import logging
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from peer_next_item import KEYS, buy_again, grade, gru, leave_last_out

import propense

REPEATS_FROM = dt.datetime(2011, 11, 1)
HALF_LIVES = 7, 30, 90, 365


def measure(name, train, test, k, **options):
    started = time.perf_counter()
    model = propense.train_match(train, **options)
    trained = time.perf_counter()
    recall, ndcg = grade(model.score(train, top=k), test, k)
    print(
        f"{name}: recall@{k} {recall:.4f}, NDCG {ndcg:.4f}; training {trained - started:.1f} s, "
        f"scoring {time.perf_counter() - trained:.1f} s; {', '.join(model.fitted.sources.names)}",
        flush=True,
    )
    return model


def gowalla(folder):
    log = pl.read_parquet(folder / "match" / "gowalla.parquet").sample(fraction=1, shuffle=True, seed=0)
    return log.filter(~pl.col("test")).select(KEYS), log.filter("test").select(KEYS)


def purchases(folder, cut=REPEATS_FROM):
    """The purchases before `cut`, and those after it of the same users."""
    log = pl.read_parquet(folder / "events" / "online_retail.parquet").drop_nulls("user_id")
    log = log.filter(pl.col("action") == "purchase").select(*KEYS, "timestamp")
    train = log.filter(pl.col("timestamp") < cut)
    return train, log.filter(pl.col("timestamp") >= cut).join(train, on="user_id", how="semi")


def as_log(sequences):
    lists = pl.DataFrame({"item_id": [items.tolist() for items in sequences]}).with_row_index("user_id")
    return lists.explode("item_id").with_columns(pos=pl.int_range(pl.len()).over("user_id"))


def movielens(path):
    sequences = [np.array(line.split(), int) for line in path.read_text().splitlines()]
    train, test = leave_last_out(as_log(sequences))
    measure("MovieLens-1M", train, test, 10, next=1)
    measure("  sequence alone", train, test, 10, next=1, model="sequence")
    started = time.perf_counter()
    hit_rate, ndcg = gru(sequences)
    print(f"  PyTorch GRU: recall@10 {hit_rate:.4f}, NDCG {ndcg:.4f}; {time.perf_counter() - started:.1f} s")


def main(folder, sequences=None):
    logging.getLogger("propense").setLevel(logging.ERROR)
    propense.train_match(propense.simulate_interactions(), keep_seen=True, set={"epochs": 1})  # Compiles.
    measure("gowalla", *gowalla(folder), 20)
    measure("beauty", *leave_last_out(pl.read_parquet(folder / "match" / "beauty.parquet")), 10, next=1)
    train, test = purchases(folder)
    measure("online_retail, with repeats", train, test, 20, keep_seen=True)
    best = max(grade(buy_again(train, half_life), test, 20)[0] for half_life in HALF_LIVES)
    print(f"  the best buy_again: recall@20 {best:.4f}", flush=True)
    if sequences:
        movielens(sequences)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
