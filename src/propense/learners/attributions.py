"""Splits a model's log-odds into what each group of related features adds to them. Each model puts these together.

Trees give path contributions (Saabas 2014): each split passes the change in its node's value to its feature. Linear
parts give weight times value. The rest give integrated gradients (Sundararajan et al. 2017) from a row of zeros, which
is the average row where features are standardised, and a row of unknown IDs where they are not.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.design_matrix import DesignMatrix
from propense.core.simd import Lanes, lanes, load, reduce_sum
from propense.core.sparse import CsrMatrix
from propense.learners.linear import LinearModel
from propense.learners.trees import TreeEnsemble

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
QUADRATURE = list(zip(((_NODES + 1) / 2).tolist(), (_WEIGHTS / 2).tolist(), strict=True))
"""Gauss-Legendre points between the row of zeros (0) and a row (1), each with its weight in the integral."""
_CHUNK_ROWS = 4096


class FeatureGroups(NamedTuple):
    """The group, from 0 up to `size`, of each feature of the two forms of input."""

    size: int
    dense: Ints
    sparse: Ints


class Attributions(NamedTuple):
    """A row's result is `base` plus the sum of its row of `values`, ``(n_rows, n_groups)``."""

    base: float
    values: Floats

    @property
    def results(self) -> Floats:
        """Each row's result."""
        return self.base + self.values.sum(axis=1)  # type: ignore[no-any-return]

    def rescaled(self, base: float, results: Floats) -> "Attributions":
        """Rescale to a rising function of the result, which maps `self.base` to `base` and the rows to `results`."""
        change = self.values.sum(axis=1)
        slopes = np.divide(results - base, change, out=np.ones(len(change)), where=np.abs(change) > 1e-9)
        return Attributions(base, self.values * slopes[:, None])

    def centred(self, means: Sequence[float]) -> "Attributions":
        """Measure the values from those of an average row, `means`."""
        return Attributions(self.base + sum(means), self.values - np.array(means))

    def completed(self, results: Floats) -> "Attributions":
        """Share out the small error of a numerical integral by size, so that the values add up to `results`."""
        sizes = np.abs(self.values) + 1e-12
        gap = results - self.base - self.values.sum(axis=1)
        return Attributions(self.base, self.values + sizes * (gap / sizes.sum(axis=1))[:, None])


def linear_contributions(linear: LinearModel, x: Floats, groups: FeatureGroups) -> Floats:
    """Return weight times centred value, summed by group, ``(n_rows, n_groups)``, for contiguous dense features."""
    by_group = np.zeros((groups.size, x.shape[1]))
    _add_linear(x, linear.coef, linear.centre, linear.low, linear.high, groups.dense, by_group)
    return by_group.T


def tree_attributions(trees: TreeEnsemble, x: Floats, group_of_feature: Ints, n_groups: int) -> Attributions:
    """Return the path contributions to the sum of the trees, for dense features ``(n_features, n_rows)``.

    What a path gives each group depends only on its leaf, so a row costs one look-up a tree.
    """
    by_node = np.zeros((len(trees.values), n_groups))
    _follow_paths(trees.children, group_of_feature[trees.features], trees.values, by_node)
    values = np.zeros((x.shape[1], n_groups))
    for first in range(0, len(values), _CHUNK_ROWS):
        rows = slice(first, first + _CHUNK_ROWS)
        _add_leaves(trees.leaves(np.ascontiguousarray(x[:, rows])), by_node, values[rows])
    return Attributions(float(trees.values[trees.roots].sum()), values)


def sparse_contributions(design: DesignMatrix, table: Floats, slopes: Floats, groups: FeatureGroups) -> Floats:
    """Return ``x[row, feature] * (table[feature] . slopes[row])``, summed by group, ``(n_rows, n_groups)``.

    `slopes` is ``(n_rows, width)``, and `table` is ``(n_features, width or more)``.
    """
    values = np.zeros((len(design), groups.size))
    slopes = np.ascontiguousarray(slopes, table.dtype)
    _add_entries(design.to_csr(), table, slopes, lanes(slopes.shape[1]), groups.sparse, values)
    return values


@kernel
def _follow_paths(children: Ints, group_of_node: Ints, values: Floats, by_node: Floats) -> None:
    """Fill `by_node`, ``(n_nodes, n_groups)``, with the contributions of the path to each node.

    A child has its parent's, plus ``values[child] - values[parent]`` in the group that the parent splits on.
    """
    for node in range(len(values)):
        for child in children[node]:
            if child != node:
                for group in range(by_node.shape[1]):
                    by_node[child, group] = by_node[node, group]
                by_node[child, group_of_node[node]] += values[child] - values[node]


@kernel
def _add_leaves(leaves: Ints, by_node: Floats, out: Floats) -> None:
    """Add ``by_node[leaf]`` to ``out[row]`` for each of a row's `leaves`, ``(n_rows, n_trees)``."""
    for row in range(len(out)):
        for leaf in leaves[row]:
            for group in range(out.shape[1]):
                out[row, group] += by_node[np.uint32(leaf), group]


@kernel
def _add_linear(x: Floats, coef: Floats, centre: Floats, low: Floats, high: Floats, groups: Ints, out: Floats) -> None:
    """Add ``coef * (clip(x, low, high) - centre)`` to each feature's group in `out`, ``(n_groups, n_rows)``."""
    for feature in range(len(coef)):
        weight, middle, least, most = coef[feature], centre[feature], low[feature], high[feature]
        values = x[feature]
        sums = out[groups[feature]]
        for row in range(len(sums)):
            sums[row] += weight * (min(max(values[row], least), most) - middle)


@kernel
def _add_entries(matrix: CsrMatrix, table: Floats, slopes: Floats, width: Lanes, groups: Ints, out: Floats) -> None:
    """Add the terms of `sparse_contributions` to `out`, ``(n_rows, n_groups)``. A matrix without values holds ones."""
    starts, columns, values = matrix
    for row in range(len(out)):
        slope = load(slopes, row, 0, width)
        for entry in range(starts[row], starts[row + 1]):
            product = reduce_sum(load(table, columns[entry], 0, width) * slope)
            out[row, groups[columns[entry]]] += product * values[entry] if len(values) else product
