"""The gaps between a user's visits, and what they say of the next one."""

import numpy as np

from propense.activity.features.scales import Columns, Scale, named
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
    "gap_hazard": Scale.CHANCE,
    "longer_gaps": Scale.LOG,
    "longer_gaps_ended": Scale.PLAIN,
    "weekday_habit": Scale.PLAIN,
    "weekday_fit": Scale.CHANCE,
}
_RECENT = 16
"""Visits that the features of the current rhythm look back over."""
_FADE = 0.8
_LOGS = np.log(np.arange(4096).clip(1))


def rhythm_features(visits: Visits, rows: SnapshotRows, horizon: int) -> Columns:
    """Each row's user must have a visit by the row's day."""
    out = np.empty((len(FEATURES), len(rows.days)))
    _sweep(visits, rows, horizon, _LOGS, out)
    return named(FEATURES, out)


@kernel
def history_of(visits: Visits, rows: SnapshotRows) -> Floats:
    """Days since the first and since the last of `visits`, and their number: ``(3, n_rows)``, 0 where none."""
    out = np.zeros((3, len(rows.days)))
    for user in range(len(rows.starts) - 1):
        first = visit = visits.starts[user]
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while visit < visits.starts[user + 1] and visits.days[visit] <= rows.days[row]:
                visit += 1
            if visit > first:
                out[0, row], out[1, row] = rows.days[row] - visits.days[first], rows.days[row] - visits.days[visit - 1]
                out[2, row] = visit - first
    return out


@inlined
def _write_outlook(
    days: Ints, first: int, last: int, day: int, horizon: int, logs: Floats, out: Floats, row: int
) -> None:
    """Where the present silence stands among the user's recent gaps, fitted as log-logistic and counted."""
    recency = day - days[last]
    weight, weights, total, squares, longer, ended = 1.0, 0.0, 0.0, 0.0, 0, 0
    for visit in range(last, max(first, last - _RECENT), -1):
        gap = days[visit] - days[visit - 1]
        log_gap = logs[min(gap, len(logs) - 1)]
        weights, total, squares = weights + weight, total + weight * log_gap, squares + weight * log_gap**2
        longer += gap > recency
        ended += (gap > recency) & (gap <= recency + horizon)
        weight *= _FADE
    # Half a gap as long as the whole history keeps users with few visits from looking regular.
    centre = (total + 0.5 * np.log(day - days[first] + horizon)) / (weights + 0.5)
    spread = 0.55 * np.sqrt((max(squares - total**2 / max(weights, 1.0), 0.0) + 2) / (weights + 1))
    still_away = 1 / (1 + np.exp((np.log(recency + 0.5) - centre) / spread))
    away_after = 1 / (1 + np.exp((np.log(recency + horizon + 0.5) - centre) / spread))
    out[12, row], out[13, row], out[14, row] = np.exp(centre), spread, max(still_away, 1e-9)
    out[15, row] = min(max(1 - away_after / still_away, 1e-4), 1 - 1e-4)
    out[16, row], out[17, row] = longer, (ended + 0.3) / (longer + 1.5)


@inlined
def _write_weekdays(
    days: Ints, first: int, last: int, day: int, horizon: int, tally: Floats, out: Floats, row: int
) -> None:
    """How much recent visits keep to one weekday, and to the weekdays that the horizon starts with."""
    for ahead in range(7):
        tally[ahead] = 0.0
    oldest = max(first, last + 1 - _RECENT)
    for visit in range(oldest, last + 1):
        tally[(days[visit] - day - 1) % 7] += 1
    top = inside = 0.0
    for ahead in range(7):
        top, inside = max(top, tally[ahead]), inside + (tally[ahead] + 0.3) * (ahead < horizon % 7)
    out[18, row] = (top + 0.3) / (last + 1 - oldest + 2.1)
    out[19, row] = inside / (last + 1 - oldest + 2.1) if horizon % 7 else 0.5


@kernel
def _sweep(visits: Visits, rows: SnapshotRows, horizon: int, logs: Floats, out: Floats) -> None:
    days, tally = visits.days, np.empty(7)
    for user in range(len(rows.starts) - 1):
        first = last = visits.starts[user]
        weeks, streak, largest, squares = 1, 1, 0, 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            day = rows.days[row]
            while last + 1 < visits.starts[user + 1] and days[last + 1] <= day:
                last += 1
                gap = days[last] - days[last - 1]
                weeks += (days[last] - days[first]) // 7 != (days[last - 1] - days[first]) // 7
                streak, largest, squares = streak * (gap == 1) + 1, max(largest, gap), squares + gap * gap
            n_gaps, recency, lifetime = last - first, day - days[last], days[last] - days[first]
            mean = lifetime / max(n_gaps, 1)
            out[0, row], out[1, row], out[2, row] = n_gaps == 0, lifetime, weeks
            out[3, row], out[4, row] = weeks / ((day - days[first]) // 7 + 1), streak
            out[5, row], out[6, row] = mean, largest
            out[7, row] = np.sqrt(max(squares / n_gaps - mean**2, 0.0)) / mean if n_gaps else 0.0
            out[8, row] = days[last] - days[last - 1] if n_gaps else 0
            out[9, row] = days[last - 1] - days[last - 2] if n_gaps > 1 else 0
            out[10, row], out[11, row] = (recency / mean, recency / largest) if n_gaps else (0.0, 0.0)
            _write_outlook(days, first, last, day, horizon, logs, out, row)
            _write_weekdays(days, first, last, day, horizon, tally, out, row)
