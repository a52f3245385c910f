"""Training the MLR matcher: from a point in a user's past to the items that follow, against sampled negatives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor, one_blas_thread
from propense.core.simd import lanes
from propense.core.sparse import CsrMatrix, aligned_zeros
from propense.learners.mlr.kernels import Head, Steps, learn_lists
from propense.match.histories import UserHistories
from propense.match.sources.mlr import Matcher, expert_rows, gate_rows

_POSITIVES, _NEGATIVES = 4, 28
_PAST, _FUTURE = 50, 50
"""A list's user is so many items before its point, and its positives are drawn from so many from there on."""
_LISTS = 10_000, 1_500_000
"""One list an entry, within these bounds."""
_CHUNK_LISTS = 10_000
_ODDS = 16.0
"""Negatives are weighted so that an item's odds are so many times its share of the contacts."""
_WITHOUT_IDS = 0.2
"""The share of lists in which items have only their attributes; and likewise users."""
_STEPS, _SOFTNESS = Steps(0.4, 0.1, 0.0, 0.0), 1.0
_GATE_START, _EXPERT_START, _START_RANK = 3.0, 4.0, 48


class AttributeMatrix(NamedTuple):
    """The attributes of users or of items, as sparse rows."""

    rows: CsrMatrix
    n_features: int


def fit_matcher(
    pasts: UserHistories, users: AttributeMatrix, items: AttributeMatrix, n_regions: int, seed: int
) -> Matcher:
    """Regions start as clusters of the items. From a random start, a few would take every user."""
    n_items, rng = items.rows.n_rows, np.random.default_rng(seed)
    counts = np.bincount(pasts.items, minlength=n_items)
    gates, experts = (aligned_zeros(n_items + 1 + own.n_features, n_regions // 8 * 8 + 8) for own in (users, items))
    leans = _leans(pasts, counts, n_regions, rng)
    odds = _ODDS * np.append(counts + 1e-3, counts[counts > 0].mean()) / counts.sum()
    gates[:n_items, :n_regions] = _GATE_START * leans
    experts[: n_items + 1, :n_regions] = np.log(odds)[:, None]
    leans *= _EXPERT_START
    experts[:n_items, :n_regions] += leans - np.log(np.exp(leans).mean(axis=1, keepdims=True))

    both_ways = CsrMatrix.stacked(
        [expert_rows(items.rows, np.full(n_items, known), n_items) for known in (True, False)]
    )
    y = np.repeat(np.array([1, 0], np.float32), [_POSITIVES, _NEGATIVES])
    head, room = Head(n_regions, cascade=False, bias=False), np.zeros((2, 2, 2 * n_regions), np.float32)

    def learn(lists: tuple[CsrMatrix, Ints, Floats]) -> None:
        rows, shown, weights = lists
        learn_lists(
            rows, both_ways, shown, y, weights, gates, experts, head, lanes(n_regions), _STEPS, _SOFTNESS, *room
        )

    # On a thread of its own, so that the next lists are drawn meanwhile.
    list(Executor(1).stream(learn, _lists(pasts, users, items, counts, rng)))
    return Matcher(gates[:, :n_regions].copy(), experts[:, :n_regions].copy(), n_items)


def _lists(
    pasts: UserHistories, users: AttributeMatrix, items: AttributeMatrix, counts: Ints, rng: np.random.Generator
) -> Iterator[tuple[CsrMatrix, Ints, Floats]]:
    """Gate rows, the items shown to each, and their weights. A past has each item once, so never a later positive."""
    n_items, n_lists = len(counts), int(np.clip(len(pasts.items), *_LISTS))
    points = _drawn(pasts.lengths[pasts.users] ** -0.25 * 2**pasts.moments, n_lists, rng)
    chances = counts**0.75 / np.sum(counts**0.75)
    negatives = _drawn(chances, min(n_lists * _NEGATIVES, 1 << 22), rng)
    item_weights = (_POSITIVES / (_ODDS * _NEGATIVES * chances.clip(1e-12))).astype(np.float32)
    for own in np.array_split(points, -(-n_lists // _CHUNK_LISTS)):
        user, past = pasts.users[own], pasts.before(own, _PAST)
        ahead = np.minimum(pasts.starts[user + 1] - own, _FUTURE)[:, None]
        positives = pasts.items[own[:, None] + rng.integers(ahead, size=(len(own), _POSITIVES))]
        shown = np.hstack([positives, rng.choice(negatives, (len(own), _NEGATIVES))]).astype(np.int32)
        weights = item_weights[shown]
        weights[:, :_POSITIVES] = 1
        if items.n_features:
            shown[rng.random(len(own)) < _WITHOUT_IDS] += n_items
        if users.n_features:
            past = past.where((rng.random(len(own)) >= _WITHOUT_IDS)[past.users])
        yield gate_rows(past, users.rows.take(user), n_items), shown, weights


def _drawn(weights: Floats | Ints, size: int, rng: np.random.Generator) -> Ints:
    """By systematic sampling, in a random order."""
    ends = np.cumsum(weights, dtype=np.float64)
    return rng.permutation(np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size))


def _leans(pasts: UserHistories, counts: Ints, n_regions: int, rng: np.random.Generator) -> Floats:
    """How much nearer each item is to each cluster than to the others: spherical k-means on a truncated SVD."""
    from sklearn.utils.extmath import randomized_svd

    values = ((pasts.lengths[pasts.users] + 5.0) * (counts[pasts.items] + 10.0)) ** -0.5
    with one_blas_thread():
        seed = rng.integers(2**31)
        _, sizes, axes = randomized_svd(pasts.matrix(values, len(counts)), _START_RANK + 1, n_iter=2, random_state=seed)
        places = _unit((axes.T * sizes)[:, 1:])  # The first axis is popularity.
        sample = places[_drawn(counts, 20_000, rng)]
        centres = sample[:n_regions]
        for _ in range(8):
            centres = _unit(np.eye(n_regions, dtype=np.float32)[(sample @ centres.T).argmax(axis=1)].T @ sample)
        nearness = places @ centres.T + rng.normal(0, 0.01, n_regions).astype(np.float32)
    return (nearness - nearness.mean(axis=1, keepdims=True)) * (counts / (counts + 5))[:, None]  # type: ignore[no-any-return]


def _unit(rows: Floats) -> Floats:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)  # type: ignore[no-any-return]
