"""Which interactions count as later: those after one moment, or each user's last."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.hashing import hash_uniform, stable_hash
from propense.core.sparse import CsrMatrix
from propense.health.period import latest_minute
from propense.io.values.days import MILLISECONDS_A_MINUTE
from propense.match.histories import UserHistories
from propense.match.interactions import Interactions

TIME, EACH_USER = SPLITS = "time", "each-user"
_LATE_SHARE = 0.15
_FEWEST_SPANNING = 0.1, 200


def is_late(log: Interactions, split: str, seed: int) -> Bools:
    """A user's share is rounded at random, so that short pasts give some too. Their first row is never late."""
    if split == TIME:
        return log.times > np.quantile(log.times, 1 - _LATE_SHARE, method="lower")
    sizes = np.bincount(log.user, minlength=len(log.users))
    late = np.minimum(np.floor(_LATE_SHARE * sizes + hash_uniform(stable_hash(log.users), seed + len(log))), sizes - 1)
    return np.arange(len(log)) >= (sizes.cumsum() - late)[log.user]  # type: ignore[no-any-return]


def suitable_split(log: Interactions) -> str:
    """One moment, if enough users are active on both sides of it. In a log of ratings few are."""
    late = is_late(log, TIME, 0)
    before, after = (np.bincount(log.user[own], minlength=len(log.users)) > 0 for own in (~late, late))
    spanning, (share, number) = np.count_nonzero(before & after), _FEWEST_SPANNING
    return TIME if spanning >= max(min(share * before.sum(), number), 1) else EACH_USER


def last_time(log: Interactions) -> int | None:
    """Strays aside."""
    minutes = log.times // MILLISECONDS_A_MINUTE
    return int(log.times[minutes <= latest_minute(minutes)].max()) if log.columns.time and len(log) else None


@dataclass(frozen=True)
class GroundTruth:
    """Some users with a past, and the items new to them that they went on to touch."""

    users: Ints
    wanted: CsrMatrix

    @classmethod
    def of(cls, pasts: UserHistories, user: Ints, item: Ints, user_lots: Floats, most: int) -> "GroundTruth":
        """From the later interactions, for at most so many users."""
        pairs = np.unique(_pairs(user, item)[pasts.lengths[user] > 0])
        users = np.unique(pairs >> 32)
        users = np.sort(users[np.argsort(user_lots[users], kind="stable")[: 3 * most]])
        theirs = pasts.take(users)
        pairs = pairs[np.isin(pairs >> 32, users) & ~np.isin(pairs, _pairs(users[theirs.users], theirs.items))]
        users, starts = np.unique(pairs >> 32, return_index=True)
        kept = np.sort(np.argsort(user_lots[users], kind="stable")[:most])
        wanted = CsrMatrix.empty(0)._replace(
            starts=np.append(starts, len(pairs)), columns=(pairs & 0xFFFF_FFFF).astype(np.int32)
        )
        return cls(users[kept], wanted.take(kept))


def hits(listed: CsrMatrix, wanted: CsrMatrix) -> Bools:
    """Which entries of `listed` are in the same row of `wanted`."""
    keys, pairs = _pairs(wanted.entry_rows, wanted.columns), _pairs(listed.entry_rows, listed.columns)
    return keys.take(np.searchsorted(keys, pairs), mode="clip") == pairs  # type: ignore[no-any-return]


def _pairs(user: Ints, item: Ints) -> Ints:
    return user.astype(np.int64) << 32 | item
