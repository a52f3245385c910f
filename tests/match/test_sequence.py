import numpy as np
import polars as pl
import pytest

import propense
from propense.match.data.histories import UserHistories
from propense.match.sources.sequence import fit, gru

WIDTH = 8
LENGTHS = np.array([2, 5, 1, 5, 3])
FIRSTS = np.cumsum(LENGTHS + 1) - LENGTHS - 1


@pytest.fixture
def weights():
    start = fit.initial_weights(7, WIDTH, np.random.default_rng(0))
    return gru.Weights._make(3 * table.astype(np.float64) for table in start)


@pytest.fixture
def items():
    return np.random.default_rng(1).integers(7, size=(LENGTHS + 1).sum())


def plain_query(weights, items):
    def norm(x):
        return x / np.sqrt(np.mean(x**2) + 1e-6)

    state = np.zeros(WIDTH)
    for item in items:
        a = np.split(np.append(norm(weights.items[item]), 1) @ weights.input, 3)
        c = np.split(state @ weights.recurrent, 3)
        reset, keep = (1 / (1 + np.exp(-a[gate] - c[gate])) for gate in (0, 1))
        state = (1 - keep) * np.tanh(a[2] + reset * c[2]) + keep * state
    return np.append(norm(state), 1) @ weights.output


def test_packed_sequences_equal_the_formula_one_by_one(weights, items):
    expected = [plain_query(weights, items[first : first + n]) for first, n in zip(FIRSTS, LENGTHS, strict=True)]
    assert gru.queries(weights, items, gru.Packing.of(FIRSTS, LENGTHS)) == pytest.approx(np.array(expected))


def test_the_gradient_equals_finite_differences(weights, items):
    rng = np.random.default_rng(2)
    entries, step_starts, _ = gru.Packing.of(FIRSTS, LENGTHS)
    masks = rng.integers(0, 3, (2, len(entries), WIDTH)).astype(float)
    batch = gru.Batch(items[entries], items[entries + 1], step_starts, np.array([0, 3, 3, 6]), *masks)
    chances = rng.dirichlet(np.ones(7))
    _, rows, gradient = gru.loss_and_gradient(weights, batch, chances)
    of_items = np.zeros_like(weights.items)
    np.add.at(of_items, rows, gradient.items)

    for table, analytic in zip(weights, gradient._replace(items=of_items), strict=True):
        numeric = np.empty_like(table)
        for index in np.ndindex(table.shape):
            losses = []
            for change in 1e-6, -1e-6:
                table[index] += change
                losses.append(gru.loss_and_gradient(weights, batch, chances)[0])
                table[index] -= change
            numeric[index] = (losses[0] - losses[1]) / 2e-6
        assert analytic == pytest.approx(numeric, rel=1e-4, abs=1e-5)


def test_an_epoch_has_every_pair_of_a_user_once_and_none_between_users():
    lengths = np.array([0, 1, 2, 33, 34, 100, 0])
    user = np.repeat(np.arange(len(lengths)), lengths)
    histories = UserHistories.of(user, np.arange(len(user)), np.arange(len(user)), len(lengths), np.arange(3))
    for seed in range(20):
        entries = gru.Packing.of(*fit._shuffled_windows(histories, np.random.default_rng(seed))).entries
        assert sorted(entries) == np.flatnonzero(np.diff(user) == 0).tolist()


def test_it_learns_a_rule_of_two_items_alike_on_any_number_of_threads():
    # Each user walks a ring with a stride of their own, which only the last two items together tell.
    rng = np.random.default_rng(0)
    walks = (rng.integers(60, size=(3000, 1)) + rng.choice([1, 7, 11, 13], (3000, 1)) * np.arange(6)) % 60
    log = pl.DataFrame({"user_id": np.arange(3000).repeat(5), "item_id": walks[:, :5].ravel()})
    log = log.with_columns(timestamp=pl.datetime(2026, 1, 1) + pl.duration(days=pl.int_range(pl.len()) % 5))
    one, two = (propense.train_match(log, model="sequence", next=1, threads=n).score(log, top=1) for n in (1, 2))
    assert one.equals(two)
    assert np.mean(one["item_id"].to_numpy() == walks[:, 5]) > 0.9
