"""Solves for the intercepts at the average row, and not at a row of zeros.

Features that most rows have would otherwise all pull as the intercept does, and the solver would take twice the steps.
"""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.communicator import Communicator
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.optim.lbfgs import Loss

_MIN_MEAN = 1e-3
"""A feature with a smaller mean is left as it is, so that the many rare IDs cost nothing."""


@dataclass(frozen=True)
class Centring:
    """A change of variables in which each feature is measured from its mean.

    The solver's first row of weights is the intercepts, which rank 0 holds. Its last rows are the features.
    """

    rows: Ints
    """The rows of the features whose mean matters, counted from the end."""
    means: Floats
    """``(n_rows, width)``, and 0 for weights that no intercept stands beside."""
    spreads: Floats
    """Each feature's summed squared distance from its mean."""
    communicator: Communicator

    @classmethod
    def of(cls, dataset: Dataset, is_linear: Floats, executor: Executor) -> "Centring":
        """Measure a dataset's features.

        `is_linear` is 1 for each weight that adds to its column's intercept: a row a feature, or one row for all.
        """
        sums, squares = dataset.moments(executor)
        total_weight = dataset.total_weight
        means = np.where(np.abs(sums) > _MIN_MEAN * total_weight, sums / total_weight, 0)
        rows = np.flatnonzero(means) - len(means)
        return cls(
            rows=rows,
            means=means[rows, None] * (is_linear[rows] if len(is_linear) > 1 else is_linear),
            # The floor stands for the rounding of that difference.
            spreads=np.maximum(squares - means * sums, 1e-4 * squares),
            communicator=dataset.communicator,
        )

    def centred(self, weights: Floats) -> Floats:
        """Return a model's weights as the solver takes them."""
        return self._shifted(weights, 1)

    def plain(self, weights: Floats) -> Floats:
        """Return the solver's weights as a model takes them."""
        return self._shifted(weights, -1)

    def around(self, loss: Loss) -> Loss:
        """Return `loss` as a function of centred weights."""

        def of_centred(weights: Floats) -> tuple[float, Floats]:
            value, gradient = loss(self.plain(weights))
            gradient[self.rows] -= self.means * self.communicator.allreduce(gradient[0])
            return value, gradient

        return of_centred

    def _shifted(self, weights: Floats, sign: int) -> Floats:
        shift = self.communicator.allreduce(np.sum(self.means * weights[self.rows], axis=0))
        shifted = weights.copy()
        if self.communicator.rank == 0:
            shifted[0] += shift * sign
        return shifted
