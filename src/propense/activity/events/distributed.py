"""Collects events on a cluster: they are shuffled by user, and each shard is then collected as on one machine."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.events.collecting import Collector, LocalCollector
from propense.activity.events.converting import Converter
from propense.activity.events.history import Histories
from propense.core.arrays import Bools, Ints
from propense.core.executor import Executor
from propense.health.period import Period
from propense.io.shards import shuffle_by_id, split_table
from propense.io.table import Table
from propense.io.values.ids import IdEncoder


class _ChunkSummary(NamedTuple):
    """What the client learns of a chunk of the input, before the shuffle."""

    rows: int
    left_out: Counter[str]
    actions: pl.Series
    user_dtypes: set[pl.DataType]


class _ShardSummary(NamedTuple):
    """What the client learns of a shard of the users, after the shuffle."""

    n_users: int
    negative_rows: int
    left_out: Counter[str]
    doubtful_users: list[str]
    user_dtype: pl.DataType


class DistributedCollector:
    """A `Collector` whose events stay on the workers. Only counts and the actions' names come to the client."""

    def __init__(self, table: Table, convert: Converter, executor: Executor) -> None:
        self._executor = executor
        converted = executor.persist(lambda chunk: _convert_chunk(chunk, convert), split_table(table))
        chunks = executor.map(lambda result: result[1], converted)
        self.rows = sum(chunk.rows for chunk in chunks)
        actions = pl.concat(chunk.actions for chunk in chunks).unique().sort()
        user_dtypes = {dtype for chunk in chunks for dtype in chunk.user_dtypes}

        def collect(frames_by_chunk: Sequence[Iterable[pl.DataFrame]]) -> LocalCollector:
            collector = LocalCollector(user_dtypes=set(user_dtypes))
            collector.actions.encode(actions)  # Every shard must give an action the same code.
            collector.add((frame, {}) for frames in frames_by_chunk for frame in frames)
            return collector

        frames = executor.persist(lambda result: result[0], converted)
        collectors = executor.persist(collect, shuffle_by_id(frames, self.rows, "user", executor))
        shards = executor.map(_summarise_shard, collectors)
        self._shards = [collector for collector, shard in zip(collectors, shards, strict=True) if shard.n_users]
        self.action_names = actions.append(pl.Series([""]))
        self.left_out = sum((chunk.left_out for chunk in chunks), Counter[str]())
        self.left_out += sum((shard.left_out for shard in shards), Counter[str]())
        self.negative_rows = sum(shard.negative_rows for shard in shards)
        self.doubtful_users = [user for shard in shards for user in shard.doubtful_users]
        shard_dtypes = {shard.user_dtype for shard in shards}
        self.user_dtype = shard_dtypes.pop() if len(shard_dtypes) == 1 else pl.String()

    def has_doubled_stretch(self) -> bool:
        """Return whether any shard has a stretch of time whose events all stand twice."""
        return any(self._executor.map(LocalCollector.has_doubled_stretch, self._shards))

    def minutes(self, is_passive: Bools, *, refunds: bool) -> list[Ints]:
        """Return the times of the visits as one array a shard. The arrays stay on the workers."""

        def of_shard(shard: Collector) -> Ints:
            return np.concatenate([np.empty(0, np.int32), *shard.minutes(is_passive, refunds=refunds)])

        arrays = self._executor.persist(of_shard, self._shards)
        return [array for array, size in zip(arrays, self._executor.map(len, arrays), strict=True) if size]

    def to_partitions(self, period: Period, executor: Executor) -> list[Histories]:
        """Make one partition of each shard. The partitions stay on the workers."""
        return executor.persist(lambda shard: shard.to_single_partition(period), self._shards)


def _convert_chunk(chunk: Table, convert: Converter) -> tuple[list[pl.DataFrame], _ChunkSummary]:
    frames = []
    left_out = Counter[str]()
    actions = IdEncoder()
    for frame, batch_left_out in map(convert, chunk.batches(convert.columns)):
        frames.append(frame)
        left_out.update(batch_left_out)
        if "action" in frame:
            actions.encode(frame["action"])
    summary = _ChunkSummary(
        rows=sum(map(len, frames)),
        left_out=left_out,
        actions=actions.ids,
        user_dtypes={frame["user"].dtype for frame in frames},
    )
    return frames, summary


def _summarise_shard(collector: LocalCollector) -> _ShardSummary:
    return _ShardSummary(
        n_users=len(collector.users.ids),
        negative_rows=collector.negative_rows,
        left_out=collector.left_out,
        doubtful_users=collector.doubtful_users,
        user_dtype=collector.user_dtype,
    )
