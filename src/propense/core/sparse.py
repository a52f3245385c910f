"""Sparse rows, and the compiled loops that multiply, transpose, pick and join them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from propense.core.arrays import Array, Bools, Floats, Ints
from propense.core.compilation import bare_kernel, kernel, prefetch
from propense.core.simd import Lanes, load, store, zeros

ONES = np.empty(0, np.float32)
"""As `CsrMatrix.values`: every value is 1."""

_AHEAD = 24


class CsrMatrix(NamedTuple):
    """Compressed sparse rows: row ``r`` has the entries from ``starts[r]`` up to ``starts[r + 1]``."""

    starts: Ints
    columns: Ints
    values: Floats

    @classmethod
    def of_fields(cls, columns: Ints, values: Floats = ONES) -> "CsrMatrix":
        """Rows of equally many entries, from ``(n_rows, n_fields)``."""
        starts = np.arange(len(columns) + 1) * columns.shape[1]
        return cls(starts, np.ascontiguousarray(columns, np.int32).ravel(), values.ravel())

    @classmethod
    def of_dense(cls, x: Floats) -> "CsrMatrix":
        """The non-zero values of ``(n_rows, n_columns)``."""
        rows, columns = np.nonzero(x)
        return cls(np.searchsorted(rows, np.arange(len(x) + 1)), columns.astype(np.int32), x[rows, columns])

    @classmethod
    def stacked(cls, blocks: Sequence["CsrMatrix"]) -> "CsrMatrix":
        """The rows of all `blocks`."""
        starts = np.cumsum(np.concatenate([[0], *(np.diff(block.starts) for block in blocks)]))
        values = ONES
        if valued := [block.values.dtype for block in blocks if len(block.values)]:
            values = np.concatenate([b.values if len(b.values) else np.ones(len(b.columns), valued[0]) for b in blocks])
        return cls(starts, np.concatenate([block.columns for block in blocks]), values)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.starts) - 1

    @property
    def nbytes(self) -> int:
        """The memory that the arrays take."""
        return sum(array.nbytes for array in self)

    @classmethod
    def empty(cls, n_rows: int) -> "CsrMatrix":
        """Rows without entries."""
        return cls(np.zeros(n_rows + 1, np.int64), np.empty(0, np.int32), ONES)

    @property
    def entry_rows(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_rows, dtype=np.int32), np.diff(self.starts))

    def is_sound(self, n_rows: int, n_columns: int) -> bool:
        """Whether kernels can read it, with a value for each entry. For blocks from a file."""
        return bool(
            self.starts.shape == (n_rows + 1,)
            and self.columns.shape == self.values.shape == (self.starts[-1],)
            and (np.diff(self.starts, prepend=0) >= 0).all()
            and ((self.columns >= 0) & (self.columns < n_columns)).all()
        )

    def where(self, keep: Bools) -> "CsrMatrix":
        """Only some entries."""
        return CsrMatrix(
            kept_starts(self.starts, keep), self.columns[keep], self.values[keep] if len(self.values) else self.values
        )

    def moved(self, offset: int) -> "CsrMatrix":
        """With every column higher by `offset`."""
        return self._replace(columns=self.columns + np.int32(offset))

    def take(self, rows: Ints) -> "CsrMatrix":
        """The given rows, in the given order."""
        starts, entries = entries_of(self.starts, rows)
        return CsrMatrix(starts, self.columns[entries], self.values[entries] if len(self.values) else self.values)

    def stretch(self, first: int, end: int) -> "CsrMatrix":
        """The rows from `first` up to `end`, without copying their entries."""
        starts = self.starts[first : end + 1]
        return CsrMatrix(starts - starts[0], self.columns[starts[0] : starts[-1]], self.values[starts[0] : starts[-1]])

    def transposed(self, n_columns: int) -> "CsrMatrix":
        """The columns as rows."""
        starts = np.zeros(n_columns + 2, np.int64)
        out = CsrMatrix(starts[:-1], np.empty_like(self.columns), np.empty_like(self.values))
        _transpose(self, starts, out.columns, out.values)
        return out


def entries_of(starts: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The starts of the given rows once they stand together, and where their entries are now."""
    lengths = starts[rows + 1] - starts[rows]
    new_starts = np.concatenate([[0], np.cumsum(lengths)])
    return new_starts, np.arange(new_starts[-1]) + np.repeat(starts[rows] - new_starts[:-1], lengths)


