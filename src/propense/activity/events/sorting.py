"""Counting sorts of events: by bucket as they are read, and then by user."""

from itertools import pairwise

import numpy as np

from propense.activity.events.history import Events
from propense.core.arrays import Array, Bools, Ints, returnable
from propense.core.compilation import kernel
from propense.core.hashing import look_up
from propense.io.values.days import MINUTES_A_DAY

BUCKETS = 32
"""Events are dealt into buckets as they are read. A partition is one bucket or several neighbours."""
_LONGEST_PIECE = 1 << 19
_BUCKET_SHIFT = np.uint64(59)


def bucket_of(hashes: Array) -> Ints:
    """By the top bits, so that users in the order of their hashes are in the order of their buckets."""
    return (hashes >> _BUCKET_SHIFT).astype(np.int8)


class Buckets:
    """Events with their users' codes. Each bucket has memory of its own, freed as it is emptied."""

    def __init__(self) -> None:
        self._pieces: list[list[list[Array]]] = [[] for _ in range(BUCKETS)]
        self._filled = [0] * BUCKETS
        """Rows in each bucket's last piece. The earlier pieces are full."""

    def deal(self, users: Ints, bucket_of_user: Ints, events: Events) -> None:
        """Append events to their users' buckets. User -1 is left out."""
        rows, starts = _rows_by_bucket(users, bucket_of_user)
        columns = users, *events
        for bucket, (start, end) in enumerate(pairwise(starts[:-1].tolist())):
            pieces, filled = self._pieces[bucket], self._filled[bucket]
            if not pieces or filled + end - start > len(pieces[-1][0]):
                room = max(end - start, min(3 * filled, _LONGEST_PIECE))
                pieces[:] = [*self._trimmed(bucket), [returnable(room * bool(len(c)), c.dtype) for c in columns]]
                filled = 0
            self._filled[bucket] = filled + end - start
            for column, piece in zip(columns, pieces[-1], strict=True):
                if len(column):
                    column.take(rows[start:end], out=piece[filled : filled + end - start], mode="wrap")

    def minutes(self, is_passive: Bools, *, refunds: bool) -> list[Ints]:
        """Return, in pieces, the times of the events that are not passive, with or without the negative amounts."""
        times = []
        for bucket in range(BUCKETS):
            for _, minutes, actions, _, amounts in self._trimmed(bucket):
                left_out = is_passive[actions] if is_passive.any() else np.False_
                left_out = left_out if refunds else left_out | (amounts < 0)
                times.append(minutes[~left_out] if left_out.any() else minutes)
        return [minutes for minutes in times if len(minutes)]

    def empty(self, buckets: range, *, keep: bool = False) -> tuple[Ints, Events]:
        """Take out the users' codes and the events of some buckets."""
        pieces = [piece for bucket in buckets for piece in self._trimmed(bucket)]
        for bucket in () if keep else buckets:
            self._pieces[bucket] = []
        users, *columns = map(np.concatenate, zip(*pieces, strict=True))
        return users, Events(*columns)

    def _trimmed(self, bucket: int) -> list[list[Array]]:
        pieces = self._pieces[bucket]
        return pieces[:-1] + [[column[: self._filled[bucket]] for column in piece] for piece in pieces[-1:]]


def sort_by_user(
    codes: Ints, user_of_code: Ints, n_users: int, events: Events, earliest_day: int
) -> tuple[Ints, Events]:
    """Where each user's events start, and the events by user and day. Those before `earliest_day` are left out."""
    users = look_up(user_of_code, codes)
    days = events.minutes // MINUTES_A_DAY
    if days[0] < earliest_day or (days[1:] < days[:-1]).any():
        days = np.maximum(days - np.int32(earliest_day - 1), 0)
        places, starts = _places(days, int(days.max()) + 1)
        users, *columns = (_moved(column, places)[starts[1] :] for column in (users, *events))
        events = Events(*columns)
    places, starts = _places(users, n_users)
    return starts, Events(*(_moved(column, places) for column in events))


def recoded(events: Events, action_of_code: Ints) -> Events:
    """With other action codes."""
    return events._replace(actions=look_up(action_of_code, events.actions))


def _moved(column: Array, places: Ints) -> Array:
    out = returnable(len(column), column.dtype)
    _scatter(column.view(np.int32), places, out.view(np.int32))  # Every column has four bytes a value.
    return out


@kernel
def _rows_by_bucket(users: Ints, bucket_of_user: Ints) -> tuple[Ints, Ints]:
    buckets, starts = np.empty(len(users), np.uint8), np.zeros(BUCKETS + 3, np.uint64)
    for row in range(len(users)):
        buckets[row] = bucket_of_user[np.uint32(users[row])] if users[row] >= 0 else BUCKETS
    for bucket in buckets:
        starts[np.uint32(bucket + 2)] += np.uint64(1)
    starts, rows = np.cumsum(starts), np.empty(len(users), np.intp)
    for row in range(len(users)):
        cursor = np.uint32(buckets[row] + 1)
        rows[starts[cursor]] = row
        starts[cursor] += np.uint64(1)
    return rows, starts[:-1]


@kernel
def _places(keys: Ints, n_keys: int) -> tuple[Ints, Ints]:
    """Each row's place in a stable sort by key, and where each key's rows start."""
    starts = np.zeros(n_keys + 2, np.int64)
    for key in keys:
        starts[np.uint32(key + 2)] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    places = np.empty(len(keys), np.uint32)
    for row in range(len(keys)):
        key = np.uint32(keys[row] + 1)
        places[row] = starts[key]
        starts[key] += 1
    return places, starts[:-1]


@kernel
def _scatter(column: Ints, places: Ints, out: Ints) -> None:
    for row in range(len(column)):
        out[places[row]] = column[row]
