"""From a table of raw events to each user's history, in one pass over the input."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from propense.errors import InputError
from propense.events.collecting import Collector
from propense.events.converting import Converter
from propense.events.history import EventLog, Histories, Size, action_keys
from propense.events.layout import Layout
from propense.events.non_visits import set_refunds_apart
from propense.events.period import unusual_days
from propense.events.shuffling import Shuffled
from propense.events.survey import as_given, survey
from propense.io.account import InputAccount
from propense.io.days import MINUTES_A_DAY, to_date
from propense.io.overlaps import REPEATED, without_overlaps
from propense.io.roles.meanings import passive_among
from propense.io.sources import Source, open_table
from propense.io.table import Table, listed
from propense.partitions import Executor
from propense.progress import inform, note, step


def read_log(
    source: Source,
    asked: Layout,
    as_of: int | None,
    executor: Executor,
    passive: Sequence[str] = (),
    usual: Layout | None = None,
    *,
    whole_near: int | None = None,
) -> EventLog:
    """Read an event log, and give an account of it.

    Args:
        source: The log.
        asked: Its columns, as far as they are known.
        as_of: The last day to read, which is then taken as complete. By default, the last complete day is found.
        executor: Where to run.
        passive: Actions that are no visit, beside those whose names say so. They have no say in where the log ends.
        usual: The layout of the log that a model was trained on, which decides what this log leaves open.
        whole_near: If given, the source is some users' whole histories from around that day. None of its days is
            then unfinished, and no account is printed.
    """
    step("Reading events")
    is_whole = whole_near is not None
    table = open_table(source, asked.encoding, executor)
    layout, passed_over = asked.resolve(table, usual)
    table, collector = _collect_once(table, Converter(table, layout, usual or asked, as_of), executor)
    if layout.all_visits is None:  # In a bank's log it is the payments that are negative.
        layout = replace(layout, all_visits=2 * collector.negative_rows > collector.rows)

    spellings = pl.DataFrame({"key": action_keys(collector.action_names), "name": collector.action_names})
    actions = spellings.group_by("key").min().sort("key")
    found_passive = () if layout.all_visits else _passive_by_name(actions["name"].to_list())
    passive_keys = action_keys(pl.Series([*passive, *found_passive], dtype=pl.String)).implode()
    minutes = collector.minutes(spellings["key"].is_in(passive_keys).to_numpy(), refunds=bool(layout.all_visits))
    if is_whole and not minutes:
        minutes = collector.minutes(np.zeros(spellings.height, bool), refunds=True)
    if not minutes:
        until = "" if as_of is None else f" up to {to_date(as_of)}"
        lacking = [f" It has {rows:,} {reason}." for reason, rows in collector.left_out.items() if rows]
        raise InputError(
            f"{table.name} has no events{until}. It needs rows of visits, with a user and a time.{''.join(lacking)}"
        )
    volume, period, last_day, has_clock = (
        as_given(minutes, as_of, whole_near or 0) if is_whole else survey(minutes, as_of, executor)
    )
    del minutes

    step("Sorting events by user")
    partitions = collector.arrange(period, executor)
    if collector.negative_rows and not layout.all_visits:
        is_passive = actions["key"].is_in(passive_keys).to_numpy().copy()
        partitions = executor.hold(lambda histories: set_refunds_apart(histories, is_passive), partitions)
    rows_used, left_out = _count_rows(collector, partitions, last_day, executor)
    roles = {column: role for role, column in layout.all_columns.items()}
    log = EventLog(
        table=table,
        partitions=tuple(partitions),
        layout=layout,
        actions=tuple(actions["name"]),
        passive_actions=found_passive,
        first_day=period.first_day,
        last_day=last_day,
        last_event_day=period.last_day,
        volume=volume,
        unusual_days=() if is_whole else unusual_days(volume, period.first_day, last_day),
        has_clock=has_clock,
        user_dtype=collector.user_dtype,
        sizes=tuple(executor.map(Size.of, partitions)),
        account=InputAccount.of(table, rows_used=rows_used, left_out=left_out, roles=roles, reasons=passed_over),
        is_whole=is_whole,
    )
    if not is_whole:
        _tell(log, collector.doubtful_users)
    return log


def _collect_once(table: Table, convert: Converter, executor: Executor) -> tuple[Table, Collector | Shuffled]:
    """Collect the events, and where files turn out to overlap, collect them again without the repeats."""
    collector = _collect(table, convert, executor)
    if len(table.parts) > 1 and collector.has_doubled_stretch():
        step("Comparing the files")
        table, n_repeated = without_overlaps(table, convert.columns, convert.identify)
        if n_repeated:
            del collector
            collector = _collect(table, convert, executor)
            collector.left_out[REPEATED] = n_repeated
    return table, collector


def _collect(table: Table, convert: Converter, executor: Executor) -> Collector | Shuffled:
    if executor.is_cluster:
        return Shuffled(table, convert, executor)
    collector = Collector()
    collector.add(executor.stream(convert, table.batches(convert.columns)))
    return collector


def _passive_by_name(actions: Sequence[str]) -> tuple[str, ...]:
    """Return the actions whose names say that they are no visit, unless that is all that the log is about."""
    passive = passive_among(actions)
    return passive if len(passive) < len(list(filter(None, actions))) else ()


def _count_rows(
    collector: Collector | Shuffled, partitions: Sequence[Histories], last_day: int, executor: Executor
) -> tuple[int, Counter[str]]:
    """Return the number of rows that are used, and of the others by reason."""

    def count(histories: Histories) -> tuple[int, int, int]:
        minutes = histories.events.minutes
        late = int(np.count_nonzero(minutes >= (last_day + 1) * MINUTES_A_DAY))
        return len(minutes) - late, late, len(histories.refunds.events.minutes) if histories.refunds else 0

    used, late, refunds = np.sum(executor.map(count, partitions), axis=0).tolist()
    left_out = collector.left_out.copy()
    left_out["of refunds on days without a visit (--all-visits counts them as visits)"] = refunds
    left_out[f"past the last complete day, {to_date(last_day)}"] = late
    left_out["dated long before the rest"] = collector.rows - left_out["with no user"] - used - late - refunds
    return used, left_out


def _tell(log: EventLog, doubtful_users: Sequence[str]) -> None:
    log.account.log()
    if log.passive_actions:
        inform(f"Not visits, going by their names: {listed(log.passive_actions)}. --all-visits counts them.")
    if doubtful_users:
        note(f"Taken as users: {listed(sorted(doubtful_users))}. If that means no user, empty those cells.")
