"""Every command, and a request to each model. Usage: python benchmarks/commands.py SCRATCH_FOLDER [TASK ...]."""

import logging
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

from scale import measure
from shapes import made

AS_OF = "--as-of 2026-08-25"
COMMANDS = {
    "activity": [
        f"train activity DATA --out MODEL {AS_OF}",
        "score MODEL DATA --out out.csv",
        "evaluate MODEL DATA",
        "explain MODEL DATA --id USER",
        "report MODEL",
        "snapshots DATA --out out.parquet",
        "check activity DATA",
        "compare activity DATA",
        "daily DATA --dir daily --as-of 2026-09-04",
        "daily DATA --dir daily",
    ],
    "clicks": [
        "train clicks DATA --out MODEL",
        "train clicks DATA --out resumed.propense --resume MODEL",
        "score MODEL DATA --out out.csv",
        "score MODEL DATA --out out.csv --reasons 3",
        "explain MODEL DATA --id 4000",
        "export MODEL --out exported.propense",
        "check clicks DATA",
        "compare clicks DATA",
        "daily DATA --dir daily --label click --time timestamp --as-of 2026-09-04",
        "daily DATA --dir daily",
    ],
    "match": [f"train match DATA --out MODEL {AS_OF}", "score MODEL DATA --out out.csv", "evaluate MODEL DATA"],
}


def run_all(task, data):
    shutil.rmtree("daily", ignore_errors=True)
    with data.open() as file:
        words = {"DATA": data, "MODEL": f"{task}.propense", "USER": file.readlines(200)[1].partition(",")[0]}
    return [measure(*(words.get(word, word) for word in command.split())) for command in COMMANDS[task]]


def request_milliseconds(task, data):
    """One user's rows, or one impression, through the call that the server makes."""
    import polars as pl

    import propense

    logging.getLogger("propense").setLevel(logging.ERROR)
    live, table = propense.load(f"{task}.propense").live(), pl.read_csv(data, n_rows=500_000)
    users = table["user_id"].unique(maintain_order=True)[:50]
    requests = [table.filter(user_id=user).head(1 if task == "clicks" else 1000).to_dicts() for user in users]

    as_of = str(table["timestamp"].max())[:10] if task == "activity" else None

    def seconds(rows):
        started = time.perf_counter()
        live.score(rows, as_of=as_of)
        return time.perf_counter() - started

    return 1000 * statistics.median(map(seconds, requests))


def main(folder, tasks):
    os.chdir(folder)
    print("| Command | Small, compiling | Small | Plain |\n|---|---|---|---|")
    for task in tasks:
        shutil.rmtree("kernels", ignore_errors=True)
        os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
        small, plain = (made(folder, task, name) for name in ("small.csv", "plain.csv"))
        for command, cold, warm, large in zip(
            COMMANDS[task], *(run_all(task, own) for own in (small, small, plain)), strict=True
        ):
            print(
                f"| `{command}` | {cold[0]:.1f} s | {warm[0]:.1f} s | {large[0]:.1f} s, {large[1]:.1f} GB |", flush=True
            )
    del os.environ["NUMBA_CACHE_DIR"]
    for task in tasks:
        print(f"A request for {task}: {request_milliseconds(task, made(folder, task, 'plain.csv')):.1f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or list(COMMANDS))
