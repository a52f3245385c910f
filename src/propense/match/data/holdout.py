"""The held-out interactions, which are those after one moment or each user's last, and the ground truth they give."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel
from propense.core.hashing import hash_uniform, stable_hash
from propense.core.sparse import CsrMatrix
from propense.health.period import latest_minute
from propense.io.values.days import MILLISECONDS_PER_MINUTE
from propense.match.data.histories import UserHistories
from propense.match.data.interactions import Interactions

TIME = "time"
EACH_USER = "each-user"
SPLITS = (TIME, EACH_USER)

_HELD_OUT_SHARE = 0.15
# A split by time tests only users who are active on both sides of it. Either so many, or this share of all, suffice.
_ENOUGH_SPANNING_USERS = 200
_ENOUGH_SPANNING_SHARE = 0.1
_OVERSAMPLING = 3
"""Users who only repeat their items drop out of a sample, so it starts so many times as large."""


@dataclass(frozen=True)
class ListTarget:
    """What a list is to foresee."""

    n_next: int | None = None
    """So many of a user's next items, or by default all of the time that is held out."""
    keep_seen: bool = False
    """Whether items that the user has touched before are listed, and count."""


def is_held_out(log: Interactions, split: str, seed: int, n_next: int | None = None) -> Bools:
    """Return which interactions are held out.

    By user, they are the last `n_next`, or else a share, rounded at random so that short histories give some too.
    A basket, the rows of one user and time, stays whole, unless it is the user's only one. A user's first row stays.
    """
    if split == TIME:
        return log.times > np.quantile(log.times, 1 - _HELD_OUT_SHARE, method="lower")
    n_rows = np.bincount(log.user, minlength=len(log.users))
    rounding = hash_uniform(stable_hash(log.users), seed + len(log))
    n_held_out = np.minimum(n_next or np.floor(_HELD_OUT_SHARE * n_rows + rounding), n_rows - 1)
    is_late: Bools = np.arange(len(log)) >= (n_rows.cumsum() - n_held_out)[log.user]
    basket = _basket_numbers(log)
    n_baskets = np.bincount(log.user[np.diff(basket, prepend=-1) > 0], minlength=len(log.users))
    is_first = basket == (n_baskets.cumsum() - n_baskets)[log.user]
    in_late_basket = (np.bincount(basket, is_late) > 0)[basket] & ~is_first
    return np.where(n_baskets[log.user] > 1, in_late_basket, is_late)


def next_rows(later: Interactions, n_next: int | None) -> Interactions:
    """Return each user's first `n_next` rows, with the rest of the last one's basket, or all rows."""
    if n_next is None:
        return later
    basket = _basket_numbers(later)
    places = np.searchsorted(basket, basket) - np.searchsorted(later.user, later.user)
    return later.take(np.flatnonzero(places < n_next))


def _basket_numbers(log: Interactions) -> Ints:
    is_first = (np.diff(log.user, prepend=-1) != 0) | (np.diff(log.times, prepend=0) != 0)
    return is_first.cumsum() - 1  # type: ignore[no-any-return]


def default_split(log: Interactions) -> str:
    """Return `TIME` if enough users are active on both sides of it, or else `EACH_USER`, as for a log of ratings."""
    is_late = is_held_out(log, TIME, seed=0)
    is_active_before = np.bincount(log.user[~is_late], minlength=len(log.users)) > 0
    is_active_after = np.bincount(log.user[is_late], minlength=len(log.users)) > 0
    enough = max(min(_ENOUGH_SPANNING_SHARE * is_active_before.sum(), _ENOUGH_SPANNING_USERS), 1)
    return TIME if np.count_nonzero(is_active_before & is_active_after) >= enough else EACH_USER


def last_time(log: Interactions) -> int | None:
    """Return the last time in milliseconds, apart from stray rows far after the rest, or None without times."""
    if not (log.columns.time and len(log)):
        return None
    minutes = log.times // MILLISECONDS_PER_MINUTE
    return int(log.times[minutes <= latest_minute(minutes)].max())


@dataclass(frozen=True)
class GroundTruth:
    """Some users with a history, and the items that they went on to touch."""

    users: Ints
    relevant: CsrMatrix
    """One row of sorted items for each of `users`."""

    @classmethod
    def of(
        cls, histories: UserHistories, user: Ints, item: Ints, user_hashes: Floats, max_users: int, *, keep_seen: bool
    ) -> "GroundTruth":
        """Collect the later interactions `user` and `item`, for the `max_users` users with the lowest hashes.

        Items that a user has touched before count only with `keep_seen`.
        """
        pairs = np.unique(_pair_keys(user, item)[histories.lengths[user] > 0])
        users = np.unique(pairs >> 32)
        users = np.sort(users[np.argsort(user_hashes[users], kind="stable")[: _OVERSAMPLING * max_users]])
        sampled = histories.take(users)
        seen_pairs = _pair_keys(users[sampled.users], sampled.items)
        pairs = pairs[np.isin(pairs >> 32, users) & (keep_seen | ~np.isin(pairs, seen_pairs))]

        users, starts = np.unique(pairs >> 32, return_index=True)
        items = (pairs & 0xFFFF_FFFF).astype(np.int32)
        relevant = CsrMatrix.empty(0)._replace(starts=np.append(starts, len(pairs)), columns=items)
        kept = np.sort(np.argsort(user_hashes[users], kind="stable")[:max_users])
        return cls(users=users[kept], relevant=relevant.take(kept))


def hits(lists: CsrMatrix, relevant: CsrMatrix) -> Bools:
    """Return which entries of `lists` are in the same row of `relevant`."""
    return places_in(relevant, lists) >= 0


def places_in(table: CsrMatrix, wanted: CsrMatrix) -> Ints:
    """Return, for each entry of `wanted`, the entry of `table` with the same row and column, or -1."""
    width = max(table.columns.max(initial=0), wanted.columns.max(initial=0)) + 1
    return _places_in(table.starts, table.columns, wanted.starts, wanted.columns, int(width))


@kernel
def _places_in(starts: Ints, columns: Ints, wanted_starts: Ints, wanted_columns: Ints, width: int) -> Ints:
    """Return `places_in`. An entry that an earlier row has left behind is known by lying before this row's start."""
    latest = np.full(width, -1)
    places = np.empty(len(wanted_columns), np.int64)
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            latest[columns[entry]] = entry
        for entry in range(wanted_starts[row], wanted_starts[row + 1]):
            place = latest[wanted_columns[entry]]
            places[entry] = place if place >= starts[row] else -1
    return places


def _pair_keys(user: Ints, item: Ints) -> Ints:
    """Pack each pair into one integer, with the user in the upper 32 bits."""
    return user.astype(np.int64) << 32 | item
