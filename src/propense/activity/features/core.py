"""The ten core features, in one forward sweep over each user's days."""

import numpy as np

from propense.activity.events.history import Events, Histories
from propense.activity.features.scales import Column, Columns, Scale
from propense.activity.features.visits import SnapshotRows, Visits
from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel
from propense.io.values.days import MINUTES_A_DAY

FEATURES = {
    "total_events": Scale.LOG,
    "age": Scale.LOG,
    "recency": Scale.LOG,
    "active_days": Scale.LOG,
    "active_rate": Scale.RATE,
    "trend": Scale.LOG,
    "longest_streak": Scale.LOG,
    "action_types": Scale.LOG,
    "top_share": Scale.PLAIN,
    "entropy": Scale.PLAIN,
}
_WHOLE = ("age", "recency", "active_days", "longest_streak", "action_types")
_REAL = ("total_events", "active_rate", "trend", "top_share", "entropy")

# Nearly all counts are small whole numbers, and looking their n log n up beats computing it.
_N_LOG_N = np.arange(1024) * np.log2(np.arange(1024).clip(1))


def core_features(histories: Histories, visits: Visits, rows: SnapshotRows, counts_as_visit: Bools) -> Columns:
    """Each row's user must have a visit by the row's day."""
    whole, real = np.empty((5, len(rows.days)), np.int32), np.empty((5, len(rows.days)))
    _sweep(histories.starts, histories.events, counts_as_visit, visits, rows, _N_LOG_N, whole, real)
    values = dict(zip(_WHOLE + _REAL, [*whole, *real], strict=True))
    return {name: Column(values[name], scale) for name, scale in FEATURES.items()}


@kernel
def _sweep(
    starts: Ints, events: Events, counts_as_visit: Bools, visits: Visits, rows: SnapshotRows, n_log_n: Floats,
    whole: Ints, real: Floats,
) -> None:  # fmt: skip
    by_action = np.zeros(len(counts_as_visit))
    used = np.empty(len(counts_as_visit) + 1, np.int32)
    for user in range(len(starts) - 1):
        first = visit = week_ago = fortnight_ago = visits.starts[user]
        event, n_used, streak, longest, last_day = starts[user], 0, 0, 0, 0
        total = before_week = before_fortnight = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            day = rows.days[row]
            while visit < visits.starts[user + 1] and visits.days[visit] <= day:
                streak = streak * (visits.days[visit] == last_day + 1) + 1
                longest, last_day = max(longest, streak), visits.days[visit]
                total += visits.events[visit]
                visit += 1
            while week_ago < visit and visits.days[week_ago] <= day - 7:
                before_week += visits.events[week_ago]
                week_ago += 1
            while fortnight_ago < week_ago and visits.days[fortnight_ago] <= day - 14:
                before_fortnight += visits.events[fortnight_ago]
                fortnight_ago += 1
            while event < starts[user + 1] and events.minutes[event] < (day + 1) * MINUTES_A_DAY:
                action = events.actions[event]
                if counts_as_visit[action]:
                    if by_action[action] == 0:  # Kept in order, so that the sums below ignore the order of rows.
                        at = n_used
                        while at > 0 and used[at - 1] > action:
                            used[at], at = used[at - 1], at - 1
                        used[at], n_used = action, n_used + 1
                    by_action[action] += events.counts[event] if len(events.counts) else 1.0
                event += 1

            top = spread = 0.0
            for at in range(n_used):
                n = by_action[used[at]]
                top = max(top, n)
                spread += n_log_n[int(n)] if n < len(n_log_n) and n == int(n) else n * np.log2(n)
            age = day - visits.days[first]
            whole[0, row], whole[1, row], whole[2, row] = age, day - last_day, visit - first
            whole[3, row], whole[4, row] = longest, n_used
            real[0, row], real[1, row] = total, (visit - first) / (age + 1)
            real[2, row], real[3, row] = (total - before_week) - (before_week - before_fortnight), top / total
            real[4, row] = np.log2(total) - spread / total if n_used > 1 else 0.0
        for at in range(n_used):
            by_action[used[at]] = 0.0
