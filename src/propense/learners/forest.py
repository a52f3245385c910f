"""Trees that hold rates: one alone, or a random forest (Breiman 2001).

Both are grown by least squares on the label, which is the Gini criterion and leaves true rates in the nodes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.learners.attributions import Attributions, FeatureGroups, tree_attributions
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.gbdt import GBDTModel
from propense.learners.lightgbm_trees import TreeParams, grow_trees, without_boosting_params
from propense.learners.linear import LinearModel
from propense.learners.params import Grid, parameter
from propense.learners.protocol import FitResult, InputForm, Learner, StagedModel
from propense.learners.runtime import Runtime
from propense.learners.trees import TreeEnsemble
from propense.metrics.losses import logit, sigmoid

_MIN_SQUARES: Mapping[str, float | str] = {"objective": "regression", "learning_rate": 1.0}
_RATE_MARGIN = 2e-4
"""Rates are squeezed this far from 0 and 1, so that their log-odds are finite."""
_MAX_BAGGING = 0.999
"""LightGBM grows a forest only if each tree leaves something out."""


@dataclass(frozen=True)
class _RateTreeParams(TreeParams):
    """Plain, unpenalised trees."""

    feature_fraction: float | None = 1.0
    lambda_l2: float = 0.0
    max_bin: int = 127
    extra_trees: bool = False

    @classmethod
    def select_task_defaults(cls, defaults: Mapping[str, float]) -> Mapping[str, float]:
        return without_boosting_params(defaults)


@dataclass(frozen=True)
class DecisionTreeParams(_RateTreeParams):
    """The parameters of a lone tree. By default, a leaf holds at least 1% of the rows."""

    GRID: ClassVar[Grid] = {"max_depth": (2, 4, 5)}
    num_leaves: int | None = None
    """By default, as many as the depth allows."""
    max_depth: int = 3


@dataclass(frozen=True)
class ForestParams(_RateTreeParams):
    """The parameters of a forest. By default, leaves grow with the rows and with the rarity of a label."""

    GRID: ClassVar[Grid] = {"min_data_in_leaf": (5, 20, 200), "bagging_fraction": (0.3, 0.9), "max_depth": (6, 10)}
    num_leaves: int | None = 256
    max_depth: int = 14
    bagging_fraction: float = 0.632
    """The share of distinct rows in a bootstrap sample."""
    max_trees: int = parameter(100, minimum=1)


@dataclass(frozen=True)
class ForestModel(StagedModel):
    """The mean of its trees' rates."""

    KIND: ClassVar[str] = "forest"
    INPUTS: ClassVar[InputForm] = "dense"
    trees: TreeEnsemble
    n_features: int

    def __post_init__(self) -> None:
        if not len(self.trees) or (self.trees.features >= self.n_features).any():
            raise ValueError("the forest is empty, or reads a feature that does not exist")

    @property
    def base_rate(self) -> float:
        """The mean rate before any split."""
        return float(self.trees.values[self.trees.roots].mean())

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's log-odds."""
        return _to_log_odds(inputs.by_chunks(self.trees.log_odds, self.n_features, executor) / len(self.trees))

    def staged(self, x: Floats) -> Floats:
        """Return the log-odds with 0, 1, 2, ... trees, ``(n_rows, n_trees + 1)``."""
        means = self.trees.staged(x) / np.arange(1, len(self.trees) + 1)
        return _to_log_odds(np.pad(means, ((0, 0), (1, 0)), constant_values=self.base_rate))

    def attributions(self, inputs: ModelInputs, groups: FeatureGroups) -> Attributions:
        """Rescale the path contributions to the mean rate into log-odds."""
        base, values = tree_attributions(self.trees, np.ascontiguousarray(inputs.x), groups.dense, groups.size)
        rates = Attributions(base / len(self.trees), values / len(self.trees))
        return rates.rescaled(float(_to_log_odds(np.array(rates.base))), _to_log_odds(rates.results))

    def describe(self) -> str:
        """Give the number of trees."""
        return f"a forest of {counted(len(self.trees), 'tree')}"


