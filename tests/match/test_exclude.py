"""Pairs that are never offered."""

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster
from polars.testing import assert_frame_equal

import propense

KEYS = ["user_id", "item_id"]


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    return pl.DataFrame({"user_id": rng.integers(17800, 17860, 600), "item_id": rng.integers(40, size=600)})


@pytest.fixture(scope="module")
def model(log):
    return propense.train_match(log, model="neighbours")


@pytest.mark.parametrize("keep_seen", [False, True])
def test_excluded_pairs_give_way_to_the_next_best(log, model, keep_seen):
    plain = model.score(log, top=5, keep_seen=keep_seen)
    unknown = pl.DataFrame({"user_id": [1, 17850, None], "item_id": [3, 999, 4]})
    pairs = pl.concat([plain.filter(pl.col("rank") <= 2).select(KEYS), unknown]).cast(pl.Float64)
    lists = model.score(log, top=3, keep_seen=keep_seen, exclude=pairs.rename({"user_id": "Customer ID"}))
    assert_frame_equal(lists.drop("rank"), plain.filter(pl.col("rank") > 2).drop("rank"))
    assert_frame_equal(model.score(log, top=5, keep_seen=keep_seen, exclude=pairs.clear()), plain)


def test_exclusions_hold_beside_rejections(log, model):
    first, second, third = model.score(log, top=3).filter(user_id=17850)["item_id"]
    returned = pl.DataFrame({"user_id": [17850], "item_id": [first], "quantity": [-1]})
    rows = pl.concat([log.with_columns(quantity=pl.lit(1, pl.Int64)), returned])
    exclude = pl.DataFrame({"user_id": [17850], "item_id": [second]})
    assert model.score(rows, top=1, quantity="quantity", exclude=exclude).filter(user_id=17850)["item_id"][0] == third


def test_exclusions_hold_on_a_cluster(log, model):
    pairs = model.score(log, top=2).select(KEYS)
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        lists = model.score(log, top=3, exclude=pairs, cluster=client)
    assert_frame_equal(lists, model.score(log, top=3, exclude=pairs), check_row_order=False)


def test_the_file_is_an_input_and_needs_both_columns(run, log, model):
    log.write_csv("log.csv")
    log.head(3).write_csv("never.csv")
    log.select("item_id").write_csv("items.csv")
    model.save("m.propense")
    assert run("score", "m.propense", "log.csv", "--exclude", "never.csv", "--out", "lists.csv").code == 0
    assert run("score", "m.propense", "log.csv", "--exclude", "never.csv", "--out", "never.csv").code == 2
    assert pl.read_csv("never.csv").height == 3
    assert "needs a column 'user_id'" in run("score", "m.propense", "log.csv", "--exclude", "items.csv").err
