"""Follows the whole population's level over time, where that has proved to help."""

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.metrics.losses import sigmoid

_HALF_LIVES = (0.25, 0.5, 1, 2, 4, 8)
"""The half-lives of the smoothing that are tried, in horizons."""
_MIN_HORIZONS = 4
"""A half-life is chosen only on forecasts that span so many horizons."""
_LARGEST_SHIFT = 1.0


def recent_shift(days: Ints, y: Floats, z: Floats, weights: Floats, horizon: int) -> float:
    """Return what to add to the log-odds `z` for the days just ahead, going by the latest days' errors.

    Each day's error is forecast from the days whose labels were then known, by exponential smoothing.
    The half-life and the strength are those that would have done best. With too few days the shift is 0.

    Args:
        days: Each row's scoring day.
        y: The labels.
        z: The model's log-odds.
        weights: The rows' weights.
        horizon: The days after a scoring day until its labels are known.
    """
    days = days - days.min()
    p = sigmoid(z)
    errors = np.bincount(days, weights * (y - p))
    curvatures = np.bincount(days, weights * p * (1 - p))
    if len(errors) < (_MIN_HORIZONS + 1) * horizon:
        return 0.0
    decay = 0.5 ** (1 / (horizon * np.array(_HALF_LIVES)))
    levels = np.empty((len(errors), len(decay)))
    smoothed_error = np.zeros(len(decay))
    smoothed_curvature = np.zeros(len(decay))
    for day in range(len(errors)):
        smoothed_error = decay * smoothed_error + errors[day]
        smoothed_curvature = decay * smoothed_curvature + curvatures[day]
        levels[day] = smoothed_error / (smoothed_curvature + 1)
    forecasts = levels[:-horizon].clip(-_LARGEST_SHIFT, _LARGEST_SHIFT)
    # To second order, a shift b lowers a day's loss by b * error - b^2 * curvature / 2.
    agreement = (forecasts * errors[horizon:, None]).sum(axis=0)
    size = (forecasts**2 * curvatures[horizon:, None]).sum(axis=0)
    strengths = (agreement / (size + 1e-12)).clip(0, 1)
    best = np.argmax(strengths * agreement - strengths**2 * size / 2)
    return float(strengths[best] * levels[-1, best].clip(-_LARGEST_SHIFT, _LARGEST_SHIFT))
