"""GBDT+LR (He et al. 2014): each tree's leaf is a category, and LR learns on those and on the raw features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.design_matrix import DesignMatrix, presence
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.core.sparse import CsrMatrix, concatenate_entries
from propense.learners.attributions import Attributions, FeatureGroups, sparse_contributions, tree_attributions
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.lightgbm_trees import BoostingParams, flatten_trees, grow_trees, without_boosting_params
from propense.learners.lr import SparseLinearParams, fit_lr
from propense.learners.mlr.fit import Structure
from propense.learners.mlr.model import NO_ROLES, MLRModel
from propense.learners.params import Grid, parameter
from propense.learners.protocol import FitResult, FittedModel, InputForm, Learner, OnlineModel
from propense.learners.runtime import Runtime
from propense.learners.trees import TreeEnsemble

_MAX_COLUMNS = 300
_MAX_CELLS = 5e7
"""The trees read the commonest features as a dense matrix, whose size these two bound."""
_CHUNK_ROWS = 16_384
_LEAF_VALUE = 0.3
"""There are many leaves to a row and they say much the same, so each is held back more than a raw feature."""


@dataclass(frozen=True)
class GBDTLRParams(SparseLinearParams, BoostingParams):
    """The parameters of the trees and of the linear layer. By default, a leaf holds 20 rows, or fewer of few."""

    GRID: ClassVar[Grid] = {"num_leaves": (6, 24), "learning_rate": (0.1, 0.4), "max_trees": (20, 100)}
    num_leaves: int | None = 12
    learning_rate: float = 0.2
    extra_trees: bool = False
    max_bin: int = 255
    lambda_l2: float = 5.0
    max_trees: int = parameter(50, minimum=1)
    """The number of trees on each half of the rows."""

    @classmethod
    def select_task_defaults(cls, defaults: Mapping[str, float]) -> Mapping[str, float]:
        """Keep the shape of these trees, which only make features."""
        return without_boosting_params(defaults)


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
        """The number of columns that the leaves take, in front of the raw features."""
        return sum(len(trees.values) for trees in self.halves)

    def extend(self, design: DesignMatrix, executor: Executor, grown_on: Ints | None = None) -> DesignMatrix:
        """Return `design` with the leaves in front.

        `grown_on` gives the half that each training row was in. Other rows get both sets' leaves, at half the value.
        """

        def find_leaves(first: int) -> list[Ints]:
            x = design.take(np.arange(first, min(first + _CHUNK_ROWS, len(design)))).dense_columns(self.columns)
            return [trees.leaves(x) for trees in self.halves]

        chunks = executor.map(find_leaves, range(0, max(len(design), 1), _CHUNK_ROWS))
        first_set, second_set = (np.concatenate(leaves) for leaves in zip(*chunks, strict=True))
        nodes = np.hstack([first_set, second_set + len(self.halves[0].values)])
        if grown_on is None:
            leaves = CsrMatrix.from_fields(nodes, np.full(nodes.shape, _LEAF_VALUE / 2, np.float32))
        else:
            is_out_of_fold = grown_on[:, None] != (np.arange(nodes.shape[1]) >= first_set.shape[1])
            starts = np.append(0, is_out_of_fold.sum(axis=1).cumsum())
            values = np.full(starts[-1], _LEAF_VALUE, np.float32)
            leaves = CsrMatrix(starts, nodes[is_out_of_fold].astype(np.int32), values)
        per_row = concatenate_entries([leaves, design.per_row.shift_columns(self.n_nodes)])
        shared = design.shared.shift_columns(self.n_nodes)
        return DesignMatrix(per_row, design.n_features + self.n_nodes, shared, design.n_links)


@dataclass(frozen=True)
class GBDTLRModel(OnlineModel):
    """LR on leaves and raw features. The linear layer can go on learning while the trees stay fixed."""

    KIND: ClassVar[str] = "leaves"
    INPUTS: ClassVar[InputForm] = "sparse"
    leaves: LeafEncoder
    linear: MLRModel

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's log-odds."""
        return self.linear.decision_function(ModelInputs(sparse=self.leaves.extend(inputs.design, executor)), executor)

    def attributions(self, inputs: ModelInputs, groups: FeatureGroups) -> Attributions:
        """Add the raw features' terms to the path contributions of trees whose leaves hold LR's weights."""
        design = inputs.design
        weights = self.linear.weights
        base = float(self.linear.intercepts[0, 0])
        values = sparse_contributions(design, weights[self.leaves.n_nodes :], np.ones((len(design), 1)), groups)
        x = design.dense_columns(self.leaves.columns)
        group_of_column = groups.sparse[self.leaves.columns]
        first = 0
        for trees in filter(len, self.leaves.halves):
            node_values = weights[first : first + len(trees.values), 0].astype(np.float64) * _LEAF_VALUE / 2
            first += len(trees.values)
            for node in np.flatnonzero(~trees.is_leaf)[::-1]:
                node_values[node] = node_values[trees.children[node]].mean()
            paths = tree_attributions(replace(trees, values=node_values), x, group_of_column, groups.size)
            base += paths.base
            values = values + paths.values
        return Attributions(base, values)

    def describe(self) -> str:
        """Give the number of trees of both halves."""
        return f"GBDT+LR with {counted(sum(map(len, self.leaves.halves)), 'tree')}"

    @property
    def is_open(self) -> bool:
        """Whether `partial_fit` can go on without `reopened`."""
        return self.linear.is_open

    def reopened(self, n_features: int) -> "GBDTLRModel":
        """Return a copy that `partial_fit` may change, with room for `n_features` raw features."""
        return replace(self, linear=self.linear.reopened(n_features + self.leaves.n_nodes))

    def feature_roles(self, structure: Structure) -> Ints:
        """Treat all features alike."""
        return NO_ROLES

    def partial_fit(self, data: Dataset, roles: Ints, seed: int) -> "GBDTLRModel":
        """Take one online pass of the linear layer."""
        extended = replace(data, sparse=self.leaves.extend(data.design, Executor(1)))
        return replace(self, linear=self.linear.partial_fit(extended, NO_ROLES, seed))

    def learned_features(self) -> Bools:
        """Return for each raw feature whether training has met it."""
        return self.linear.learned_features()[self.leaves.n_nodes :]

    def without_state(self) -> "GBDTLRModel":
        """Return only what scoring needs."""
        return replace(self, linear=self.linear.without_state())


