"""Item neighbours: items that users touch near one another, summed over a user's past."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import bare_kernel, inlined, kernel
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.match.histories import UserHistories

_TASK_ITEMS = 1024
_KEPT, _WINDOW = 250, 100
_REACH = 10.0
"""A pair counts half with so many items between its two."""
_BACKWARDS = 0.5
"""What came before an item says less than what followed it."""


@dataclass(frozen=True)
class Neighbours:
    """A row an item."""

    similar: CsrMatrix

    def __post_init__(self) -> None:
        if not self.similar.is_sound(self.similar.n_rows, self.similar.n_rows):
            raise ValueError("the neighbours' arrays do not fit together")

    @classmethod
    def fit(cls, pasts: UserHistories, n_items: int, executor: Executor) -> "Neighbours":
        """Weighted counts of pairs, over powers of both items' counts."""
        entries = CsrMatrix.of_fields(pasts.items[:, None]).transposed(n_items)
        sizes = np.diff(entries.starts) + 5.0
        rows, users, scales = pasts.rows(pasts.back), pasts.users, sizes**-0.5

        def of_items(first: int) -> CsrMatrix:
            own = np.arange(first, min(first + _TASK_ITEMS, n_items))
            items, sums = _similar(entries, own, rows, users, scales)
            return CsrMatrix.of_fields(items, (sums * sizes[own, None] ** -0.8).astype(np.float32)).where(
                sums.ravel() > 0
            )

        return cls(CsrMatrix.stacked(executor.map(of_items, range(0, n_items, _TASK_ITEMS))))

    @cached_property
    def sharpened(self) -> "Neighbours":
        """Cubed, so that one close neighbour counts for more than many distant ones."""
        return Neighbours(self.similar._replace(values=self.similar.values**3))

    def top(self, pasts: CsrMatrix, k: int, allowed: Bools, left_out: CsrMatrix) -> Ints:
        """For weighted pasts, the `k` best items that have any score, in no order. Spare places hold -1."""
        return _top(pasts, self.similar, k, allowed, left_out)

    def scores(self, pasts: CsrMatrix, candidates: CsrMatrix, n_items: int) -> Floats:
        """Of each user's candidates, in a catalogue that may have grown."""
        return _scores(pasts, self.similar, n_items, candidates, None)


def likenesses(pasts: CsrMatrix, attributes: CsrMatrix, n_features: int, candidates: CsrMatrix) -> Floats:
    """The inner product of each candidate's attributes and those of the user's past."""
    return _scores(pasts, attributes, n_features, candidates, attributes)


@kernel
def _scratch(width: int) -> tuple[Floats, Ints, Floats]:
    """A sum for each column, a list of the columns that have one, and room to select among those."""
    return np.zeros(width, np.float32), np.empty(width + 1, np.int32), np.empty(width, np.float32)


@inlined
def _add(sums: Floats, touched: Ints, n_touched: int, column: Any, amount: float) -> int:
    """Amounts are positive, so a sum of 0 is untouched."""
    touched[n_touched] = column
    n_touched += sums[column] == 0 and amount > 0
    sums[column] += amount
    return n_touched


@bare_kernel
def _largest(values: Floats, k: int) -> float:
    """The k-th, by quickselect (Hoare 1961), which reorders `values`. NumPy's takes Numba eight seconds to compile."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[(low + high) // 2], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right], left, right = values[right], values[left], left + 1, right - 1
        low, high = low if k - 1 <= right else left, high if k - 1 >= left else right
    return values[k - 1]  # type: ignore[no-any-return]


@bare_kernel
def _take_best(sums: Floats, touched: Ints, room: Floats, best: Ints, best_sums: Floats) -> None:
    """As many as `best` holds, of those that are above 0; and then it clears `sums`."""
    for at in range(len(touched)):
        room[at] = sums[touched[at]]
    least, n = _largest(room[: len(touched)], len(best)) if len(touched) > len(best) else 0.0, 0
    for takes_ties in False, True:
        for item in touched:
            if n < len(best) and (sums[item] == least > 0 if takes_ties else sums[item] > least):
                best[n], best_sums[n], n = item, sums[item], n + 1
    for item in touched:
        sums[item] = 0


@kernel
def _similar(entries: CsrMatrix, wanted: Ints, pasts: CsrMatrix, users: Ints, scales: Floats) -> tuple[Ints, Floats]:
    starts, items, back = pasts
    sums, touched, room = _scratch(len(scales))
    out, out_sums = np.zeros((len(wanted), _KEPT), np.int32), np.zeros((len(wanted), _KEPT), np.float32)
    for row, item in enumerate(wanted):
        n = 0
        for entry in entries.columns[entries.starts[item] : entries.starts[item + 1]]:
            user = users[entry]
            for other in range(max(starts[user], entry - _WINDOW), min(starts[user + 1], entry + _WINDOW + 1)):
                steps = back[entry] - back[other]
                n = _add(sums, touched, n, items[other], (_BACKWARDS if steps < 0 else 1) / (_REACH + abs(steps)))
        for other in touched[:n]:
            sums[other] *= scales[other] * (other != item)
        _take_best(sums, touched[:n], room, out[row], out_sums[row])
    return out, out_sums


@inlined
def _sum_up(pasts: CsrMatrix, user: int, table: CsrMatrix, sums: Floats, touched: Ints) -> int:
    n = 0
    for entry in range(pasts.starts[user], pasts.starts[user + 1]):
        item, weight = pasts.columns[entry], pasts.values[entry]
        for at in range(np.uint64(table.starts[item]), np.uint64(table.starts[item + 1])):
            n = _add(sums, touched, n, np.uint32(table.columns[at]), weight * table.values[at])
    return n


@kernel
def _top(pasts: CsrMatrix, table: CsrMatrix, k: int, allowed: Bools, left_out: CsrMatrix) -> Ints:
    sums, touched, room = _scratch(len(allowed))
    out, out_sums = np.full((len(pasts.starts) - 1, k), -1, np.int32), np.empty(k, np.float32)
    for user in range(len(out)):
        n = _sum_up(pasts, user, table, sums, touched)
        for item in left_out.columns[left_out.starts[user] : left_out.starts[user + 1]]:
            sums[item] = 0
        for item in touched[:n]:
            sums[item] *= allowed[item]
        _take_best(sums, touched[:n], room, out[user], out_sums)
    return out


@kernel
def _scores(pasts: CsrMatrix, table: CsrMatrix, width: int, candidates: CsrMatrix, through: CsrMatrix | None) -> Floats:
    sums, touched, _ = _scratch(width)
    out = np.zeros(len(candidates.columns), np.float32)
    for user in range(len(pasts.starts) - 1):
        n = _sum_up(pasts, user, table, sums, touched)
        for entry in range(candidates.starts[user], candidates.starts[user + 1]):
            item = candidates.columns[entry]
            if through is None:
                out[entry] = sums[item]
            else:
                for at in range(through.starts[item], through.starts[item + 1]):
                    out[entry] += sums[through.columns[at]] * through.values[at]
        sums[touched[:n]] = 0
    return out
