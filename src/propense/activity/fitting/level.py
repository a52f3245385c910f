"""Sets the level of a seasonal log's forecasts by the number of users to expect.

A model of single users misses some of a season: whoever came only for Christmas looks like a customer in January. The
number of users who come in a window is far steadier from year to year than the share. So the log-odds are shifted until
today's probabilities add up to the number that the log's own weekly returns forecast.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from propense.activity.events.history import Histories
from propense.activity.features.labels import window_totals
from propense.activity.features.lifecycle import LapseSpec
from propense.activity.features.snapshots import Snapshots
from propense.activity.fitting.sampling import LabelCounts
from propense.activity.forecaster import Forecast, Forecaster, Observed
from propense.activity.future.volume import WeeklyReturns
from propense.activity.future.windows import Week
from propense.activity.scoring.risk import DaySnapshots, observed_together
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.learners.linear import LinearModel
from propense.learners.platt import fit_shift

_REFERENCE_DAYS = 28
"""The latest so many scoring days with closed windows show how known users relate to all returns."""
_MIN_HISTORY_DAYS = 240
"""Before a log is this old, old customers still show up as new ones, and known users are too few."""
_HALF_TRUST = 25
"""A shift counts half if it rests on so many returning users."""
_LARGEST_SHIFT = 1.0


@dataclass(frozen=True)
class _ExpectedReturns:
    """How many of today's users will return in the `window` days ahead, and how often in all."""

    window: int
    n_users: float
    n_returns: float

    def shift_of_return(self, log_odds: Floats) -> float:
        """Return what to add to the users' log-odds of a return in the window."""
        return self._shift(log_odds, self.n_users)

    def shift_of_share(self, log_odds: Floats) -> float:
        """Return what to add to the users' log-odds of a return on any one day of the window."""
        return self._shift(log_odds, self.n_returns / self.window)

    def _shift(self, log_odds: Floats, total: float) -> float:
        """Return the shift at which the probabilities add up to `total`, shrunk where few users are behind it."""
        share = min(total / len(log_odds), 1.0)
        exact = fit_shift(np.full(len(log_odds), share), log_odds, np.ones(len(log_odds)))
        evidence = self.n_users * max(_REFERENCE_DAYS / self.window, 1)
        return float(np.clip(exact * evidence / (evidence + _HALF_TRUST), -_LARGEST_SHIFT, _LARGEST_SHIFT))


def with_seasonal_level(
    forecaster: Forecaster,
    snapshots: Snapshots,
    users: Sequence[Histories],
    counts: LabelCounts,
    day: int,
    lapse: LapseSpec,
    executor: Executor,
) -> Forecaster:
    """Shift each of a forecaster's models to the level to expect after `day`, from what was known by its end.

    A model whose window is too long to have closed on the reference days keeps its level.

    Args:
        forecaster: It is returned as it is unless it has seasons.
        snapshots: The log, with its features chosen.
        users: Partitions with all of its users, or a random sample.
        counts: The log's returns by day.
        day: The last day whose events are known.
        lapse: What a lapse is.
        executor: Where to run.
    """
    if not forecaster.seasons:
        return forecaster
    future = forecaster.future
    longest = day - _REFERENCE_DAYS - counts.first_day - _MIN_HISTORY_DAYS
    windows = {forecaster.horizon}
    if future:
        windows |= {*future.curve.learned_knots, *(value.learned_days for value in future.values)}
    observed, expected = _expected_returns(
        snapshots, users, counts, day, lapse, [window for window in windows if window <= longest], executor
    )
    if not observed.x.size:
        return forecaster
    forecast = Forecast(forecaster, observed, executor)

    def shifted(model: LinearModel, window: int, *, is_share: bool) -> LinearModel:
        if window not in expected:
            return model
        if is_share:
            change = expected[window].shift_of_share(model.log_odds(forecast.windows.for_active_share(window)))
        else:
            change = expected[window].shift_of_return(model.log_odds(forecast.windows.for_return(window)))
        return replace(model, intercept=model.intercept + change)

    if forecaster.horizon in expected:
        change = expected[forecaster.horizon].shift_of_return(forecast.headline)
        forecaster = replace(forecaster, ensemble=forecaster.ensemble.shifted(change))
    if not future:
        return forecaster
    knots = zip(future.curve.models, future.curve.learned_knots, strict=True)
    curve = replace(future.curve, models=tuple(shifted(model, knot, is_share=False) for model, knot in knots))
    values = tuple(
        replace(value, active_share=shifted(value.active_share, value.learned_days, is_share=True))
        for value in future.values
    )
    return replace(forecaster, future=replace(future, curve=curve, values=values))


def _expected_returns(
    snapshots: Snapshots,
    users: Sequence[Histories],
    counts: LabelCounts,
    day: int,
    lapse: LapseSpec,
    windows: Collection[int],
    executor: Executor,
) -> tuple[Observed, dict[int, _ExpectedReturns]]:
    """Return the `users` on `day`, and the returns to expect of them in each window after it."""

    def reference_days(window: int) -> Ints:
        return day - window - np.arange(_REFERENCE_DAYS)[::-1]

    def of_partition(histories: Histories) -> tuple[Observed, list[Floats]]:
        partition = snapshots.for_partition(histories)
        (series,) = partition.series("days")
        returns = [window_totals(*series, partition.rows_on(reference_days(window)), window) for window in windows]
        sums = [np.array([np.count_nonzero(n), np.count_nonzero(n == 1), n.sum()]) for n in returns]
        return DaySnapshots.of(partition, day, lapse).observed, sums

    observed, sums = zip(*executor.map(of_partition, users), strict=True)
    daily = counts.returns_until(day)
    ahead = day + np.arange(1, max(windows, default=1) + 1)
    forecast = (WeeklyReturns(daily, day).forecast(ahead) * Week.fit(daily, day).levels[ahead % 7]).cumsum()
    cumulative = daily.cumsum()
    expected = {}
    for window, (n_users, n_once, n_returns) in zip(windows, np.sum(sums, axis=0) / _REFERENCE_DAYS, strict=True):
        starts = reference_days(window) - counts.first_day
        growth = forecast[window - 1] / max(np.mean(cumulative[starts + window] - cumulative[starts]), 1e-9)
        # Distinct users grow more slowly than returns. The share who came just once is their elasticity (Good and
        # Toulmin 1956), and this form is exact where users' rates are exponentially distributed.
        saturation = 1 - n_once / max(n_users, 1e-9)
        expected[window] = _ExpectedReturns(
            window=window, n_users=n_users * growth / (1 + (growth - 1) * saturation), n_returns=n_returns * growth
        )
    return observed_together(observed), expected
