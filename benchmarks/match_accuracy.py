"""Recall@50 against tuned baselines. Usage: python benchmarks/match_accuracy.py FOLDER."""

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from peer_match import K, peers, recall, split, split_each_user

import propense


def compare(name, train, test):
    baselines = {peer: recall(lists, test) for peer, lists in peers(train).items()}
    best = max(baselines, key=baselines.get)
    started = time.perf_counter()
    model = propense.train_match(train)
    ours = recall(model.score(train, top=K), test)
    print(f"{name}: {ours:.4f}, {ours / baselines[best] - 1:+.1%} on {best}, in {time.perf_counter() - started:.1f} s")
    print("  peers:", *(f"{peer} {value:.4f}" for peer, value in baselines.items()))
    alone = {source: model.score(train, top=K, source=source) for source in model.fitted.sources.names}
    print("  sources:", *(f"{source} {recall(lists, test):.4f}" for source, lists in alone.items()))


def cold_items(log):
    """A fifth of the items is held out of training, and only those are ranked, by their genres."""
    items = log.select("item_id", "genres").unique().sort("item_id")
    cold = items.sample(fraction=0.2, seed=0)["item_id"]
    is_cold = pl.col("item_id").is_in(cold.implode())
    train, test = log.filter(~is_cold).drop("genres"), log.filter(is_cold)
    for name in "mlr", "auto":
        model = propense.train_match(train, items=items.filter(~is_cold), model=name)
        ours = recall(model.score(train, items=items, allow=cold, top=K), test)
        print(f"cold items, {name}: {ours:.4f}, {ours / np.minimum(K / len(cold), 1):.2f} times a random order")


if __name__ == "__main__":
    retail, ratings = (
        pl.read_parquet(Path(sys.argv[1]) / f"{name}.parquet") for name in ("online_retail", "movielens")
    )
    propense.train_match(propense.simulate_interactions())  # Compiles.
    compare("online_retail", *split(retail))
    compare("movielens", *split_each_user(ratings))
    cold_items(ratings)
