"""An MLR fit on 1, 2 and 4 one-thread workers. Usage: python benchmarks/cluster.py SCRATCH_FOLDER [MAX_IDS]."""

import logging
import resource
import sys
import time
from functools import partial
from pathlib import Path

import polars as pl
import psutil
from distributed import Client, LocalCluster
from peer_sparse import simulate

import propense

ROWS = 2_000_000
FILES = 16
SETTINGS = {"crosses": 0, "l2": 27.0, "l21": 10.0, "max_iter": 20}


def write_files(folder):
    ids, y = simulate(ROWS)
    table = pl.DataFrame(ids, schema=[f"c{field}" for field in range(24)]).cast(pl.String).with_columns(label=y)
    folder.mkdir()
    for index, part in enumerate(table.iter_slices(ROWS // FILES)):
        part.write_parquet(folder / f"{index:02}.parquet")


def resident():
    return psutil.Process().memory_info().rss


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def fit(folder, workers, max_ids):
    """Return the model, its seconds, and the most bytes that a worker held above what it held when idle and warm."""
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "memory_limit": 0,
        "silence_logs": logging.ERROR,
    }
    with LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        train = partial(propense.train_clicks, model="mlr", set=SETTINGS | {"max_ids": max_ids}, cluster=client)
        train(pl.read_parquet(folder / "00.parquet", n_rows=4000))
        idle = client.run(resident)
        started = time.perf_counter()
        model = train(folder)
        seconds = time.perf_counter() - started
        return model, seconds, max(most - idle[worker] for worker, most in client.run(peak).items())


def main(scratch, max_ids):
    logging.getLogger("propense").setLevel(logging.ERROR)
    folder = scratch / f"cluster-{ROWS}"
    if not folder.exists():
        write_files(folder)
    print("| Workers | Seconds | Speed-up | Most memory | Of one worker's | Test loss |" + "\n" + "|---" * 6 + "|")
    baseline = None
    for workers in 1, 2, 4:
        model, seconds, memory = fit(folder, workers, max_ids)
        baseline = baseline or (seconds, memory)
        cells = f"{seconds:.1f} | {baseline[0] / seconds:.2f} | {memory / 1e9:.2f} GB | {memory / baseline[1]:.0%}"
        print(f"| {workers} | {cells} | {model.test.log_loss.value:.6f} |", flush=True)
    print(f"{ROWS:,} rows, {model.fitted.encoder.n_features:,} features")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else ROWS // 50)
