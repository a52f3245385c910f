"""Choosing on held-out rows the penalties that a caller left open, and when to stop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

from propense.core.arrays import Bools, Floats
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.learners.fm.model import FMModel
from propense.learners.mlr.fit import MLRSettings, Structure, fit_mlr
from propense.learners.mlr.model import MLRModel
from propense.models.matrices import merge_equal_rows

Result = TypeVar("Result")

DEFAULT_L2 = 1.0
"""The ridge of `LRClassifier`, from which the search starts."""

_RIDGES = tuple(DEFAULT_L2 * 2.0**power for power in range(-4, 10))
_HELD_OUT_SHARE = 0.2
_MIN_OF_A_CLASS = 100
"""With fewer rows of a class, under 20 are held out, and their loss would choose by chance."""


@dataclass(frozen=True)
class Holdout:
    """The rows to fit candidates on, and the rows to compare them on."""

    train: Dataset
    valid: Dataset

    def loss(self, model: MLRModel | FMModel, executor: Executor) -> float:
        """Return the model's mean log loss on the held-out rows."""
        return self.valid.loss(model.decision_function(self.valid, executor))


def hold_out(dataset: Dataset, seed: int, executor: Executor) -> Holdout | None:
    """Set aside a random fifth of each class, or return None where the rows are too few for that."""
    rng, is_held_out = np.random.default_rng(seed), np.zeros(len(dataset), bool)
    for label in 0, 1:
        rows = np.flatnonzero((dataset.y == label) & (dataset.weights > 0))
        if len(rows) < _MIN_OF_A_CLASS:
            return None
        is_held_out[rng.choice(rows, int(_HELD_OUT_SHARE * len(rows)), replace=False)] = True
    train, valid = (dataset.take(np.flatnonzero(rows)) for rows in (~is_held_out, is_held_out))
    return Holdout(train=merge_equal_rows(train, executor), valid=valid)


def search(
    grid: Sequence[float], start: float, attempt: Callable[[float], tuple[float, Result]]
) -> tuple[float, Result]:
    """Step from `start` up the grid, or else down it, while the loss falls, and return the best loss and result."""
    attempt, best = cache(attempt), grid.index(start)
    for step in 1, -1:
        while 0 <= best + step < len(grid) and attempt(grid[best + step])[0] < attempt(grid[best])[0]:
            best += step
    return attempt(grid[best])


@dataclass(frozen=True)
class RidgeFit:
    """A logistic regression to start from. `weights` has the rows of `fit_mlr`'s solver."""

    l2: float
    model: MLRModel
    weights: Floats


def fit_ridge(
    dataset: Dataset, l2: float, executor: Executor, dtype: type[np.floating], bias: Bools | None = None
) -> RidgeFit:
    """Fit logistic regression at the ridge `l2`. The features in `bias` enter as MLR's bias factor."""
    settings = MLRSettings(n_regions=0, l1=0.0, l21=0.0, l2=l2)
    model, result = fit_mlr(dataset, settings, Structure(bias=bias), seed=0, executor=executor, dtype=dtype)
    return RidgeFit(l2=l2, model=model, weights=result.weights)


def choose_ridge(
    holdout: Holdout, executor: Executor, dtype: type[np.floating], bias: Bools | None = None, l2: float | None = None
) -> RidgeFit:
    """Fit logistic regression on the training rows, at `l2` or else at the ridge with the least held-out loss."""

    def attempt(candidate: float) -> tuple[float, RidgeFit]:
        ridge = fit_ridge(holdout.train, candidate, executor, dtype, bias)
        return holdout.loss(ridge.model, executor), ridge

    return (search(_RIDGES, DEFAULT_L2, attempt) if l2 is None else attempt(l2))[1]
