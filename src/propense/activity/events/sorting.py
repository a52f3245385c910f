"""Counting sorts of events: by bucket as they are read, and then by user."""

from itertools import pairwise

import numpy as np

from propense.activity.events.history import Events
from propense.core.arrays import Array, Bools, Ints, allocate_mapped
from propense.core.compilation import kernel
from propense.core.hashing import look_up
from propense.io.values.days import MINUTES_PER_DAY

N_BUCKETS = 32
"""Events are spread over buckets by user as they are read. A partition is one bucket or several neighbours."""
_BUCKET_SHIFT = np.uint64(59)
"""It leaves the top five bits of a hash, which number the 32 buckets."""
_MAX_CHUNK_ROWS = 1 << 19
"""A bucket grows by ever larger chunks, up to this size."""

_Chunk = list[Array]
"""The users' codes, and then the columns of `Events`."""


def bucket_of(hashes: Array) -> Ints:
    """Return the top bits, so that users in the order of their hashes are in the order of their buckets."""
    return (hashes >> _BUCKET_SHIFT).astype(np.int8)


class Buckets:
    """Events with their users' codes. Each bucket has separate memory, which is freed as it is taken out."""

    def __init__(self) -> None:
        self._chunks: list[list[_Chunk]] = [[] for _ in range(N_BUCKETS)]
        self._filled = [0] * N_BUCKETS
        """The rows in each bucket's last chunk. The earlier chunks are full."""

    def append(self, users: Ints, bucket_of_user: Ints, events: Events) -> None:
        """Append events to their users' buckets. Those of user -1 are left out."""
        rows, starts = _rows_by_bucket(users, bucket_of_user)
        columns = [users, *events]
        for bucket, (start, end) in enumerate(pairwise(starts[:-1].tolist())):
            chunks = self._chunks[bucket]
            filled = self._filled[bucket]
            n_rows = end - start
            if not chunks or filled + n_rows > len(chunks[-1][0]):
                capacity = max(n_rows, min(3 * filled, _MAX_CHUNK_ROWS))
                new_chunk = [allocate_mapped(capacity if len(column) else 0, column.dtype) for column in columns]
                chunks[:] = [*self._trimmed(bucket), new_chunk]
                filled = 0
            self._filled[bucket] = filled + n_rows
            for column, stored in zip(columns, chunks[-1], strict=True):
                if len(column):  # In its default mode, `take` would write through a buffer.
                    column.take(rows[start:end], out=stored[filled : filled + n_rows], mode="wrap")

    def minutes(self, is_passive: Bools, *, refunds: bool) -> list[Ints]:
        """Return, by chunk, the times of the events that are not passive, with or without the negative amounts."""
        times = []
        for bucket in range(N_BUCKETS):
            for _, minutes, actions, _, amounts in self._trimmed(bucket):
                left_out = is_passive[actions] if is_passive.any() else np.False_
                if not refunds:
                    left_out = left_out | (amounts < 0)
                times.append(minutes[~left_out] if left_out.any() else minutes)
        return [minutes for minutes in times if len(minutes)]

    def take(self, buckets: range, *, keep: bool) -> tuple[Ints, Events]:
        """Return the users' codes and the events of some buckets, which are emptied unless `keep` is set."""
        chunks = [chunk for bucket in buckets for chunk in self._trimmed(bucket)]
        if not keep:
            for bucket in buckets:
                self._chunks[bucket] = []
        users, *columns = map(np.concatenate, zip(*chunks, strict=True))
        return users, Events(*columns)

    def _trimmed(self, bucket: int) -> list[_Chunk]:
        """Return a bucket's chunks, without the unused end of the last."""
        chunks = self._chunks[bucket]
        if not chunks:
            return []
        return [*chunks[:-1], [column[: self._filled[bucket]] for column in chunks[-1]]]


def sort_by_user(
    codes: Ints, user_of_code: Ints, n_users: int, events: Events, earliest_day: int
) -> tuple[Ints, Events]:
    """Sort events by user and day, and leave out those before `earliest_day`.

    These are two stable counting sorts, by day and then by user. A log in time order needs only the second.

    Returns:
        Where each user's events start, ``(n_users + 1,)``, and the sorted events.
    """
    users = look_up(user_of_code, codes)
    days = events.minutes // MINUTES_PER_DAY
    if days[0] < earliest_day or (days[1:] < days[:-1]).any():
        days = np.maximum(days - np.int32(earliest_day - 1), 0)  # Key 0 takes all the events that are too early.
        positions, starts = _sorted_positions(days, int(days.max()) + 1)
        users, *columns = (_permuted(column, positions)[starts[1] :] for column in (users, *events))
        events = Events(*columns)
    positions, starts = _sorted_positions(users, n_users)
    return starts, Events(*(_permuted(column, positions) for column in events))


def _permuted(column: Array, positions: Ints) -> Array:
    out = allocate_mapped(len(column), column.dtype)
    _scatter(column.view(np.int32), positions, out.view(np.int32))  # Every column has four bytes a value.
    return out


# The kernels cast indices to unsigned types, which spares Numba its test for negative ones.


@kernel
def _rows_by_bucket(users: Ints, bucket_of_user: Ints) -> tuple[Ints, Ints]:
    """Return the row numbers in a stable order by bucket, and where each bucket starts: ``(N_BUCKETS + 2,)``.

    The rows of user -1 come last, in an extra bucket.
    """
    buckets = np.empty(len(users), np.uint8)
    starts = np.zeros(N_BUCKETS + 3, np.uint64)
    for row in range(len(users)):
        buckets[row] = bucket_of_user[np.uint32(users[row])] if users[row] >= 0 else N_BUCKETS
    for bucket in buckets:
        starts[np.uint32(bucket + 2)] += np.uint64(1)
    starts = np.cumsum(starts)
    rows = np.empty(len(users), np.intp)
    for row in range(len(users)):
        cursor = np.uint32(buckets[row] + 1)
        rows[starts[cursor]] = row
        starts[cursor] += np.uint64(1)
    return rows, starts[:-1]


@kernel
def _sorted_positions(keys: Ints, n_keys: int) -> tuple[Ints, Ints]:
    """Return each row's position in a stable sort by key, and where each key's rows start: ``(n_keys + 1,)``."""
    # Key k is counted in entry k + 2. Entry k + 1 then serves as its cursor, and ends up as the start of key k + 1.
    starts = np.zeros(n_keys + 2, np.int64)
    for key in keys:
        starts[np.uint32(key + 2)] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    positions = np.empty(len(keys), np.uint32)
    for row in range(len(keys)):
        cursor = np.uint32(keys[row] + 1)
        positions[row] = starts[cursor]
        starts[cursor] += 1
    return positions, starts[:-1]


@kernel
def _scatter(column: Ints, positions: Ints, out: Ints) -> None:
    """Write ``out[positions] = column`` in place."""
    for row in range(len(column)):
        out[positions[row]] = column[row]