class ForestLearner(Learner):
    """Grows deep trees, each on its own draw of the rows."""

    Params = ForestParams
    INPUTS = "dense"

    def fit(self, train: Dataset, valid: Dataset, params: ForestParams, runtime: Runtime) -> FitResult:
        """Fit to `train`. There is nothing for validation to choose."""
        return FitResult(grow_forest(train, params, runtime.seed, runtime.executor.threads))

    def refit(self, data: Dataset, previous: FitResult, params: ForestParams, runtime: Runtime) -> ForestModel:
        """Grow the forest anew."""
        return grow_forest(data, params, runtime.seed, runtime.executor.threads)


class DecisionTreeLearner(Learner):
    """Grows one shallow tree over the features that make readable rules."""

    Params = DecisionTreeParams
    INPUTS = "dense"
    GIVES_RULES = True

    def fit(self, train: Dataset, valid: Dataset, params: DecisionTreeParams, runtime: Runtime) -> FitResult:
        """Fit to `train`. There is nothing for validation to choose."""
        return FitResult(self._grow(train, params, runtime))

    def refit(self, data: Dataset, previous: FitResult, params: DecisionTreeParams, runtime: Runtime) -> GBDTModel:
        """Grow the tree anew."""
        return self._grow(data, params, runtime)

    def _grow(self, data: Dataset, params: DecisionTreeParams, runtime: Runtime) -> GBDTModel:
        tree = grow_tree(data, runtime.readable, params, runtime.seed)
        return GBDTModel(LinearModel.constant(len(data.x), 0.0), tree)


def grow_forest(data: Dataset, params: ForestParams, seed: int, threads: int) -> ForestModel:
    """Grow a random forest, in which each split sees a draw of the features."""
    minority_rate = min(data.y.mean(), 1 - data.y.mean())
    leaf_rows = len(data) ** 0.5 / 15 / max(minority_rate, 0.01) ** 0.5
    settings = {
        **_MIN_SQUARES,
        "boosting": "rf",
        "feature_fraction_bynode": max(0.2, len(data.x) ** -0.5),
        "min_data_in_leaf": int(np.clip(leaf_rows, 2, len(data) // 8 + 2)),
        **params.for_lightgbm(),
        "bagging_fraction": min(params.bagging_fraction, _MAX_BAGGING),
    }
    trees = grow_trees((data, None), None, params.max_trees, settings, seed, threads)
    # A tree that found no split holds 0, and not the rate.
    is_lone_root = np.isin(np.arange(len(trees.values)), trees.roots[trees.depths == 0])
    rate = np.average(data.y, weights=data.weights)
    return ForestModel(replace(trees, values=np.where(is_lone_root, rate, trees.values)), len(data.x))


def grow_tree(data: Dataset, features: Ints | None, params: DecisionTreeParams, seed: int) -> TreeEnsemble:
    """Grow a shallow tree over `features`, or all. Its nodes hold the log-odds of their rates, slightly shrunk."""
    if features is None:
        features = np.arange(len(data.x))
    depth = params.max_depth or DecisionTreeParams.max_depth  # To LightGBM, 0 is no limit.
    settings = {
        **_MIN_SQUARES,
        "num_leaves": 2 ** min(depth, 10),
        "min_data_in_leaf": max(len(data) // 100, 5),
        **params.for_lightgbm(),
    }
    tree = grow_trees((replace(data, dense=data.x[features]), None), None, 1, settings, seed, threads=1)
    tree = replace(tree, features=features[tree.features].astype(np.uint32))
    rows = tree.totals(data.x, data.weights)
    positives = tree.totals(data.x, data.weights * data.y)
    return replace(tree, values=logit((positives + sigmoid(np.array(data.base_log_odds))) / (rows + 1)))


def _to_log_odds(rate: Floats) -> Floats:
    """Return finite log-odds that keep the order of the rates."""
    return logit(rate.clip(0, 1) * (1 - 2 * _RATE_MARGIN) + _RATE_MARGIN)
