"""Converted events into partitions of user histories, on a cluster. Each partition is collected as on one machine."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.events.collecting import Collector
from propense.activity.events.converting import Converter
from propense.activity.events.history import Histories
from propense.core.arrays import Bools, Ints
from propense.core.executor import Executor
from propense.health.period import Period
from propense.io.shards import shuffle_by_id, split_table
from propense.io.table import Table
from propense.io.values.ids import IdCodes


class _Piece(NamedTuple):
    frames: list[pl.DataFrame]
    left_out: Counter[str]
    actions: pl.Series


class DistributedCollector:
    """It offers what `Collector` does, and only counts and the actions' names come to the client."""

    def __init__(self, table: Table, convert: Converter, executor: Executor) -> None:
        def read(piece: Table) -> _Piece:
            frames, left_out, actions = [], Counter[str](), IdCodes()
            for frame, own in map(convert, piece.batches(convert.columns)):
                frames.append(frame)
                left_out.update(own)
                if "action" in frame:
                    actions.encode(frame["action"])
            return _Piece(frames, left_out, actions.names)

        def describe(piece: _Piece) -> tuple[int, Counter[str], pl.Series, set[pl.DataType]]:
            return (
                sum(map(len, piece.frames)),
                piece.left_out,
                piece.actions,
                {own["user"].dtype for own in piece.frames},
            )

        pieces = executor.persist(read, split_table(table))
        rows, left_out, actions, dtypes = zip(*executor.map(describe, pieces), strict=True)
        self._executor, self.rows, self.left_out = executor, sum(rows), sum(left_out, Counter[str]())
        names, user_dtypes = pl.concat(actions).unique().sort(), set[pl.DataType]().union(*dtypes)

        def collect(frames: Sequence[Iterable[pl.DataFrame]]) -> Collector:
            collector = Collector(user_dtypes=set(user_dtypes))
            collector.actions.encode(names)
            collector.add((frame, {}) for own in frames for frame in own)
            return collector

        frames = executor.persist(lambda piece: piece.frames, pieces)
        self._parts = executor.persist(collect, shuffle_by_id(frames, self.rows, "user", executor))
        self.action_names = names.append(pl.Series([""]))
        found = executor.map(
            lambda own: (own.left_out, own.doubtful_users, own.user_dtype, len(own.users.names), own.negative_rows),
            self._parts,
        )
        self.left_out += sum((own[0] for own in found), Counter[str]())
        self.negative_rows = sum(own[4] for own in found)
        self.doubtful_users = [user for own in found for user in own[1]]
        self.user_dtype = found[0][2] if len({own[2] for own in found}) == 1 else pl.String()
        self._parts = [part for part, own in zip(self._parts, found, strict=True) if own[3]]

    def has_doubled_stretch(self) -> bool:
        """See `Collector`."""
        return any(self._executor.map(Collector.has_doubled_stretch, self._parts))

    def minutes(self, is_passive: Bools, *, refunds: bool) -> list[Ints]:
        """Held."""
        held = self._executor.persist(
            lambda own: np.concatenate([np.empty(0, np.int32), *own.minutes(is_passive, refunds=refunds)]), self._parts
        )
        return [own for own, size in zip(held, self._executor.map(len, held), strict=True) if size]

    def arrange(self, period: Period, executor: Executor) -> list[Histories]:
        """Held."""
        return executor.persist(lambda own: own.arrange(period, Executor(1), whole=True)[0], self._parts)
