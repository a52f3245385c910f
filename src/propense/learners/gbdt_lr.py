"""GBDT+LR (He et al. 2014): each tree's leaf is a category, and LR learns on those and on the raw features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.design_matrix import DesignMatrix, presence
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix, side_by_side
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.lightgbm_trees import grow_trees, to_arrays
from propense.learners.mlr.model import NO_ROLES, MLRModel
from propense.learners.trees import TreeEnsemble

_MOST_COLUMNS, _MOST_CELLS = 300, 5e7
_CHUNK_ROWS = 16_384
LEAF_VALUE = 0.3
"""There are many leaves to a row and they say much the same, so each is held back more than a raw feature."""
TREE_DEFAULTS = {
    "num_leaves": 12,
    "learning_rate": 0.2,
    "extra_trees": False,
    "max_bin": 255,
    "min_data_in_leaf": 20,
    "lambda_l2": 5.0,
}


@dataclass(frozen=True)
class LeafEncoder:
    """Two sets of trees, each grown on one half of the rows. A row is described by the set that never saw it."""

    columns: Ints
    """The features that the trees read."""
    halves: tuple[TreeEnsemble, ...]

    def __post_init__(self) -> None:
        if len(self.halves) != 2 or any((trees.features >= max(len(self.columns), 1)).any() for trees in self.halves):
            raise ValueError("the trees read a feature that does not exist")

    @property
    def n_nodes(self) -> int:
        """The columns that the leaves take, in front of the raw features."""
        return sum(len(trees.values) for trees in self.halves)

    def extend(self, design: DesignMatrix, executor: Executor, grown_on: Ints | None = None) -> DesignMatrix:
        """`design` with the leaves in front. Rows that neither set saw get both, at half the value."""

        def of_rows(first: int) -> list[Ints]:
            x = design.take(np.arange(first, min(first + _CHUNK_ROWS, len(design)))).dense(self.columns)
            return [trees.leaves(x) for trees in self.halves]

        chunks = executor.map(of_rows, range(0, max(len(design), 1), _CHUNK_ROWS))
        one, other = (np.concatenate(leaves) for leaves in zip(*chunks, strict=True))
        nodes = np.hstack([one, other + len(self.halves[0].values)])
        if grown_on is None:
            leaves = CsrMatrix.of_fields(nodes, np.full(nodes.shape, LEAF_VALUE / 2, np.float32))
        else:
            keep = grown_on[:, None] != (np.arange(nodes.shape[1]) >= one.shape[1])
            starts = np.append(0, keep.sum(axis=1).cumsum())
            leaves = CsrMatrix(starts, nodes[keep].astype(np.int32), np.full(starts[-1], LEAF_VALUE, np.float32))
        own, shared = design.per_row.moved(self.n_nodes), design.shared.moved(self.n_nodes)
        return DesignMatrix(side_by_side([leaves, own]), design.n_features + self.n_nodes, shared, design.n_links)


def grow_leaves(
    sample: Dataset, n_trees: int, parameters: Mapping[str, float], seed: int, executor: Executor
) -> tuple[LeafEncoder, Dataset]:
    """The trees, and `sample` with its out-of-fold leaves."""
    design, rng = sample.design, np.random.default_rng(seed)
    rows = design.column_sums(sample.weights, executor, presence)
    columns = np.sort(np.argsort(-rows, kind="stable")[: min(_MOST_COLUMNS, np.count_nonzero(rows))])
    sample, half = _halved(sample, rng)
    design = sample.design

    def grow(own: int) -> TreeEnsemble:
        part = sample.take(rng.permutation(np.flatnonzero(half == own))[: int(_MOST_CELLS / max(len(columns), 1))])
        if len(part) < 2 or not len(columns) or part.y.min() == part.y.max():
            return to_arrays([])
        part = replace(part, dense=part.design.dense(columns))
        small = {"min_data_in_leaf": min(TREE_DEFAULTS["min_data_in_leaf"], max(len(part) // 20, 1))}
        start = np.full(len(part), part.base_log_odds)
        return grow_trees(
            (part, start), None, n_trees, {**TREE_DEFAULTS, **small, **parameters}, seed, executor.threads
        )

    leaves = LeafEncoder(columns, (grow(0), grow(1)))
    return leaves, replace(sample, sparse=leaves.extend(design, executor, half))


def _halved(sample: Dataset, rng: np.random.Generator) -> tuple[Dataset, Ints]:
    """Each observation goes to a half at random. A row that weighs as much as several may have a part in both."""
    observations = sample.weights.round().clip(1, 1e9).astype(np.int64)
    second = rng.binomial(observations, 0.5) / observations
    rows, half = np.nonzero(shares := np.column_stack([1 - second, second]))
    return replace(sample.take(rows), weights=sample.weights[rows] * shares[rows, half]), half


@dataclass(frozen=True)
class GBDTLRModel:
    """The linear layer can go on learning while the trees stay fixed."""

    KIND: ClassVar = "leaves"
    leaves: LeafEncoder
    linear: MLRModel

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Each row's log-odds of a click."""
        return self.linear.decision_function(ModelInputs(sparse=self.leaves.extend(inputs.design, executor)), executor)

    @property
    def is_open(self) -> bool:
        """Whether the online solver can go on without `reopened`."""
        return self.linear.is_open

    def reopened(self, n_features: int) -> "GBDTLRModel":
        """A copy for the online solver to change, with room for new features."""
        return replace(self, linear=self.linear.reopened(n_features + self.leaves.n_nodes))

    def without_state(self) -> "GBDTLRModel":
        """Only what scoring needs."""
        return replace(self, linear=self.linear.without_state())

    def partial_fit(self, sample: Dataset, _roles: Ints, seed: int) -> "GBDTLRModel":
        """One online pass of the linear layer."""
        extended = replace(sample, sparse=self.leaves.extend(sample.design, Executor(1)))
        return replace(self, linear=self.linear.partial_fit(extended, NO_ROLES, seed))
