import numpy as np
import polars as pl
import pytest

import propense


def test_scores_equal_the_papers_formula():
    # Sixteen groups give as many large singular values as the filter keeps on a log of this size.
    rng = np.random.default_rng(0)
    touched = rng.random((640, 96)) < np.where(np.arange(640)[:, None] % 16 == np.arange(96) % 16, 0.8, 0.01)
    user, item = np.nonzero(touched)
    log = pl.DataFrame({"user_id": user, "item_id": item})
    lists = propense.train_match(log, model="graph").score(log, top=10)

    degrees = touched.sum(axis=0)
    graph = touched / np.sqrt(touched.sum(axis=1, keepdims=True).clip(1) * degrees)
    vectors = np.linalg.svd(graph)[2][:16].T
    filters = graph.T @ graph + 0.3 * (vectors / np.sqrt(degrees)[:, None]) @ (vectors.T * np.sqrt(degrees))
    expected = touched / np.sqrt(touched.sum(axis=1, keepdims=True).clip(1)) @ filters
    assert lists["score"].to_numpy() == pytest.approx(expected[lists["user_id"], lists["item_id"]], abs=2e-3)
    best = lists.filter(rank=1)
    assert best["score"].to_numpy() == pytest.approx(
        np.where(touched, 0, expected).max(axis=1)[best["user_id"]], abs=2e-3
    )
