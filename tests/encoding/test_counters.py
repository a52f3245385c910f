from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from propense.core.executor import Executor
from propense.encoding.counters import Occurrences
from propense.encoding.counting import FOLDS, Counting, Labels
from propense.encoding.crosses import NO_CROSSES, choose_crosses, with_user_crosses
from propense.encoding.encoder import Encoder
from propense.encoding.fields import Field
from propense.encoding.fitting import EncoderFit
from propense.encoding.raw import RawFeatures, fingerprints_of, to_cells

DAY = 1440
N_ROWS = 400
FIELDS = Field("a", "id"), Field("b", "list"), Field("c", "number")


def labels_with(y, parts):
    return Labels(y=y.astype(float), weights=np.ones(len(y)), groups=np.arange(len(y)), parts=parts)


def fingerprinted(columns):
    return np.column_stack([fingerprints_of(pl.Series(ids), Field(str(at), "id")) for at, ids in enumerate(columns)])


def training_inputs(table, labels, period, cuts):
    """Every dense and sparse feature of the training rows, which come in blocks that end at `cuts`."""
    raw = RawFeatures(to_cells(table, FIELDS, table.get_column, table.get_column), (), np.empty((N_ROWS, 0), int))
    start = replace(Encoder.hashing(FIELDS, raw, 0), crosses=((0, 1),), n_sparse_crosses=1, sparse_target_encoding=True)
    blocks = [(raw.take(rows), labels.take(rows)) for rows in np.split(np.arange(N_ROWS), cuts)]
    counted = [(rows, known.y, known.weights) for rows, known in blocks]
    fit = EncoderFit(start, counted, period=period, dense=True, sparse=True)
    encoded = [fit.encode(*block) for block in blocks]
    features = np.arange(fit.encoder.n_features)
    return np.hstack([np.vstack([both.x, both.design.dense_columns(features)]) for both in encoded])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("period", [None, DAY], ids=["folds", "times"])
def test_no_input_depends_on_its_own_label_or_on_a_later_one(period, seed):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {"a": rng.integers(30, size=N_ROWS), "b": rng.choice(["x|y", "y|z", "z"], N_ROWS), "c": rng.random(N_ROWS)}
    )
    y = rng.integers(2, size=N_ROWS)
    parts = np.sort(rng.integers(FOLDS, size=N_ROWS)) * DAY if period else rng.integers(FOLDS, size=N_ROWS)
    cuts = np.sort(rng.choice(np.arange(1, N_ROWS), seed % 3, replace=False)) if period else []
    part = parts[rng.integers(N_ROWS // 2)]
    is_hidden = parts >= part if period else parts == part
    is_blind = parts <= part if period else parts == part

    before = training_inputs(table, labels_with(y, parts), period, cuts)
    after = training_inputs(table, labels_with(np.where(is_hidden, 1 - y, y), parts), period, cuts)
    assert np.array_equal(before[:, is_blind], after[:, is_blind])
    assert not np.array_equal(before[:, ~is_blind], after[:, ~is_blind])


def test_counters_with_times_equal_decayed_sums_of_earlier_days():
    rng = np.random.default_rng(0)
    ids, y, days = rng.integers(25, size=N_ROWS), rng.integers(2, size=N_ROWS), np.sort(rng.integers(8, size=N_ROWS))
    counting = Counting()
    numbers = counting.numbered(Occurrences(fingerprinted([ids])))
    counting.restart_in_time(DAY)
    statistics = counting.training_statistics(numbers, labels_with(y, days * DAY)).of_ids[:, 0]

    days_old = days[:, None] - 1 - days
    long, short = (np.where(days_old >= 0, 0.5 ** (days_old / half_life), 0) for half_life in (60, 2))
    rate = (long @ y + 0.5) / (long.sum(axis=1) + 1)
    for (rates, counts), decay in zip(statistics.reshape(2, 2, -1), (long, short), strict=True):
        same_id = decay * (ids[:, None] == ids)
        smoothed = (same_id @ y + 4 * rate) / (same_id.sum(axis=1) + 4)
        assert counts == pytest.approx(np.log1p(same_id.sum(axis=1)), abs=1e-5)
        assert rates == pytest.approx(np.log(smoothed / (1 - smoothed) * (1 - rate) / rate), abs=1e-5)


def crosses_of(columns, y, usable, max_crosses, *, for_trees):
    labels = labels_with(y, np.random.default_rng(1).integers(FOLDS, size=len(y)))
    return choose_crosses(fingerprinted(columns), usable, labels, None, max_crosses, Executor(1), for_trees=for_trees)


def test_a_planted_combination_is_found_and_noise_is_not():
    rng = np.random.default_rng(0)
    ids = rng.integers(12, size=(5, 20_000))
    y = rng.logistic(rng.normal(0, 1, (12, 12))[ids[1], ids[3]]) > 0
    assert crosses_of(ids, y, [0, 1, 2, 3, 4], 1, for_trees=False) == (((1, 3),), 1)
    assert crosses_of(ids, y, [0, 2, 4], 24, for_trees=True) == NO_CROSSES


def test_a_combination_that_matters_by_its_count_goes_to_the_trees():
    rng = np.random.default_rng(0)
    ids = rng.integers(150, size=(3, 20_000))
    _, pairs, sizes = np.unique(150 * ids[0] + ids[2], return_inverse=True, return_counts=True)
    y = rng.random(20_000) < np.where(sizes[pairs] > 1, 0.35, 0.25)
    assert crosses_of(ids, y, [0, 1, 2], 24, for_trees=True).columns == ((0, 2),)


def test_the_user_is_crossed_with_what_varies_among_their_rows():
    rng = np.random.default_rng(0)
    user = rng.integers(100, size=2000)
    ids = fingerprinted([rng.integers(500, size=2000), user, user % 3, rng.integers(4, size=2000)])
    assert with_user_crosses(NO_CROSSES, ids, 1, [0, 1, 2, 3], 12) == (((1, 3), (0, 1)), 0)
