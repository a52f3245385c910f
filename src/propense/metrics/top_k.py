"""Metrics of ranked lists: recall, NDCG and coverage at K."""

import numpy as np

from propense.core.arrays import Bools, Floats, Ints


def recalls_and_ndcgs(users: Ints, positions: Ints, n_relevant: Ints, k: int) -> tuple[Floats, Floats]:
    """Return each user's recall and NDCG at `k`, with binary relevance.

    Args:
        users: The user of each hit, which is a relevant item in a list.
        positions: The position of each hit in its list, from 0.
        n_relevant: Each user's number of relevant items, ``(n_users,)``.
        k: The length at which the lists are cut.
    """
    discounts = 1 / np.log2(np.arange(k) + 2)
    in_top_k = positions < k
    hits = np.bincount(users[in_top_k], minlength=len(n_relevant))
    dcg = np.bincount(users[in_top_k], discounts[positions[in_top_k]], minlength=len(n_relevant))
    ideal_dcg = discounts.cumsum()[np.minimum(n_relevant, k) - 1]
    return hits / n_relevant, dcg / ideal_dcg


def coverage(items: Ints, positions: Ints, allowed: Bools, k: int) -> float:
    """Return the share of the `allowed` items that is in anybody's top `k`, given each listed item's position."""
    return len(np.unique(items[positions < k])) / int(allowed.sum())
