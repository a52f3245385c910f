"""Exact top-K of inner products, by a blocked matrix product that never holds more than one block of scores."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import inlined, kernel
from propense.core.simd import Lanes, lanes, largest, load, total
from propense.core.sparse import CsrMatrix

_USERS, _ITEMS = 256, 256
"""A block of scores fits the processor's second cache."""
_RUN = lanes(32)
_SLACK = 1.0001
"""Rounding may put a product just above the bound that the lengths give."""


@dataclass(frozen=True)
class TopKIndex:
    """The vectors of the items that may be listed, the longest first."""

    vectors: Floats
    lengths: Floats
    items: Ints
    places: Ints
    """Where each item of the catalogue stands, or -1."""

    @classmethod
    def of(cls, vectors: Floats, allowed: Bools) -> "TopKIndex":
        """From ``(n_items, width)``."""
        items = np.flatnonzero(allowed).astype(np.int32)
        lengths = np.linalg.norm(vectors[items], axis=1)
        order, places = np.argsort(-lengths, kind="stable"), np.full(len(vectors), -1, np.int32)
        padded = np.zeros((len(items) + -len(items) % _ITEMS, vectors.shape[1]), np.float32)
        places[items[order]], padded[: len(items)] = np.arange(len(items)), vectors[items[order]]
        return cls(padded, lengths[order].astype(np.float32), items[order], places)

    def top(self, users: Floats, k: int, left_out: CsrMatrix) -> Ints:
        """Each user's `k` best items but for those `left_out`, in no order. Spare places hold -1."""
        best = np.full((len(users), k), -1, np.int32)
        places = self.places[left_out.columns]
        skipped = left_out._replace(columns=places[np.lexsort((places, left_out.entry_rows))])
        vectors = np.array(users, np.float32, order="C")
        _search(vectors, _SLACK * np.linalg.norm(vectors, axis=1), self.vectors, self.lengths, skipped, _RUN, best)
        return np.append(self.items, np.int32(-1))[best]


def products(users: Floats, items: Floats, candidates: CsrMatrix) -> Floats:
    """The inner product of each user and each of their candidates. Unlike BLAS, it rounds alike in any batch."""
    return _products(np.ascontiguousarray(users, np.float32), items, candidates, lanes(items.shape[1]))


@kernel
def _products(users: Floats, items: Floats, candidates: CsrMatrix, width: Lanes) -> Floats:
    out = np.empty(len(candidates.columns), np.float32)
    for user in range(len(users)):
        own = load(users, user, 0, width)
        for entry in range(candidates.starts[user], candidates.starts[user + 1]):
            out[entry] = total(own * load(items, candidates.columns[entry], 0, width))
    return out


@inlined
def _replace_least(scores: Floats, places: Ints, row: int, score: float, place: int) -> None:
    """Each row is a heap with its least score first."""
    at, k = 0, scores.shape[1]
    while 2 * at + 1 < k:
        child = 2 * at + 1
        child += scores[row, min(child + 1, k - 1)] < scores[row, child]
        if scores[row, child] >= score:
            break
        scores[row, at], places[row, at], at = scores[row, child], places[row, child], child
    scores[row, at], places[row, at] = score, place


@kernel
def _search(
    users: Floats, reaches: Floats, items: Floats, lengths: Floats, left_out: CsrMatrix, run: Lanes, best: Ints
) -> None:
    """A user leaves the search once no shorter item could beat their k-th best (Teflioudi et al. 2015).

    It reorders `users` and their lengths, `reaches`. Each row of `left_out` is sorted.
    """
    block, cursors = np.empty((_USERS, _ITEMS), np.float32), left_out.starts[:-1].copy()
    best_scores, skipped = np.full(best.shape, -np.inf, np.float32), left_out.columns
    for first_user in range(0, len(users), _USERS):
        searching = np.arange(first_user, min(first_user + _USERS, len(users)))
        vectors, reach, n = users[first_user:], reaches[first_user:], len(searching)
        for first in range(0, len(lengths), _ITEMS):
            for row in range(n - 1, -1, -1):
                if reach[row] * lengths[first] <= best_scores[searching[row], 0]:
                    n -= 1
                    searching[row], reach[row] = searching[n], reach[n]
                    for lane in range(vectors.shape[1]):
                        vectors[row, lane] = vectors[n, lane]
            if not n:
                break
            np.dot(vectors[:n], items[first : first + _ITEMS].T, block[:n])
            block[:n, len(lengths) - first :] = -np.inf
            for row in range(n):
                user = searching[row]
                least, end = best_scores[user, 0], left_out.starts[user + 1]
                while cursors[user] < end and skipped[cursors[user]] < first + _ITEMS:
                    if skipped[cursors[user]] >= 0:
                        block[row, skipped[cursors[user]] - first] = -np.inf
                    cursors[user] += 1
                for start in range(0, _ITEMS, len(run)):
                    if largest(load(block, row, start, run)) > least:
                        for at in range(start, start + len(run)):
                            if block[row, at] > least:
                                _replace_least(best_scores, best, user, block[row, at], first + at)
                                least = best_scores[user, 0]
