"""A sum of decision trees as flat arrays, and its prediction."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import bare_kernel, kernel

_BLOCK_ROWS = 1024
_MIN_SWEPT_ROWS, _MAX_SWEPT_NODES_A_LEVEL = 64, 16
"""A tree is swept node by node only for enough rows, and only if it is narrow."""
_NO_LEAVES = np.empty((0, 0), np.int32)


@dataclass(frozen=True)
class TreeEnsemble:
    """Nodes of all trees, numbered together, parents first. A leaf is its own left and right child."""

    roots: Ints
    depths: Ints
    features: Ints
    thresholds: Floats
    children: Ints
    """``(n_nodes, 2)``: a row goes to the first where its value is at most the threshold."""
    values: Floats
    """What a row that ends in the node adds to the log-odds; for inner nodes, the mean of that."""

    def __post_init__(self) -> None:
        n_nodes = len(self.values)
        indexes = self.roots, self.depths, self.features, self.children
        if not (
            all(array.dtype == np.uint32 for array in indexes)
            and self.roots.shape == self.depths.shape == (self.roots.size,)
            and self.features.shape == self.thresholds.shape == self.values.shape == (n_nodes,)
            and self.children.shape == (n_nodes, 2)
            and all((array < n_nodes).all() for array in (self.roots, self.depths, self.children))
        ):
            raise ValueError("the trees' arrays do not fit together")

    def __len__(self) -> int:
        return len(self.roots)

    def log_odds(self, x: Floats) -> Floats:
        """Return the sum of the trees for each row of `x`, which is Float32 ``(n_features, n_rows)``."""
        return _predict(
            x, self.roots, self.depths, self.features, self.thresholds, self.children, self.values, _NO_LEAVES
        )

    def leaves(self, x: Floats) -> Ints:
        """Return the node in which each row ends in each tree, ``(n_rows, n_trees)``."""
        out = np.empty((x.shape[1], len(self)), np.int32)
        _predict(x, self.roots, self.depths, self.features, self.thresholds, self.children, self.values, out)
        return out

    def staged(self, x: Floats) -> Floats:
        """Return the sum of the first 1, 2, 3, ... trees, ``(n_rows, n_trees)``."""
        return self.values[self.leaves(x)].cumsum(axis=1)

    @property
    def is_leaf(self) -> Bools:
        """Whether each node is a leaf."""
        return self.children[:, 0] == np.arange(len(self.values))  # type: ignore[no-any-return]

    def totals(self, x: Floats, weights: Floats) -> Floats:
        """Return the summed weight of the rows that pass through each node."""
        totals = np.bincount(self.leaves(x).ravel(), np.repeat(weights, len(self)), len(self.values))
        for node in np.flatnonzero(~self.is_leaf)[::-1]:
            totals[node] = totals[self.children[node]].sum()
        return totals.astype(np.float64)


@bare_kernel
def _sweep(values: Floats, threshold: float, node: np.uint32, children: Ints, nodes: Ints) -> None:
    """Move the rows that are at `node` on to its children, by changing their entries of `nodes`."""
    to_left, to_right = np.uint32(children[0] ^ node), np.uint32(children[1] ^ node)
    limit = np.float32(threshold)
    if limit > threshold:  # Rounded down, it parts Float32 values just as the threshold does.
        limit = np.nextafter(limit, np.float32(-np.inf))
    for row in range(len(values)):
        # By masks: a choice would be compiled to a masked store, which is slow on AMD's processors.
        change = to_right if values[row] > limit else to_left
        is_here = np.uint32(nodes[row] == node)
        nodes[row] ^= change & np.uint32(-is_here)


@kernel
def _predict(
    x: Floats,
    roots: Ints,
    depths: Ints,
    features: Ints,
    thresholds: Floats,
    children: Ints,
    values: Floats,
    leaves: Ints,
) -> Floats:
    """Return the sum of the trees for each row, and fill in `leaves`, ``(n_rows, n_trees)``, unless it is empty.

    No step waits for the one before or branches: a block of rows descends a tree together. A small tree is swept node
    by node, which takes more steps than going level by level, but eight rows at a time.
    """
    out = np.zeros(x.shape[1])
    nodes = np.empty(_BLOCK_ROWS, np.uint32)
    flat_children = children.ravel()
    for first in range(0, len(out), _BLOCK_ROWS):
        block, sums = x[:, first : first + _BLOCK_ROWS], out[first : first + _BLOCK_ROWS]
        for tree in range(len(roots)):
            nodes[:] = roots[tree]
            end = roots[tree + 1] if tree + 1 < len(roots) else len(values)
            if len(sums) >= _MIN_SWEPT_ROWS and end - roots[tree] < _MAX_SWEPT_NODES_A_LEVEL * depths[tree]:
                for node in range(roots[tree], end):
                    if children[node, 0] != node:
                        column = x[features[node], first : first + len(sums)]
                        _sweep(column, thresholds[node], np.uint32(node), children[node], nodes)
            else:
                for _ in range(depths[tree]):
                    for row in range(len(sums)):
                        current = nodes[row]
                        goes_right = block[features[current], row] > thresholds[current]
                        nodes[row] = flat_children[np.uint64(2) * current + np.uint64(goes_right)]
            for row in range(len(sums)):
                sums[row] += values[nodes[row]]
            if len(leaves):
                for row in range(len(sums)):
                    leaves[first + row, tree] = nodes[row]
    return out
