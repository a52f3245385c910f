"""From a table of raw events to each user's history, in one pass over the input."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap

import numpy as np
import polars as pl

from propense.arrays import Floats, GrowingArray, Ints
from propense.errors import InputError
from propense.events.history import EventLog, Events, Histories, action_keys
from propense.events.layout import Layout
from propense.events.period import Period, unusual_days
from propense.events.sorting import BUCKETS, Buckets, bucket_of, recoded, sort_by_user
from propense.events.survey import as_given, survey
from propense.io import roles
from propense.io.dates import MINUTES_A_DAY, to_date, to_minutes
from propense.io.ids import IdCodes, check_ids, check_single_values, common_dtype
from propense.io.numbers import NumberColumn
from propense.io.sources import Source, open_table
from propense.io.table import Batch, Table, listed
from propense.io.vocabulary import stable_hash
from propense.partitions import Executor
from propense.progress import counted, inform, note, step

_SMALL_PARTITION_ROWS, _LARGE_PARTITION_ROWS = 20_000, 400_000
_NULL_WORDS = ["NULL", "null", "None", "nan", "NaN", "undefined", "\\N", "(not set)"]
_NO_VALUES = np.empty(0, np.float32)


@dataclass
class _Collector:
    """What has been read so far."""

    users: IdCodes = field(default_factory=IdCodes)
    actions: IdCodes = field(default_factory=IdCodes)
    buckets: Buckets = field(default_factory=Buckets)
    bucket_of_user: GrowingArray = field(default_factory=lambda: GrowingArray(np.int8))
    user_dtypes: set[pl.DataType] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)
    rows: int = 0

    @property
    def action_names(self) -> pl.Series:
        return self.actions.names.append(pl.Series([""]))  # Code -1 takes the last name.

    def code(self, frame: pl.DataFrame, left_out: dict[str, int]) -> tuple[Ints, Ints, Events]:
        self.user_dtypes.add(frame["user"].dtype)
        users, new = self.users.encode(frame["user"])
        self.bucket_of_user.extend(bucket_of(stable_hash(new)))
        actions = self.actions.encode(frame["action"])[0] if "action" in frame else np.full(len(users), -1, np.int32)
        self.left_out.update(left_out | {"no user": int(np.count_nonzero(users < 0))})
        self.rows += len(users)
        step(f"Reading events: {self.rows:,} so far")
        events = Events(frame["minutes"].to_numpy(), actions, _values(frame, "count"), _values(frame, "amount"))
        return users, self.bucket_of_user.values, events


def _values(frame: pl.DataFrame, column: str) -> Floats:
    return frame[column].to_numpy() if column in frame else _NO_VALUES


def read_log(
    source: Source, asked: Layout, as_of: int | None, executor: Executor, passive: Sequence[str] = (),
    usual: Layout | None = None, *, whole: bool = False,
) -> EventLog:  # fmt: skip
    """Read the events up to `as_of`, or all of them. `passive` actions say nothing of where the log ends.

    `usual` is how an earlier log wrote its dates and numbers, for where this one leaves it open. In `whole` histories
    no day is a stray or unfinished.
    """
    step("Reading events")
    usual = usual or asked
    table = open_table(source, asked.encoding)
    layout = asked.resolve(table, usual)
    collector = _collect(table, layout, usual, as_of, executor)
    if asked.user is None and (other := _better_user_column(table, layout, collector)):
        layout = replace(layout, user=other)
        collector = _collect(table, layout, usual, as_of, executor)
    if asked.user is None or asked.time is None or layout.columns.keys() != asked.columns.keys():
        inform(f"Columns: {layout.describe()}.")
    _report_left_out(collector)
    passive_keys = action_keys(pl.Series(passive, dtype=pl.String))
    minutes = collector.buckets.minutes(action_keys(collector.action_names).is_in(passive_keys.implode()).to_numpy())
    if not minutes:
        until = "" if as_of is None else f" up to {to_date(as_of)}"
        raise InputError(f"{table.name} has no events{until}. It needs rows of visits, with a user and a time.")
    volume, period, last_day, has_clock = as_given(minutes, as_of) if whole else survey(minutes, as_of, executor)
    unusual = () if whole else unusual_days(volume, period.first_day, last_day)
    del minutes
    step("Sorting events by user")
    actions, partitions = _arrange(collector, period, executor)
    dtype = common_dtype(collector.user_dtypes, collector.users.names)
    days = period.first_day, last_day, period.last_day
    return EventLog(table, partitions, layout, actions, *days, volume, unusual, has_clock, dtype, whole)


def _collect(table: Table, layout: Layout, usual: Layout, as_of: int | None, executor: Executor) -> _Collector:
    numeric = {
        role: NumberColumn(table, column, layout.decimal, usual.decimal)
        for role, column in layout.columns.items()
        if role not in ("user", "time", "action")
    }
    collector = _Collector()
    converted = executor.stream(partial(_convert, layout, numeric, as_of), table.batches([*layout.columns.values()]))
    # Coding and dealing each need the batches in order, so each has one thread.
    list(Executor(1).stream(lambda coded: collector.buckets.deal(*coded), starmap(collector.code, converted)))
    return collector


def _convert(
    layout: Layout, numeric: dict[str, NumberColumn], as_of: int | None, batch: Batch
) -> tuple[pl.DataFrame, dict[str, int]]:
    """Typed columns under their roles' names, and how many rows were left out for which reason."""
    names = layout.columns
    minutes = to_minutes(batch, names["time"], layout.timezone, layout.date_order)
    undated = 0
    if minutes.null_count():
        undated = int((batch.frame[names["user"]].filter(minutes.is_null()).cast(pl.String) != "").sum())
    if minutes.null_count() or as_of is not None:
        keep = minutes.is_not_null() if as_of is None else minutes < (as_of + 1) * MINUTES_A_DAY
        batch, minutes = batch.filter(keep), minutes.filter(keep)
    check_ids(batch, names["user"])
    if "action" in names:
        check_single_values(batch, names["action"])
    frame = pl.DataFrame({"minutes": minutes} | {r: batch.frame[names[r]] for r in ("user", "action") if r in names})
    numbers = {role: column.read(batch) for role, column in numeric.items()}
    if "price" in numbers:
        numbers["amount"] = numbers["price"] * (numbers["quantity"].fill_null(1) if "quantity" in numbers else 1)
    if "amount" in numbers:
        frame = frame.with_columns(amount=numbers["amount"].fill_null(0).clip(-1e30, 1e30).cast(pl.Float32))
    if "count" in numbers:
        batch.refuse(names["count"], numbers["count"] < 0, "is negative, and so is no number of events.")
        frame = frame.with_columns(count=numbers["count"].fill_null(1).cast(pl.Float32)).filter(pl.col("count") > 0)
    return frame, {"no time": undated, "a count of 0": len(minutes) - frame.height}


