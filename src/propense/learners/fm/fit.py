"""Fitting a factorisation machine with the batch solver."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.learners.centring import Centring
from propense.learners.dataset import Dataset
from propense.learners.fm.model import FMModel, forward
from propense.metrics.losses import log_losses, sigmoid
from propense.optim.early_stopping import SolverResult, run_with_early_stopping
from propense.optim.lbfgs import OrthantWiseLbfgs
from propense.optim.penalty import Penalty

_START_SPREAD = 0.03


@dataclass(frozen=True)
class FMSettings:
    """`l2` is the ridge on the weights, and `factor_l2` on the factors."""

    n_factors: int = 16
    l2: float = 1.0
    factor_l2: float = 10.0
    max_iter: int = 100
    tol: float = 1e-5
    learning_rate: float = 0.05


@dataclass(frozen=True)
class FMObjective:
    """The summed log loss plus the ridges. Row 0 ends in the intercept; the others are ``[factors | weight]``."""

    sample: Dataset
    settings: FMSettings
    executor: Executor

    @property
    def ridge(self) -> Floats:
        """One value a column."""
        return np.append(np.full(self.settings.n_factors, self.settings.factor_l2), self.settings.l2)

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """The value and the gradient."""
        sample, table, gradient = self.sample, weights[1:], np.zeros_like(weights)
        z, sums = forward(sample, table, self.settings.n_factors, self.executor)
        z += weights[0, -1]
        slopes = (sample.weights * (sigmoid(z) - sample.y)).astype(weights.dtype)
        sums[:, -1] = 1
        sums *= slopes[:, None]
        sample.design.backward(sums, self.executor, gradient[1:])
        gradient[1:, :-1] -= table[:, :-1] * sample.design.squared.column_sums(slopes, self.executor)[:, None]
        pull = table * self.ridge.astype(weights.dtype)
        gradient[1:] += pull
        gradient[0, -1] = slopes.sum(dtype=np.float64)
        ridge = np.sum(pull * table, dtype=np.float64) / 2
        return float(np.sum(sample.weights * log_losses(sample.y, z)) + ridge), gradient


def fit_fm(
    sample: Dataset, settings: FMSettings, seed: int, executor: Executor, valid: Dataset | None = None,
    linear: Floats | None = None, dtype: type[np.floating] = np.float32,
) -> tuple[FMModel, SolverResult]:  # fmt: skip
    """With `valid`, stop where its loss is least. `linear` is an intercept and weights to start from."""
    objective, k, design = FMObjective(sample, settings, executor), settings.n_factors, sample.design
    rate, total = sigmoid(np.array(sample.base_log_odds)), sample.weights.sum()
    squares, centring = sample.moments(executor)[1], Centring.of(sample, np.eye(k + 1)[-1:], executor)
    curvatures = rate * (1 - rate) * np.append(total, squares)
    of_weights = rate * (1 - rate) * np.append(total, centring.spreads)
    scale = 1 / (np.column_stack([*[0.1 * curvatures] * k, of_weights]) + objective.ridge + 1e-12)
    # Factors of zero have no gradient. They start small against the feature's size, and at zero if no row has it.
    spread = _START_SPREAD * (squares > 0) / np.sqrt(np.maximum(squares / total, 1))
    start = np.zeros((design.n_features + 1, k + 1), dtype)
    start[1:, :k] = np.random.default_rng(seed).standard_normal((design.n_features, k)) * spread[:, None]
    start[0, k] = sample.base_log_odds
    if linear is not None:
        start[:, k] = linear

    def judge(weights: Floats) -> float:
        assert valid is not None
        return valid.loss(forward(valid, weights[1:], k, executor)[0] + centring.plain(weights)[0, k])

    points = OrthantWiseLbfgs(centring.around(objective), Penalty(), scale.astype(dtype), settings.tol).minimise(
        centring.centred(start)
    )
    descent = run_with_early_stopping(points, settings.max_iter, judge if valid else None)
    descent = descent._replace(weights=centring.plain(descent.weights))
    table = np.column_stack([descent.weights[1:], *[(curvatures[1:] + 1e-20).astype(dtype) * (squares > 0)] * 2])
    return FMModel(k, table, np.array([descent.weights[0, k], curvatures[0]]), settings.learning_rate), descent
