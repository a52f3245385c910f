"""Logistic regression on one column of log-odds: the slope and the shift that make them fit the labels."""

import numpy as np

from propense.core.arrays import Floats
from propense.metrics.losses import log_losses, sigmoid

_MIN_SLOPE = 0.05
"""The slope stays positive, so that the ranking is kept."""
_MAX_STEPS = 30
_SAFE_STEP = 0.1
"""A longer Newton step is halved until it lowers the objective."""
_TOLERANCE = 1e-4


def fit_line(
    y: Floats, z: Floats, weights: Floats, slope_spread: float, intercept_spread: float
) -> tuple[float, float]:
    """Return the likeliest slope and intercept for the log-odds `z`, by Newton's method.

    Args:
        y: The labels.
        z: The log-odds to correct.
        weights: The rows' weights.
        slope_spread: The standard deviation of the slope's normal prior about 1.
        intercept_spread: That of the prior about 0 of the shift at the typical `z`.
    """
    p = sigmoid(z)
    pivot = float(np.average(z, weights=weights * p * (1 - p) + 1e-12))
    x = np.array([z - pivot, np.ones_like(z)])
    precision = 1 / np.array([slope_spread, intercept_spread]) ** 2

    def objective(change: Floats) -> float:
        loss = np.sum(weights * log_losses(y, z + change[0] * x[0] + change[1]))
        return float(loss + np.sum(precision * change**2) / 2)

    change = np.zeros(2)
    for _ in range(_MAX_STEPS):
        p = sigmoid(z + change[0] * x[0] + change[1])
        gradient = np.einsum("an,n->a", x, weights * (p - y)) + precision * change
        hessian = np.einsum("an,bn->ab", x * (weights * p * (1 - p)), x) + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        while np.abs(step).max() > _SAFE_STEP and objective(change - step) > objective(change):
            step /= 2
        change -= step
        if np.abs(step).max() < _TOLERANCE:
            break
    slope = max(1 + float(change[0]), _MIN_SLOPE)
    return slope, float(change[1] - (slope - 1) * pivot)


def fit_shift(y: Floats, z: Floats, weights: Floats) -> float:
    """Return what to add to the log-odds `z` so that the mean prediction is the observed rate."""
    return fit_line(y, z, weights, slope_spread=1e-9, intercept_spread=3.0)[1]
