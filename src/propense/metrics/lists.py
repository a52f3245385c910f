"""Measures of ranked lists: recall, NDCG and coverage at K."""

import numpy as np

from propense.core.arrays import Bools, Floats, Ints


def recalls_and_ndcgs(users: Ints, places: Ints, wanted: Ints, k: int) -> tuple[Floats, Floats]:
    """For each user, from the user and the place (from 0) of every hit, and how many items each `wanted`."""
    gains, within = 1 / np.log2(np.arange(k) + 2), places < k
    hits, dcg = (np.bincount(users[within], own, len(wanted)) for own in (None, gains[places[within]]))
    return hits / wanted, dcg / gains.cumsum()[np.minimum(wanted, k) - 1]


def coverage(items: Ints, places: Ints, allowed: Bools, k: int) -> float:
    """The share of the catalogue that stands in anybody's first `k`."""
    return len(np.unique(items[places < k])) / int(allowed.sum())
