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
_KEPT_PLANS = 16
"""Requests choose their common columns, so the plans that are remembered need a bound."""


class FeatureOffsets(NamedTuple):
    """A table's first sparse feature of each kind."""

    ids: int
    unseen: int
    numbers: int
    counts: int | None
    """None without statistics."""


class TableLayout:
    """Writes one table's sparse rows.

    Args:
        columns: The fields of each column of IDs: first the single ones, which end in the bins, and then the crosses.
        n_singles: How many columns are no crosses.
        n_sparse: How many columns are written. The crosses after those have only counters.
        numbers: The scales of the number fields.
        offsets: Where the table's features start.
    """

    def __init__(
        self,
        columns: Sequence[tuple[Field, ...]],
        n_singles: int,
        n_sparse: int,
        numbers: NumberColumns,
        offsets: FeatureOffsets,
    ) -> None:
        self.columns = columns
        self.n_singles = n_singles
        self._n_sparse = n_sparse
        self.numbers = numbers
        self._offsets = offsets
        self._plans: dict[tuple[frozenset[str], bool], Ints] = {}

    def rows(
        self, ids: Ints, numbers: Floats, counts: Floats, common: frozenset[str], *, only_common: bool = False
    ) -> CsrMatrix:
        """Return the rows without the entries that come from the `common` columns alone, or with only those.

        `counts` is ``(n_columns, n_rows)``, unlike `ids` and `numbers`.
        """
        plan = self._plans.get((common, only_common))
        if plan is None:
            plan = self._plan(common, only_common)
            # A new dict, since other threads may be reading this one.
            self._plans = dict(list(self._plans.items())[1 - _KEPT_PLANS :]) | {(common, only_common): plan}
        return CsrMatrix(*_write_rows(ids, numbers, counts, plan, self._offsets.ids))

    def _plan(self, common: frozenset[str], only_common: bool) -> Ints:
        """Return for each entry of a row its kind, the column that it reads, and its feature if no ID gives that."""
        offsets, first_bin = self._offsets, self.n_singles - len(self.numbers)
        is_common = [all(field.column in common for field in fields) for fields in self.columns]
        chosen = [column for column in range(self._n_sparse) if is_common[column] == only_common]
        singles = [column for column in chosen if column < self.n_singles]
        numbers = [column - first_bin for column in singles if column >= first_bin]
        entries = [(_ID if column < self.n_singles else _CROSS, column, offsets.unseen + column) for column in chosen]
        entries += [(_NUMBER, number, offsets.numbers + number) for number in numbers]
        if offsets.counts is not None:
            entries += [(_COUNT, column, offsets.counts + column) for column in singles]
        return np.array(entries, np.int32).reshape(-1, 3)


@kernel
def _write_rows(ids: Ints, numbers: Floats, counts: Floats, plan: Ints, first_id: int) -> tuple[Ints, Ints, Floats]:
    """Return the arrays of a CSR matrix with one entry a row for each line of `plan`. Values are empty if all are 1."""
    n_rows, width = len(ids), len(plan)
    columns = np.empty(n_rows * width, np.int32)
    values = np.ones(len(columns) if (plan[:, 0] != _ID).any() else 0, np.float32)
    for row in range(n_rows):
        for line in range(width):
            kind, source, feature = plan[line, 0], plan[line, 1], plan[line, 2]
            entry = row * width + line
            columns[entry] = ids[row, source] + first_id if kind <= _CROSS and ids[row, source] >= 0 else feature
            if kind == _CROSS:
                values[entry] = _CROSS_VALUE
            elif kind == _NUMBER:
                values[entry] = numbers[row, source]
            elif kind == _COUNT:
                values[entry] = counts[source, row] * np.float32(_COUNT_SCALE)
    return np.arange(n_rows + 1) * width, columns, values
