"""Exact top-K of inner products, by a blocked matrix product that never holds more than one block of scores."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import inlined, kernel
from propense.core.simd import Lanes, lanes, load, reduce_max, reduce_sum
from propense.core.sparse import CsrMatrix

_BLOCK_USERS = 256
_BLOCK_ITEMS = 256
"""A block of scores fits the processor's L2 cache."""
_SCAN_LANES = lanes(32)
"""So many scores are compared with a user's k-th best at once."""
_BOUND_SLACK = 1.0001
"""Rounding may put a product just above the bound that the norms give."""


@dataclass(frozen=True)
class TopKIndex:
    """The vectors of the items that may be listed, in order of falling norm."""

    vectors: Floats
    """Padded with zeros to a whole number of blocks."""
    norms: Floats
    items: Ints
    """The item at each position."""
    positions: Ints
    """The position of each item of the catalogue, or -1."""

    @classmethod
    def of(cls, vectors: Floats, allowed: Bools) -> "TopKIndex":
        """Index the `allowed` rows of `vectors`, which is ``(n_items, width)``."""
        items = np.flatnonzero(allowed).astype(np.int32)
        norms = np.linalg.norm(vectors[items], axis=1)
        order = np.argsort(-norms, kind="stable")
        items = items[order]
        positions = np.full(len(vectors), -1, np.int32)
        positions[items] = np.arange(len(items))
        padded = np.zeros((len(items) + -len(items) % _BLOCK_ITEMS, vectors.shape[1]), np.float32)
        padded[: len(items)] = vectors[items]
        return cls(vectors=padded, norms=norms[order].astype(np.float32), items=items, positions=positions)

    def top(self, users: Floats, k: int, exclude: CsrMatrix) -> Ints:
        """Return each user's `k` best items outside their row of `exclude`, in any order, with -1 in spare places."""
        best = np.full((len(users), k), -1, np.int32)
        positions = self.positions[exclude.columns]
        skipped = exclude._replace(columns=positions[np.lexsort((positions, exclude.entry_rows))])
        vectors = np.array(users, np.float32, order="C")
        user_norms = _BOUND_SLACK * np.linalg.norm(vectors, axis=1)
        _search(vectors, user_norms, self.vectors, self.norms, skipped, _SCAN_LANES, best)
        return np.append(self.items, np.int32(-1))[best]


def inner_products(users: Floats, items: Floats, candidates: CsrMatrix) -> Floats:
    """Return the inner product of each user and each of their candidates. Unlike BLAS, it rounds alike in any batch."""
    return _inner_products(np.ascontiguousarray(users, np.float32), items, candidates, lanes(items.shape[1]))


@kernel
def _inner_products(users: Floats, items: Floats, candidates: CsrMatrix, width: Lanes) -> Floats:
    """Return the entries `candidates` of ``users @ items.T``. Both have `width` columns."""
    products = np.empty(len(candidates.columns), np.float32)
    for user in range(len(users)):
        user_vector = load(users, user, 0, width)
        for entry in range(candidates.starts[user], candidates.starts[user + 1]):
            products[entry] = reduce_sum(user_vector * load(items, candidates.columns[entry], 0, width))
    return products


@inlined
def _heap_replace(scores: Floats, positions: Ints, row: int, score: float, position: int) -> None:
    """Replace the root of the min-heap ``scores[row]`` with `score`, and move ``positions[row]`` along with it."""
    node = 0
    k = scores.shape[1]
    while 2 * node + 1 < k:
        child = 2 * node + 1
        child += scores[row, min(child + 1, k - 1)] < scores[row, child]  # The smaller child. No branch, for speed.
        if scores[row, child] >= score:
            break
        scores[row, node] = scores[row, child]
        positions[row, node] = positions[row, child]
        node = child
    scores[row, node] = score
    positions[row, node] = position


@kernel
def _search(
    users: Floats, user_norms: Floats, items: Floats, item_norms: Floats, exclude: CsrMatrix, scan: Lanes, best: Ints
) -> None:
    """Write to `best`, which is ``(n_users, k)``, the positions of the largest entries of ``users @ items.T``.

    Since ``u @ v <= |u| |v|`` and the items' norms fall, a user leaves the search once that bound is no more than their
    k-th best score (Teflioudi et al. 2015). `users` and `user_norms` are overwritten. Each row of `exclude` holds
    sorted positions.
    """
    block = np.empty((_BLOCK_USERS, _BLOCK_ITEMS), np.float32)
    best_scores = np.full(best.shape, -np.inf, np.float32)
    cursors = exclude.starts[:-1].copy()
    skipped = exclude.columns
    for first_user in range(0, len(users), _BLOCK_USERS):
        active = np.arange(first_user, min(first_user + _BLOCK_USERS, len(users)))
        n_active = len(active)
        vectors = users[first_user:]
        norms = user_norms[first_user:]
        for first_item in range(0, len(item_norms), _BLOCK_ITEMS):
            # The last active user takes the row of one who is done.
            for row in range(n_active - 1, -1, -1):
                if norms[row] * item_norms[first_item] <= best_scores[active[row], 0]:
                    n_active -= 1
                    active[row] = active[n_active]
                    norms[row] = norms[n_active]
                    for lane in range(vectors.shape[1]):
                        vectors[row, lane] = vectors[n_active, lane]
            if not n_active:
                break
            np.dot(vectors[:n_active], items[first_item : first_item + _BLOCK_ITEMS].T, block[:n_active])
            block[:n_active, len(item_norms) - first_item :] = -np.inf
            for row in range(n_active):
                user = active[row]
                kth_best = best_scores[user, 0]
                end = exclude.starts[user + 1]
                while cursors[user] < end and skipped[cursors[user]] < first_item + _BLOCK_ITEMS:
                    if skipped[cursors[user]] >= 0:
                        block[row, skipped[cursors[user]] - first_item] = -np.inf
                    cursors[user] += 1
                for start in range(0, _BLOCK_ITEMS, len(scan)):
                    if reduce_max(load(block, row, start, scan)) > kth_best:
                        for column in range(start, start + len(scan)):
                            if block[row, column] > kth_best:
                                _heap_replace(best_scores, best, user, block[row, column], first_item + column)
                                kth_best = best_scores[user, 0]
