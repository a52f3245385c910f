"""Gathers converted batches of events, and turns them into partitions of user histories."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import starmap
from typing import Protocol

import numpy as np
import polars as pl

from propense.activity.events.history import Events, Histories, action_keys
from propense.activity.events.sorting import N_BUCKETS, Buckets, bucket_of, sort_by_user
from propense.core.arrays import Bools, Floats, GrowingArray, Ints
from propense.core.executor import Executor
from propense.core.hashing import look_up, stable_hash
from propense.core.progress import step
from propense.health.period import Period
from propense.io.overlaps import has_doubled_stretch
from propense.io.values.ids import MISSING_IDS, IdEncoder, common_dtype

NO_USER = "with no user"
"""The reason under which rows without an ID are counted."""
_SMALL_PARTITION_ROWS = 20_000
"""A smaller partition is not worth a task."""
_LARGE_PARTITION_ROWS = 400_000
_COMPARED_ROWS = 50_000
"""About so many rows are searched for repeats. They are whole users, so a repeat has its original among them."""
_NULL_WORDS = ["NULL", "null", "None", "nan", "NaN", "undefined"]
_NO_VALUES = np.empty(0, np.float32)


class Collector(Protocol):
    """Events that have been read and are not yet sorted, in one process or on a cluster."""

    rows: int
    """The number of converted rows, those without a user included."""
    negative_rows: int
    """The number of rows with a negative amount."""
    left_out: Counter[str]
    """The number of rows that were left out, by reason."""

    @property
    def action_names(self) -> pl.Series:
        """The spelling of each action code. The last is ``""``, which code -1 of an empty cell takes."""

    @property
    def doubtful_users(self) -> list[str]:
        """The IDs, such as ``NULL``, that may stand for no user."""

    @property
    def user_dtype(self) -> pl.DataType:
        """The type in which to give the IDs back."""

    def minutes(self, is_passive: Bools, *, refunds: bool) -> list[Ints]:
        """Return the times of the visits in arrays that are not empty, and that only the executor may look into.

        Args:
            is_passive: For each of `action_names`, whether its events are left out.
            refunds: Whether events with a negative amount are kept.
        """

    def has_doubled_stretch(self) -> bool:
        """Return whether, in a sample of the users, the events of a stretch of time all stand twice."""

    def to_partitions(self, period: Period, executor: Executor) -> list[Histories]:
        """Sort the events by user and day, leaving out those before `period`. This may empty the collector."""


@dataclass
class LocalCollector:
    """A `Collector` that holds its events in this process, in buckets by the hash of their user."""

    users: IdEncoder = field(default_factory=lambda: IdEncoder(MISSING_IDS))
    actions: IdEncoder = field(default_factory=IdEncoder)
    buckets: Buckets = field(default_factory=Buckets)
    bucket_of_user: GrowingArray = field(default_factory=lambda: GrowingArray(np.int8))
    user_dtypes: set[pl.DataType] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    negative_rows: int = 0

    @property
    def action_names(self) -> pl.Series:
        """The spelling of each action code, and then ``""`` for code -1."""
        return pl.concat([self.actions.ids, pl.Series([""])])

    @property
    def doubtful_users(self) -> list[str]:
        """The IDs that may stand for no user."""
        return self.users.ids.filter(self.users.ids.is_in(_NULL_WORDS)).to_list()

    @property
    def user_dtype(self) -> pl.DataType:
        """The type in which to give the IDs back."""
        return common_dtype(self.user_dtypes, self.users.ids)

    def add(self, converted: Iterable[tuple[pl.DataFrame, dict[str, int]]]) -> None:
        """Take in what a `Converter` returned for each batch."""
        # Encoding and appending each need the batches in order, so each has one thread.
        list(Executor(1).stream(lambda encoded: self.buckets.append(*encoded), starmap(self._encode, converted)))

    def minutes(self, is_passive: Bools, *, refunds: bool) -> list[Ints]:
        """Return the times of the events that are not passive, with or without the negative amounts."""
        return self.buckets.minutes(is_passive, refunds=refunds or not self.negative_rows)

    def has_doubled_stretch(self) -> bool:
        """Return whether, in a sample of the users, the events of a stretch of time all stand twice."""
        if self.rows == self.left_out[NO_USER]:
            return False
        n_buckets = math.ceil(N_BUCKETS * min(_COMPARED_ROWS / self.rows, 1))
        users, events = self.buckets.take(range(n_buckets), keep=True)
        rows = pl.DataFrame([users, *(column for column in events if len(column))], orient="col")
        user_stride = len(users) // (2 * _COMPARED_ROWS) + 1  # In a large log even one bucket is too much.
        rows = rows.filter(users % user_stride == 0)
        return rows.width > 1 and has_doubled_stretch(rows.to_series(1).to_numpy(), rows.hash_rows().to_numpy())

    def to_partitions(self, period: Period, executor: Executor) -> list[Histories]:
        """Sort the events into as many partitions as suit the executor, freeing the buckets on the way."""
        return self._sort(period, executor, _buckets_per_partition(self.rows, executor), keep=False)

    def to_single_partition(self, period: Period) -> Histories:
        """Sort all events into one partition. They also stay here, in case a cluster runs a lost task again."""
        return self._sort(period, Executor(1), N_BUCKETS, keep=True)[0]

    def _encode(self, frame: pl.DataFrame, left_out: dict[str, int]) -> tuple[Ints, Ints, Events]:
        """Count a batch and replace its IDs by codes. Return the arguments of `Buckets.append`."""
        self.user_dtypes.add(frame["user"].dtype)
        users, new_users = self.users.encode(frame["user"])
        self.bucket_of_user.extend(bucket_of(stable_hash(new_users)))
        actions = self.actions.encode(frame["action"])[0] if "action" in frame else np.full(len(users), -1, np.int32)
        self.left_out.update(left_out | {NO_USER: int(np.count_nonzero(users < 0))})
        self.rows += len(users)
        if "amount" in frame:
            self.negative_rows += int((frame["amount"] < 0).sum())
        step(f"Reading events: {self.rows:,} so far")
        events = Events(
            minutes=frame["minutes"].to_numpy(),
            actions=actions,
            counts=_values_or_empty(frame, "count"),
            amounts=_values_or_empty(frame, "amount"),
        )
        return users, self.bucket_of_user.values, events

    def _sort(self, period: Period, executor: Executor, width: int, *, keep: bool) -> list[Histories]:
        """Make a partition of every `width` buckets.

        Users are renumbered by their hashes and actions by their names, so that the input's order leaves no trace.
        """
        ids = self.users.ids
        hashes = stable_hash(ids)
        order = pl.DataFrame({"hash": hashes, "id": ids}).select(pl.arg_sort_by("hash", "id")).to_series().to_numpy()
        partition_of_user = bucket_of(hashes[order]) // width
        bounds = np.searchsorted(partition_of_user, np.arange(N_BUCKETS // width + 1))
        index_in_partition = np.empty(len(order), np.int32)
        index_in_partition[order] = np.arange(len(order)) - bounds[partition_of_user]
        action_rank = action_keys(self.action_names).rank("dense").to_numpy().astype(np.int32) - 1

        def sort_partition(partition: int) -> Histories:
            members = order[bounds[partition] : bounds[partition + 1]]
            codes, events = self.buckets.take(range(partition * width, (partition + 1) * width), keep=keep)
            events = events._replace(actions=look_up(action_rank, events.actions))
            starts, events = sort_by_user(codes, index_in_partition, len(members), events, period.earliest_day)
            return Histories(users=ids[members], hashes=hashes[members], starts=starts, events=events)

        return executor.map(sort_partition, np.flatnonzero(np.diff(bounds)).tolist())


def _values_or_empty(frame: pl.DataFrame, column: str) -> Floats:
    return frame[column].to_numpy() if column in frame else _NO_VALUES


def _buckets_per_partition(rows: int, executor: Executor) -> int:
    """Choose partitions that are worth a task, and enough to keep every thread busy. No result depends on it."""
    n_partitions = max(rows / _LARGE_PARTITION_ROWS, min(executor.threads, rows / _SMALL_PARTITION_ROWS), 1)
    return max(N_BUCKETS >> math.ceil(math.log2(n_partitions)), 1)
