"""Log loss of the default model beside five baselines. Usage: python benchmarks/accuracy.py EVENTS_FOLDER."""

import datetime as dt
import logging
import sys
import time
from pathlib import Path

import numpy as np
import peer_customers
import polars as pl
from peer_accuracy import normalise, peers
from sklearn.metrics import roc_auc_score

import propense


def weekly(last):
    return [dt.date.fromisoformat(last) - dt.timedelta(7 * weeks) for weeks in range(8)]


JANUARY = [dt.date(2000, 1, day) for day in (19, 21, 23)]
CUTOFFS = {
    "online_retail": weekly("2011-11-18"),
    "online_retail_2": weekly("2011-11-18"),
    "cdnow": weekly("1998-06-23"),
    "grocery": weekly("2007-12-09"),
    "kwai": JANUARY,
    "mooc": JANUARY,
}


def predictions(log, cutoff):
    """Every method's probability for each user known at the cutoff, and Propense's seconds."""
    day = (cutoff - dt.date(1970, 1, 1)).days
    users, scores = peers(normalise(log), day)
    visits = peer_customers.visits(log)
    now = peer_customers.table(visits, day, 7)
    assert now["user"].equals(users["user"])
    scores["careful"] = peer_customers.boosted(visits, day, 7, now, "back")
    started = time.perf_counter()
    # The baselines' label counts a refund as a return, and so must ours.
    ours = propense.train_activity(log, as_of=cutoff, all_visits=True).score(log, as_of=cutoff)
    seconds = time.perf_counter() - started
    ours = ours.select(user=pl.col("user_id").cast(pl.String), propense="probability")
    table = users.select("user", "y").with_columns(**scores).join(ours, on="user")
    assert table.height == users.height == ours.height
    return table, seconds


def compare(name, table, seconds):
    """One row of the result, and the gains. The interval takes each user's rows as one observation."""
    y, methods = table["y"].to_numpy(), table.columns[2:]
    chances = {method: table[method].to_numpy().clip(1e-6, 1 - 1e-6) for method in methods}
    losses = {method: -np.log(np.where(y, p, 1 - p)) for method, p in chances.items()}
    best = min(methods[:-1], key=lambda method: losses[method].mean())
    by_user = table.select("user", gain=losses[best] - losses["propense"]).group_by("user").sum()["gain"]
    gain, margin = np.array([by_user.sum(), 1.96 * by_user.std() * len(by_user) ** 0.5]) / losses[best].sum()
    gain_on_careful = 1 - losses["propense"].mean() / losses["careful"].mean()
    print(
        f"| {name} | {best} | {losses[best].mean():.4f} | {losses['propense'].mean():.4f} "
        f"| {gain:.1%} ± {margin:.1%} | {gain_on_careful:.1%} | {roc_auc_score(y, chances[best]):.3f} "
        f"| {roc_auc_score(y, chances['propense']):.3f} | {chances['propense'].mean():.3f} / {y.mean():.3f} "
        f"| {seconds:.1f} |",
        flush=True,
    )
    return gain, gain_on_careful


def main(folder):
    logging.getLogger("propense").setLevel(logging.ERROR)
    print(
        "| Log | Best baseline | Its loss | Ours | Gain | Over careful | Its AUC | Ours "
        "| Predicted / observed | Seconds |"
    )
    print("|---" * 10 + "|")
    gains = []
    for name, cutoffs in CUTOFFS.items():
        log = pl.read_parquet(folder / f"{name}.parquet")
        tables, seconds = zip(*(predictions(log, cutoff) for cutoff in cutoffs), strict=True)
        gains.append(compare(name, pl.concat(tables), np.median(seconds)))
    print("\nMean gain: {:.1%} over the best baseline, {:.1%} over the careful one.".format(*np.mean(gains, axis=0)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
