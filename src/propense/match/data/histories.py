"""Users' histories: the distinct items that each user has touched, in the order of their last interactions."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel
from propense.core.sparse import ONES, CsrMatrix, gather_rows, kept_starts
from propense.io.values.days import MILLISECONDS_PER_DAY

_HALF_LIFE_DAYS = 90.0
_HALF_LIFE_VISITS = 3.0


class Habit(IntEnum):
    """What is known of one user's rows with one item. A visit is a day on which the user touched anything.

    Times are counted back from the user's last visit.
    """

    DAYS = 0
    """The number of days with the item."""
    DAYS_OF_LATE = 1
    """The same, halved with every `_HALF_LIFE_DAYS`."""
    VISITS_OF_LATE = 2
    """The same, halved with every `_HALF_LIFE_VISITS`."""
    DAYS_SINCE_LAST = 3
    DAYS_SINCE_FIRST = 4
    VISITS_SINCE_FIRST = 5


_N_HABITS = len(Habit)


@dataclass(frozen=True)
class UserHistories:
    """Sparse rows of items. User ``u`` has the entries from ``starts[u]`` up to ``starts[u + 1]``, oldest first."""

    starts: Ints
    items: Ints
    steps_back: Floats
    """How many of the user's items came after each entry. Those of one time, such as a basket, share their mean."""
    moments: Floats
    """The time of each entry from 0 to 1, as the share of training's interactions that had happened by then."""
    habits: Floats
    """``(n_entries, len(Habit))``."""
    strengths: Floats
    """The strength of each entry's strongest row, over the mean of those of its user."""

    @classmethod
    def of(
        cls, user: Ints, item: Ints, times: Ints, n_users: int, time_quantiles: Ints, strengths: Floats | None = None
    ) -> "UserHistories":
        """Build histories from interactions that are sorted by user and time.

        `time_quantiles` are evenly spaced quantiles of the times of training, which turn times into moments. By
        default, all rows have the same strength.
        """
        strengths = np.ones(len(user), np.float32) if strengths is None else np.require(strengths, requirements="W")
        n_items = int(item.max(initial=0)) + 1
        rows, habits, strengths = _pairs(user, item, times // MILLISECONDS_PER_DAY, strengths, n_items)
        starts = np.searchsorted(user[rows], np.arange(n_users + 1))
        mean_strengths = np.bincount(user[rows], strengths, n_users) / np.diff(starts).clip(1)
        times = times[rows]
        rank_sums = np.searchsorted(time_quantiles, times) + np.searchsorted(time_quantiles, times, "right")
        return cls(
            starts=starts,
            items=item[rows].astype(np.int32),
            steps_back=_steps_back(starts, times),
            moments=(rank_sums / (2 * len(time_quantiles))).astype(np.float32),
            habits=habits,
            strengths=(strengths / mean_strengths[user[rows]]).astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> Ints:
        """The number of items of each user."""
        return np.diff(self.starts)

    @cached_property
    def users(self) -> Ints:
        """The user of each entry."""
        return self.rows().entry_rows

    @property
    def latest(self) -> Floats:
        """The moment of each user's last interaction, or 1 for a user without any."""
        return np.where(self.lengths > 0, np.append(self.moments, np.float32(1))[self.starts[1:] - 1], np.float32(1))

    @property
    def repeat_share(self) -> float:
        """The share of the users' days with an item that were not their first with it."""
        return 1 - len(self.items) / float(self.habits[:, Habit.DAYS].sum(dtype=np.float64))

    def take(self, users: Ints) -> "UserHistories":
        """Return the histories of the given users."""
        return self._select(*gather_rows(self.starts, users))

    def where(self, keep: Bools) -> "UserHistories":
        """Return the same users with only the entries to `keep`."""
        return self._select(kept_starts(self.starts, keep), keep)

    def last(self, max_items: int) -> "UserHistories":
        """Return each user's latest entries."""
        return self.where(self.starts[1:][self.users] - np.arange(len(self.items)) <= max_items)

    def before(self, entries: Ints, max_items: int) -> "UserHistories":
        """Return one history for each of `entries`, of up to `max_items` entries of its user that precede it."""
        lengths = np.minimum(entries - self.starts[self.users[entries]], max_items)
        starts = np.append(0, np.cumsum(lengths))
        earlier = np.arange(starts[-1]) + np.repeat(entries - starts[1:], lengths)
        return UserHistories(
            starts=starts,
            items=self.items[earlier],
            steps_back=self.steps_back[earlier] - np.repeat(self.steps_back[entries - 1], lengths),
            moments=self.moments[earlier],
            habits=self.habits.take(earlier, axis=0),
            strengths=self.strengths[earlier],
        )

    def _select(self, starts: Ints, entries: Ints | Bools) -> "UserHistories":
        return UserHistories(
            starts=starts,
            items=self.items[entries],
            steps_back=self.steps_back[entries],
            moments=self.moments[entries],
            habits=self.habits[entries],
            strengths=self.strengths[entries],
        )

    def rows(self, values: Floats = ONES) -> CsrMatrix:
        """Return the user-item matrix, with one of `values` for each entry."""
        return CsrMatrix(self.starts, self.items, values.astype(np.float32, copy=False))

    def to_scipy(self, values: Floats, n_items: int) -> Any:
        """Return a copy of `rows` for SciPy, which may sort it in place."""
        from scipy.sparse import csr_matrix

        return csr_matrix((values.astype(np.float32), self.items.copy(), self.starts), (len(self), n_items))

    def weighted(self, recency_scale: float) -> CsrMatrix:
        """Return rows of norm 1, with weights in proportion to ``strength / (recency_scale + steps_back)``."""
        weights = self.strengths / (recency_scale + self.steps_back)
        return self.rows(weights / np.sqrt(np.bincount(self.users, weights**2))[self.users])


@kernel
def _pairs(user: Ints, item: Ints, days: Ints, strengths: Floats, n_items: int) -> tuple[Ints, Floats, Floats]:
    """Return the rows that are their user's last with their item, with each such pair's `Habit` and top strength.

    The rows are sorted by user and time.
    """
    rows = np.empty(len(user), np.int64)
    habits = np.zeros((len(user), _N_HABITS), np.float32)
    top_strengths = np.zeros(len(user), np.float32)
    pair_of_item = np.full(n_items, len(user), np.int64)
    first = users_first = len(user)  # The results are written from their end.
    days_back = visits_back = 0
    by_days = by_visits = 1.0
    for row in range(len(user) - 1, -1, -1):
        if row + 1 == len(user) or user[row] != user[row + 1]:
            users_first, days_back, visits_back, by_days, by_visits = first, 0, 0, 1.0, 1.0
        elif days[row] != days[row + 1]:
            days_back += days[row + 1] - days[row]
            visits_back += 1
            by_days, by_visits = 0.5 ** (days_back / _HALF_LIFE_DAYS), 0.5 ** (visits_back / _HALF_LIFE_VISITS)
        pair = pair_of_item[item[row]]
        is_new = pair >= users_first
        if is_new:
            first -= 1
            pair = pair_of_item[item[row]] = first
            rows[pair] = row
            habits[pair, Habit.DAYS_SINCE_LAST.value] = days_back
        top_strengths[pair] = max(top_strengths[pair], strengths[row])
        if not is_new and habits[pair, Habit.VISITS_SINCE_FIRST.value] == visits_back:
            continue
        habits[pair, Habit.DAYS.value] += 1
        habits[pair, Habit.DAYS_OF_LATE.value] += by_days
        habits[pair, Habit.VISITS_OF_LATE.value] += by_visits
        habits[pair, Habit.DAYS_SINCE_FIRST.value] = days_back
        habits[pair, Habit.VISITS_SINCE_FIRST.value] = visits_back
    return rows[first:], habits[first:].copy(), top_strengths[first:]


@kernel
def _steps_back(starts: Ints, times: Ints) -> Floats:
    """Return each entry's distance from the end of its row, averaged over each run of equal times."""
    steps = np.empty(len(times), np.float32)
    for user in range(len(starts) - 1):
        first, end = starts[user], starts[user + 1]
        for entry in range(first, end):
            if entry + 1 == end or times[entry + 1] != times[entry]:
                steps[first : entry + 1] = end - 1 - (first + entry) / 2
                first = entry + 1
    return steps
