"""The days between returns in a whole log, and the horizon that suits them."""

from typing import NamedTuple

import numpy as np

from propense.activity.events.history import Histories
from propense.activity.features.labels import rows_on
from propense.activity.features.leakage import CYCLE_TOLERANCE, SHORTEST_CYCLE
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.visits import age_recency_count
from propense.activity.state import ActivityTrainingInfo
from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor

_ROUND_HORIZONS = (7, 14, 30, 60, 90, 180, 365)
_CALENDAR_CYCLES = ((30, 31), (59, 62), (89, 92), (181, 184), (365, 366))
"""The usual days in one, two, three, six and twelve months. A short log may not have seen the longest."""
_SHARE_ON_CYCLE = 0.5
"""A cycle has this share of the gaps near their median. Random visits put a tenth to a quarter there."""
_SHARE_COVERED = 0.98
"""The share of a cycle's gaps that the suggested horizon covers."""


class Gaps(NamedTuple):
    """The `typical_gap`, `cycle` and `longest_absence` that `ActivityTrainingInfo` describes."""

    typical: float | None
    cycle: int | None
    longest_absence: int


def measure_gaps(snapshots: Snapshots, executor: Executor) -> Gaps:
    """Measure the gaps between the days that count as being back."""
    log = snapshots.log
    n_days = log.last_day + 1 - log.first_day

    def of_partition(histories: Histories) -> tuple[Floats, Ints, int]:
        partition = snapshots.for_partition(histories, detailed=False)
        returns = partition.returns
        last_day = np.array([log.last_day])
        age, recency, count = age_recency_count(returns, rows_on(returns, last_day, None))
        mean_gaps = (age - recency)[count > 1] / (count[count > 1] - 1)
        is_repeat = returns.days <= log.last_day
        is_repeat[returns.firsts] = False
        gaps = np.diff(returns.days)[is_repeat[1:]]
        longest = max(gaps.max(initial=1) - 1, recency.max(initial=0))
        if len(count) < len(partition.rows_on(last_day).days):  # Somebody has never done the target action.
            longest = n_days
        return mean_gaps, np.bincount(gaps, minlength=n_days), int(longest)

    means, histograms, longest = zip(*executor.map(of_partition, log.partitions), strict=True)
    mean_gaps = np.concatenate(means)
    if not len(mean_gaps):
        return Gaps(typical=None, cycle=None, longest_absence=max(longest))
    return Gaps(
        typical=float(np.median(mean_gaps)), cycle=_cycle(np.sum(histograms, axis=0)), longest_absence=max(longest)
    )


def _cycle(histogram: Ints) -> int | None:
    """Return the days that cover one cycle, if most gaps are about equal. `histogram` counts the gaps by length."""
    median = _quantile(histogram, 0.5)
    tolerance = max(round(CYCLE_TOLERANCE * median), 1)
    on_cycle = histogram[median - tolerance : median + tolerance + 1].sum()
    if median < SHORTEST_CYCLE or on_cycle < _SHARE_ON_CYCLE * histogram.sum():
        return None
    # Late renewals belong to the cycle, and skipped ones do not.
    days = _quantile(histogram[: median + median // 2 + 1], _SHARE_COVERED)
    return next((most for fewest, most in _CALENDAR_CYCLES if fewest <= days <= most), days)


def _quantile(histogram: Ints, share: float) -> int:
    return int(np.searchsorted(histogram.cumsum(), share * histogram.sum()))


def longer_horizon(training: ActivityTrainingInfo, horizon: int) -> int | None:
    """Return a horizon in which a regular user would be back, if `horizon` is too short and the log can teach it."""
    if training.typical_gap is None:
        return None
    needed = training.cycle or round(training.typical_gap)
    if needed <= horizon:
        return None
    round_horizons = [] if training.cycle else [days for days in _ROUND_HORIZONS if days >= needed]
    choices = [*round_horizons[:1], needed]
    # Training needs somebody who stayed away for a whole horizon.
    longest = training.longest_absence or training.last_day - training.first_day
    return next((days for days in choices if days <= longest), None)
