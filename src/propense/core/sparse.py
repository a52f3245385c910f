"""Sparse matrices in CSR form, and the kernels that multiply, transpose, slice and join them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from propense.core.arrays import Array, Bools, Floats, Ints
from propense.core.compilation import bare_kernel, kernel, prefetch
from propense.core.simd import Lanes, load, store, zeros

ONES = np.empty(0, np.float32)
"""An empty array in `CsrMatrix.values` means that every stored value is 1."""

_PREFETCH_DISTANCE = 24
"""A row of weights is requested from memory this many entries before it is needed."""
_CACHE_LINE_BYTES = 64
_MIN_ALIGNED_ROWS = 8


class CsrMatrix(NamedTuple):
    """A matrix in compressed sparse rows: row ``r`` has the entries from ``starts[r]`` up to ``starts[r + 1]``.

    The fields are SciPy's ``indptr``, ``indices`` and ``data``. Unlike SciPy's class, this one can be passed to a
    kernel, and need not store values that are all 1 (see `ONES`).
    """

    starts: Ints
    columns: Ints
    values: Floats

    @classmethod
    def from_fields(cls, columns: Ints, values: Floats = ONES) -> "CsrMatrix":
        """Build a matrix with one entry for each field in every row, from arrays ``(n_rows, n_fields)``."""
        starts = np.arange(len(columns) + 1) * columns.shape[1]
        return cls(starts, np.ascontiguousarray(columns, np.int32).ravel(), values.ravel())

    @classmethod
    def from_dense(cls, x: Floats) -> "CsrMatrix":
        """Build a matrix of the non-zero values of `x`, which is ``(n_rows, n_columns)``."""
        rows, columns = np.nonzero(x)
        return cls(np.searchsorted(rows, np.arange(len(x) + 1)), columns.astype(np.int32), x[rows, columns])

    @classmethod
    def vstack(cls, blocks: Sequence["CsrMatrix"]) -> "CsrMatrix":
        """Stack matrices vertically."""
        starts = np.cumsum(np.concatenate([[0], *(np.diff(block.starts) for block in blocks)]))
        columns = np.concatenate([block.columns for block in blocks])
        dtype = _value_dtype(blocks)
        if dtype is None:
            return cls(starts, columns, ONES)
        values = [block.values if len(block.values) else np.ones(len(block.columns), dtype) for block in blocks]
        return cls(starts, columns, np.concatenate(values))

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
        """Build a matrix whose rows have no entries."""
        return cls(np.zeros(n_rows + 1, np.int64), np.empty(0, np.int32), ONES)

    @property
    def entry_rows(self) -> Ints:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_rows, dtype=np.int32), np.diff(self.starts))

    def is_valid(self, n_rows: int, n_columns: int) -> bool:
        """Return whether a matrix from a file has this shape and a value for each entry. Kernels check no bounds."""
        return bool(
            self.starts.shape == (n_rows + 1,)
            and self.columns.shape == self.values.shape == (self.starts[-1],)
            and (np.diff(self.starts, prepend=0) >= 0).all()
            and ((self.columns >= 0) & (self.columns < n_columns)).all()
        )

    def select_entries(self, keep: Bools) -> "CsrMatrix":
        """Keep the entries in the mask `keep`. The rows stay."""
        return self._select(kept_starts(self.starts, keep), keep)

    def shift_columns(self, offset: int) -> "CsrMatrix":
        """Return the matrix with `offset` added to every column index."""
        return self._replace(columns=self.columns + np.int32(offset))

    def take(self, rows: Ints) -> "CsrMatrix":
        """Select rows, in the given order."""
        return self._select(*gather_rows(self.starts, rows))

    def _select(self, starts: Ints, entries: Ints | Bools) -> "CsrMatrix":
        values = self.values[entries] if len(self.values) else self.values
        return CsrMatrix(starts, self.columns[entries], values)

    def slice_rows(self, first: int, end: int) -> "CsrMatrix":
        """Slice the rows from `first` up to `end`, without copying their entries."""
        starts = self.starts[first : end + 1]
        entries = slice(starts[0], starts[-1])
        return CsrMatrix(starts - starts[0], self.columns[entries], self.values[entries])

    def transposed(self, n_columns: int) -> "CsrMatrix":
        """Return the transpose, which has `n_columns` rows."""
        starts = np.zeros(n_columns + 2, np.int64)
        out = CsrMatrix(starts[:-1], np.empty_like(self.columns), np.empty_like(self.values))
        _transpose(self, starts, out.columns, out.values)
        return out


def gather_rows(starts: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Return the row starts of a selection of `rows`, and the indices of its entries in the original arrays."""
    lengths = starts[rows + 1] - starts[rows]
    new_starts = np.concatenate([[0], np.cumsum(lengths)])
    return new_starts, np.arange(new_starts[-1]) + np.repeat(starts[rows] - new_starts[:-1], lengths)


@kernel
def kept_starts(starts: Ints, keep: Bools) -> Ints:
    """Return the row starts ``(n_rows + 1,)`` that result from keeping the entries in the mask `keep`."""
    out = np.zeros(len(starts), np.int64)
    for row in range(len(starts) - 1):
        out[row + 1] = out[row]
        for entry in range(starts[row], starts[row + 1]):
            out[row + 1] += keep[entry]
    return out


