"""An event log in memory: partitions of users, each user's events in time order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from propense.activity.events.columns import EventColumns
from propense.core.arrays import Array, Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.health.period import DailyVolume
from propense.io.account import InputAccount
from propense.io.table import Table
from propense.io.values.ids import id_text


class Events(NamedTuple):
    """Parallel arrays, one entry an event. A column that the log lacks is empty."""

    minutes: Ints
    """Minutes since 1970. A day is ``minutes // MINUTES_A_DAY``."""
    actions: Ints
    """Indices into `EventLog.actions`."""
    counts: Floats
    """Float32, like `amounts`: their sums in Float64 are then exact, but for values a billionfold apart."""
    amounts: Floats


@dataclass(frozen=True)
class Histories:
    """The events of one partition. Users stand in the order of their hashes, whatever the order of the input."""

    users: pl.Series
    hashes: Array
    starts: Ints
    """User ``u`` has the events from ``starts[u]`` up to ``starts[u + 1]``, by day."""
    events: Events
    refunds: "Histories | None" = None
    """The same users' negative amounts on days without a visit. They count in a total of money, and in nothing else."""

    def between(self, first: int, end: int) -> "Histories":
        """Return the users from index `first` up to `end`, sharing the arrays of events."""
        starts = self.starts[first : end + 1]
        events = Events._make(column[starts[0] : starts[-1]] for column in self.events)
        refunds = self.refunds and self.refunds.between(first, end)
        return Histories(
            users=self.users[first:end],
            hashes=self.hashes[first:end],
            starts=starts - starts[0],
            events=events,
            refunds=refunds,
        )


class PartitionSize(NamedTuple):
    """The counts of one partition."""

    events: int
    ids: int
    users: int
    """The number of IDs with at least one kept row."""
    has_amounts: bool

    @classmethod
    def of(cls, histories: Histories) -> "PartitionSize":
        """Count a partition's events and users."""
        return cls(
            events=len(histories.events.minutes),
            ids=len(histories.users),
            users=int(np.count_nonzero(np.diff(histories.starts))),
            has_amounts=bool(histories.events.amounts.any()),
        )


@dataclass(frozen=True)
class EventLog:
    """A whole log, and what was learned of it in reading. Days are counted from 1970-01-01."""

    table: Table
    partitions: tuple[Histories, ...]
    """On a cluster these stay on the workers, so reach them only through the executor."""
    columns: EventColumns
    actions: tuple[str, ...]
    """The name of each action code, in order. An empty cell is the action ``""``."""
    passive_actions: tuple[str, ...]
    """The actions whose names say that they are no visit."""
    first_day: int
    last_day: int
    """The last complete day. Later events may be present, and must not be used."""
    last_event_day: int
    volume: DailyVolume
    unusual_days: tuple[int, ...]
    """The days of outages and of sudden peaks."""
    has_clock: bool
    """Whether events have a time of day."""
    user_dtype: pl.DataType
    """How the input held its IDs, so that they can be given back alike."""
    sizes: tuple[PartitionSize, ...]
    """The counts of each partition, since only the executor can look inside one."""
    account: InputAccount
    is_request: bool = False
    """Whether it is a request with a few users' histories, which says nothing of any period or of other users."""

    @property
    def n_events(self) -> int:
        """The number of rows that were kept."""
        return sum(size.events for size in self.sizes)

    @property
    def has_amounts(self) -> bool:
        """Whether any event has a value in money."""
        return any(size.has_amounts for size in self.sizes)

    @property
    def n_users(self) -> int:
        """The number of users with at least one kept row."""
        return sum(size.users for size in self.sizes)

    def sample_users(self, max_users: int, executor: Executor) -> list[Histories]:
        """Return the users with the lowest hashes: a random sample that neither row order nor partitioning affects."""
        offsets = np.cumsum([0, *(size.ids for size in self.sizes[:-1])]).tolist()
        tasks: list[Any] = [
            [partition, max_users - offset]
            for partition, offset in zip(self.partitions, offsets, strict=True)
            if offset < max_users
        ]
        return executor.map(lambda task: task[0].between(0, task[1]), tasks)

    def action_codes(self, names: Sequence[str]) -> Ints:
        """Return the code of each name, or -1 where the log has no such action."""
        codes = {key: code for code, key in enumerate(_keys_of(self.actions))}
        return np.array([codes.get(key, -1) for key in _keys_of(tuple(names))], np.int64)

    def with_users(self, users: pl.Series, table: pl.DataFrame) -> pl.DataFrame:
        """Return `table` behind a column of IDs, under the name and the type that the input gave them."""
        name = self.columns.user or ""
        if name in table.columns:
            raise InputError(f"The user column is called {name!r}, and so is a column of the result. Rename it.")
        return table.insert_column(0, users.cast(self.user_dtype).alias(name))


@lru_cache(maxsize=32)
def _keys_of(names: tuple[str, ...]) -> list[str]:
    return action_keys(id_text(pl.Series(names, dtype=pl.String)).fill_null("")).to_list()


def action_keys(names: pl.Series) -> pl.Series:
    """Return the keys by which actions are compared, so that ``Buy`` is ``buy``."""
    return names.str.normalize("NFKC").str.strip_chars().str.to_lowercase()
