"""A log's weekly returns as a Gaussian process (Rasmussen and Williams 2006, section 5.4.3).

    log returns = trend + season + irregular + counting noise

The season and the irregular part wiggle alike, and differ only in that the season repeats. The sizes of the parts are
averaged over a grid by their posterior. So a log without seasons gets none, and a launch is not taken for one.
"""

from itertools import product

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import one_blas_thread

MEAN_YEAR_DAYS = 365.25
_MAX_WEEKS = 4 * 53
"""Older seasons say little of the next one."""
_FLOOR = 0.2
"""This share of a usual week is added before the logarithm, so that a closed week does not dwarf all others."""
_MIN_LEVEL = 0.03
"""Even a week in which the business is closed keeps this share of the usual returns."""
_WIGGLE_SIZES = (0.03, 0.06, 0.12, 0.25, 0.5)
_TREND_SIZES = (0.05, 0.2, 1.0)
"""The standard deviations that are tried: of the season and the irregular part together, and of the trend."""
_PRIOR = {0.0: (1, 1, 1), 0.5: (0.3, 0.3, 0.01), 0.9: (1, 1, 0.01)}
"""The prior weights, by the share of the wiggles' variance that repeats and then by the size of the trend.

A business that has grown or shrunk severalfold is not the one that it was a year ago. Its seasons have to show twice.
"""
_HOLIDAY_DAYS = 7
_SWELL_DAYS = 40
_TREND_DAYS = 300
"""The length scales of a holiday, of the slow swell towards a peak, and of the trend."""


class WeeklyReturns:
    """The posterior, given the number of returns on each day up to `last_day`."""

    def __init__(self, returns_by_day: Ints, last_day: int) -> None:
        n_weeks = min(len(returns_by_day) // 7, _MAX_WEEKS)
        weekly = returns_by_day[-7 * n_weeks :].reshape(n_weeks, 7).sum(axis=1)
        self._days = last_day - 3 - 7 * np.arange(n_weeks)[::-1]
        self._floor = _FLOOR * np.median(weekly) + 1
        logs = np.log(weekly + self._floor)
        self._mean = logs.mean()
        kernels = self._kernels(self._days)
        noise = np.diag(1 / (weekly + self._floor))

        log_posteriors = []
        weights = []
        with one_blas_thread():
            for size, (share, priors) in product(_WIGGLE_SIZES, _PRIOR.items()):
                for trend_size, prior in zip(_TREND_SIZES, priors, strict=True):
                    variances = np.array([size**2 * share, size**2 * (1 - share), trend_size**2, 1])
                    covariance = np.einsum("k,kij->ij", variances, kernels) + noise
                    solved = np.linalg.solve(covariance, logs - self._mean)
                    misfit = (logs - self._mean) @ solved + np.linalg.slogdet(covariance)[1]
                    log_posteriors.append(np.log(prior) - misfit / 2)
                    weights.append(np.outer(variances, solved))
        self._weights = np.average(weights, axis=0, weights=np.exp(log_posteriors - np.max(log_posteriors)))

    def season(self, days: Floats) -> Floats:
        """Return the returns on each of `days` by the season alone, relative to those of their median day."""
        season = np.einsum("ij,j->i", self._kernels(days)[0], self._weights[0])
        return np.maximum(np.exp(season - np.median(season)) * (1 + _FLOOR) - _FLOOR, _MIN_LEVEL)  # type: ignore[no-any-return]

    def forecast(self, days: Ints) -> Floats:
        """Return the returns to expect on each of `days`, if all weekdays were alike."""
        logs = self._mean + np.einsum("kij,kj->i", self._kernels(days), self._weights)
        return np.maximum(np.exp(logs) - self._floor, _MIN_LEVEL / _FLOOR * self._floor) / 7  # type: ignore[no-any-return]

    def _kernels(self, days: Floats | Ints) -> Floats:
        """Return how `days` correlate with the weeks in the season, the irregular part, the trend and the mean."""
        lags = np.abs(days[:, None] - self._days)
        around_the_year = MEAN_YEAR_DAYS / np.pi * np.abs(np.sin(np.pi * lags / MEAN_YEAR_DAYS))
        middle = self._days.mean()
        steady_growth = np.outer(days - middle, self._days - middle) / MEAN_YEAR_DAYS**2
        trend = _matern(lags / _TREND_DAYS) + steady_growth
        return np.array([_wiggle(around_the_year), _wiggle(lags), trend, np.ones(lags.shape)])


def _wiggle(lags: Floats | Ints) -> Floats:
    """Return the correlation of a season or an irregular part: half of it is holidays, and half a slow swell."""
    return (_matern(lags / _HOLIDAY_DAYS) + _matern(lags / _SWELL_DAYS)) / 2


def _matern(distances: Floats) -> Floats:
    """Return the Matern 3/2 correlation at `distances`, in length scales."""
    scaled = np.sqrt(3) * distances
    return (1 + scaled) * np.exp(-scaled)  # type: ignore[no-any-return]