def concatenate_entries(blocks: Sequence[CsrMatrix]) -> CsrMatrix:
    """Concatenate each row's entries of all `blocks`. They share one numbering of columns, so none is offset."""
    if len(blocks) == 1:
        return blocks[0]
    starts = np.sum([block.starts for block in blocks], axis=0)
    dtype = _value_dtype(blocks)
    values = ONES if dtype is None else np.ones(starts[-1], dtype)
    out = CsrMatrix(starts, np.empty(starts[-1], np.int32), values)
    cursors = starts[:-1].copy()
    for block in blocks:
        _append(block, cursors, out.columns, out.values)
    return out


def _value_dtype(blocks: Sequence[CsrMatrix]) -> np.dtype[Any] | None:
    """Return the type of the first values that are stored, or None if all are implicit ones."""
    for block in blocks:
        if len(block.values):
            return block.values.dtype
    return None


@kernel
def _append(matrix: CsrMatrix, cursors: Ints, out_columns: Ints, out_values: Floats) -> None:
    """Copy each row's entries to the outputs from ``cursors[row]`` on, and advance the cursors in place."""
    starts, columns, values = matrix
    for row in range(len(cursors)):
        for entry in range(starts[row], starts[row + 1]):
            out_columns[cursors[row]] = columns[entry]
            if len(values):
                out_values[cursors[row]] = values[entry]
            cursors[row] += 1


@kernel
def _transpose(matrix: CsrMatrix, out_starts: Ints, out_columns: Ints, out_values: Floats) -> None:
    """Write the transpose into the outputs, by a counting sort of the entries by column.

    `out_starts` is ``(n_columns + 2,)`` zeros. It also serves as the write cursors, shifted by one, and ends with
    the row starts in all but its last element.
    """
    starts, columns, values = matrix
    for column in columns:
        out_starts[column + 2] += 1
    for column in range(2, len(out_starts)):
        out_starts[column] += out_starts[column - 1]
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            position = out_starts[columns[entry] + 1]
            out_starts[columns[entry] + 1] += 1
            out_columns[position] = row
            if len(values):
                out_values[position] = values[entry]


@bare_kernel
def multiply(
    matrix: CsrMatrix, first: int, table: Floats, n_links: int, linked: Floats, width: Lanes, add: bool, out: Floats
) -> None:
    """Write ``matrix[first : first + len(out)] @ table`` to `out`, or add it to `out` if `add` is true.

    `table` is ``(n_features, stride)``, and `out` is ``(n_rows, len(width))``: only that many columns are read. Each
    row's last `n_links` entries are links, and a link's column ``n_features + s`` adds ``linked[s]``. Indices are cast
    to unsigned for speed, which spares Numba's test for negative ones.
    """
    starts, columns, values = matrix
    stride = table.shape[1]
    for row in range(len(out)):
        sums = load(out, row, 0, width) if add else zeros(out, width)
        end = starts[first + row + 1] - n_links
        ahead = np.uint64(min(_PREFETCH_DISTANCE, len(columns) - end))
        for entry in range(np.uint64(starts[first + row]), np.uint64(end)):
            if len(width) > 2:
                upcoming = np.uint32(columns[entry + ahead]) * stride
                prefetch(table, upcoming)
                prefetch(table, upcoming + len(width) - 1)
            weights = load(table, np.uint32(columns[entry]), 0, width)
            sums = sums + weights * values[entry] if len(values) else sums + weights
        for link in range(np.uint64(end), np.uint64(end + n_links)):
            sums = sums + load(linked, columns[link] - len(table), 0, width)
        store(out, row, 0, sums)


@kernel
def add_to_dense(matrix: CsrMatrix, positions: Ints, out: Floats) -> None:
    """Add each entry to ``out[positions[column], row]`` in place, skipping columns whose position is negative."""
    starts, columns, values = matrix
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] < len(positions) and positions[columns[entry]] >= 0:
                out[positions[columns[entry]], row] += values[entry] if len(values) else 1.0


def aligned_zeros(n_rows: int, stride: int) -> Array:
    """Allocate a Float32 table ``(n_rows, stride)`` of zeros that starts on a cache line."""
    return aligned(n_rows, stride, np.dtype(np.float32), np.zeros)


def aligned(n_rows: int, stride: int, dtype: np.dtype[Any], make: Callable[..., Array] = np.empty) -> Array:
    """Allocate a table ``(n_rows, stride)`` on a cache line, so that each row touches as few lines as it can."""
    if n_rows < _MIN_ALIGNED_ROWS:
        return make((n_rows, stride), dtype)
    buffer = make(n_rows * stride + _CACHE_LINE_BYTES // 4, dtype)  # Elements have at least 4 bytes.
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // dtype.itemsize
    return buffer[start : start + n_rows * stride].reshape(n_rows, stride)


def pad_rows(table: Floats, n_rows: int) -> Floats:
    """Return an aligned Float32 copy of `table`, padded with rows of zeros up to `n_rows`."""
    out = aligned_zeros(n_rows, table.shape[1])
    out[: len(table)] = table
    return out
