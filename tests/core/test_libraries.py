"""What the package relies on in other libraries, where they do not promise it."""

import shutil
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import propense
from propense.core.hashing import stable_hash
from propense.io.shards import split_table
from propense.io.sources import open_table
from propense.learners.dataset import Dataset
from propense.learners.lightgbm_trees import grow_trees

PROBE = """
import numpy as np
from propense.core.compilation import kernel
from propense.core.simd import load, reduce_sum

@kernel
def summed(table, width):
    return reduce_sum(load(table, 0, 0, width))

print(summed(np.full((1, 2), 3.0), (0, 0)), len(summed.stats.cache_hits))
"""


def test_numbas_cache_is_used_until_an_intrinsic_changes_or_it_is_damaged(tmp_path):
    def run():
        return subprocess.check_output([sys.executable, "probe.py"], cwd=tmp_path, text=True).strip()

    source, caches = Path(propense.__file__).parent, shutil.ignore_patterns("__pycache__")
    simd = shutil.copytree(source, tmp_path / "propense", ignore=caches) / "core" / "simd.py"
    (tmp_path / "probe.py").write_text(PROBE)
    assert [run(), run()] == ["6.0 0", "6.0 1"]
    simd.write_text(simd.read_text().replace("fadd(a, b)", "fmul(a, b)"))
    assert run() == "9.0 0"
    next(tmp_path.glob("__pycache__/*.nbi")).write_bytes(b"")
    assert run() == "9.0 0"


def test_equal_text_has_equal_views_however_polars_made_it():
    words = pl.Series(["abcdefghijklmnopqrstuvwxyz"[:length] for length in range(27)])
    for made in (
        words[5:],
        words.str.head(3),
        words.str.slice(1, 12),
        (" " + words + " ").str.strip_chars(),
        words.cast(pl.Categorical).cast(pl.String),
        pl.Series(pa.array(words.to_list(), pa.string_view())[3:]),
    ):
        assert stable_hash(made).tolist() == [stable_hash(pl.Series([word]))[0] for word in made]


def test_the_pieces_of_a_query_without_an_order_hold_each_row_once():
    table = open_table(pl.LazyFrame({"row": np.arange(600_000)}).unique())
    rows = pl.concat(batch.frame for piece in split_table(table) for batch in piece.batches(["row"]))
    assert rows["row"].n_unique() == rows.height == 600_000


def test_lightgbms_dump_ends_at_the_best_iteration_and_predicts_alike(monkeypatch):
    rng, boosters, train = np.random.default_rng(0), [], lightgbm.train
    monkeypatch.setattr(
        lightgbm, "train", lambda *args, **kwargs: boosters.append(train(*args, **kwargs)) or boosters[0]
    )

    def rows():
        x = rng.integers(-2, 3, (4, 2000)).astype(np.float32)
        return Dataset(x, y=(x[0] + rng.normal(size=2000) > 0) * 1.0, weights=np.ones(2000)), np.zeros(2000)

    valid = rows()
    trees = grow_trees(rows(), valid, 500, {}, 0, 1)
    assert len(trees) == boosters[0].best_iteration < boosters[0].current_iteration()
    assert trees.log_odds(valid[0].x) == pytest.approx(boosters[0].predict(valid[0].x.T, raw_score=True), abs=1e-12)