def _better_user_column(table: Table, layout: Layout, collector: _Collector) -> str | None:
    """Another ID column, if the chosen one is empty. If it is only mostly empty, the user must decide."""
    anonymous = collector.left_out["no user"]
    others = [name for group in roles.candidates(table, "user") for name in group if name != layout.user]
    if not others or 2 * anonymous <= collector.rows:
        return None
    if anonymous == collector.rows and len(others) == 1:
        return others[0]
    raise InputError(
        f"{table.name}: {layout.user!r} is empty in {anonymous / collector.rows:.0%} of the rows, "
        f"and {listed(others)} could also name the user. Choose one with --user."
    )


def _report_left_out(collector: _Collector) -> None:
    for reason, rows in collector.left_out.items():
        if rows:
            note(f"Left out {counted(rows, 'row')} with {reason}.")
    users = collector.users.names
    if len(doubtful := users.filter(users.is_in(_NULL_WORDS))):
        note(f"Taken as users: {listed(sorted(doubtful))}. If that means no user, empty those cells.")


def _arrange(
    collector: _Collector, period: Period, executor: Executor
) -> tuple[tuple[str, ...], tuple[Histories, ...]]:
    """Renumber users and actions in an order that the input's does not affect, and sort each partition."""
    users = collector.users.names
    hashes = stable_hash(users)
    order = pl.DataFrame({"hash": hashes, "user": users}).select(pl.arg_sort_by("hash", "user")).to_series().to_numpy()
    width = _buckets_a_partition(collector.rows, executor)
    partition = bucket_of(hashes[order]) // width
    bounds = np.searchsorted(partition, np.arange(BUCKETS // width + 1))
    rank = np.empty(len(order), np.int32)
    rank[order] = np.arange(len(order)) - bounds[partition]
    spellings = collector.action_names
    keys = action_keys(spellings)
    action_rank = keys.rank("dense").to_numpy().astype(np.int32) - 1
    actions = pl.DataFrame({"key": keys, "name": spellings}).group_by("key").min().sort("key")["name"]

    def sort_partition(part: int) -> Histories:
        members = order[bounds[part] : bounds[part + 1]]
        codes, events = collector.buckets.empty(range(part * width, (part + 1) * width))
        starts, events = sort_by_user(codes, rank, len(members), recoded(events, action_rank), period.earliest_day)
        return Histories(users[members], hashes[members], starts, events)

    partitions = executor.map(sort_partition, np.flatnonzero(np.diff(bounds)).tolist())
    return tuple(actions), tuple(partitions)


def _buckets_a_partition(rows: int, executor: Executor) -> int:
    """Partitions are large enough to be worth a task, and enough to keep every thread busy. No result depends on it."""
    wanted = max(rows / _LARGE_PARTITION_ROWS, min(executor.threads, rows / _SMALL_PARTITION_ROWS), 1)
    return max(BUCKETS >> math.ceil(math.log2(wanted)), 1)
