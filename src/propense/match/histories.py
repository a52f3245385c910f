"""What sources know of users: the distinct items that each has touched, in order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel
from propense.core.sparse import ONES, CsrMatrix, entries_of, kept_starts


@dataclass(frozen=True)
class UserHistories:
    """User ``u`` has the entries from ``starts[u]`` up to ``starts[u + 1]``, each item at its last contact."""

    starts: Ints
    items: Ints
    back: Floats
    """How many of the user's items came after it. Those of one time, such as a basket, share their mean."""
    moments: Floats
    """When, as the share of training's interactions that had happened."""

    @classmethod
    def of(cls, user: Ints, item: Ints, times: Ints, n_users: int, clock: Ints) -> "UserHistories":
        """From interactions by user and time. `clock` is evenly spaced quantiles of training's times."""
        rows = np.flatnonzero(_is_last_contact(user, item, int(item.max(initial=0)) + 1))
        starts, times = np.searchsorted(user[rows], np.arange(n_users + 1)), times[rows]
        moments = (np.searchsorted(clock, times) + np.searchsorted(clock, times, "right")) / (2 * len(clock))
        return cls(starts, item[rows].astype(np.int32), _steps_back(starts, times), moments.astype(np.float32))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> Ints:
        """Of each user's past."""
        return np.diff(self.starts)

    @cached_property
    def users(self) -> Ints:
        """The user of each entry."""
        return self.rows().entry_rows

    @property
    def latest(self) -> Floats:
        """The moment of each user's last contact, or 1 for a user without any."""
        return np.where(self.lengths > 0, np.append(self.moments, np.float32(1))[self.starts[1:] - 1], np.float32(1))

    def take(self, users: Ints) -> "UserHistories":
        """The given users."""
        return self._picked(*entries_of(self.starts, users))

    def where(self, keep: Bools) -> "UserHistories":
        """Only some entries."""
        return self._picked(kept_starts(self.starts, keep), keep)

    def last(self, most: int) -> "UserHistories":
        """Each user's latest entries."""
        return self.where(self.starts[1:][self.users] - np.arange(len(self.items)) <= most)

    def before(self, entries: Ints, most: int) -> "UserHistories":
        """A past for each of `entries`: up to `most` entries of its user that precede it."""
        lengths = np.minimum(entries - self.starts[self.users[entries]], most)
        starts = np.append(0, np.cumsum(lengths))
        own = np.arange(starts[-1]) + np.repeat(entries - starts[1:], lengths)
        back = self.back[own] - np.repeat(self.back[entries - 1], lengths)
        return UserHistories(starts, self.items[own], back, self.moments[own])

    def _picked(self, starts: Ints, entries: Ints | Bools) -> "UserHistories":
        return UserHistories(starts, self.items[entries], self.back[entries], self.moments[entries])

    def rows(self, values: Floats = ONES) -> CsrMatrix:
        """One sparse row a user, with a value an entry."""
        return CsrMatrix(self.starts, self.items, values.astype(np.float32, copy=False))

    def matrix(self, values: Floats, n_items: int) -> Any:
        """`rows` for SciPy, which may sort them in place."""
        from scipy.sparse import csr_matrix

        return csr_matrix((values.astype(np.float32), self.items.copy(), self.starts), (len(self), n_items))

    def weighted(self, reach: float) -> CsrMatrix:
        """Rows of length 1, in which an item's weight has halved `reach` items back."""
        weights = 1 / (reach + self.back)
        return self.rows(weights / np.sqrt(np.bincount(self.users, weights**2))[self.users])


@kernel
def _is_last_contact(user: Ints, item: Ints, n_items: int) -> Bools:
    last_user, is_last = np.full(n_items, -1, np.int32), np.empty(len(user), np.bool_)
    for row in range(len(user) - 1, -1, -1):
        is_last[row] = last_user[item[row]] != user[row]
        last_user[item[row]] = user[row]
    return is_last


@kernel
def _steps_back(starts: Ints, times: Ints) -> Floats:
    back = np.empty(len(times), np.float32)
    for user in range(len(starts) - 1):
        first, end = starts[user], starts[user + 1]
        for entry in range(first, end):
            if entry + 1 == end or times[entry + 1] != times[entry]:
                back[first : entry + 1] = end - 1 - (first + entry) / 2
                first = entry + 1
    return back
