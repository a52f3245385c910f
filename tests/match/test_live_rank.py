"""A live match model returns every candidate."""

import asyncio

import httpx
import numpy as np
import polars as pl
import pytest

import propense
from propense.serve.app import create_app
from propense.serve.bodies import Answer
from propense.serve.reloader import ModelReloader

USER = {"user_id": 7}
PAST = [{"item_id": 1, "quantity": 1}, {"item_id": 2, "quantity": 1}, {"item_id": 3, "quantity": -1}]


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"user_id": rng.integers(60, size=600), "item_id": rng.integers(40, size=600), "quantity": 1})
    return propense.train_match(log, model="neighbours")


def candidates(*items):
    return [{"item_id": item} for item in items]


def test_seen_items_are_scored_and_the_unscorable_come_last(model):
    live = model.live()
    rows = live.rank(USER, candidates(999, 3, 1, 5, 6, 5), rows=PAST)
    expected = model.score(pl.DataFrame([USER | row for row in PAST]), allow=[1, 5, 6], keep_seen=True)
    assert rows[:3] == expected.to_dicts()
    assert rows[3:] == [USER | {"item_id": item, "rank": rank, "score": None} for rank, item in ((4, 999), (5, 3))]
    assert live.rank(USER, candidates(999, 3, 1, 5, 6), rows=PAST, top=4) == rows[:4]
    assert not {1, 2, 3} & {row["item_id"] for row in live.rank(USER, [], rows=PAST)}


@pytest.mark.parametrize("items", [("new", "newer"), (3,), (None,)])
def test_a_request_without_a_scorable_candidate_is_answered(model, items):
    rows = model.live().rank(USER, candidates(*items), rows=PAST)
    assert [(row["item_id"], row["score"]) for row in rows] == [(item, None) for item in items]


def test_the_server_sends_null_and_keeps_it_out_of_its_metrics(model, tmp_path):
    model.save(tmp_path / "m.propense")
    transport = httpx.ASGITransport(create_app(ModelReloader(tmp_path / "m.propense", None, None)))

    async def ask():
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            body = {"user": USER, "candidates": candidates(999, 5), "rows": PAST}
            return await client.post("/rank", json=body), await client.get("/metrics")

    ranked, metrics = asyncio.run(ask())
    assert [row["score"] is None for row in Answer.model_validate_json(ranked.content).rows] == [False, True]
    assert "propense_score_count 1.0" in metrics.text
