"""Item neighbours: items that users touch near one another, summed over a user's past."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from propense.arrays import Bools, Floats, Ints
from propense.compiled import inlined, kernel
from propense.models.matching.pasts import Pasts
from propense.models.sparse import Block
from propense.partitions import Executor

_TASK_ITEMS = 1024
_KEPT, _WINDOW = 250, 100
_REACH = 10.0
"""A pair counts half with so many items between its two."""
_BACKWARDS = 0.5
"""What came before an item says less than what followed it."""


@dataclass(frozen=True)
class Neighbours:
    """A row an item."""

    similar: Block

    def __post_init__(self) -> None:
        if not self.similar.is_sound(self.similar.n_rows, self.similar.n_rows):
            raise ValueError("the neighbours' arrays do not fit together")

    @classmethod
    def fit(cls, pasts: Pasts, n_items: int, executor: Executor) -> "Neighbours":
        """Weighted counts of pairs, over powers of both items' counts."""
        entries = Block.of_fields(pasts.items[:, None]).transposed(n_items)
        sizes = np.diff(entries.starts) + 5.0
        rows, users, scales = pasts.rows(pasts.back), pasts.users, sizes**-0.5

        def of_items(first: int) -> Block:
            own = np.arange(first, min(first + _TASK_ITEMS, n_items))
            items, sums = _similar(entries, own, rows, users, scales)
            return Block.of_fields(items, (sums * sizes[own, None] ** -0.8).astype(np.float32)).where(sums.ravel() > 0)

        return cls(Block.stacked(executor.map(of_items, range(0, n_items, _TASK_ITEMS))))

    @cached_property
    def sharpened(self) -> "Neighbours":
        """Cubed, so that one close neighbour counts for more than many distant ones."""
        return Neighbours(self.similar._replace(values=self.similar.values**3))

    def top(self, pasts: Block, k: int, allowed: Bools, left_out: Block) -> Ints:
        """For weighted pasts, the `k` best items that have any score, in no order. Spare places hold -1."""
        return _top(pasts, self.similar, k, allowed, left_out)

    def scores(self, pasts: Block, candidates: Block, n_items: int) -> Floats:
        """Of each user's candidates, in a catalogue that may have grown."""
        return _scores(pasts, self.similar, n_items, candidates, None)


def likenesses(pasts: Block, attributes: Block, n_features: int, candidates: Block) -> Floats:
    """The inner product of each candidate's attributes and those of the user's past."""
    return _scores(pasts, attributes, n_features, candidates, attributes)


@inlined
def _add(sums: Floats, touched: Ints, n_touched: int, column: Any, amount: float) -> int:
    """Amounts are positive, so a sum of 0 is untouched."""
    touched[n_touched] = column
    n_touched += sums[column] == 0 and amount > 0
    sums[column] += amount
    return n_touched


@kernel
def _best(sums: Floats, touched: Ints, k: int) -> Ints:
    values = sums[touched]
    least = np.partition(values, len(values) - k)[len(values) - k] if len(values) > k else np.float32(0)
    return np.concatenate((touched[values > least], touched[(values == least) & (least > 0)]))[:k]


@kernel
def _similar(entries: Block, wanted: Ints, pasts: Block, users: Ints, scales: Floats) -> tuple[Ints, Floats]:
    starts, items, back = pasts
    sums, touched = np.zeros(len(scales), np.float32), np.empty(len(scales) + 1, np.int32)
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
        best = _best(sums, touched[:n], _KEPT)
        out[row, : len(best)], out_sums[row, : len(best)] = best, sums[best]
        sums[touched[:n]] = 0
    return out, out_sums


@inlined
def _sum_up(pasts: Block, user: int, table: Block, sums: Floats, touched: Ints) -> int:
    n = 0
    for entry in range(pasts.starts[user], pasts.starts[user + 1]):
        item, weight = pasts.columns[entry], pasts.values[entry]
        for at in range(np.uint64(table.starts[item]), np.uint64(table.starts[item + 1])):
            n = _add(sums, touched, n, np.uint32(table.columns[at]), weight * table.values[at])
    return n


@kernel
def _top(pasts: Block, table: Block, k: int, allowed: Bools, left_out: Block) -> Ints:
    sums, touched = np.zeros(len(allowed), np.float32), np.empty(len(allowed) + 1, np.int32)
    out = np.full((len(pasts.starts) - 1, k), -1, np.int32)
    for user in range(len(out)):
        n = _sum_up(pasts, user, table, sums, touched)
        sums[left_out.columns[left_out.starts[user] : left_out.starts[user + 1]]] = 0
        best = _best(sums, touched[:n][allowed[touched[:n]]], k)
        out[user, : len(best)], sums[touched[:n]] = best, 0
    return out


@kernel
def _scores(pasts: Block, table: Block, width: int, candidates: Block, through: Block | None) -> Floats:
    sums, touched = np.zeros(width, np.float32), np.empty(width + 1, np.int32)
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
