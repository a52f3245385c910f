"""From a table of raw events to each user's history, in one pass over the input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from propense.errors import InputError
from propense.events.collecting import Collector
from propense.events.converting import Converter
from propense.events.history import EventLog, Size, action_keys
from propense.events.layout import Layout
from propense.events.period import unusual_days
from propense.events.shuffling import Shuffled
from propense.events.survey import as_given, survey
from propense.io import roles
from propense.io.days import to_date
from propense.io.sources import Source, open_table
from propense.io.table import Table, listed
from propense.partitions import Executor
from propense.progress import counted, inform, note, step


def read_log(
    source: Source, asked: Layout, as_of: int | None, executor: Executor, passive: Sequence[str] = (),
    usual: Layout | None = None, *, whole_near: int | None = None,
) -> EventLog:  # fmt: skip
    """Read the events up to `as_of`, or all of them. `passive` actions say nothing of where the log ends.

    `usual` is how an earlier log wrote its dates and numbers, for where this one leaves it open. With `whole_near`, the
    source is some users' whole histories from around that day, and none of its days is unfinished.
    """
    step("Reading events")
    usual = usual or asked
    table = open_table(source, asked.encoding, executor)
    layout = asked.resolve(table, usual)
    collector = _collect(table, layout, usual, as_of, executor)
    if asked.user is None and (other := _better_user_column(table, layout, collector)):
        layout = replace(layout, user=other)
        collector = _collect(table, layout, usual, as_of, executor)
    if asked.user is None or asked.time is None or layout.columns.keys() != asked.columns.keys():
        inform(f"Columns: {layout.describe()}.")
    _report_left_out(collector)
    passive_keys = action_keys(pl.Series(passive, dtype=pl.String))
    minutes = collector.minutes(action_keys(collector.action_names).is_in(passive_keys.implode()).to_numpy())
    whole = whole_near is not None
    minutes = minutes or (collector.minutes(np.zeros(len(collector.action_names), bool)) if whole else [])
    if not minutes:
        until = "" if as_of is None else f" up to {to_date(as_of)}"
        raise InputError(f"{table.name} has no events{until}. It needs rows of visits, with a user and a time.")
    volume, period, last_day, has_clock = (
        as_given(minutes, as_of, whole_near or 0) if whole else survey(minutes, as_of, executor)
    )
    unusual = () if whole else unusual_days(volume, period.first_day, last_day)
    del minutes
    step("Sorting events by user")
    spellings, partitions = collector.action_names, tuple(collector.arrange(period, executor))
    actions = tuple(
        pl.DataFrame({"key": action_keys(spellings), "name": spellings}).group_by("key").min().sort("key")["name"]
    )
    sizes, dtype = tuple(executor.map(Size.of, partitions)), collector.user_dtype
    days = period.first_day, last_day, period.last_day
    return EventLog(table, partitions, layout, actions, *days, volume, unusual, has_clock, dtype, sizes, whole)


def _collect(
    table: Table, layout: Layout, usual: Layout, as_of: int | None, executor: Executor
) -> Collector | Shuffled:
    convert = Converter(table, layout, usual, as_of)
    if executor.is_cluster:
        return Shuffled(table, convert, executor)
    collector = Collector()
    collector.add(executor.stream(convert, table.batches(convert.columns)))
    return collector


def _better_user_column(table: Table, layout: Layout, collector: Collector | Shuffled) -> str | None:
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


def _report_left_out(collector: Collector | Shuffled) -> None:
    for reason, rows in collector.left_out.items():
        if rows:
            note(f"Left out {counted(rows, 'row')} with {reason}.")
    if doubtful := collector.doubtful_users:
        note(f"Taken as users: {listed(sorted(doubtful))}. If that means no user, empty those cells.")
