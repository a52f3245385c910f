"""Applies the guards against a broken export to an event log, and checks that its users kept their IDs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from propense.activity.events.history import EventLog, Histories
from propense.activity.events.reading import read_log
from propense.activity.features.target import TargetSpec
from propense.activity.state import ActivityState
from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, logger
from propense.health import guards
from propense.health.guards import BrokenExportError
from propense.health.period import DailyVolume
from propense.io.values.days import MINUTES_PER_DAY, to_date

WHOLE_LOG_USERS = 100
"""With fewer users, what a log lacks may be chance."""
_MIN_USERS = 20
"""Fewer users than this may all stay away at once."""
_ID_CHANGE_DAYS = 28
"""How far back scoring looks for a change of IDs."""
_MIN_CARRIED_OVER = 0.1
_MIN_NEWCOMERS = 0.25
"""As shares of a day's returning users: IDs have changed if fewer are seen again while more new ones appear."""


def check_for_scores(log: EventLog, state: ActivityState, executor: Executor) -> None:
    """Refuse a log whose last days would make its users look absent."""
    if not _is_selection(log, state):
        _run_guard(guards.check_scoring_day, log, state.target_spec, executor)
        check_ids_continue(log, log.last_day - _ID_CHANGE_DAYS, log.last_day, executor)


def check_for_evaluation(log: EventLog, state: ActivityState, executor: Executor) -> None:
    """Refuse a log that stops before the end of ``--as-of``, since labels would count the rest as absence."""

    def check_complete(volume: DailyVolume, end: int, day: int) -> None:
        guards.check_end(volume, end, day)
        guards.check_finished(volume, end, day)

    if not _is_selection(log, state):
        _run_guard(check_complete, log, state.target_spec, executor)


def check_for_labels(log: EventLog, target_spec: TargetSpec, executor: Executor) -> None:
    """Refuse to learn from days after the log's end. Nothing is lost by leaving them out, so there is no force."""
    if log.n_users < _MIN_USERS:
        return
    try:
        _run_guard(guards.check_end, log, target_spec, executor)
    except BrokenExportError as error:
        raise InputError(
            f"{error.finding} The days after the last event would count as absence. "
            f"Check the export, or give --as-of {to_date(log.last_event_day)} or earlier."
        ) from None


def check_ids_continue(log: EventLog, after: int, day: int, executor: Executor) -> None:
    """Refuse a log in which, between the days `after` and `day`, new IDs take the place of all the known ones."""
    origin = after - 1
    n_days = day - after + 2

    def count_lifespans(histories: Histories) -> Ints:
        users = np.flatnonzero(np.diff(histories.starts))
        minutes = histories.events.minutes
        first = (minutes[histories.starts[users]] // MINUTES_PER_DAY - origin).clip(0, n_days - 1)
        last = (minutes[histories.starts[users + 1] - 1] // MINUTES_PER_DAY - origin).clip(0, n_days - 1)
        return np.bincount(first * n_days + last, minlength=n_days**2).reshape(n_days, n_days)

    # Entry (i, j) counts the users who were first seen on day i after the origin, and last seen on day j.
    lifespans = sum(executor.map(count_lifespans, log.partitions), np.zeros((n_days, n_days), np.int64))
    for change_day in range(2, n_days):
        returning = lifespans[: change_day - 1, change_day - 1 :].sum()
        # A change in the middle of a day shows only on the next.
        for visible_day in range(change_day, min(change_day + 2, n_days)):
            carried_over = lifespans[:change_day, visible_day:].sum()
            newcomers = lifespans[visible_day].sum()
            is_replaced = carried_over < _MIN_CARRIED_OVER * returning and newcomers > _MIN_NEWCOMERS * returning
            if is_replaced and returning >= _MIN_USERS:
                raise BrokenExportError(
                    f"From {to_date(origin + visible_day)} on, the log has only {counted(carried_over, 'user')} from "
                    f"before {to_date(origin + change_day)}, and many new ones. The IDs seem to have changed."
                )


def _is_selection(log: EventLog, state: ActivityState) -> bool:
    """Tell whether the log holds a few chosen users, whose absence says nothing of the export."""
    return log.n_users < min(WHOLE_LOG_USERS, state.training.users / 2)


def _run_guard(
    guard: Callable[[DailyVolume, int, int], None], log: EventLog, target_spec: TargetSpec, executor: Executor
) -> None:
    """Run a guard on the log's last day, taking into account any events that ``--as-of`` has cut off.

    Those tell a holiday from the end of the export. They are read only when the guard objects.
    """
    try:
        guard(log.volume, log.last_event_day, log.last_day)
    except BrokenExportError:
        with _without_notes():
            uncut = read_log(log.table, log.columns, None, executor, target_spec.passive_actions)
        if uncut.last_event_day <= log.last_day:
            raise
        guard(uncut.volume, uncut.last_event_day, log.last_day)


@contextmanager
def _without_notes() -> Iterator[None]:
    """Log only the steps of progress, so that a second reading does not repeat the first one's notes."""

    def is_step(record: object) -> bool:
        return hasattr(record, "step")

    logger.addFilter(is_step)
    try:
        yield
    finally:
        logger.removeFilter(is_step)
