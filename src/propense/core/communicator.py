"""Collective operations between workers that run the same code on their own shards of the rows, as in MPI.

Every rank must call the same collectives in the same order. On one machine there is one rank, and they cost nothing.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from propense.core.arrays import Array, Floats, Ints
from propense.core.compilation import kernel

Value = TypeVar("Value")

_SIGN_BIT = 1 << 63
_ALL_BITS = (1 << 64) - 1
_RADIX = 1 << 16


class Communicator:
    """A group of `size` workers, in which this one has the number `rank`.

    This class is the group of one. Every collective is built on `alltoall`, so a subclass for more workers overrides
    only that and the two checkpoint methods.
    """

    size = 1
    rank = 0

    def alltoall(self, messages: Sequence[Value]) -> list[Value]:
        """Send ``messages[r]`` to each rank ``r``, and return what each rank sent to this one, in rank order."""
        return list(messages)

    def allgather(self, value: Value) -> list[Value]:
        """Return every worker's value, in the order of their ranks."""
        return self.alltoall([value] * self.size)

    def allreduce(self, value: Any) -> Any:
        """Sum a number or a small array over all ranks. The sum runs in rank order, so all get the same bits."""
        if self.size == 1:
            return value
        return sum(self.allgather(value))

    def order_statistics(self, values: Array, indices: Sequence[int]) -> Floats:
        """Return the values that would stand at `indices` if all ranks' `values` were sorted together."""
        if self.size == 1:
            return np.partition(values, indices)[list(indices)].astype(np.float64)
        # Map the floats to unsigned integers that sort in the same order. Adding 0.0 turns -0.0 into 0.0.
        bits = (values + 0.0).astype(np.float64).view(np.uint64)
        keys = np.where(bits >> 63, ~bits, bits | _SIGN_BIT)
        selected = [self._radix_select(keys, index) for index in indices]
        selected_bits = [key ^ _SIGN_BIT if key >> 63 else ~key & _ALL_BITS for key in selected]
        return np.array(selected_bits, np.uint64).view(np.float64)

    def _radix_select(self, keys: Array, index: int) -> int:
        """Find the key at `index` in the order of all ranks' keys, 16 bits at a time. Only histograms are sent."""
        prefix = 0
        n_smaller = 0
        for shift in 48, 32, 16, 0:
            digits = ((keys >> shift) & (_RADIX - 1)).astype(np.int64)
            cumulative_counts = n_smaller + self.allreduce(np.bincount(digits, minlength=_RADIX)).cumsum()
            digit = int(np.searchsorted(cumulative_counts, index, "right"))
            keys = keys[digits == digit]
            prefix |= digit << shift
            if digit > 0:
                n_smaller = cumulative_counts[digit - 1]
        return prefix

    def quantiles(self, values: Array, levels: Sequence[float]) -> Floats:
        """Return quantiles of all ranks' `values`, by NumPy's method "lower". They are 0 if no rank has a value."""
        n_values = self.allreduce(len(values))
        if n_values == 0:
            return np.zeros(len(levels))
        return self.order_statistics(values, [int(level * (n_values - 1)) for level in levels])

    def load_checkpoint(self, kind: type[Value]) -> Value | None:
        """Begin the job's next solve, and return its last checkpoint if an earlier attempt left one.

        This is a collective. `kind` is the class of the state that `save_checkpoint` is given.
        """
        return None

    def save_checkpoint(self, state: Any, *, iteration: int, is_final: bool) -> None:
        """Save this rank's state of the current solve, if it is final or a checkpoint is due. This is a collective."""


SINGLE_PROCESS = Communicator()


class ShardRouter:
    """Moves rows of a sharded table, such as weights, between the ranks that own them and the ranks that use them.

    Each key has one owner, as in a parameter server. Only the rows that a rank uses are sent to it. Construction and
    all methods are collectives.

    Args:
        communicator: The ranks that the table is sharded over.
        keys: The distinct keys, such as feature fingerprints, that this rank uses.

    Attributes:
        used: The `keys`.
        owned: The keys that this rank owns, among those that any rank uses.
    """

    def __init__(self, communicator: Communicator, keys: Ints) -> None:
        self.communicator = communicator
        self.used = keys
        self.owned = keys
        if communicator.size > 1:
            owners = (keys >> 2) % communicator.size  # The two low bits of a fingerprint are a tag, not a hash.
            self._used_by_owner = [np.flatnonzero(owners == rank) for rank in range(communicator.size)]
            requests = communicator.alltoall([keys[rows] for rows in self._used_by_owner])
            self.owned = np.unique(np.concatenate(requests))
            self._owned_by_requester = [np.searchsorted(self.owned, request) for request in requests]

    def pull(self, owned: Array) -> Array:
        """Given a row for each owned key, return a row for each used key, fetched from its owner."""
        if self.communicator.size == 1:
            return owned
        return self._exchange(owned, send=self._owned_by_requester, receive=self._used_by_owner, n_rows=len(self.used))

    def push(self, used: Array) -> Array:
        """Given a row for each used key, return for each owned key the sum of all ranks' rows."""
        if self.communicator.size == 1:
            return used
        return self._exchange(used, send=self._used_by_owner, receive=self._owned_by_requester, n_rows=len(self.owned))

    def allreduce(self, used: Array) -> Array:
        """Given a row for each used key, return for each the sum of all ranks' rows: a sparse allreduce."""
        return self.pull(self.push(used))

    def _exchange(self, table: Array, *, send: Sequence[Ints], receive: Sequence[Ints], n_rows: int) -> Array:
        """Send ``table[send[r]]`` to each rank ``r``, and add what it sends back to the result's ``receive[r]``."""
        this_rank = self.communicator.rank
        out = np.zeros((n_rows, *table.shape[1:]), table.dtype)
        width = int(np.prod(table.shape[1:]))
        # The rows that stay on this rank are read in place, which saves a copy.
        outgoing = (table if rank == this_rank else table.take(rows, axis=0) for rank, rows in enumerate(send))
        for rank, message in enumerate(self.communicator.alltoall(list(outgoing))):
            source_rows = send[rank] if rank == this_rank else np.arange(len(message))
            _add_rows(out.reshape(-1, width), receive[rank], message.reshape(-1, width), source_rows)
        return out


@kernel
def _add_rows(out: Array, out_rows: Ints, source: Array, source_rows: Ints) -> None:
    """Compute ``out[out_rows] += source[source_rows]`` in place, for two tables of the same width."""
    for index in range(len(out_rows)):
        target = out[out_rows[index]]
        addend = source[source_rows[index]]
        for column in range(len(target)):
            target[column] += addend[column]
