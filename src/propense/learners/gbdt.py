"""A linear model on dense features, and trees that correct it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.learners.dataset import ModelInputs
from propense.learners.linear import LinearModel
from propense.learners.trees import TreeEnsemble


@dataclass(frozen=True)
class GBDTModel:
    """``linear(x) + trees(x)``. Either part may be a constant."""

    KIND: ClassVar = "boosted"
    linear: LinearModel
    trees: TreeEnsemble

    def __post_init__(self) -> None:
        if (self.trees.features >= len(self.linear.coef)).any():
            raise ValueError("the trees read a feature that does not exist")

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Each row's log-odds."""
        return inputs.by_chunks(
            lambda x: self.linear.log_odds(x) + self.trees.log_odds(x), len(self.linear.coef), executor
        )

    def staged(self, x: Floats) -> Floats:
        """The log-odds with 0, 1, 2, ... trees, ``(n_rows, n_trees + 1)``."""
        return self.linear.log_odds(x)[:, None] + np.pad(self.trees.staged(x), ((0, 0), (1, 0)))
