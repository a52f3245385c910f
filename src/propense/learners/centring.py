"""Solving for the intercepts at the average row, and not at a row of zeros.

Features that most rows have would otherwise all pull as the intercept does, and the solver would take twice the steps.
"""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.communicator import Communicator
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.optim.lbfgs import Loss

_LEAST_MEAN = 1e-3


@dataclass(frozen=True)
class Centring:
    """The solver's first row is the intercepts, which a team's first member owns. Its last rows are the features."""

    rows: Ints
    """Of the features whose mean matters, counted from the end."""
    means: Floats
    """``(n_rows, width)``, and 0 for weights that no intercept stands beside."""
    spreads: Floats
    """Each feature's summed squared distance from its mean."""
    communicator: Communicator

    @classmethod
    def of(cls, sample: Dataset, linear: Floats, executor: Executor) -> "Centring":
        """`linear` is 1 for each weight that adds to its column's intercept: a row a feature, or one row for all."""
        (sums, squares), total = sample.moments(executor), sample.total_weight
        means = np.where(np.abs(sums) > _LEAST_MEAN * total, sums / total, 0)
        rows = np.flatnonzero(means) - len(means)
        # The floor stands for the rounding of that difference.
        spreads = np.maximum(squares - means * sums, 1e-4 * squares)
        return cls(
            rows, means[rows, None] * (linear[rows] if len(linear) > 1 else linear), spreads, sample.communicator
        )

    def centred(self, weights: Floats) -> Floats:
        """As the solver takes them."""
        return self._shifted(weights, 1)

    def plain(self, weights: Floats) -> Floats:
        """The reverse of `centred`."""
        return self._shifted(weights, -1)

    def around(self, loss: Loss) -> Loss:
        """The same loss, of centred weights."""

        def of_centred(weights: Floats) -> tuple[float, Floats]:
            value, gradient = loss(self.plain(weights))
            gradient[self.rows] -= self.means * self.communicator.allreduce(gradient[0])
            return value, gradient

        return of_centred

    def _shifted(self, weights: Floats, sign: int) -> Floats:
        out = weights.copy()
        out[0] += (
            self.communicator.allreduce(np.sum(self.means * weights[self.rows], axis=0))
            * sign
            * (self.communicator.rank == 0)
        )
        return out
