"""Trees that hold rates: one alone, or a random forest (Breiman 2001).

Both are grown by least squares on the label, which is the Gini criterion and leaves true rates in the nodes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.lightgbm_trees import grow_trees
from propense.learners.trees import TreeEnsemble
from propense.metrics.losses import logit, sigmoid

_OF_RATES: Mapping[str, float | str] = {
    "objective": "regression",
    "learning_rate": 1.0,
    "lambda_l2": 0.0,
    "extra_trees": False,
    "feature_fraction": 1.0,
    "max_bin": 127,
}
_SUREST = 2e-4


@dataclass(frozen=True)
class ForestModel:
    """The mean of its trees' rates."""

    KIND: ClassVar = "forest"
    trees: TreeEnsemble
    n_features: int

    def __post_init__(self) -> None:
        if not len(self.trees) or (self.trees.features >= self.n_features).any():
            raise ValueError("the forest is empty, or reads a feature that does not exist")

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Each row's log-odds."""
        return of_rate(inputs.by_chunks(self.trees.log_odds, self.n_features, executor) / len(self.trees))

    @property
    def base_rate(self) -> float:
        """Before any split."""
        return float(self.trees.values[self.trees.roots].mean())

    def staged(self, x: Floats) -> Floats:
        """The log-odds with 0, 1, 2, ... trees, ``(n_rows, n_trees + 1)``."""
        means = self.trees.staged(x) / np.arange(1, len(self.trees) + 1)
        return of_rate(np.pad(means, ((0, 0), (1, 0)), constant_values=self.base_rate))


def of_rate(rate: Floats) -> Floats:
    """Finite log-odds that keep the order of rates."""
    return logit(rate.clip(0, 1) * (1 - 2 * _SUREST) + _SUREST)


def grow_forest(sample: Dataset, n_trees: int, parameters: Mapping[str, float], seed: int, threads: int) -> ForestModel:
    """Leaves grow with the rows, and with the rarity of a label."""
    rarer = min(sample.y.mean(), 1 - sample.y.mean())
    defaults: Mapping[str, float | str] = {
        "boosting": "rf",
        "bagging_fraction": 0.632,
        "feature_fraction_bynode": max(0.2, len(sample.x) ** -0.5),
        "num_leaves": 256,
        "max_depth": 14,
        "min_data_in_leaf": int(np.clip(len(sample) ** 0.5 / 15 / max(rarer, 0.01) ** 0.5, 2, len(sample) // 8 + 2)),
    }
    parameters = {**parameters, "bagging_fraction": min(parameters.get("bagging_fraction", 0.632), 0.999)}
    trees = grow_trees((sample, None), None, n_trees, {**_OF_RATES, **defaults, **parameters}, seed, threads)
    # A tree that found no split holds 0, and not the rate.
    bare = np.isin(np.arange(len(trees.values)), trees.roots[trees.depths == 0])
    rate = np.average(sample.y, weights=sample.weights)
    return ForestModel(replace(trees, values=np.where(bare, rate, trees.values)), len(sample.x))


def grow_tree(sample: Dataset, features: Ints | None, parameters: Mapping[str, float], seed: int) -> TreeEnsemble:
    """A shallow tree over `features`, or all. Its nodes hold the log-odds of their rates, slightly shrunk."""
    features = np.arange(len(sample.x)) if features is None else features
    depth = int(parameters.get("max_depth", 3)) or 3
    defaults = {"max_depth": depth, "num_leaves": 2 ** min(depth, 10), "min_data_in_leaf": max(len(sample) // 100, 5)}
    narrow = replace(sample, dense=sample.x[features])
    grown = grow_trees((narrow, None), None, 1, {**_OF_RATES, **defaults, **parameters}, seed, 1)
    tree = replace(grown, features=features[grown.features].astype(np.uint32))
    rows, positives = (tree.totals(sample.x, weights) for weights in (sample.weights, sample.weights * sample.y))
    return replace(tree, values=logit((positives + sigmoid(np.array(sample.base_log_odds))) / (rows + 1)))
