"""Each user's active days, which most features and all labels are made from."""

from typing import NamedTuple

import numpy as np

from propense.activity.events.history import Events, Histories
from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel
from propense.io.values.days import MINUTES_A_DAY


class Visits(NamedTuple):
    """User ``u`` has the entries from ``starts[u]`` up to ``starts[u + 1]``, one a day, in order."""

    starts: Ints
    days: Ints
    events: Floats
    amounts: Floats
    """Net, and empty where not asked for. So are the two below."""
    opened: Ints
    """The minute of the day's first event."""
    closed: Ints


class SnapshotRows(NamedTuple):
    """Which snapshots to take: user ``u`` on the rising days from ``starts[u]`` up to ``starts[u + 1]``."""

    starts: Ints
    days: Ints

    @property
    def users(self) -> Ints:
        """The user of each row."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))


def visits_of(histories: Histories, counts_as_visit: Bools, *, detailed: bool = False) -> Visits:
    """The days with an event whose action is marked in `counts_as_visit`."""
    room = len(histories.events.minutes)
    extra = room if detailed else 0
    visits = Visits(
        np.zeros_like(histories.starts), np.empty(room, np.int32), np.zeros(room),
        np.zeros(extra), np.full(extra, MINUTES_A_DAY, np.int16), np.zeros(extra, np.int16),
    )  # fmt: skip
    _gather_days(histories.starts, histories.events, counts_as_visit, visits)
    return Visits._make([visits.starts, *(column[: visits.starts[-1]] for column in visits[1:])])


@kernel
def totals_between(visits: Visits, values: Floats, rows: SnapshotRows, after: int, until: int) -> Floats:
    """For each row on a day D, the sum of one value a visit over the days after ``D + after``, up to ``D + until``."""
    out = np.zeros(len(rows.days))
    for user in range(len(rows.starts) - 1):
        first, end = visits.starts[user], visits.starts[user + 1]
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while first < end and visits.days[first] <= rows.days[row] + after:
                first += 1
            for visit in range(first, end):
                if visits.days[visit] > rows.days[row] + until:
                    break
                out[row] += values[visit]
    return out


@kernel
def _gather_days(starts: Ints, events: Events, counts_as_visit: Bools, out: Visits) -> None:
    minutes, actions, counts, amounts = events
    day_starts, days, volumes, net_amounts, opened, closed = out
    size = np.uint64(0)
    for user in range(len(starts) - 1):
        last_day = np.iinfo(np.int64).min
        for event in range(np.uint64(starts[user]), np.uint64(starts[user + 1])):
            if not counts_as_visit[np.uint32(actions[event])]:
                continue
            day = minutes[event] // MINUTES_A_DAY
            # Whether a day is new cannot be predicted, so it enters by arithmetic and not by a branch.
            size += np.uint64(day != last_day)
            at = size - np.uint64(1)
            days[at] = last_day = day
            volumes[at] += counts[event] if len(counts) else 1.0
            if len(net_amounts):
                minute = minutes[event] - day * MINUTES_A_DAY
                net_amounts[at] += amounts[event] if len(amounts) else 0.0
                opened[at], closed[at] = min(opened[at], minute), max(closed[at], minute)
        day_starts[user + 1] = size