@kernel
def kept_starts(starts: Ints, keep: Bools) -> Ints:
    """The starts of rows once only some of their entries are left."""
    out = np.zeros(len(starts), np.int64)
    for row in range(len(starts) - 1):
        out[row + 1] = out[row]
        for entry in range(starts[row], starts[row + 1]):
            out[row + 1] += keep[entry]
    return out


def side_by_side(blocks: Sequence[CsrMatrix]) -> CsrMatrix:
    """Each row's entries of all `blocks`, which number their columns alike."""
    if len(blocks) == 1:
        return blocks[0]
    starts = np.sum([block.starts for block in blocks], axis=0)
    valued = [block.values.dtype for block in blocks if len(block.values)]
    out = CsrMatrix(starts, np.empty(starts[-1], np.int32), np.ones(starts[-1], valued[0]) if valued else ONES)
    cursors = starts[:-1].copy()
    for block in blocks:
        _append(block, cursors, out.columns, out.values)
    return out


@kernel
def _append(block: CsrMatrix, cursors: Ints, out_columns: Ints, out_values: Floats) -> None:
    starts, columns, values = block
    for row in range(len(cursors)):
        for entry in range(starts[row], starts[row + 1]):
            out_columns[cursors[row]] = columns[entry]
            if len(values):
                out_values[cursors[row]] = values[entry]
            cursors[row] += 1


@kernel
def _transpose(block: CsrMatrix, out_starts: Ints, out_columns: Ints, out_values: Floats) -> None:
    starts, columns, values = block
    for column in columns:
        out_starts[column + 2] += 1
    for column in range(2, len(out_starts)):
        out_starts[column] += out_starts[column - 1]
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            at = out_starts[columns[entry] + 1]
            out_starts[columns[entry] + 1] += 1
            out_columns[at] = row
            if len(values):
                out_values[at] = values[entry]


@bare_kernel
def multiply(
    block: CsrMatrix, first: int, table: Floats, n_links: int, linked: Floats, width: Lanes, add: bool, out: Floats
) -> None:
    """``out = block[first : first + len(out)] @ table``, or with `add`, ``out +=``.

    Each row's last `n_links` columns lie past the end of `table`, in `linked`. Only `width` of the tables is read.
    """
    starts, columns, values = block
    stride = table.shape[1]
    for row in range(len(out)):
        sums, end = load(out, row, 0, width) if add else zeros(out, width), starts[first + row + 1] - n_links
        ahead = np.uint64(min(_AHEAD, len(columns) - end))
        for entry in range(np.uint64(starts[first + row]), np.uint64(end)):
            if len(width) > 2:
                coming = np.uint32(columns[entry + ahead]) * stride
                prefetch(table, coming)
                prefetch(table, coming + len(width) - 1)
            weights = load(table, np.uint32(columns[entry]), 0, width)
            sums = sums + weights * values[entry] if len(values) else sums + weights
        for link in range(np.uint64(end), np.uint64(end + n_links)):
            sums = sums + load(linked, columns[link] - len(table), 0, width)
        store(out, row, 0, sums)


@kernel
def spread_out(block: CsrMatrix, place_of_column: Ints, out: Floats) -> None:
    """Add the entries to ``out[place_of_column[column], row]``, but for places below 0."""
    starts, columns, values = block
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] < len(place_of_column) and place_of_column[columns[entry]] >= 0:
                out[place_of_column[columns[entry]], row] += values[entry] if len(values) else 1.0


def aligned_zeros(n_rows: int, stride: int) -> Array:
    """A Float32 table of zeros; see `aligned`."""
    return aligned(n_rows, stride, np.dtype(np.float32), np.zeros)


def aligned(n_rows: int, stride: int, dtype: np.dtype[Any], make: Callable[..., Array] = np.empty) -> Array:
    """A table that starts on a cache line, so that each row touches as few lines as it can."""
    if n_rows < 8:
        return make((n_rows, stride), dtype)
    buffer = make(n_rows * stride + 16, dtype)
    start = -buffer.ctypes.data % 64 // dtype.itemsize
    return buffer[start : start + n_rows * stride].reshape(n_rows, stride)


def grown(table: Floats, n_rows: int) -> Floats:
    """A copy of `table` to learn in, with rows of zeros up to `n_rows`."""
    out = aligned_zeros(n_rows, table.shape[1])
    out[: len(table)] = table
    return out
