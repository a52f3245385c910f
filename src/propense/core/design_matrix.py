"""The rows that sparse learners read, with features that many rows have in common stored once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from operator import call
from typing import TypeVar

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.executor import Executor
from propense.core.simd import lanes
from propense.core.sparse import CsrMatrix, aligned, multiply, side_by_side, spread_out

Result = TypeVar("Result")
Change = Callable[[Floats], Floats]
"""Of each value. It leaves 1 as it is."""

_TASK_ENTRIES, _STRETCH_ROWS = 100_000, 40_000
_NO_ROWS = CsrMatrix.empty(0)


@dataclass(frozen=True)
class DesignMatrix:
    """A column ``n_features + s`` of `per_row` stands for all the entries of row ``s`` of `shared`.

    That is the common-feature trick of Gai et al. (2017): a user's features are multiplied once, forward
    and backward, however many rows the user has. Each row ends in `n_links` such columns.
    """

    per_row: CsrMatrix
    n_features: int
    shared: CsrMatrix = _NO_ROWS
    n_links: int = 0

    @classmethod
    def linked(cls, own: CsrMatrix, n_features: int, sides: Sequence[tuple[CsrMatrix, Ints]]) -> "DesignMatrix":
        """Row ``r`` has its own entries and, for each side ``(block, index)``, those of ``block[index[r]]``."""
        if not sides:
            return cls(own, n_features)
        blocks = [block for block, _ in sides]
        firsts = np.cumsum([n_features, *(block.n_rows for block in blocks)])
        links = np.column_stack([index + first for (_, index), first in zip(sides, firsts, strict=False)])
        return cls(side_by_side([own, CsrMatrix.of_fields(links)]), n_features, CsrMatrix.stacked(blocks), len(sides))

    @property
    def communicator(self) -> Communicator:
        """Whose rows together are all the rows."""
        return SINGLE_PROCESS

    def __len__(self) -> int:
        return self.per_row.n_rows

    def take(self, rows: Ints) -> "DesignMatrix":
        """The given rows."""
        return DesignMatrix(self.per_row.take(rows), self.n_features, self.shared, self.n_links)

    def unlinked(self) -> tuple[CsrMatrix, list[tuple[CsrMatrix, Ints]]]:
        """The reverse of `linked`."""
        if not self.n_links:
            return self.per_row, []
        keep = self.per_row.columns < self.n_features
        links = self.per_row.columns[~keep].reshape(-1, self.n_links) - self.n_features
        return self.per_row.where(keep), [(self.shared, index) for index in links.T]

    def only(self, kept: Bools) -> "DesignMatrix":
        """Of some features, numbered anew."""
        is_kept = np.append(kept, np.ones(self.shared.n_rows, bool))
        numbers = np.where(is_kept, np.cumsum(is_kept) - 1, -1).astype(np.int32)
        own, shared = (block._replace(columns=numbers[block.columns]) for block in (self.per_row, self.shared))
        return DesignMatrix(
            own.where(own.columns >= 0), int(kept.sum()), shared.where(shared.columns >= 0), self.n_links
        )

    def joined(self) -> CsrMatrix:
        """Every row with its shared entries written out."""
        own, sides = self.unlinked()
        return side_by_side([own, *(block.take(index) for block, index in sides)])

    def dense(self, columns: Ints) -> Floats:
        """The given columns, as Float32 ``(n_columns, n_rows)``."""
        places = np.full(self.n_features, -1, np.int32)
        places[columns] = np.arange(len(columns))
        own, sides = self.unlinked()
        out, shared = (np.zeros((len(columns), block.n_rows), np.float32) for block in (own, self.shared))
        spread_out(own, places, out)
        spread_out(self.shared, places, shared)
        for _, index in sides:
            out += shared[:, index]
        return out

    def forward(
        self, table: Floats, width: int, executor: Executor, then: Callable[[slice, Floats], Result]
    ) -> tuple[Floats, list[Result]]:
        """``X @ table[:, :width]``. `then` sees, and may change, each run of rows while it is still in the cache."""
        if len(table) != self.n_features:
            raise ValueError(f"expected {len(table)} features, not {self.n_features}")
        shared, out = table, aligned(len(self), width, table.dtype)
        if self.n_links:
            shared = aligned(self.shared.n_rows, width, table.dtype)
            executor.map(call, _products(self.shared, 0, table, shared))

        def run(rows: slice) -> Result:
            multiply(self.per_row, rows.start, table, self.n_links, shared, lanes(width), False, out[rows])
            return then(rows, out[rows])

        return out, executor.map(run, _runs(self.per_row, 0, len(self)))

    def times(self, table: Floats, executor: Executor, width: int | None = None) -> Floats:
        """``X @ table``, ``(n_rows, width)``."""
        return self.forward(table, width or table.shape[1], executor, lambda *_: None)[0]

    def backward(
        self, by_row: Floats, executor: Executor, out: Floats | None = None, change: Change | None = None
    ) -> Floats:
        """``change(X).T @ by_row``, ``(n_features, width)``. One thread sums each feature, in row order."""
        (stretches, shared), width = self._transposed, by_row.shape[1]
        out = np.empty((self.n_features, width), by_row.dtype) if out is None else out
        by_shared = aligned(self.shared.n_rows, width, by_row.dtype)
        for first, stretch in stretches.items():
            own = _changed(stretch, change)
            parts = _products(own, 0, by_row[first:], out, add=first > 0)
            executor.map(call, parts + _products(own, self.n_features, by_row[first:], by_shared, add=first > 0))
        if self.n_links:
            executor.map(call, _products(_changed(shared, change), 0, by_shared, out, add=True))
        return out

    def column_sums(self, weights: Floats, executor: Executor, change: Change | None = None) -> Floats:
        """The weighted sum of each feature."""
        return self.backward(np.ascontiguousarray(weights[:, None]), executor, change=change)[:, 0]

    @cached_property
    def squared(self) -> "DesignMatrix":
        """With every value squared."""
        return DesignMatrix(
            _changed(self.per_row, np.square), self.n_features, _changed(self.shared, np.square), self.n_links
        )

    @cached_property
    def _transposed(self) -> tuple[dict[int, CsrMatrix], CsrMatrix]:
        """Stretches of rows by their first, short enough for their part of a backward pass to stay in the cache."""
        n_columns = self.n_features + self.shared.n_rows
        length = max(_STRETCH_ROWS, n_columns // 4)  # Each stretch costs a visit to every column.
        firsts = range(0, len(self) or 1, length)
        stretches = {first: self.per_row.stretch(first, first + length).transposed(n_columns) for first in firsts}
        return stretches, self.shared.transposed(self.n_features)

    @property
    def nbytes(self) -> int:
        """The memory that a batch solver needs for the rows."""
        stretches, shared = self._transposed
        return sum(block.nbytes for block in (self.per_row, self.shared, *stretches.values(), shared))


def presence(values: Floats) -> Floats:
    """1 for every value but 0."""
    return (values != 0).astype(np.float32)  # type: ignore[no-any-return]


def _changed(block: CsrMatrix, change: Change | None) -> CsrMatrix:
    return block._replace(values=change(block.values)) if change and len(block.values) else block


def _runs(block: CsrMatrix, first: int, n_rows: int) -> list[slice]:
    """Runs of about equal work. They depend on the data alone, never on the number of threads."""
    if len(block.columns) <= _TASK_ENTRIES:
        return [slice(0, n_rows)] if n_rows else []
    starts = block.starts[first : first + n_rows + 1]
    cuts = np.searchsorted(starts, np.arange(starts[0], starts[-1], _TASK_ENTRIES)[1:])
    return [slice(start, end) for start, end in pairwise([0, *cuts.tolist(), n_rows]) if end > start]


def _products(
    block: CsrMatrix, first: int, table: Floats, out: Floats, *, add: bool = False
) -> list[Callable[[], None]]:
    """The pieces of one product, which may run side by side."""
    width, runs = lanes(out.shape[1]), _runs(block, first, len(out))
    return [partial(multiply, block, first + rows.start, table, 0, table, width, add, out[rows]) for rows in runs]
