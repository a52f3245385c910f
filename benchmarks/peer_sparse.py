"""One training pass over sparse IDs in Vowpal Wabbit, xLearn and PyTorch, each at the best of a few learning rates."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import log_loss

TRAIN, TEST = slice(2_000_000), slice(2_000_000, None)
SIZES = [
    10,
    20,
    50,
    100,
    200,
    500,
    1000,
    2000,
    5000,
    10_000,
    20_000,
    50_000,
    100_000,
    200_000,
    500_000,
    1_000_000,
    30,
    40,
    7,
    24,
    300,
    3000,
    30_000,
    300_000,
]


def simulate(rows: int = 2_200_000, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """24 long-tailed ID fields as column numbers in one space, and labels from a four-region mixture."""
    rng = np.random.default_rng(seed)
    ids = np.stack([(size ** rng.random(rows)).astype(np.int32) - 1 for size in SIZES], axis=1)
    gate = sum(rng.normal(0, 1, (SIZES[f], 4)).astype("f")[ids[:, f]] for f in range(5))
    expert = sum(rng.normal(0, 0.35, (SIZES[f], 4)).astype("f")[ids[:, f]] for f in range(5, 24))
    gate = np.exp(gate) / np.exp(gate).sum(axis=1, keepdims=True)
    p = (gate / (1 + np.exp(1.5 - expert))).sum(axis=1)
    return (ids + np.cumsum([0, *SIZES[:-1]])).astype(np.int32), (rng.random(rows) < p).astype(np.int8)


def write(folder: Path, ids: np.ndarray, y: np.ndarray) -> None:
    """The same rows as train and test files in three formats."""
    fields = [f"c{f}" for f in range(ids.shape[1])]
    table = pl.DataFrame(ids, schema=fields).with_columns(label=y)
    lines = {
        "vw": [pl.format("{} |a", pl.col("label") * 2 - 1), *(pl.format("f{}", f) for f in fields)],
        "libsvm": [pl.col("label").cast(pl.String), *(pl.format("{}:1", f) for f in fields)],
    }
    for part, rows in {"train": table[TRAIN], "test": table[TEST]}.items():
        rows.write_csv(folder / f"{part}.csv")
        for suffix, words in lines.items():
            rows.select(pl.concat_str(words, separator=" ")).write_csv(
                folder / f"{part}.{suffix}", include_header=False, quote_style="never"
            )


def vw_from_text(folder: Path, y: np.ndarray, rate: float = 0.25) -> tuple[float, float]:
    import vowpalwabbit

    started = time.perf_counter()
    vowpalwabbit.Workspace(
        f"-d {folder}/train.vw -b 22 -l {rate} --loss_function logistic --quiet -f {folder}/model.vw"
    ).finish()
    seconds = time.perf_counter() - started
    vowpalwabbit.Workspace(f"-d {folder}/test.vw -t -i {folder}/model.vw --quiet -p {folder}/p.vw").finish()
    return seconds, log_loss(y[TEST], 1 / (1 + np.exp(-np.loadtxt(folder / "p.vw"))))


def xlearn_pass(folder: Path, y: np.ndarray, kind: str) -> tuple[float, float]:
    """Kind is 'linear' or 'fm' (16 factors): one in-memory pass on two threads, by its own clock."""
    rate = {"linear": 0.05, "fm": 0.5}[kind]
    script = (
        f"import xlearn; m = xlearn.create_{kind}(); m.setTrain('train.libsvm'); m.disableEarlyStop();"
        f"m.fit({{'task': 'binary', 'epoch': 1, 'k': 16, 'lr': {rate}, 'nthread': 2}}, 'model.xl');"
        "m.setTest('test.libsvm'); m.setSigmoid(); m.predict('model.xl', 'p.xl')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env={"USER": "bench", **os.environ},
        capture_output=True,
        text=True,
        check=True,
    )
    seconds = min(
        float(line.split()[-1]) for line in re.sub(r"\x1b\[[0-9;]*m", "", done.stdout).splitlines() if "%" in line
    )
    return seconds, log_loss(y[TEST], np.loadtxt(folder / "p.xl"))


def torch_mlr_pass(ids: np.ndarray, y: np.ndarray, rate: float = 0.05, regions: int = 12) -> tuple[float, float]:
    """One sparse embedding table and AdaGrad, on batches of 4,096."""
    import torch

    table = torch.nn.EmbeddingBag(sum(SIZES), 2 * regions, mode="sum", sparse=True)
    torch.nn.init.normal_(table.weight, 0, 0.01)
    optimiser = torch.optim.Adagrad(table.parameters(), rate)

    def predict(x):
        gate, expert = table(x).split(regions, dim=1)
        return (gate.softmax(1) * expert.sigmoid()).sum(1).clamp(1e-6, 1 - 1e-6)

    batches = zip(torch.tensor(ids[TRAIN]).long().split(4096), torch.tensor(y[TRAIN]).float().split(4096), strict=True)
    started = time.perf_counter()
    for x, label in batches:
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy(predict(x), label).backward()
        optimiser.step()
    return time.perf_counter() - started, log_loss(y[TEST], predict(torch.tensor(ids[TEST]).long()).detach().numpy())
