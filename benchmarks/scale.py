"""Time and peak memory of the commands on 10M and 100M events. Usage: python benchmarks/scale.py SCRATCH_FOLDER."""

import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

from peer_snapshots import simulate


def measure(*words):
    """Return the seconds and peak resident gigabytes of one command."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "propense", *words]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def in_another_process(function, *arguments):
    """Make data apart, since a command's peak memory starts from that of the process that runs it."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


def main(folder):
    totals = []
    for users in 270_000, 270_000, 2_700_000:  # The first round compiles, and is not reported.
        log, model = folder / f"events-{users}.parquet", folder / "scale.propense"
        if not log.exists():
            in_another_process(simulate, log, users)
        train = measure("train", "activity", log, "--out", model)
        score = measure("score", model, log, "--out", folder / "scores.csv")
        if totals:
            print(
                f"{users:>9,} users: train {train[0]:.1f} s, {train[1]:.2f} GB; "
                f"score {score[0]:.1f} s, {score[1]:.2f} GB"
            )
        totals.append(train[0] + score[0])
    print(f"Ten times the events take {totals[2] / totals[1]:.1f} times as long.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
