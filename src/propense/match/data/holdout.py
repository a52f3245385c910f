"""The held-out interactions, which are those after one moment or each user's last, and the ground truth they give."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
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


def is_held_out(log: Interactions, split: str, seed: int) -> Bools:
    """Return which interactions are held out.

    By user, the number is rounded at random so that short histories give some too, and a user's first is always kept.
    """
    if split == TIME:
        return log.times > np.quantile(log.times, 1 - _HELD_OUT_SHARE, method="lower")
    n_rows = np.bincount(log.user, minlength=len(log.users))
    rounding = hash_uniform(stable_hash(log.users), seed + len(log))
    n_held_out = np.minimum(np.floor(_HELD_OUT_SHARE * n_rows + rounding), n_rows - 1)
    return np.arange(len(log)) >= (n_rows.cumsum() - n_held_out)[log.user]  # type: ignore[no-any-return]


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
    """Some users with a history, and the items new to them that they went on to touch."""

    users: Ints
    relevant: CsrMatrix
    """One row of sorted items for each of `users`."""

    @classmethod
    def of(cls, histories: UserHistories, user: Ints, item: Ints, user_hashes: Floats, max_users: int) -> "GroundTruth":
        """Collect the later interactions `user` and `item`, for the `max_users` users with the lowest hashes."""
        pairs = np.unique(_pair_keys(user, item)[histories.lengths[user] > 0])
        users = np.unique(pairs >> 32)
        users = np.sort(users[np.argsort(user_hashes[users], kind="stable")[: _OVERSAMPLING * max_users]])
        sampled = histories.take(users)
        seen_pairs = _pair_keys(users[sampled.users], sampled.items)
        pairs = pairs[np.isin(pairs >> 32, users) & ~np.isin(pairs, seen_pairs)]

        users, starts = np.unique(pairs >> 32, return_index=True)
        items = (pairs & 0xFFFF_FFFF).astype(np.int32)
        relevant = CsrMatrix.empty(0)._replace(starts=np.append(starts, len(pairs)), columns=items)
        kept = np.sort(np.argsort(user_hashes[users], kind="stable")[:max_users])
        return cls(users=users[kept], relevant=relevant.take(kept))


def hits(lists: CsrMatrix, relevant: CsrMatrix) -> Bools:
    """Return which entries of `lists` are in the same row of `relevant`."""
    relevant_pairs = _pair_keys(relevant.entry_rows, relevant.columns)
    pairs = _pair_keys(lists.entry_rows, lists.columns)
    nearest = relevant_pairs.take(np.searchsorted(relevant_pairs, pairs), mode="clip")
    return nearest == pairs  # type: ignore[no-any-return]


def _pair_keys(user: Ints, item: Ints) -> Ints:
    """Pack each pair into one integer, with the user in the upper 32 bits."""
    return user.astype(np.int64) << 32 | item
