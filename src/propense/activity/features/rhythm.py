"""Features of the gaps between a user's visits, and of what they say about the next visit.

In the formulas, t_1 ... t_n are the user's visits up to the scoring day D. The gaps are ``g_i = t_i - t_(i-1)``,
``age = D - t_1`` and ``recency = D - t_n``.
"""

import numpy as np

from propense.activity.features.scales import Columns, Scale, named_columns
from propense.activity.features.visits import SnapshotRows, Visits
from propense.core.arrays import Floats, Ints
from propense.core.compilation import inlined, kernel

FEATURES = {
    "single_visit": Scale.PLAIN,
    "lifetime": Scale.LOG,
    "active_weeks": Scale.LOG,
    "active_week_share": Scale.PLAIN,
    "last_streak": Scale.LOG,
    "gap_mean": Scale.LOG,
    "gap_max": Scale.LOG,
    "gap_spread": Scale.PLAIN,
    "gap_last": Scale.LOG,
    "gap_before_last": Scale.LOG,
    "recency_over_mean_gap": Scale.LOG,
    "recency_over_max_gap": Scale.LOG,
    "gap_typical": Scale.RATE,
    "gap_log_spread": Scale.PLAIN,
    "gap_survival": Scale.RATE,
    "gap_hazard": Scale.PROBABILITY,
    "longer_gaps": Scale.LOG,
    "longer_gaps_ended": Scale.PLAIN,
    "weekday_habit": Scale.PLAIN,
    "weekday_fit": Scale.PROBABILITY,
}
"""In the order of the rows that the kernel writes."""
_RECENT = 16
"""How many gaps or visits the features of the current rhythm look back over."""
_GAP_DECAY = 0.8
"""The weight of a gap against the one that follows it."""
_SCALE_PER_DEVIATION = 0.55
"""A logistic distribution's scale is sqrt(3) / pi times its standard deviation."""
_LOGS = np.log(np.arange(4096).clip(1))
"""The logarithm of each gap. Longer gaps take the last entry."""


def rhythm_features(visits: Visits, rows: SnapshotRows, horizon: int) -> Columns:
    """Return the `FEATURES` of each row, whose user must have a visit by the row's day."""
    out = np.empty((len(FEATURES), len(rows.days)))
    _sweep(visits, rows, horizon, _LOGS, out)
    return named_columns(FEATURES, out)


