"""The top 50 of 100,000 items for 100,000 users, against implicit. Usage: python benchmarks/match_speed.py FOLDER."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from scale import in_another_process, measure
from scipy.sparse import csr_matrix

import propense
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.match.sources.top_k import TopKIndex

SIZE, WIDTH, K = 100_000, 64, 50


def timed(name, run):
    started = time.perf_counter()
    result = run()
    print(f"  {name:<40}{time.perf_counter() - started:6.1f} s", flush=True)
    return result


def with_implicit(users, items, seen):
    """In batches of 2,000 users and with one BLAS thread beside its own, which was its fastest setting."""
    peer = AlternatingLeastSquares(WIDTH)
    peer.user_factors, peer.item_factors = users, items
    batches = np.array_split(np.arange(len(users)), len(users) // 2000)
    return np.vstack([peer.recommend(rows, seen[rows], N=K)[0] for rows in batches])


def on_random_vectors():
    """The worst case for us: all vectors are about as long, so none can be passed over."""
    rng = np.random.default_rng(0)
    users, items = rng.standard_normal((2, SIZE, WIDTH), np.float32)
    seen = CsrMatrix.from_fields(rng.integers(SIZE, size=(SIZE, 20)))
    TopKIndex.of(items[:9], np.ones(9, bool)).top(users[:1], K, CsrMatrix.empty(1))

    def ours():
        index = TopKIndex.of(items, np.ones(SIZE, bool))
        batches = np.array_split(np.arange(SIZE), 100)
        return np.vstack(Executor.local().map(lambda rows: index.top(users[rows], K, seen.take(rows)), batches))

    print("Random vectors")
    found = timed("Propense", ours)
    matrix = csr_matrix((np.ones(len(seen.columns), "f"), seen.columns, seen.starts))
    theirs = timed("implicit", lambda: with_implicit(users, items, matrix))
    print(f"  {(np.sort(found) == np.sort(theirs)).all(axis=1).mean():.3%} of the lists agree")


def simulate(path):
    log = propense.simulate_interactions(SIZE, SIZE)
    every_item = pl.DataFrame({"item_id": [f"c{item // 50}-{item % 50}" for item in range(SIZE)]})
    pl.concat([log, log.sample(SIZE, seed=0).with_columns(every_item)]).write_parquet(path)


def commands(path, model):
    print("Commands")
    score = "score", model, path, "--out", path.with_name("top.parquet")
    for words in ("train", "match", path, "--out", model), score:
        print("  {} {}: {:.1f} s, {:.2f} GB".format(words[0], " ".join(words[5:]), *measure(*words)), flush=True)


def on_a_log(path, model):
    log = pl.read_parquet(path)
    print(f"A log of {log.height:,} rows")
    for source in *model.fitted.sources.names, "fused":
        model.score(log.head(9), source=source)
        timed(f"score, from the file: {source}", lambda source=source: model.score(path, top=K, source=source))
    codes = log.select(pl.col("user_id", "item_id").rank("dense") - 1).unique().to_numpy()
    seen = csr_matrix((np.ones(len(codes), "f"), codes.T))
    peer = AlternatingLeastSquares(WIDTH, 10, alpha=4, iterations=3)
    peer.fit(seen, show_progress=False)
    timed("implicit, from its fitted vectors", lambda: with_implicit(peer.user_factors, peer.item_factors, seen))


if __name__ == "__main__":
    log_path, model_path = Path(sys.argv[1]) / "interactions.parquet", Path(sys.argv[1]) / "match.propense"
    in_another_process(simulate, log_path)
    commands(log_path, model_path)
    on_a_log(log_path, propense.load(model_path))
    on_random_vectors()
