"""Training on 5M and 50M rows of 24 fields. Usage: python benchmarks/clicks_scale.py SCRATCH_FOLDER."""

import sys
from pathlib import Path

import polars as pl
from peer_sparse import simulate
from scale import in_another_process, measure

PART_ROWS = 2_500_000
N_PARTS = 20


def write_parts(folder):
    """Twenty files. The first two are simulated, and the others repeat those with the IDs of one field shuffled."""
    ids, y = simulate(2 * PART_ROWS)
    table = pl.DataFrame(ids, schema=[f"c{field}" for field in range(24)]).with_columns(label=y)
    for at in range(N_PARTS):
        part = table.slice(at % 2 * PART_ROWS, PART_ROWS)
        (part.with_columns(pl.col("c23").shuffle(at)) if at > 1 else part).write_csv(folder / f"part-{at:02}.csv")


def main(folder):
    if not (folder / f"part-{N_PARTS - 1}.csv").exists():
        in_another_process(write_parts, folder)
    print("| Model | Solver | Rows | Seconds | Peak memory |\n|---|---|---|---|---|")
    for model, solver in ("auto", "auto"), ("mlr", "online"), ("auto", "online"):
        options = "--model", model, "--set", f"solver={solver}", "--out", folder / "scale.propense"
        # The first round compiles, and is not reported.
        for millions, files in (0, "part-00.csv"), (5, "part-0[01].csv"), (50, "part-*.csv"):
            seconds, gigabytes = measure("train", "clicks", folder / files, *options)
            if millions:
                print(f"| {model} | {solver} | {millions}M | {seconds:.1f} | {gigabytes:.1f} GB |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
