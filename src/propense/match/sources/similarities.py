"""Sparse tables of similar items: counting each item's nearest, and multiplying users' histories by such a table."""

from typing import Any

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import bare_kernel, inlined, kernel
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.match.data.histories import UserHistories

_N_NEIGHBOURS = 250
_WINDOW = 100
"""Items that lie further apart in a history are not counted as a pair."""
_DISTANCE_SCALE = 10.0
"""A pair counts half with so many items between its two."""
_BACKWARD_WEIGHT = 0.5
"""What came before an item says less than what followed it."""
_ITEMS_PER_TASK = 1024


def nearest_items(
    histories: UserHistories,
    user_weights: Floats,
    row_scales: Floats,
    column_scales: Floats,
    executor: Executor,
    *,
    by_distance: bool,
) -> CsrMatrix:
    """Return the largest entries of each row of a table ``(n_items, n_items)`` of similarities.

    That of items i and j is ``row_scales[i] * column_scales[j]`` times the summed weights of the users who have both.
    With `by_distance`, a pair counts for less the further apart it lies in a history, and where j came first.
    """
    n_items = len(row_scales)
    entries_by_item = CsrMatrix.from_fields(histories.items[:, None]).transposed(n_items)
    rows = histories.rows(histories.steps_back * by_distance)
    entry_users = histories.users

    def similarities_from(first: int) -> CsrMatrix:
        block = np.arange(first, min(first + _ITEMS_PER_TASK, n_items))
        neighbours, sums = _nearest_items(entries_by_item, block, rows, entry_users, user_weights, column_scales)
        values = (sums * row_scales[block, None]).astype(np.float32)
        return CsrMatrix.from_fields(neighbours, values).select_entries(sums.ravel() > 0)

    return CsrMatrix.vstack(executor.map(similarities_from, range(0, n_items, _ITEMS_PER_TASK)))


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
    entries_by_item: CsrMatrix,
    block: Ints,
    histories: CsrMatrix,
    entry_users: Ints,
    user_weights: Floats,
    scales: Floats,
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
                weight = (
                    user_weights[user] * (_BACKWARD_WEIGHT if steps < 0 else 1) / (1 + abs(steps) / _DISTANCE_SCALE)
                )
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
def top_k(histories: CsrMatrix, table: CsrMatrix, k: int, allowed: Bools, exclude: CsrMatrix) -> Ints:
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
def scores(
    histories: CsrMatrix, table: CsrMatrix, width: int, candidates: CsrMatrix, item_rows: CsrMatrix | None
) -> Floats:
    """Return the entries `candidates` of ``histories @ table``, or of ``histories @ table @ item_rows.T``.

    `table` has `width` columns.
    """
    sums, touched, _ = _scratch(width)
    out = np.zeros(len(candidates.columns), np.float32)
    for user in range(len(histories.starts) - 1):
        n_touched = _accumulate(histories, user, table, sums, touched)
        for entry in range(candidates.starts[user], candidates.starts[user + 1]):
            item = candidates.columns[entry]
            if item_rows is None:
                out[entry] = sums[item]
            else:
                for index in range(item_rows.starts[item], item_rows.starts[item + 1]):
                    out[entry] += sums[item_rows.columns[index]] * item_rows.values[index]
        sums[touched[:n_touched]] = 0
    return out
