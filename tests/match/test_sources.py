"""The registry of candidate sources, and how parameters reach them."""

import json
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl
import pytest

import propense
from propense import InputError
from propense.core.arrays import Floats
from propense.learners.params import Params
from propense.match.sources.base import InnerProductSource
from propense.match.sources.registry import SOURCES
from propense.match.train import split_parameters
from propense.training.config import LearnerConfig


@dataclass(frozen=True)
class RarityParams(Params):
    exponent: float = 1.0


@dataclass(frozen=True)
class RaritySource(InnerProductSource):
    """Lists the items with the fewest users, which no other source does."""

    KIND: ClassVar[str] = "rare"
    Params: ClassVar[type] = RarityParams

    rarity: Floats

    @classmethod
    def fit(cls, users, items, params, seed, executor):
        counts = np.bincount(users.histories.items, minlength=items.rows.n_rows)
        return cls(rarity=((1.0 + counts[:, None]) ** -params.exponent).astype(np.float32))

    @property
    def n_items(self):
        return len(self.rarity)

    def user_vectors(self, users):
        return np.ones((len(users), 1), np.float32)

    def item_vectors(self, items):
        return items.padded(self.rarity)

    def features(self, users, candidates):
        return {"raw": self.rarity[candidates.columns, 0]}


@pytest.mark.parametrize("model", ["rare", "auto"])
def test_a_new_source_works_alone_and_in_fusion(run, interactions, monkeypatch, model):
    monkeypatch.setitem(SOURCES, RaritySource.KIND, RaritySource)
    interactions.write_csv("log.csv")
    trained = run("train", "match", "log.csv", "--model", model, "--set", "exponent=2", "--out", "m")
    assert trained.code == 0, trained.err

    alone = ("--source", "rare") if model == "auto" else ()
    lists = pl.read_csv(run("score", "m", "log.csv", "--top", 1, "--keep-seen", *alone).out.encode())
    fewest_users = interactions.group_by("item_id").agg(pl.col("user_id").n_unique())["user_id"].min()
    assert lists["score"].to_list() == pytest.approx([(1 + fewest_users) ** -2] * interactions["user_id"].n_unique())

    loaded = propense.load("m")
    assert "rare" in loaded.test.table["source"]
    if model == "auto":
        assert "rare" in json.dumps(loaded.tables["importance"].rows())
        assert run("score", "m", "log.csv", "--top", 2).out.count("\n") == 1 + 2 * lists.height


def test_a_bare_name_reaches_the_source_and_a_prefixed_one_the_ranker():
    parameters = {"n_factors": 8, "ranker.n_factors": 4, "n_regions": 16, "factor_l2": 0.5}
    sources, ranker = split_parameters("fused", LearnerConfig(model="fm", parameters=parameters))
    assert (sources["als"].n_factors, sources["mlr"].n_regions) == (8, 16)
    assert ranker.parameters == {"n_factors": 4, "factor_l2": 0.5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "als", "set": {"n_regions": 4}}, "n_regions is not a parameter.*n_factors"),
        ({"model": "als", "set": {"ranker.n_factors": 4}}, "no ranker"),
        ({"model": "popular", "set": {"max_trees": 4}}, "max_trees is not a parameter"),
        ({"set": {"n_layers": 4}}, "n_layers.*n_regions, n_factors"),
        ({"ranker": "lr", "set": {"ranker.n_factors": 4}}, "n_factors"),
        ({"set": {"n_factors": 0}}, "n_factors takes a whole number from 1 up to 256"),
        ({"set": {"n_regions": 2.5}}, "n_regions takes a whole number"),
    ],
)
def test_a_parameter_that_nothing_in_use_takes_is_refused(interactions, options, message):
    with pytest.raises(InputError, match=message):
        propense.train_match(interactions[:500], **options)
