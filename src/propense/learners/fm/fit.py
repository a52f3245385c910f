"""Fits a factorisation machine with the batch solver."""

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
"""The standard deviation of the factors at the start. Factors of zero would have no gradient."""
_FACTOR_CURVATURE = 0.1
"""The preconditioner's guess at a factor's second derivative, as a share of the linear weight's."""


@dataclass(frozen=True)
class FMSettings:
    """The size of a model and how it is fitted. `l2` is the ridge on the linear weights, and `factor_l2` on factors."""

    n_factors: int = 16
    l2: float = 1.0
    factor_l2: float = 10.0
    max_iter: int = 100
    tol: float = 1e-5
    learning_rate: float = 0.05


@dataclass(frozen=True)
class FMObjective:
    """The summed, weighted log loss plus the ridges.

    Weights have the shape ``(1 + n_features, n_factors + 1)``. Row 0 ends in the intercept ``b``, and a feature's row
    is its factors ``v`` and then its linear weight ``w``. With ``s = sum of x_i v_i`` (Rendle 2010)::

        z = b + sum of x_i w_i + (|s|^2 - sum of x_i^2 |v_i|^2) / 2
        dz / dw_i = x_i,    dz / dv_i = x_i s - x_i^2 v_i
    """

    dataset: Dataset
    settings: FMSettings
    executor: Executor

    @property
    def ridge(self) -> Floats:
        """One value for each column of the weights."""
        return np.append(np.full(self.settings.n_factors, self.settings.factor_l2), self.settings.l2)

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        """Return the objective's value and its gradient."""
        dataset, table = self.dataset, weights[1:]
        z, sums = forward(dataset, table, self.settings.n_factors, self.executor)
        z += weights[0, -1]
        slopes = (dataset.weights * (sigmoid(z) - dataset.y)).astype(weights.dtype)  # d loss / dz

        gradient = np.zeros_like(weights)
        sums[:, -1] = 1
        sums *= slopes[:, None]
        dataset.design.backward(sums, self.executor, gradient[1:])
        gradient[1:, :-1] -= table[:, :-1] * dataset.design.squared.column_sums(slopes, self.executor)[:, None]
        ridge_gradient = table * self.ridge.astype(weights.dtype)
        gradient[1:] += ridge_gradient
        gradient[0, -1] = slopes.sum(dtype=np.float64)
        penalty = np.sum(ridge_gradient * table, dtype=np.float64) / 2
        return float(np.sum(dataset.weights * log_losses(dataset.y, z)) + penalty), gradient


def fit_fm(
    dataset: Dataset,
    settings: FMSettings,
    seed: int,
    executor: Executor,
    valid: Dataset | None = None,
    linear: Floats | None = None,
    dtype: type[np.floating] = np.float32,
) -> tuple[FMModel, SolverResult]:
    """Fit a factorisation machine, and return the model with the solver's result.

    Args:
        dataset: The rows to learn from.
        settings: The size, the ridges and the iterations.
        seed: Fixes the factors' start.
        executor: Where to run.
        valid: If given, the solver stops where the loss on these rows is least.
        linear: An intercept and then a linear weight for each feature, to start from.
        dtype: The precision of the weights.
    """
    objective, k = FMObjective(dataset, settings, executor), settings.n_factors
    total_weight = dataset.weights.sum()
    squares = dataset.moments(executor)[1]
    centring = Centring.of(dataset, np.eye(k + 1)[-1:], executor)

    # Second derivatives, as they would be if every prediction were the base rate.
    rate = sigmoid(np.array(dataset.base_log_odds))
    curvatures = rate * (1 - rate) * np.append(total_weight, squares)
    centred_curvatures = rate * (1 - rate) * np.append(total_weight, centring.spreads)
    by_column = np.column_stack([*[_FACTOR_CURVATURE * curvatures] * k, centred_curvatures])
    preconditioner = (1 / (by_column + objective.ridge + 1e-12)).astype(dtype)

    # Factors start small against the feature's size, and at zero if no row has it.
    spread = _START_SPREAD * (squares > 0) / np.sqrt(np.maximum(squares / total_weight, 1))
    start = np.zeros((dataset.design.n_features + 1, k + 1), dtype)
    start[1:, :k] = np.random.default_rng(seed).standard_normal((dataset.design.n_features, k)) * spread[:, None]
    start[0, k] = dataset.base_log_odds
    if linear is not None:
        start[:, k] = linear

    def validation_loss(weights: Floats) -> float:
        assert valid is not None
        return valid.loss(forward(valid, weights[1:], k, executor)[0] + centring.plain(weights)[0, k])

    solver = OrthantWiseLbfgs(centring.around(objective), Penalty(), preconditioner, settings.tol)
    states = solver.minimise(centring.centred(start))
    result = run_with_early_stopping(states, settings.max_iter, validation_loss if valid else None)
    result = result._replace(weights=centring.plain(result.weights))

    # The curvatures stand for the squared gradients that AdaGrad would have summed, so that it can go on from here.
    state = np.where(squares > 0, (curvatures[1:] + 1e-20).astype(dtype), dtype(0))
    table = np.column_stack([result.weights[1:], state, state])
    return FMModel(k, table, np.array([result.weights[0, k], curvatures[0]]), settings.learning_rate), result
