"""Item-based nearest neighbours: items that users touch near one another, summed over a user's history.

With ``d`` the number of steps from item i to item j in one user's history, and ``n`` an item's number of users,

    similarity(i, j) = (n_i + 5)^-0.8 * (n_j + 5)^-0.5 * sum over users of (1 if d >= 0 else 0.5) / (10 + |d|)
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import bare_kernel, inlined, kernel
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.params import Params
from propense.match.sources.base import CandidateSource
from propense.match.sources.inputs import AttributeMatrix, UserBatch, Users

_N_NEIGHBOURS = 250
_WINDOW = 100
"""Items that lie further apart in a history are not counted as a pair."""
_DISTANCE_SCALE = 10.0
"""A pair counts half with so many items between its two."""
_BACKWARD_WEIGHT = 0.5
"""What came before an item says less than what followed it."""
_COUNT_SMOOTHING = 5.0
_ITEMS_PER_TASK = 1024

# An item's weight in a user's score has halved so many items back.
_RECENCY_SCALE = 4.0
_SHORT_RECENCY_SCALE = 0.5
_LONG_RECENCY_SCALE = 50.0


@dataclass(frozen=True)
class NeighbourSource(CandidateSource):
    """Each item's most similar items. An item's score is its similarity to the user's items, weighted by recency."""

    KIND: ClassVar[str] = "neighbours"

    similarities: CsrMatrix
    """``(n_items, n_items)``."""

    def __post_init__(self) -> None:
        if not self.similarities.is_valid(self.n_items, self.n_items):
            raise ValueError("the neighbours' arrays do not fit together")

    @classmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: Params, seed: int, executor: Executor) -> Self:
        """Count weighted pairs, and divide by powers of both items' counts."""
        histories = users.histories
        n_items = items.rows.n_rows
        entries_by_item = CsrMatrix.from_fields(histories.items[:, None]).transposed(n_items)
        counts = np.diff(entries_by_item.starts) + _COUNT_SMOOTHING
        rows = histories.rows(histories.steps_back)
        entry_users = histories.users
        scales = counts**-0.5

        def similarities_from(first: int) -> CsrMatrix:
            block = np.arange(first, min(first + _ITEMS_PER_TASK, n_items))
            neighbours, sums = _nearest_items(entries_by_item, block, rows, entry_users, scales)
            values = (sums * counts[block, None] ** -0.8).astype(np.float32)
            return CsrMatrix.from_fields(neighbours, values).select_entries(sums.ravel() > 0)

        return cls(similarities=CsrMatrix.vstack(executor.map(similarities_from, range(0, n_items, _ITEMS_PER_TASK))))

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return self.similarities.n_rows

    def top_k(self, users: UserBatch, k: int, exclude: CsrMatrix) -> Ints:
        """Return each user's best items among those that have any score."""
        return _top_k(self._weighted_histories(users), self.similarities, k, users.items.allowed, exclude)

    def score(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        """Return each candidate's weighted sum of similarities to the user's items."""
        return _scores(self._weighted_histories(users), self.similarities, users.items.n_items, candidates, None)

    def extra_scores(self, users: UserBatch, candidates: CsrMatrix) -> dict[str, Floats]:
        """Return a score that goes by the very last items, and one that goes by the closest neighbours of any."""
        n_items = users.items.n_items
        recent = users.histories.weighted(_SHORT_RECENCY_SCALE)
        even = users.histories.weighted(_LONG_RECENCY_SCALE)
        return {
            "of the last": _scores(recent, self.similarities, n_items, candidates, None),
            "the closest": _scores(even, self._cubed_similarities, n_items, candidates, None),
        }

    def _weighted_histories(self, users: UserBatch) -> CsrMatrix:
        return users.cached(self.KIND, lambda batch: batch.histories.weighted(_RECENCY_SCALE))

    @cached_property
    def _cubed_similarities(self) -> CsrMatrix:
        """In these, one close neighbour counts for more than many distant ones."""
        return self.similarities._replace(values=self.similarities.values**3)


def content_similarities(histories: CsrMatrix, attributes: AttributeMatrix, candidates: CsrMatrix) -> Floats:
    """Return the inner product of each candidate's attributes and the weighted sum of those of its user's items."""
    return _scores(histories, attributes.rows, attributes.n_features, candidates, attributes.rows)


# The kernels add sparse rows into a dense array `sums`, and note in `touched` which of its columns are not 0. Selecting
# from it and clearing it then cost as much as the rows had entries, however large the catalogue is.


@kernel
def _scratch(width: int) -> tuple[Floats, Ints, Floats]:
    """Return `sums`, `touched`, and a buffer in which to select among the touched columns."""
    return np.zeros(width, np.float32), np.empty(width + 1, np.int32), np.empty(width, np.float32)


@inlined
def _add(sums: Floats, touched: Ints, n_touched: int, column: Any, amount: float) -> int:
    """Add `amount`, which is never negative, to ``sums[column]``, and return the new number of touched columns."""
    # For speed there is no branch: the column is always written, and counted only if it is new.
    touched[n_touched] = column
    n_touched += sums[column] == 0 and amount > 0
    sums[column] += amount
    return n_touched


@bare_kernel
def _kth_largest(values: Floats, k: int) -> float:
    """Return the k-th largest by quickselect (Hoare 1961), which reorders `values`.

    NumPy's `partition` takes Numba eight seconds to compile.
    """
    low = 0
    high = len(values) - 1
    while low < high:
        pivot = values[(low + high) // 2]
        left, right = low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if k - 1 > right:
            low = left
        if k - 1 < left:
            high = right
    return values[k - 1]  # type: ignore[no-any-return]


@bare_kernel
def _take_best(sums: Floats, touched: Ints, buffer: Floats, best: Ints, best_sums: Floats) -> None:
    """Write the columns with the largest positive sums to `best` and their sums to `best_sums`, and clear `sums`."""
    for index in range(len(touched)):
        buffer[index] = sums[touched[index]]
    threshold = _kth_largest(buffer[: len(touched)], len(best)) if len(touched) > len(best) else 0.0
    n_taken = 0
    for takes_ties in False, True:
        for item in touched:
            if n_taken < len(best) and (sums[item] == threshold > 0 if takes_ties else sums[item] > threshold):
                best[n_taken] = item
                best_sums[n_taken] = sums[item]
                n_taken += 1
    for item in touched:
        sums[item] = 0


@kernel
def _nearest_items(
    entries_by_item: CsrMatrix, block: Ints, histories: CsrMatrix, entry_users: Ints, scales: Floats
) -> tuple[Ints, Floats]:
    """Return the neighbours j of each item of `block`, and their weighted counts of pairs times ``scales[j]``.

    Both results are ``(len(block), _N_NEIGHBOURS)``, with a sum of 0 in spare places. The values of `histories` are
    steps back, and `entries_by_item` lists each item's entries in it.
    """
    starts, items, steps_back = histories
    sums, touched, buffer = _scratch(len(scales))
    neighbours = np.zeros((len(block), _N_NEIGHBOURS), np.int32)
    neighbour_sums = np.zeros((len(block), _N_NEIGHBOURS), np.float32)
    for row, item in enumerate(block):
        n_touched = 0
        for entry in entries_by_item.columns[entries_by_item.starts[item] : entries_by_item.starts[item + 1]]:
            user = entry_users[entry]
            for other in range(max(starts[user], entry - _WINDOW), min(starts[user + 1], entry + _WINDOW + 1)):
                steps = steps_back[entry] - steps_back[other]
                weight = (_BACKWARD_WEIGHT if steps < 0 else 1) / (_DISTANCE_SCALE + abs(steps))
                n_touched = _add(sums, touched, n_touched, items[other], weight)
        for other in touched[:n_touched]:
            sums[other] *= scales[other] * (other != item)  # An item is not its own neighbour. No branch, for speed.
        _take_best(sums, touched[:n_touched], buffer, neighbours[row], neighbour_sums[row])
    return neighbours, neighbour_sums


@inlined
def _accumulate(histories: CsrMatrix, user: int, table: CsrMatrix, sums: Floats, touched: Ints) -> int:
    """Add ``histories[user] @ table`` to `sums`, and return the number of touched columns."""
    n_touched = 0
    for entry in range(histories.starts[user], histories.starts[user + 1]):
        item = histories.columns[entry]
        weight = histories.values[entry]
        # Unsigned indexes spare Numba's check for negative ones.
        for index in range(np.uint64(table.starts[item]), np.uint64(table.starts[item + 1])):
            n_touched = _add(sums, touched, n_touched, np.uint32(table.columns[index]), weight * table.values[index])
    return n_touched


@kernel
def _top_k(histories: CsrMatrix, table: CsrMatrix, k: int, allowed: Bools, exclude: CsrMatrix) -> Ints:
    """Return ``(n_users, k)``: the largest positive columns of ``histories @ table``, with -1 in spare places."""
    sums, touched, buffer = _scratch(len(allowed))
    best = np.full((len(histories.starts) - 1, k), -1, np.int32)
    best_sums = np.empty(k, np.float32)
    for user in range(len(best)):
        n_touched = _accumulate(histories, user, table, sums, touched)
        for item in exclude.columns[exclude.starts[user] : exclude.starts[user + 1]]:
            sums[item] = 0
        for item in touched[:n_touched]:
            sums[item] *= allowed[item]  # No branch, for speed.
        _take_best(sums, touched[:n_touched], buffer, best[user], best_sums)
    return best


@kernel
def _scores(
    histories: CsrMatrix, table: CsrMatrix, width: int, candidates: CsrMatrix, item_rows: CsrMatrix | None
) -> Floats:
    """Return the entries `candidates` of ``histories @ table``, or of ``histories @ table @ item_rows.T``.

    `table` has `width` columns.
    """
    sums, touched, _ = _scratch(width)
    scores = np.zeros(len(candidates.columns), np.float32)
    for user in range(len(histories.starts) - 1):
        n_touched = _accumulate(histories, user, table, sums, touched)
        for entry in range(candidates.starts[user], candidates.starts[user + 1]):
            item = candidates.columns[entry]
            if item_rows is None:
                scores[entry] = sums[item]
            else:
                for index in range(item_rows.starts[item], item_rows.starts[item + 1]):
                    scores[entry] += sums[item_rows.columns[index]] * item_rows.values[index]
        sums[touched[:n_touched]] = 0
    return scores
