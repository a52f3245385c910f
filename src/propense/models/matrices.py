"""Arrays and SciPy matrices as the sparse rows that the learners read."""

from typing import Any

import numpy as np
import scipy.sparse

from propense.core.arrays import Array, Floats
from propense.core.compilation import kernel
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import ONES, CsrMatrix
from propense.learners.dataset import Dataset

_SCANNED_VALUES = 1 << 22


def to_csr(x: Any, executor: Executor, first_column: int = 0) -> CsrMatrix:
    """Convert a validated array or CSR matrix, without copying where it can, and refuse values that are not finite."""
    if scipy.sparse.issparse(x):
        x = _canonical(x)
        matrix = CsrMatrix(x.indptr.astype(np.int64, copy=False), x.indices.astype(np.int32, copy=False), x.data)
    else:
        matrix = CsrMatrix.from_dense(x)
    runs = [matrix.values[first : first + _SCANNED_VALUES] for first in range(0, len(matrix.values), _SCANNED_VALUES)]
    has_values, not_finite = np.sum([(0, 0), *executor.map(_scan, runs)], axis=0)
    if not_finite:
        raise ValueError("Input X contains NaN or infinity.")
    columns = matrix.columns + np.int32(first_column) if first_column else matrix.columns
    # Kernels are compiled for writable arrays, and a memory-mapped input is not.
    arrays = matrix.starts, columns, matrix.values if has_values else ONES
    return CsrMatrix._make(np.require(array, requirements=["C", "W"]) for array in arrays)


def _canonical(x: Any) -> Any:
    """Return a CSR matrix with sorted columns and one entry a cell, as its dense form has. `x` is not changed."""
    # SciPy remembers on a matrix that it was canonical, even after its arrays are edited. A new view is checked anew.
    view = scipy.sparse.csr_array((x.data, x.indices, x.indptr), shape=x.shape)
    if view.has_canonical_format:
        return x
    summed = view.copy()
    summed.sum_duplicates()
    return summed


@kernel
def _scan(values: Floats) -> tuple[int, int]:
    """Return whether any value is not 1, and whether any is not finite."""
    has_values = not_finite = False
    for index in range(len(values)):
        has_values |= values[index] != 1
        not_finite |= values[index] - values[index] != 0
    return int(has_values), int(not_finite)


def merge_equal_rows(dataset: Dataset, executor: Executor) -> Dataset:
    """Return equal rows as one, in an order of their own, so that a weight of 2 and a repeated row give one model.

    Rows are compared by two random projections.
    """
    design: DesignMatrix = dataset.design
    probes = np.random.default_rng(0).standard_normal((design.n_features, 2))
    keys: Array = np.column_stack([design.matmul(probes, executor), dataset.y])
    order = np.lexsort(keys.T[::-1])
    order = order[dataset.weights[order] > 0]
    firsts = np.flatnonzero(np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)))
    rows = order[firsts]
    return Dataset(sparse=design.take(rows), y=dataset.y[rows], weights=np.add.reduceat(dataset.weights[order], firsts))
