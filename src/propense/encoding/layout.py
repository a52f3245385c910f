"""Where one table's IDs, numbers and counts stand among the sparse features, and the loop that writes its rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.sparse import CsrMatrix
from propense.encoding.fields import Field
from propense.encoding.numbers import NumberColumns

NO_COLUMNS: frozenset[str] = frozenset()
_COUNT_SCALE, _CROSS_VALUE = 0.1, 0.6
"""Under one ridge, a smaller value holds a kind of feature back more."""
_ID, _CROSS, _NUMBER, _COUNT = range(4)


class Features(NamedTuple):
    """The first feature of each kind."""

    ids: int
    unseen: int
    numbers: int
    counts: int | None
    """That of the first table. None without statistics."""


class TableLayout:
    """`columns` are the fields of each column of IDs: `n_singles` of them, ending in the bins, and then crosses."""

    def __init__(
        self, columns: Sequence[tuple[Field, ...]], n_singles: int, numbers: NumberColumns, first: Features
    ) -> None:
        self.columns, self.n_singles, self.numbers, self._first = columns, n_singles, numbers, first
        self._plans: dict[tuple[frozenset[str], bool], Ints] = {}

    def rows(
        self, ids: Ints, numbers: Floats, counts: Floats, common: frozenset[str], *, only_common: bool = False
    ) -> CsrMatrix:
        """The entries that do not come from the `common` columns alone, or only those."""
        if (plan := self._plans.get((common, only_common))) is None:
            plan = self._plan(common, only_common)
            self._plans = dict(list(self._plans.items())[-15:]) | {(common, only_common): plan}
        return CsrMatrix(*_write(ids, numbers, counts, plan, self._first.ids))

    def _plan(self, common: frozenset[str], only_common: bool) -> Ints:
        """For each entry of a row: its kind, the column that it reads, and its feature unless an ID gives that."""
        first, first_bin = self._first, self.n_singles - len(self.numbers)
        wanted = [at for at, own in enumerate(self.columns) if all(f.column in common for f in own) == only_common]
        singles = [at for at in wanted if at < self.n_singles]
        entries = [(_ID if at < self.n_singles else _CROSS, at, first.unseen + at) for at in wanted]
        entries += [(_NUMBER, at - first_bin, first.numbers + at - first_bin) for at in singles if at >= first_bin]
        entries += [(_COUNT, at, first.counts + first.unseen + at) for at in singles if first.counts is not None]
        return np.array(entries, np.int32).reshape(-1, 3)


@kernel
def _write(ids: Ints, numbers: Floats, counts: Floats, entries: Ints, first_id: int) -> tuple[Ints, Ints, Floats]:
    n_rows, width = len(ids), len(entries)
    columns = np.empty(n_rows * width, np.int32)
    values = np.ones(len(columns) if (entries[:, 0] != _ID).any() else 0, np.float32)
    for row in range(n_rows):
        for entry in range(width):
            kind, source, feature, at = entries[entry, 0], entries[entry, 1], entries[entry, 2], row * width + entry
            columns[at] = ids[row, source] + first_id if kind <= _CROSS and ids[row, source] >= 0 else feature
            if kind == _CROSS:
                values[at] = _CROSS_VALUE
            elif kind != _ID:
                values[at] = numbers[row, source] if kind == _NUMBER else counts[row, source] * np.float32(_COUNT_SCALE)
    return np.arange(n_rows + 1) * width, columns, values
