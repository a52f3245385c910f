"""A linear model on dense features, and trees that correct it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from propense.arrays import Floats
from propense.models.linear import Linear
from propense.models.sample import Inputs
from propense.models.trees import Trees
from propense.partitions import Executor

_CHUNK_ROWS = 16_384


@dataclass(frozen=True)
class Boosted:
    """``linear(x) + trees(x)``. Either part may be a constant."""

    KIND: ClassVar = "boosted"
    linear: Linear
    trees: Trees

    def __post_init__(self) -> None:
        if (self.trees.features >= len(self.linear.coef)).any():
            raise ValueError("the trees read a feature that does not exist")

    def log_odds(self, inputs: Inputs, executor: Executor) -> Floats:
        """Each row's log-odds."""
        if len(inputs.x) != len(self.linear.coef):
            raise ValueError(f"expected {len(self.linear.coef)} features, not {len(inputs.x)}")

        def of_rows(first: int) -> Floats:
            x = np.ascontiguousarray(inputs.x[:, first : first + _CHUNK_ROWS])
            return self.linear.log_odds(x) + self.trees.log_odds(x)

        return np.concatenate(executor.map(of_rows, range(0, max(inputs.x.shape[1], 1), _CHUNK_ROWS)))
