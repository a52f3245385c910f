"""Follows the whole population's level over time, where that has proved to help."""

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.metrics.losses import sigmoid

_HALF_LIVES = (0.25, 0.5, 1, 2, 4, 8)
"""In horizons."""
_FEWEST_HORIZONS = 4
_LARGEST_SHIFT = 1.0


def recent_shift(days: Ints, y: Floats, z: Floats, weights: Floats, horizon: int) -> float:
    """What to add to the log-odds `z` for the days just ahead, judging by the latest days' errors.

    Each day's error is forecast from the days whose labels were then known, by exponential smoothing.
    The half-life and the strength are those that would have done best; with too few days it is 0.
    """
    days = days - days.min()
    p = sigmoid(z)
    errors, curvatures = np.bincount(days, weights * (y - p)), np.bincount(days, weights * p * (1 - p))
    if len(errors) < (_FEWEST_HORIZONS + 1) * horizon:
        return 0.0
    keep = 0.5 ** (1 / (horizon * np.array(_HALF_LIVES)))
    levels = np.empty((len(errors), len(keep)))
    error = curvature = np.zeros(len(keep))
    for day in range(len(errors)):
        error, curvature = keep * error + errors[day], keep * curvature + curvatures[day]
        levels[day] = error / (curvature + 1)
    forecasts = levels[:-horizon].clip(-_LARGEST_SHIFT, _LARGEST_SHIFT)
    # To second order, a shift b lowers a day's loss by b * error - b^2 * curvature / 2.
    agreement = (forecasts * errors[horizon:, None]).sum(axis=0)
    size = (forecasts**2 * curvatures[horizon:, None]).sum(axis=0)
    strengths = (agreement / (size + 1e-12)).clip(0, 1)
    best = np.argmax(strengths * agreement - strengths**2 * size / 2)
    return float(strengths[best] * levels[-1, best].clip(-_LARGEST_SHIFT, _LARGEST_SHIFT))
