"""Visits: the days on which each user was active. Most features and all labels are made from them."""

from typing import NamedTuple

import numpy as np

from propense.activity.events.history import Events, Histories
from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel
from propense.io.values.days import MINUTES_PER_DAY

BEFORE_ANY_DAY = -(1 << 30)


class Visits(NamedTuple):
    """One entry a user and active day. User ``u`` has those from ``starts[u]`` up to ``starts[u + 1]``, by day."""

    starts: Ints
    days: Ints
    events: Floats
    """The number of the day's events."""
    amounts: Floats
    """The day's net amount. Like the two below, it is empty unless the visits are `detailed`."""
    first_minutes: Ints
    """The minute after midnight of the day's first event."""
    last_minutes: Ints

    @property
    def firsts(self) -> Ints:
        """The index of the first visit of each user who has one."""
        return self.starts[:-1][np.diff(self.starts) > 0]


class SnapshotRows(NamedTuple):
    """Which snapshots to take: user ``u`` on the rising days from ``starts[u]`` up to ``starts[u + 1]``."""

    starts: Ints
    days: Ints

    @property
    def users(self) -> Ints:
        """The user of each row."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))


def visits_of(histories: Histories, counts_as_visit: Bools, *, detailed: bool = False) -> Visits:
    """Sum up by day the events whose action code is marked in `counts_as_visit`. `detailed` adds amounts and times."""
    capacity = len(histories.events.minutes)
    detail_capacity = capacity if detailed else 0
    visits = Visits(
        starts=np.zeros_like(histories.starts),
        days=np.empty(capacity, np.int32),
        events=np.zeros(capacity),
        amounts=np.zeros(detail_capacity),
        first_minutes=np.full(detail_capacity, MINUTES_PER_DAY, np.int16),
        last_minutes=np.zeros(detail_capacity, np.int16),
    )
    _group_by_day(histories.starts, histories.events, counts_as_visit, visits)
    return Visits._make([visits.starts, *(column[: visits.starts[-1]] for column in visits[1:])])


def totals_so_far(visits: Visits, values: Floats, rows: SnapshotRows) -> Floats:
    """Return the sum of `values`, which has one entry a visit, up to and including each row's day."""
    return totals_between(visits, values, rows, BEFORE_ANY_DAY, 0)


@kernel
def totals_between(visits: Visits, values: Floats, rows: SnapshotRows, after: int, until: int) -> Floats:
    """Return, for each row on a day D, the sum of `values` over the visits on days ``D + after < t <= D + until``."""
    out = np.zeros(len(rows.days))
    for user in range(len(rows.starts) - 1):
        first = visits.starts[user]
        end = visits.starts[user + 1]
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while first < end and visits.days[first] <= rows.days[row] + after:
                first += 1
            for visit in range(first, end):
                if visits.days[visit] > rows.days[row] + until:
                    break
                out[row] += values[visit]
    return out


@kernel
def age_recency_count(visits: Visits, rows: SnapshotRows) -> Floats:
    """Return ``D - t_1``, ``D - t_n`` and ``n`` for the visits t_1 ... t_n up to each row's day D: ``(3, n_rows)``.

    All three are 0 where there is no visit.
    """
    out = np.zeros((3, len(rows.days)))
    for user in range(len(rows.starts) - 1):
        first = visit = visits.starts[user]
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while visit < visits.starts[user + 1] and visits.days[visit] <= rows.days[row]:
                visit += 1
            if visit > first:
                out[0, row] = rows.days[row] - visits.days[first]
                out[1, row] = rows.days[row] - visits.days[visit - 1]
                out[2, row] = visit - first
    return out


@kernel
def _group_by_day(starts: Ints, events: Events, counts_as_visit: Bools, out: Visits) -> None:
    """Fill `out`, whose sums start at 0, with one entry for each user and day that has a marked event."""
    minutes, actions, counts, amounts = events
    visit_starts, days, day_events, day_amounts, first_minutes, last_minutes = out
    n_visits = np.uint64(0)
    for user in range(len(starts) - 1):
        last_day = np.iinfo(np.int64).min
        for event in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            if not counts_as_visit[np.uint32(actions[event])]:
                continue
            day = minutes[event] // MINUTES_PER_DAY
            # For speed: whether a day is new cannot be predicted, so it enters by arithmetic and not by a branch.
            n_visits += np.uint64(day != last_day)
            visit = n_visits - np.uint64(1)
            days[visit] = last_day = day
            day_events[visit] += counts[event] if len(counts) else 1.0
            if len(day_amounts):
                minute = minutes[event] - day * MINUTES_PER_DAY
                day_amounts[visit] += amounts[event] if len(amounts) else 0.0
                first_minutes[visit] = min(first_minutes[visit], minute)
                last_minutes[visit] = max(last_minutes[visit], minute)
        visit_starts[user + 1] = n_visits
