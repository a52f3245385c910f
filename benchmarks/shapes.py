"""The commands on inputs of awkward shapes. Usage: python benchmarks/shapes.py SCRATCH_FOLDER [TASK/SHAPE ...]."""

import sys
from fnmatch import fnmatch
from pathlib import Path

from scale import in_another_process, measure


def write(task, name, path):
    from shaped_inputs import SHAPES

    SHAPES[task][name](path)


def made(folder, task, name):
    if not (path := folder / f"{task}-{name}").exists():
        in_another_process(write, task, name, path)
    return path


def main(folder, patterns):
    from shaped_inputs import SHAPES

    print("| Task | Input | MB | `train` | `score` |\n|---|---|---|---|---|")
    for task, shapes in SHAPES.items():
        for name in shapes:
            if not any(fnmatch(f"{task}/{name}", pattern) for pattern in patterns):
                continue
            data, model = made(folder, task, name), folder / f"{task}-{name}.propense"
            size = sum(path.stat().st_size for path in (data.iterdir() if data.is_dir() else [data]))
            runs = (
                measure("train", task, data, "--out", model),
                measure("score", model, data, "--out", folder / "out.csv"),
            )
            figures = " | ".join(f"{seconds:.1f} s, {gigabytes:.1f} GB" for seconds, gigabytes in runs)
            print(f"| {task} | {name} | {size / 1e6:,.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["*"])
