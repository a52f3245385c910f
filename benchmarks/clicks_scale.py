"""The online solver on 5M and 50M rows of 24 fields. Usage: python benchmarks/clicks_scale.py SCRATCH_FOLDER."""

import sys
from pathlib import Path

import polars as pl
from peer_sparse import simulate
from scale import in_another_process, measure

PART_ROWS = 2_500_000


def write_parts(folder):
    """Two different parts. Links to them make the long log, whose memory and time do not depend on novelty."""
    ids, y = simulate(2 * PART_ROWS)
    table = pl.DataFrame(ids, schema=[f"c{field}" for field in range(24)]).with_columns(label=y)
    for at, part in enumerate(table.iter_slices(PART_ROWS)):
        part.write_csv(folder / f"part-{at}.csv")


def main(folder):
    if not (folder / "part-1.csv").exists():
        in_another_process(write_parts, folder)
    print("| Model | Rows | Seconds | Peak memory |\n|---|---|---|---|")
    for model in "mlr", "auto":
        for parts in 1, 2, 20:  # The first round compiles, and is not reported.
            log = folder / f"log-{parts}"
            log.mkdir(exist_ok=True)
            for at in range(parts):
                if not (link := log / f"{at:02}.csv").exists():
                    link.hardlink_to(folder / f"part-{at % 2}.csv")
            options = "--model", model, "--set", "solver=online", "--out", folder / "scale.propense"
            seconds, gigabytes = measure("train", "clicks", log, *options)
            if parts > 1:
                print(f"| {model} | {parts * PART_ROWS // 10**6}M | {seconds:.1f} | {gigabytes:.1f} GB |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
