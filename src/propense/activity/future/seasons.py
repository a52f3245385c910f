"""The seasons of a log: how busy each day of the year is, as far as that repeats from year to year."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from propense.activity.features.scales import Scale
from propense.activity.future.volume import MEAN_YEAR_DAYS, WeeklyReturns
from propense.core.arrays import Floats, Ints, signed_log

YEAR_DAYS = 365
_MIN_PAST_LEVEL = 0.5
"""A feature is not scaled up by more than this allows, since a closure says nothing of a user's habits."""
_MIN_SEASON_SIZE = 0.035
"""Seasons with a smaller standard deviation are not worth applying."""
_DECAYED = re.compile(
    r"(?:target_)?(?:days|rate|log_events|log_amount|log_minutes|value_pace)(?:_rate)?_h(\d+)(?::.*)?"
)
"""The features that are decayed sums up to the scoring day, with their half-life."""
_RECENCY = re.compile(r"(?:target_)?recency")


@dataclass(frozen=True)
class Seasons:
    """A yearly pattern. Its clock runs fast on busy days, so that a steady user's returns are even by that clock."""

    levels: tuple[float, ...]
    """The returns on each of 365 days from 1 January, relative to their mean of 1. Empty where there are no seasons."""

    def __post_init__(self) -> None:
        if len(self.levels) not in (0, YEAR_DAYS) or min(self.levels, default=1) <= 0:
            raise ValueError("the seasons need a positive level for each day of the year")

    def __bool__(self) -> bool:
        return bool(self.levels)

    @cached_property
    def _cumulative(self) -> Floats:
        return np.append(0, np.cumsum(self.levels)) * MEAN_YEAR_DAYS / sum(self.levels)  # type: ignore[no-any-return]

    def clock(self, days: Ints | Floats) -> Floats:
        """Return the seasonal time at the end of each of `days`. Like the calendar, it gains a year in a year."""
        if not self:
            return days + 1.0
        years, day_of_year = np.divmod(days + 1, MEAN_YEAR_DAYS)
        within_year = np.interp(day_of_year, np.linspace(0, MEAN_YEAR_DAYS, YEAR_DAYS + 1), self._cumulative)
        return years * MEAN_YEAR_DAYS + within_year

    def ahead(self, days: Ints, length: Ints | int) -> Floats:
        """Return the mean level of the `length` days after each of `days`."""
        return (self.clock(days + length) - self.clock(days)) / length

    def log_odds_shift(self, days: Ints, horizon: int) -> Floats:
        """Return what the season adds to the log-odds of a return in the `horizon` days after each of `days`."""
        return np.log(self.ahead(days, horizon))

    def behind(self, days: Ints, half_life: int) -> Floats:
        """Return the mean level up to each of `days`, in which a day's weight halves every `half_life` days."""
        weights = 0.5 ** (np.arange(YEAR_DAYS) / half_life)
        first_day = days.min()
        levels = self.ahead(np.arange(first_day - YEAR_DAYS, days.max()), 1)
        return np.convolve(levels, weights / weights.sum(), "valid")[days - first_day]  # type: ignore[no-any-return]

    def removed_from(self, x: Floats, scales: Mapping[str, Scale], days: Ints) -> Floats:
        """Return the features as they would be without seasons, so that a busy month is not read as a habit.

        Each decayed sum is divided by the mean level of the days that it covers, and recency goes by the clock.
        """
        if not self or not x.size:
            return x
        x = x.copy()

        @cache
        def past_level(half_life: int) -> Floats:
            return np.maximum(self.behind(days, half_life), _MIN_PAST_LEVEL).astype(x.dtype)

        for values, (name, scale) in zip(x, scales.items(), strict=True):
            if _RECENCY.fullmatch(name):
                values[:] = np.log1p(self.clock(days) - self.clock(days - np.expm1(values).round()))
            elif decayed := _DECAYED.fullmatch(name):
                level = past_level(int(decayed[1]))
                if scale is Scale.RATE:
                    values[:] -= np.log(level)
                elif scale is Scale.LOG:
                    values[:] = signed_log(np.sign(values) * np.expm1(np.abs(values)) / level)
                else:
                    values[:] /= level
        return x


NO_SEASONS = Seasons(())


def fit_seasons(returns_by_day: Ints, last_day: int) -> Seasons:
    """Find the seasons in the number of returns on each day up to `last_day`. Under a year of days shows none."""
    if len(returns_by_day) < YEAR_DAYS:
        return NO_SEASONS
    days_of_year = (np.arange(YEAR_DAYS) + 0.5) * MEAN_YEAR_DAYS / YEAR_DAYS - 0.5
    levels = WeeklyReturns(returns_by_day, last_day).season(days_of_year)
    if levels.std() < _MIN_SEASON_SIZE:
        return NO_SEASONS
    return Seasons(tuple((levels / levels.mean()).tolist()))
