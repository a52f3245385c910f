"""Users' histories: the distinct items that each user has touched, in the order of their last interactions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel
from propense.core.sparse import ONES, CsrMatrix, gather_rows, kept_starts


@dataclass(frozen=True)
class UserHistories:
    """Sparse rows of items. User ``u`` has the entries from ``starts[u]`` up to ``starts[u + 1]``, oldest first."""

    starts: Ints
    items: Ints
    steps_back: Floats
    """How many of the user's items came after each entry. Those of one time, such as a basket, share their mean."""
    moments: Floats
    """The time of each entry from 0 to 1, as the share of training's interactions that had happened by then."""

    @classmethod
    def of(cls, user: Ints, item: Ints, times: Ints, n_users: int, time_quantiles: Ints) -> "UserHistories":
        """Build histories from interactions that are sorted by user and time.

        `time_quantiles` are evenly spaced quantiles of the times of training, which turn times into moments.
        """
        rows = np.flatnonzero(_is_last_of_pair(user, item, int(item.max(initial=0)) + 1))
        starts = np.searchsorted(user[rows], np.arange(n_users + 1))
        times = times[rows]
        rank_sums = np.searchsorted(time_quantiles, times) + np.searchsorted(time_quantiles, times, "right")
        return cls(
            starts=starts,
            items=item[rows].astype(np.int32),
            steps_back=_steps_back(starts, times),
            moments=(rank_sums / (2 * len(time_quantiles))).astype(np.float32),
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
        )

    def _select(self, starts: Ints, entries: Ints | Bools) -> "UserHistories":
        return UserHistories(
            starts=starts, items=self.items[entries], steps_back=self.steps_back[entries], moments=self.moments[entries]
        )

    def rows(self, values: Floats = ONES) -> CsrMatrix:
        """Return the user-item matrix, with one of `values` for each entry."""
        return CsrMatrix(self.starts, self.items, values.astype(np.float32, copy=False))

    def to_scipy(self, values: Floats, n_items: int) -> Any:
        """Return a copy of `rows` for SciPy, which may sort it in place."""
        from scipy.sparse import csr_matrix

        return csr_matrix((values.astype(np.float32), self.items.copy(), self.starts), (len(self), n_items))

    def weighted(self, recency_scale: float) -> CsrMatrix:
        """Return rows of norm 1, with weights in proportion to ``1 / (recency_scale + steps_back)``."""
        weights = 1 / (recency_scale + self.steps_back)
        return self.rows(weights / np.sqrt(np.bincount(self.users, weights**2))[self.users])


@kernel
def _is_last_of_pair(user: Ints, item: Ints, n_items: int) -> Bools:
    """Return which rows are their user's last with their item. The rows are grouped by user."""
    last_user = np.full(n_items, -1, np.int32)
    is_last = np.empty(len(user), np.bool_)
    for row in range(len(user) - 1, -1, -1):
        is_last[row] = last_user[item[row]] != user[row]
        last_user[item[row]] = user[row]
    return is_last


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
