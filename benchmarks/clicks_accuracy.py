"""Click models beside tuned LR, LightGBM and CatBoost. Usage: python benchmarks/clicks_accuracy.py TABLES_FOLDER."""

import logging
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from peer_clicks import peers, split
from sklearn.metrics import log_loss

import propense

NUMBERS = {
    "avazu_15k": [],
    "amazon_access": [],
    "movielens_likes": [],
    "adult": ["age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours_per_week"],
}
MODELS = ("auto", "gbdt", "lr", "fm", "gbdt-lr", "mlr")


def timed(train, test, **options):
    started = time.perf_counter()
    p = propense.train_clicks(train, **options).score(test.drop("label"))["probability"]
    return p, time.perf_counter() - started


def main(folder):
    logging.getLogger("propense").setLevel(logging.ERROR)
    losses, seconds = {}, {}
    for name, numbers in NUMBERS.items():
        train, test = split(pl.read_parquet(folder / f"{name}.parquet"))
        for model in MODELS:  # Compiles what this table needs.
            timed(train.head(3000), test.head(100), model=model)
        results = peers(train, test, numbers) | {model: timed(train, test, model=model) for model in MODELS}
        for method, (p, spent) in results.items():
            losses.setdefault(method, []).append(log_loss(test["label"], p))
            seconds[method] = seconds.get(method, 0) + spent
    best = np.min([losses[peer] for peer in ("logistic", "lgbm", "catboost")], axis=0)
    print("| |", " | ".join(NUMBERS), "| Against the best peer | Against tuned LR | Seconds |")
    print("|---" * 8 + "|")
    for method, own in losses.items():
        changes = (f"{np.mean(np.divide(own, other) - 1):+.1%}" for other in (best, losses["logistic"]))
        print("|", " | ".join([method, *(f"{loss:.4f}" for loss in own), *changes, f"{seconds[method]:.1f}"]), "|")

    pages = pl.read_parquet(folder / "yandex.parquet")
    is_new = pl.col("serp_id").is_in(pages["serp_id"].unique().sort().sample(fraction=0.2, seed=0).implode())
    p, spent = timed(pages.filter(~is_new), pages.filter(is_new))
    ratio = p.mean() / pages.filter(is_new)["label"].mean()
    print(f"\nyandex, unseen pages: predicted over observed {ratio:.3f}, {spent:.0f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