@kernel
def _sweep(visits: Visits, rows: SnapshotRows, horizon: int, logs: Floats, out: Floats) -> None:
    """Write all features into `out`, ``(n_features, n_rows)``. One that needs more gaps than there are is 0.

    The first twelve are::

        single_visit           1 if n = 1
        lifetime               t_n - t_1
        active_weeks           the number of distinct (t_i - t_1) // 7
        active_week_share      active_weeks / (age // 7 + 1)
        last_streak            the number of consecutive days with a visit that end on t_n
        gap_mean, gap_max      mean(g), max(g)
        gap_spread             std(g) / mean(g)
        gap_last               g_n
        gap_before_last        g_(n-1)
        recency_over_mean_gap  recency / mean(g)
        recency_over_max_gap   recency / max(g)
    """
    days = visits.days
    by_weekday = np.empty(7)
    for user in range(len(rows.starts) - 1):
        first = last = visits.starts[user]
        weeks = streak = 1
        max_gap = 0
        sum_squares = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            day = rows.days[row]
            while last + 1 < visits.starts[user + 1] and days[last + 1] <= day:
                last += 1
                gap = days[last] - days[last - 1]
                # For speed, this file's comparisons enter by arithmetic: branches on them cannot be predicted.
                weeks += (days[last] - days[first]) // 7 != (days[last - 1] - days[first]) // 7
                streak = streak * (gap == 1) + 1
                max_gap = max(max_gap, gap)
                sum_squares = sum_squares + gap * gap
            n_gaps = last - first
            recency = day - days[last]
            lifetime = days[last] - days[first]
            mean_gap = lifetime / max(n_gaps, 1)
            out[0, row] = n_gaps == 0  # single_visit
            out[1, row] = lifetime
            out[2, row] = weeks
            out[3, row] = weeks / ((day - days[first]) // 7 + 1)  # active_week_share
            out[4, row] = streak
            out[5, row] = mean_gap
            out[6, row] = max_gap
            out[7, row] = np.sqrt(max(sum_squares / n_gaps - mean_gap**2, 0.0)) / mean_gap if n_gaps else 0.0
            out[8, row] = days[last] - days[last - 1] if n_gaps else 0  # gap_last
            out[9, row] = days[last - 1] - days[last - 2] if n_gaps > 1 else 0  # gap_before_last
            out[10, row] = recency / mean_gap if n_gaps else 0.0
            out[11, row] = recency / max_gap if n_gaps else 0.0
            _write_survival(days, first, last, day, horizon, logs, out, row)
            _write_weekdays(days, first, last, day, horizon, by_weekday, out, row)


@inlined
def _write_survival(
    days: Ints, first: int, last: int, day: int, horizon: int, logs: Floats, out: Floats, row: int
) -> None:
    """Write features 12 to 17 of one row: where the present silence stands among the last 16 gaps.

    Four come from a log-logistic fit, in which the k-th gap from the end has the weight ``w = 0.8^k``. With
    ``W = sum(w)``, and ``V`` the weighted sum of the squared deviations of ``log g`` from its weighted mean::

        mu    = (sum(w log g) + 0.5 log(age + horizon)) / (W + 0.5)
        s     = 0.55 sqrt((V + 2) / (W + 1))
        S(x)  = 1 / (1 + exp((log(x + 0.5) - mu) / s))      the chance that a gap is longer than x days

        gap_typical        exp(mu)
        gap_log_spread     s
        gap_survival       S(recency), at least 1e-9
        gap_hazard         1 - S(recency + horizon) / S(recency), kept 1e-4 from 0 and 1
        longer_gaps        #(g > recency)
        longer_gaps_ended  (#(recency < g <= recency + horizon) + 0.3) / (longer_gaps + 1.5)
    """
    recency = day - days[last]
    weight = 1.0
    sum_weights = sum_logs = sum_squares = 0.0
    n_longer = n_ended = 0
    for visit in range(last, max(first, last - _RECENT), -1):
        gap = days[visit] - days[visit - 1]
        log_gap = logs[min(gap, len(logs) - 1)]
        sum_weights += weight
        sum_logs += weight * log_gap
        sum_squares += weight * log_gap**2
        n_longer += gap > recency
        n_ended += (gap > recency) & (gap <= recency + horizon)
        weight *= _GAP_DECAY
    # Half a gap as long as the whole history keeps users with few visits from looking regular.
    mu = (sum_logs + 0.5 * np.log(day - days[first] + horizon)) / (sum_weights + 0.5)
    scatter = max(sum_squares - sum_logs**2 / max(sum_weights, 1.0), 0.0)
    s = _SCALE_PER_DEVIATION * np.sqrt((scatter + 2) / (sum_weights + 1))
    survival_now = 1 / (1 + np.exp((np.log(recency + 0.5) - mu) / s))
    survival_after = 1 / (1 + np.exp((np.log(recency + horizon + 0.5) - mu) / s))
    out[12, row] = np.exp(mu)
    out[13, row] = s
    out[14, row] = max(survival_now, 1e-9)
    out[15, row] = min(max(1 - survival_after / survival_now, 1e-4), 1 - 1e-4)
    out[16, row] = n_longer
    out[17, row] = (n_ended + 0.3) / (n_longer + 1.5)


@inlined
def _write_weekdays(
    days: Ints, first: int, last: int, day: int, horizon: int, by_weekday: Floats, out: Floats, row: int
) -> None:
    """Write features 18 and 19 of one row. `by_weekday` is scratch space of length 7.

    Of the last m <= 16 visits, c_k fell on the weekday of ``D + 1 + k``. With a prior of 0.3 visits a weekday::

        p_k            = (c_k + 0.3) / (m + 2.1)
        weekday_habit    max(p)
        weekday_fit      the sum of p_k over k < horizon % 7, or 0.5 if the horizon is whole weeks
    """
    for k in range(7):
        by_weekday[k] = 0.0
    oldest = max(first, last + 1 - _RECENT)
    for visit in range(oldest, last + 1):
        by_weekday[(days[visit] - day - 1) % 7] += 1
    largest = in_window = 0.0
    for k in range(7):
        largest = max(largest, by_weekday[k])
        in_window += (by_weekday[k] + 0.3) * (k < horizon % 7)
    out[18, row] = (largest + 0.3) / (last + 1 - oldest + 2.1)
    out[19, row] = in_window / (last + 1 - oldest + 2.1) if horizon % 7 else 0.5