class GBDTLRLearner(Learner):
    """Grows the trees, and fits LR to their out-of-fold leaves beside the sparse features."""

    Params = GBDTLRParams
    INPUTS = "sparse"

    def fit(self, train: Dataset, valid: Dataset | None, params: GBDTLRParams, runtime: Runtime) -> FitResult:
        """Let validation choose the ridge."""
        leaves, extended = grow_leaves(train, params.max_trees, params.for_lightgbm(), runtime.seed, runtime.executor)
        if valid is not None:
            valid = replace(valid, sparse=leaves.extend(valid.design, runtime.executor))
        lr = fit_lr(extended, valid, params, Structure(), runtime)
        return FitResult(GBDTLRModel(leaves, lr.model), {"l2": lr.l2})

    def refit(self, data: Dataset, previous: FitResult, params: GBDTLRParams, runtime: Runtime) -> FittedModel:
        """Grow the trees anew, and keep the ridge."""
        return self.fit(data, None, replace(params, l2=previous.choices["l2"]), runtime).model


def grow_leaves(
    train: Dataset, n_trees: int, parameters: Mapping[str, float], seed: int, executor: Executor
) -> tuple[LeafEncoder, Dataset]:
    """Grow `n_trees` on each half of the rows, and return them and `train` with its out-of-fold leaves.

    `parameters` are LightGBM's, where they differ from the defaults of `GBDTLRParams`.
    """
    rng = np.random.default_rng(seed)
    rows = train.design.column_sums(train.weights, executor, presence)
    columns = np.sort(np.argsort(-rows, kind="stable")[: min(_MAX_COLUMNS, np.count_nonzero(rows))])
    max_rows = int(_MAX_CELLS / max(len(columns), 1))
    train, half_of_row = _split_in_halves(train, rng)

    def grow(half: int) -> TreeEnsemble:
        data = train.take(rng.permutation(np.flatnonzero(half_of_row == half))[:max_rows])
        if len(data) < 2 or not len(columns) or data.y.min() == data.y.max():
            return flatten_trees([])
        data = replace(data, dense=data.design.dense_columns(columns))
        leaf_rows = min(20, max(len(data) // 20, 1))
        settings = {**GBDTLRParams(min_data_in_leaf=leaf_rows).for_lightgbm(), **parameters}
        start = np.full(len(data), data.base_log_odds)
        return grow_trees((data, start), None, n_trees, settings, seed, executor.threads)

    leaves = LeafEncoder(columns, (grow(0), grow(1)))
    return leaves, replace(train, sparse=leaves.extend(train.design, executor, half_of_row))


def _split_in_halves(data: Dataset, rng: np.random.Generator) -> tuple[Dataset, Ints]:
    """Send each observation to a half at random. A row that weighs as much as several may appear in both."""
    observations = data.weights.round().clip(1, 1e9).astype(np.int64)
    second_share = rng.binomial(observations, 0.5) / observations
    shares = np.column_stack([1 - second_share, second_share])
    rows, halves = np.nonzero(shares)
    return replace(data.take(rows), weights=data.weights[rows] * shares[rows, halves]), halves
