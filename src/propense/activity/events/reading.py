"""Reads a table of raw events into each user's history, in one pass over the input."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.events.collecting import NO_USER, Collector, LocalCollector
from propense.activity.events.columns import EventColumns
from propense.activity.events.converting import Converter
from propense.activity.events.distributed import DistributedCollector
from propense.activity.events.history import EventLog, Histories, PartitionSize, action_keys
from propense.activity.events.refunds import set_refunds_apart
from propense.core.arrays import Bools, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform, note, step
from propense.health.period import Period, unusual_days
from propense.health.survey import survey_histories, survey_log
from propense.health.volume import note_outages
from propense.io.account import InputAccount
from propense.io.overlaps import OVERLAP_REASON, without_overlaps
from propense.io.readers.typed import TypedTable
from propense.io.roles.meanings import passive_actions
from propense.io.sources import Source, open_table
from propense.io.table import Table, quote_names
from propense.io.values.days import MINUTES_PER_DAY, to_date

_EARLY_REASON = "dated long before the rest"


class _Actions(NamedTuple):
    """A log's actions, once the spellings of each (``Buy``, ``buy``) have been merged."""

    names: tuple[str, ...]
    is_passive: Bools
    """For each of `names`, whether it is no visit."""
    is_passive_spelling: Bools
    """The same for each of the collector's `action_names`."""
    passive_by_name: tuple[str, ...]
    """The actions that are taken as passive because of what they are called."""


def read_log(
    source: Source,
    columns: EventColumns,
    as_of: int | None,
    executor: Executor,
    passive: Sequence[str] = (),
    trained: EventColumns | None = None,
    *,
    request_near: int | None = None,
    needs_amounts: bool = True,
    graded_from: int | None = None,
) -> EventLog:
    """Read an event log, and give an account of it.

    Args:
        source: The log.
        columns: Its columns, as far as they are known.
        as_of: The last day to read, which is then taken as complete. By default, the last complete day is found.
        executor: Where to run.
        passive: Actions that are no visit, beside those whose names say so. They have no say in where the log ends.
        trained: The columns of the log that a model was trained on, which decide what this log leaves open.
            With them, recent outages are named. Without, that is left to the health check.
        request_near: If given, the source is some users' whole histories from around that day. None of its days is
            then unfinished, and no account is printed.
        needs_amounts: If False, amounts serve only to find refunds, and are not read where there can be none.
        graded_from: The first day on which the model is to be graded. Outages since then count as recent.
    """
    step("Reading events")
    is_request = request_near is not None
    table = open_table(source, columns.encoding, executor)
    resolved, passed_over = columns.resolve(table, trained)
    if not needs_amounts and _has_no_refunds(table, resolved):
        resolved = replace(resolved, amount="", currency="")
    convert = Converter(table, resolved, trained or columns, as_of)
    table, collector = _collect_without_overlaps(table, convert, executor)
    if resolved.all_visits is None:  # In a bank's log it is the payments that are negative.
        resolved = replace(resolved, all_visits=2 * collector.negative_rows > collector.rows)
    actions = _merge_actions(collector.action_names, passive, all_visits=bool(resolved.all_visits))

    minutes = _visit_minutes(collector, actions, all_visits=bool(resolved.all_visits), is_request=is_request)
    if not minutes:
        raise InputError(_no_events_message(table, as_of, collector.left_out))
    outside_period: dict[str, int] = {}
    if request_near is None:
        volume, period, last_day, has_clock = survey_log(
            minutes, as_of, executor, lambda n_rows, reason: outside_period.update({reason: n_rows})
        )
    else:
        volume, period, last_day, has_clock = survey_histories(minutes, as_of, request_near)
    del minutes  # These are views that would keep the buckets' memory from being freed.

    step("Sorting events by user")
    partitions = collector.to_partitions(period, executor)
    if collector.negative_rows and not resolved.all_visits:
        partitions = executor.persist(lambda histories: set_refunds_apart(histories, actions.is_passive), partitions)
    rows_used, left_out = _count_rows(collector, partitions, last_day, executor)
    roles = {column: role for role, column in resolved.all_columns.items()}
    log = EventLog(
        table=table,
        partitions=tuple(partitions),
        columns=resolved,
        actions=actions.names,
        passive_actions=actions.passive_by_name,
        first_day=period.first_day,
        last_day=last_day,
        last_event_day=period.last_day,
        volume=volume,
        unusual_days=() if is_request else unusual_days(volume, period.first_day, last_day),
        has_clock=has_clock,
        user_dtype=collector.user_dtype,
        sizes=tuple(executor.map(PartitionSize.of, partitions)),
        account=InputAccount.of(table, rows_used=rows_used, left_out=left_out, roles=roles, reasons=passed_over),
        is_request=is_request,
    )
    if not is_request:
        _print_account(log, _account_with_dates(log, period, outside_period), collector.doubtful_users)
    if trained and not is_request:
        note_outages(volume, period.first_day, last_day, first_scoring_day=graded_from or last_day)
    return log


