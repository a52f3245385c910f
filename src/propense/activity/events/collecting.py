"""Converted events into partitions of user histories, in one process."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import starmap

import numpy as np
import polars as pl

from propense.activity.events.history import Events, Histories, action_keys
from propense.activity.events.sorting import BUCKETS, Buckets, bucket_of, recoded, sort_by_user
from propense.core.arrays import Bools, Floats, GrowingArray, Ints
from propense.core.executor import Executor
from propense.core.hashing import stable_hash
from propense.core.progress import step
from propense.health.period import Period
from propense.io.overlaps import has_doubled_stretch
from propense.io.values.ids import NOBODY, IdCodes, common_dtype

_SMALL_PARTITION_ROWS, _LARGE_PARTITION_ROWS = 20_000, 400_000
_COMPARED_ROWS = 50_000
_NULL_WORDS = ["NULL", "null", "None", "nan", "NaN", "undefined"]
_NO_VALUES = np.empty(0, np.float32)


@dataclass
class Collector:
    """What has been read so far."""

    users: IdCodes = field(default_factory=lambda: IdCodes(NOBODY))
    actions: IdCodes = field(default_factory=IdCodes)
    buckets: Buckets = field(default_factory=Buckets)
    bucket_of_user: GrowingArray = field(default_factory=lambda: GrowingArray(np.int8))
    user_dtypes: set[pl.DataType] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    negative_rows: int = 0

    @property
    def action_names(self) -> pl.Series:
        """Each code's spelling."""
        return pl.concat([self.actions.names, pl.Series([""])])  # Code -1 takes the last name.

    @property
    def doubtful_users(self) -> list[str]:
        """IDs that may stand for no user."""
        return self.users.names.filter(self.users.names.is_in(_NULL_WORDS)).to_list()

    @property
    def user_dtype(self) -> pl.DataType:
        """How to give the IDs back."""
        return common_dtype(self.user_dtypes, self.users.names)

    def add(self, converted: Iterable[tuple[pl.DataFrame, dict[str, int]]]) -> None:
        """Coding and dealing each need the batches in order, so each has one thread."""
        list(Executor(1).stream(lambda coded: self.buckets.deal(*coded), starmap(self._code, converted)))

    def minutes(self, is_passive: Bools, *, refunds: bool) -> list[Ints]:
        """Return, in pieces, the times of the events that are not passive, with or without the negative amounts."""
        return self.buckets.minutes(is_passive, refunds=refunds or not self.negative_rows)

    def has_doubled_stretch(self) -> bool:
        """Return whether, among some of the users, the events of a stretch of time all stand twice."""
        if self.rows == self.left_out["with no user"]:
            return False
        n_buckets = math.ceil(BUCKETS * min(_COMPARED_ROWS / self.rows, 1))
        users, events = self.buckets.empty(range(n_buckets), keep=True)
        rows = pl.DataFrame([users, *(column for column in events if len(column))], orient="col")
        rows = rows.filter(users % (len(users) // (2 * _COMPARED_ROWS) + 1) == 0)
        return rows.width > 1 and has_doubled_stretch(rows.to_series(1).to_numpy(), rows.hash_rows().to_numpy())

    def arrange(self, period: Period, executor: Executor, *, whole: bool = False) -> list[Histories]:
        """The partitions, or with `whole` a single one. Then the events stay, in case a lost task is done again."""
        return _arrange(self, period, executor, whole=whole)

    def _code(self, frame: pl.DataFrame, left_out: dict[str, int]) -> tuple[Ints, Ints, Events]:
        self.user_dtypes.add(frame["user"].dtype)
        users, new = self.users.encode(frame["user"])
        self.bucket_of_user.extend(bucket_of(stable_hash(new)))
        actions = self.actions.encode(frame["action"])[0] if "action" in frame else np.full(len(users), -1, np.int32)
        self.left_out.update(left_out | {"with no user": int(np.count_nonzero(users < 0))})
        self.rows += len(users)
        self.negative_rows += int((frame["amount"] < 0).sum()) if "amount" in frame else 0
        step(f"Reading events: {self.rows:,} so far")
        events = Events(frame["minutes"].to_numpy(), actions, _values(frame, "count"), _values(frame, "amount"))
        return users, self.bucket_of_user.values, events


def _values(frame: pl.DataFrame, column: str) -> Floats:
    return frame[column].to_numpy() if column in frame else _NO_VALUES


def _arrange(collector: Collector, period: Period, executor: Executor, *, whole: bool) -> list[Histories]:
    """Renumber users and actions in an order that the input's does not affect, and sort each partition."""
    users = collector.users.names
    hashes = stable_hash(users)
    order = pl.DataFrame({"hash": hashes, "user": users}).select(pl.arg_sort_by("hash", "user")).to_series().to_numpy()
    width = BUCKETS if whole else _buckets_a_partition(collector.rows, executor)
    partition = bucket_of(hashes[order]) // width
    bounds = np.searchsorted(partition, np.arange(BUCKETS // width + 1))
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order)) - bounds[partition]
    action_rank = action_keys(collector.action_names).rank("dense").to_numpy().astype(np.int32) - 1

    def sort_partition(part: int) -> Histories:
        members = order[bounds[part] : bounds[part + 1]]
        codes, events = collector.buckets.empty(range(part * width, (part + 1) * width), keep=whole)
        starts, events = sort_by_user(codes, rank, len(members), recoded(events, action_rank), period.earliest_day)
        return Histories(users[members], hashes[members], starts, events)

    return executor.map(sort_partition, np.flatnonzero(np.diff(bounds)).tolist())


def _buckets_a_partition(rows: int, executor: Executor) -> int:
    """Partitions are large enough to be worth a task, and enough to keep every thread busy. No result depends on it."""
    wanted = max(rows / _LARGE_PARTITION_ROWS, min(executor.threads, rows / _SMALL_PARTITION_ROWS), 1)
    return max(BUCKETS >> math.ceil(math.log2(wanted)), 1)
