"""Each item's most similar items."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import propense


@pytest.fixture(scope="module")
def log():
    """Each user keeps to one of four groups of ten items."""
    rng = np.random.default_rng(0)
    user = rng.integers(200, size=1200)
    return pl.DataFrame({"user_id": user, "sku": user % 4 * 10 + rng.integers(10, size=1200)})


@pytest.mark.parametrize("source", ["neighbours", "graph", "als"])
def test_similar_items_are_of_the_same_group(log, source):
    settings = {"n_factors": 4} if source == "als" else None
    lists = propense.train_match(log, item="sku", model=source, set=settings).similar(top=3)
    assert lists.columns == ["sku", "similar_item", "rank", "score"]
    assert lists["sku"].to_list() == np.repeat(np.arange(40), 3).tolist()
    assert lists["rank"].to_list() == [1, 2, 3] * 40
    assert (lists["sku"] // 10 == lists["similar_item"] // 10).all()
    assert (lists["sku"] != lists["similar_item"]).all()
    assert lists.select((pl.col("score").diff().over("sku") <= 0).all()).item()


def test_the_command(run, log):
    model = propense.train_match(log, item="sku", model="neighbours")
    model.save("m.propense")
    lists = pl.read_csv(run("similar", "m.propense", "--top", 30).out.encode())
    assert_frame_equal(lists, model.similar(top=30))
    assert lists["rank"].max() == 9  # Unrelated items do not fill a list up.
    assert run("similar", "m.propense", "--out", "similar.csv").code == 0
    assert run("similar", "m.propense", "--out", "m.propense").code == 2
    assert "--top takes" in run("similar", "m.propense", "--top", 0).err

    propense.train_match(log, item="sku", model="popular").save("popular.propense")
    assert "--model neighbours" in run("similar", "popular.propense").err
    propense.train_clicks(propense.simulate_clicks(2000), model="lr").save("ctr.propense")
    assert "is for clicks" in run("similar", "ctr.propense").err
