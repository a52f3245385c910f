"""Members who run the same code on their own shares of the rows, and meet wherever something is summed.

All must come to the same meetings in the same order. On one machine there is one member, and a meeting costs nothing.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from propense.core.arrays import Array, Floats, Ints
from propense.core.compilation import kernel

Value = TypeVar("Value")


class Communicator:
    """A subclass with more members says how they `alltoall`, and where checkpoints go."""

    size, rank = 1, 0

    def alltoall(self, messages: Sequence[Value]) -> list[Value]:
        """Give each member their message, and get theirs, in the members' order."""
        return list(messages)

    def load_checkpoint(self, kind: type[Value]) -> Value | None:
        """Begin the next solve. This is its last checkpoint, if an earlier attempt left one."""
        return None

    def save_checkpoint(self, state: Any, *, is_final: bool) -> None:
        """Offer the solve's state as a checkpoint."""

    def allgather(self, value: Value) -> list[Value]:
        """Everybody's."""
        return self.alltoall([value] * self.size)

    def allreduce(self, value: Any) -> Any:
        """The sum of a number or a small array. Every member gets the same bits."""
        return value if self.size == 1 else sum(self.allgather(value))

    def order_statistics(self, values: Array, places: Sequence[int]) -> Floats:
        """What would stand at `places` if everybody's values were sorted together. Only counts are exchanged."""
        if self.size == 1:
            return np.partition(values, places)[list(places)].astype(np.float64)
        bits = (values + 0.0).astype(np.float64).view(np.uint64)
        keys, found = np.where(bits >> 63, ~bits, bits | 1 << 63), []
        for place in places:
            own, key, before = keys, 0, 0
            for shift in 48, 32, 16, 0:
                digits = (own >> shift & 0xFFFF).astype(np.int64)
                ends = before + self.allreduce(np.bincount(digits, minlength=1 << 16)).cumsum()
                digit = int(np.searchsorted(ends, place, "right"))
                own, key, before = own[digits == digit], key | digit << shift, ends[digit - 1] if digit else before
            found.append(key ^ (1 << 63) if key >> 63 else ~key & (2**64 - 1))
        return np.array(found, np.uint64).view(np.float64)

    def quantiles(self, values: Array, shares: Sequence[float]) -> Floats:
        """Each is one of the values, the lower of two. With no values they are 0."""
        last = self.allreduce(len(values)) - 1
        return (
            self.order_statistics(values, [int(share * last) for share in shares])
            if last >= 0
            else np.zeros(len(shares))
        )


SINGLE_PROCESS = Communicator()


class ShardRouter:
    """Between the distinct `keys` that this member uses and their owners. Only their rows of a table ever travel."""

    def __init__(self, team: Communicator, keys: Ints) -> None:
        self.communicator, self.owned, self.used = team, keys, keys
        if team.size > 1:
            owners = (keys >> 2) % team.size
            self._used = [np.flatnonzero(owners == member) for member in range(team.size)]
            asked = team.alltoall([keys[own] for own in self._used])
            self.owned = np.unique(np.concatenate(asked))
            self._asked = [np.searchsorted(self.owned, own) for own in asked]

    def pull(self, owned: Array) -> Array:
        """From a row for each owned key to a row for each used one."""
        return owned if self.communicator.size == 1 else self._carried(owned, self._asked, self._used, len(self.used))

    def push(self, used: Array) -> Array:
        """From a row for each used key to, for each owned one, the sum of everybody's."""
        return used if self.communicator.size == 1 else self._carried(used, self._used, self._asked, len(self.owned))

    def merged(self, used: Array) -> Array:
        """For each used key, the sum of everybody's."""
        return self.pull(self.push(used))

    def _carried(self, table: Array, sent: Sequence[Ints], received: Sequence[Ints], n_rows: int) -> Array:
        out, member = np.zeros((n_rows, *table.shape[1:]), table.dtype), self.communicator.rank
        width = int(np.prod(table.shape[1:]))
        parts = self.communicator.alltoall(
            [table if at == member else table.take(own, axis=0) for at, own in enumerate(sent)]
        )
        for at, part in enumerate(parts):
            sources = sent[at] if at == member else np.arange(len(part))
            _add_rows(out.reshape(-1, width), received[at], part.reshape(-1, width), sources)
        return out


@kernel
def _add_rows(out: Array, rows: Ints, part: Array, sources: Ints) -> None:
    for at in range(len(rows)):
        target, source = out[rows[at]], part[sources[at]]
        for column in range(len(target)):
            target[column] += source[column]
