"""MLR's regions in words, held against the rows that they describe."""

import datetime as dt
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import propense
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.encoding.raw import RawFeatures, to_cells
from propense.learners.dataset import Dataset
from propense.learners.mlr.kernels import Head, Steps
from propense.learners.mlr.model import MLRModel
from propense.training import insights

N_ROWS = 8000
HOSTILE = "<img src=x>\x1b[2J" + "long" * 30
ROW = np.arange(N_ROWS)
IS_IN = np.random.default_rng(0).random(N_ROWS) < 0.4
NOISE = np.random.default_rng(1).integers(4, size=N_ROWS)
MONDAY = dt.datetime(2026, 8, 3)


def times(days, hours):
    return [MONDAY + dt.timedelta(int(day), hours=int(hour)) for day, hour in zip(days, hours, strict=True)]


def table_with(marker):
    """Cars are clicked in the rows `IS_IN`, and books in the others."""
    rng = np.random.default_rng(2)
    category = rng.choice(["books", "cars", "food", "home"], N_ROWS)
    taste = np.where(IS_IN, 2, -2) * ((category == "cars") * 1.0 - (category == "books"))
    click = rng.random(N_ROWS) < 1 / (1 + np.exp(1 - taste - IS_IN))
    return pl.DataFrame({"marker": marker, "category": category, "click": click.astype(int)})


def train(table, solver="lbfgs", **options):
    # From one start, the batch solver may stop before its two regions have parted.
    own = {"hash_bits": 12} if solver == "online" else {"crosses": 0, "n_starts": 3}
    settings = {"n_regions": 2, "solver": solver, **own}
    return propense.train_clicks(table, model="mlr", user_features="marker", set=settings, **options)


def region_shares(model, table):
    encoder, (mlr,) = model.fitted.encoder, model.fitted.ensemble.members
    cells = to_cells(table, encoder.fields, table.get_column, lambda name: table[name].dt.epoch("s") // 60)
    raw = RawFeatures(cells, (), np.empty((table.height, 0), np.int64))
    return mlr.region_shares(encoder.encode(raw, dense=False, sparse=True).design, Executor(1))


def region_of_marked_rows(model):
    return model.tables["regions"].sort("rate").row(-1, named=True)


@pytest.mark.parametrize("solver", ["lbfgs", "online"])
@pytest.mark.parametrize(
    ("marker", "words"),
    [
        (np.where(IS_IN, "18-24", np.array(["a", "b", "c", "d"])[NOISE]), "marker is 18-24"),
        (np.where(IS_IN, "TRUE", "False"), "marker is true"),
        (np.where(IS_IN, 50.5, 40 - 9.5 * NOISE), "marker over 40"),
        (
            [f"{'games' if is_in else 'news'}|x{noise}" for is_in, noise in zip(IS_IN, NOISE, strict=True)],
            "marker has games",
        ),
        (
            [f"{'games' if is_in else 'news'}:2|x{noise}:1" for is_in, noise in zip(IS_IN, NOISE, strict=True)],
            "marker has games",
        ),
        (times(ROW * 0, (np.where(IS_IN, 23, 9) + NOISE % 2) % 24), "the time of marker is 23:00 to 00:59"),
        (times(np.where(IS_IN, 5, NOISE), ROW * 0), "the weekday of marker is Saturday"),
    ],
    ids=["id", "flag", "number", "list", "counts", "hour", "weekday"],
)
def test_a_region_is_described_by_the_values_of_its_rows(marker, words, solver):
    table = table_with(marker).with_columns(timestamp=pl.Series(times(ROW // 600, ROW * 0)))
    model = train(table, solver, time="timestamp")
    region = region_of_marked_rows(model)
    found = re.match(rf"{words} \((\d+)% against (\d+)%\)", region["typical"])
    assert found, region["typical"]
    there, overall = (int(percent) / 100 for percent in found.groups())
    shares = max(region_shares(model, table).T, key=lambda shares: np.average(IS_IN, weights=shares))
    # The report's figures come from as few as 2,000 of the rows.
    assert (there, overall, region["share"], region["rate"]) == pytest.approx(
        (np.average(IS_IN, weights=shares), IS_IN.mean(), shares.mean(), np.average(table["click"], weights=shares)),
        abs=0.03,
    )
    assert {"category is cars (more)", "category is books (less)"} <= set(region["effects"].split("; "))
    assert "category is cars (less)" in model.tables["regions"].sort("rate")["effects"][0]
    assert region["typical"] in model.summary()


def test_shares_and_rates_are_weighted():
    table = table_with(np.where(IS_IN, "in", "out")).with_columns(weight=1 + 2 * pl.col("click"))
    regions = train(table, weight="weight").tables["regions"]
    overall = np.average(table["click"], weights=table["weight"])
    assert (regions["share"] * regions["rate"]).sum() == pytest.approx(overall, abs=0.01)


def test_a_side_tables_column_is_named_without_values():
    table = table_with(np.where(IS_IN, "in", "out")).with_columns(user_id=pl.Series(ROW // 20 * 2 + IS_IN))
    users = table.select("user_id", "marker").unique(maintain_order=True)
    model = train(table.drop("marker"), users=users, user="user_id")
    assert region_of_marked_rows(model)["typical"].startswith("set apart by marker")


def test_a_value_is_cut_and_stays_text(tmp_path):
    model = train(table_with(np.where(IS_IN, HOSTILE, "plain")))
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text().partition('id="regions"')[2].partition("</section>")[0]
    assert f"marker is &lt;img src=x&gt; [2J{'long' * 6}… (" in page
    assert "\x1b" not in model.summary()


def test_collapsed_regions_are_counted_and_a_repeats_rows_go_to_the_region_that_it_repeats():
    # Region 0 is empty, 1 and 2 have one expert and the rows of the first two features, and 3 has the others.
    weights = np.zeros((5, 8), np.float32)
    weights[0, 4:] = 3, 1, 1, 2
    weights[2:, 1:4] = 30 * np.eye(3)
    model = MLRModel.of_weights(Head(4, False, False), weights, np.ones(5), Steps(0.1, 1, 0, 0))
    design = DesignMatrix(CsrMatrix.from_fields(np.array([[0], [1], [2], [2]], np.int32)), 3)
    rows = Dataset(sparse=design, y=np.array([1.0, 0, 1, 0]), weights=np.array([1.0, 5, 1, 1]))
    ensemble = SimpleNamespace(active=[(model, 1.0)])
    table = insights.regions(ensemble, rows, lambda _, regions, __: {"first": regions}, Executor(1))["regions"]
    assert table.select("share", "rate").to_numpy() == pytest.approx(np.array([[0.75, 1 / 6], [0.25, 0.5]]))
    assert table.select("first", "collapsed").rows() == [(1, 2), (3, 2)]
    # An expert that differs only in a late feature is no repeat.
    table = np.zeros((10_000, 9), np.float32)
    table[-1, 5] = 1
    assert replace(model, table=table).collapsed_regions(np.full(4, 0.25)) == 0


def test_the_regions_of_a_model_of_format_1_are_shown(tmp_path):
    model = propense.load(Path(__file__).parents[1] / "fixtures" / "format-1" / "clicks-mlr.propense")
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text().partition('id="regions"')[2].partition("</section>")[0]
    assert page.count("<tr>") == model.tables["regions"].height + 1
    assert "What moves" not in page
    assert "largest regions" in model.summary()
