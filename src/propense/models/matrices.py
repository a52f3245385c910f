"""Arrays and SciPy matrices as designs."""

from typing import Any

import numpy as np
import scipy.sparse

from propense.core.arrays import Array, Floats
from propense.core.compilation import kernel
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import ONES, CsrMatrix
from propense.learners.dataset import Dataset

_SCAN = 1 << 22


def to_block(x: Any, executor: Executor, first_column: int = 0) -> CsrMatrix:
    """A validated array or CSR matrix, without copying where it can. Refuses values that are not finite."""
    if scipy.sparse.issparse(x):
        x = _canonical(x)
        block = CsrMatrix(x.indptr.astype(np.int64, copy=False), x.indices.astype(np.int32, copy=False), x.data)
    else:
        block = CsrMatrix.of_dense(x)
    runs = [block.values[first : first + _SCAN] for first in range(0, len(block.values), _SCAN)]
    others, not_finite = np.sum([(0, 0), *executor.map(_scan, runs)], axis=0)
    if not_finite:
        raise ValueError("Input X contains NaN or infinity.")
    columns = block.columns + np.int32(first_column) if first_column else block.columns
    # Kernels are compiled for writable arrays, and a memory-mapped input is not.
    arrays = block.starts, columns, block.values if others else ONES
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
    """Whether any value is not 1, and whether any is not finite."""
    others = not_finite = False
    for at in range(len(values)):
        others |= values[at] != 1
        not_finite |= values[at] - values[at] != 0
    return int(others), int(not_finite)


def merged(sample: Dataset, executor: Executor) -> Dataset:
    """Equal rows as one, in an order of their own: a weight of 2 and a repeated row then give the same model."""
    design: DesignMatrix = sample.design
    probes = np.random.default_rng(0).standard_normal((design.n_features, 2))
    keys: Array = np.column_stack([design.times(probes, executor), sample.y])
    order = np.lexsort(keys.T[::-1])
    order = order[sample.weights[order] > 0]
    firsts = np.flatnonzero(np.append(True, (keys[order[1:]] != keys[order[:-1]]).any(axis=1)))
    rows = order[firsts]
    return Dataset(None, design.take(rows), y=sample.y[rows], weights=np.add.reduceat(sample.weights[order], firsts))