def _has_no_refunds(table: Table, columns: EventColumns) -> bool:
    """Tell whether the amounts are known, without reading them, to have no say in which rows are visits."""
    if not columns.amount or columns.status:
        return False
    return all(isinstance(part, TypedTable) and part.has_no_negatives(columns.amount) for part in table.parts)


def _collect_without_overlaps(table: Table, convert: Converter, executor: Executor) -> tuple[Table, Collector]:
    """Collect the events, and where files turn out to overlap, collect them again without the repeats."""
    collector = _collect(table, convert, executor)
    if len(table.parts) > 1 and collector.has_doubled_stretch():
        step("Comparing the files")
        table, n_repeated = without_overlaps(table, convert.columns, convert.identify)
        if n_repeated:
            del collector
            collector = _collect(table, convert, executor)
            collector.left_out[OVERLAP_REASON] = n_repeated
    return table, collector


def _collect(table: Table, convert: Converter, executor: Executor) -> Collector:
    if executor.is_cluster:
        return DistributedCollector(table, convert, executor)
    collector = LocalCollector()
    collector.add(executor.stream(convert, table.batches(convert.columns)))
    return collector


def _merge_actions(spellings: pl.Series, passive: Sequence[str], *, all_visits: bool) -> _Actions:
    """Merge the spellings of each action, in the order of the partitions' codes, and mark the passive ones."""
    keyed = pl.DataFrame({"key": action_keys(spellings), "name": spellings})
    merged = keyed.group_by("key").min().sort("key")
    passive_by_name = () if all_visits else _passive_by_name(merged["name"].to_list())
    passive_keys = action_keys(pl.Series([*passive, *passive_by_name], dtype=pl.String)).implode()
    return _Actions(
        names=tuple(merged["name"]),
        is_passive=merged["key"].is_in(passive_keys).to_numpy().copy(),
        is_passive_spelling=keyed["key"].is_in(passive_keys).to_numpy(),
        passive_by_name=passive_by_name,
    )


def _visit_minutes(collector: Collector, actions: _Actions, *, all_visits: bool, is_request: bool) -> list[Ints]:
    """Return the times that decide which period the log covers. A request without a visit falls back on all events."""
    minutes = collector.minutes(actions.is_passive_spelling, refunds=all_visits)
    if is_request and not minutes:
        return collector.minutes(np.zeros_like(actions.is_passive_spelling), refunds=True)
    return minutes


def _no_events_message(table: Table, as_of: int | None, left_out: Counter[str]) -> str:
    until = "" if as_of is None else f" up to {to_date(as_of)}"
    reasons = "".join(f" It has {rows:,} {reason}." for reason, rows in left_out.items() if rows)
    return f"{table.name} has no events{until}. It needs rows of visits, with a user and a time.{reasons}"


def _passive_by_name(actions: Sequence[str]) -> tuple[str, ...]:
    """Return the actions whose names say that they are no visit, unless that is all that the log is about."""
    passive = passive_actions(actions)
    return passive if len(passive) < len(list(filter(None, actions))) else ()


def _count_rows(
    collector: Collector, partitions: Sequence[Histories], last_day: int, executor: Executor
) -> tuple[int, Counter[str]]:
    """Return the number of rows that are used, and of the others by reason."""

    def count(histories: Histories) -> tuple[int, int, int]:
        minutes = histories.events.minutes
        late = int(np.count_nonzero(minutes >= (last_day + 1) * MINUTES_PER_DAY))
        refunds = len(histories.refunds.events.minutes) if histories.refunds else 0
        return len(minutes) - late, late, refunds

    used, late, refunds = np.sum(executor.map(count, partitions), axis=0).tolist()
    left_out = collector.left_out.copy()
    left_out["of refunds on days without a visit (--all-visits counts them as visits)"] = refunds
    left_out[_late_reason(last_day)] = late
    left_out[_EARLY_REASON] = collector.rows - left_out[NO_USER] - used - late - refunds
    return used, left_out


def _late_reason(last_day: int) -> str:
    return f"past the last complete day, {to_date(last_day)}"


def _account_with_dates(log: EventLog, period: Period, outside_period: Mapping[str, int]) -> InputAccount:
    """Return the log's account with the visits outside its period under the survey's fuller reasons, and only there."""
    volume = log.volume
    left_out = Counter(log.account.left_out)
    left_out[_late_reason(log.last_day)] -= int(volume.rows[volume.days > log.last_day].sum())
    left_out[_EARLY_REASON] -= int(volume.rows[volume.days < period.earliest_day].sum())
    return replace(log.account, left_out=left_out + Counter(outside_period))


def _print_account(log: EventLog, account: InputAccount, doubtful_users: Sequence[str]) -> None:
    account.log()
    if log.passive_actions:
        inform(f"Not visits, going by their names: {quote_names(log.passive_actions)}. --all-visits counts them.")
    if doubtful_users:
        note(f"Taken as users: {quote_names(sorted(doubtful_users))}. If that means no user, empty those cells.")
