"""The ten core features, in one forward sweep over each user's days."""

import numpy as np

from propense.activity.events.history import Events, Histories
from propense.activity.features.scales import Column, Columns, Scale
from propense.activity.features.visits import SnapshotRows, Visits
from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel
from propense.io.values.days import MINUTES_PER_DAY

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
# In the order of the rows that the kernel writes.
_INTEGER_FEATURES = ("age", "recency", "active_days", "longest_streak", "action_types")
_FLOAT_FEATURES = ("total_events", "active_rate", "trend", "top_share", "entropy")

# Nearly all counts are small whole numbers, and looking their n log n up beats computing it.
_N_LOG_N = np.arange(1024) * np.log2(np.arange(1024).clip(1))


def core_features(histories: Histories, visits: Visits, rows: SnapshotRows, counts_as_visit: Bools) -> Columns:
    """Return the `FEATURES` of each row, whose user must have a visit by the row's day."""
    integers = np.empty((len(_INTEGER_FEATURES), len(rows.days)), np.int32)
    floats = np.empty((len(_FLOAT_FEATURES), len(rows.days)))
    _sweep(histories.starts, histories.events, counts_as_visit, visits, rows, _N_LOG_N, integers, floats)
    values = dict(zip(_INTEGER_FEATURES + _FLOAT_FEATURES, [*integers, *floats], strict=True))
    return {name: Column(values[name], scale) for name, scale in FEATURES.items()}


@kernel
def _sweep(
    starts: Ints,
    events: Events,
    counts_as_visit: Bools,
    visits: Visits,
    rows: SnapshotRows,
    n_log_n: Floats,
    integers: Ints,
    floats: Floats,
) -> None:
    """Write the features into `integers` and `floats`, each ``(5, n_rows)``.

    Up to the scoring day D, the user has visits t_1 ... t_n, and n_a events of each action a that is not passive::

        age             D - t_1
        recency         D - t_n
        active_days     n
        longest_streak  the longest run of consecutive days with a visit
        action_types    the number of actions with n_a > 0

        total_events    N = sum of n_a
        active_rate     n / (age + 1)
        trend           events from D-6 to D, less events from D-13 to D-7
        top_share       max(n_a) / N
        entropy         -sum of (n_a / N) log2(n_a / N), computed as log2(N) - (sum of n_a log2 n_a) / N
    """
    by_action = np.zeros(len(counts_as_visit))
    seen_actions = np.empty(len(counts_as_visit) + 1, np.int32)
    for user in range(len(starts) - 1):
        # Three cursors into the visits: the first after D, after D-7 and after D-14.
        first = visit = week_ago = fortnight_ago = visits.starts[user]
        event = starts[user]
        n_seen = streak = longest_streak = last_day = 0
        total = before_week = before_fortnight = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            day = rows.days[row]
            while visit < visits.starts[user + 1] and visits.days[visit] <= day:
                streak = streak * (visits.days[visit] == last_day + 1) + 1  # Without a branch, for speed.
                longest_streak = max(longest_streak, streak)
                last_day = visits.days[visit]
                total += visits.events[visit]
                visit += 1
            while week_ago < visit and visits.days[week_ago] <= day - 7:
                before_week += visits.events[week_ago]
                week_ago += 1
            while fortnight_ago < week_ago and visits.days[fortnight_ago] <= day - 14:
                before_fortnight += visits.events[fortnight_ago]
                fortnight_ago += 1
            while event < starts[user + 1] and events.minutes[event] < (day + 1) * MINUTES_PER_DAY:
                action = events.actions[event]
                if counts_as_visit[action]:
                    if by_action[action] == 0:  # Inserted in order, so that the sums below ignore the order of rows.
                        index = n_seen
                        while index > 0 and seen_actions[index - 1] > action:
                            seen_actions[index] = seen_actions[index - 1]
                            index -= 1
                        seen_actions[index] = action
                        n_seen += 1
                    by_action[action] += events.counts[event] if len(events.counts) else 1.0
                event += 1

            largest = sum_n_log_n = 0.0
            for index in range(n_seen):
                n = by_action[seen_actions[index]]
                largest = max(largest, n)
                sum_n_log_n += n_log_n[int(n)] if n < len(n_log_n) and n == int(n) else n * np.log2(n)
            age = day - visits.days[first]
            integers[0, row] = age
            integers[1, row] = day - last_day  # recency
            integers[2, row] = visit - first  # active_days
            integers[3, row] = longest_streak
            integers[4, row] = n_seen  # action_types
            floats[0, row] = total
            floats[1, row] = (visit - first) / (age + 1)  # active_rate
            floats[2, row] = (total - before_week) - (before_week - before_fortnight)  # trend
            floats[3, row] = largest / total  # top_share
            floats[4, row] = np.log2(total) - sum_n_log_n / total if n_seen > 1 else 0.0  # entropy
        for index in range(n_seen):
            by_action[seen_actions[index]] = 0.0
