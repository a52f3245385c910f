"""The features that describe a user together with a window of days after their scoring day."""

from dataclasses import dataclass

import numpy as np

from propense.activity.features.past import Past
from propense.activity.future.backbone import Backbone, Lives
from propense.activity.future.seasons import Seasons
from propense.core.arrays import Floats, Ints
from propense.metrics.losses import logit

WINDOW_FEATURES = ("backbone", "window_level", "window_days")
"""These come before a snapshot's features."""
_MIN_CHANCE = 1e-5
_WEEKS_FOR_WEEKDAYS = 26
_WEEKDAY_PRIOR = 5
"""Each weekday starts with so many returns, so that a small log has an even week."""


@dataclass(frozen=True)
class Week:
    """How the returns of a week fall on its days."""

    levels: Floats
    """Relative to their mean of 1, for the days whose numbers leave 0 to 6 when divided by 7."""

    def __post_init__(self) -> None:
        if self.levels.shape != (7,) or self.levels.min() <= 0:
            raise ValueError("the week needs a positive level for each day")

    @classmethod
    def fit(cls, returns_by_day: Ints, last_day: int) -> "Week":
        """Count the returns of the latest whole weeks up to `last_day`."""
        n_days = 7 * min(len(returns_by_day) // 7, _WEEKS_FOR_WEEKDAYS)
        days_back = np.arange(n_days)
        totals = np.bincount((last_day - days_back) % 7, returns_by_day[::-1][:n_days], 7) + _WEEKDAY_PRIOR
        return cls(totals / totals.mean())

    def ahead(self, days: Ints, n_days: Ints | int) -> Floats:
        """Return the mean level of the `n_days` after each of `days`."""
        cumulative = np.tile(self.levels, 2).cumsum()
        weekday = days % 7
        n_weeks, n_odd_days = np.divmod(n_days, 7)
        return (7 * n_weeks + cumulative[weekday + n_odd_days] - cumulative[weekday]) / n_days  # type: ignore[no-any-return]


def lives_of(past: Past, days: Ints, seasons: Seasons) -> Lives:
    """Return the users' lives by the seasons' clock. A first visit counts as made in the middle of its day."""
    start = seasons.clock(days - past.age) - 0.5
    return Lives(
        n_repeats=past.n_repeats, lifetime=seasons.clock(days - past.recency) - start, age=seasons.clock(days) - start
    )


class WindowInputs:
    """Snapshots, ready to be asked about any window.

    Args:
        x: Their features with the seasons removed, ``(n_features, n_rows)``.
        days: Their scoring days, or one day for all.
        past: The summary of their returns.
        seasons: The yearly pattern.
        week: The weekly pattern.
        backbone: The parametric model that the first feature comes from.
    """

    def __init__(self, x: Floats, days: Ints, past: Past, seasons: Seasons, week: Week, backbone: Backbone) -> None:
        self.days = days
        self.seasons = seasons
        self.posterior = backbone.posterior(lives_of(past, days, seasons))
        self._week = week
        self._matrix = np.empty((len(WINDOW_FEATURES) + len(x), x.shape[1]), np.float32)
        self._matrix[len(WINDOW_FEATURES) :] = x

    def length(self, n_days: Ints | int) -> Floats:
        """Return how many average days the `n_days` after each scoring day are worth."""
        return n_days * self.seasons.ahead(self.days, n_days) * self._week.ahead(self.days, n_days)

    def backbone_log_odds(self, n_days: int) -> Floats:
        """Return the backbone's log-odds of a return in `n_days`."""
        return _bounded_logit(self.posterior.probability(self.length(n_days)))

    def for_return(self, n_days: Ints | int) -> Floats:
        """Return the features for the chance of a return in `n_days`. The next call overwrites them."""
        length = self.length(n_days)
        return self._with_window(self.posterior.probability(length), length, n_days)

    def for_active_share(self, n_days: Ints | int) -> Floats:
        """Return the features for the share of `n_days` that will have a return. The next call overwrites them."""
        length = self.length(n_days)
        return self._with_window(self.posterior.expected_returns(length) / n_days, length, n_days)

    def _with_window(self, backbone: Floats, length: Floats, n_days: Ints | int) -> Floats:
        self._matrix[0] = _bounded_logit(backbone)
        self._matrix[1] = np.log(length / n_days)
        self._matrix[2] = np.log(n_days)
        return self._matrix


def _bounded_logit(chances: Floats) -> Floats:
    return logit(chances.clip(_MIN_CHANCE, 1 - _MIN_CHANCE))
