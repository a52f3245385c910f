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
from propense.io.values.days import MINUTES_A_DAY, to_date

WHOLE_LOG_USERS = 100
"""With fewer users, what a log lacks may be chance."""
_FEWEST_USERS = 20
"""Fewer users than this may all stay away at once."""
_ID_CHANGE_DAYS = 28
_LEAST_CARRIED_OVER, _LEAST_NEWCOMERS = 0.1, 0.25
"""As shares of a day's returning users: IDs have changed if fewer are seen again while more new ones appear."""


def check_for_scores(log: EventLog, model: ActivityState, executor: Executor) -> None:
    """Refuse a log whose last days would make its users look absent."""
    if not _is_selection(log, model):
        _check(guards.check_scoring_day, log, model.target_spec, executor)
        check_ids_continue(log, log.last_day - _ID_CHANGE_DAYS, log.last_day, executor)


def check_for_grades(log: EventLog, model: ActivityState, executor: Executor) -> None:
    """Refuse a log that stops before the end of ``--as-of``, since labels would count the rest as absence."""

    def check_complete(volume: DailyVolume, end: int, day: int) -> None:
        guards.check_end(volume, end, day)
        guards.check_finished(volume, end, day)

    if not _is_selection(log, model):
        _check(check_complete, log, model.target_spec, executor)


def check_for_labels(log: EventLog, question: TargetSpec, executor: Executor) -> None:
    """Refuse to learn from days after the log's end. Nothing is lost by leaving them out, so there is no force."""
    if log.n_users < _FEWEST_USERS:
        return
    try:
        _check(guards.check_end, log, question, executor)
    except BrokenExportError as error:
        raise InputError(
            f"{error.finding} The days after the last event would count as absence. "
            f"Check the export, or give --as-of {to_date(log.last_event_day)} or earlier."
        ) from None


def check_ids_continue(log: EventLog, after: int, day: int, executor: Executor) -> None:
    """Refuse a log in which, between the days `after` and `day`, new IDs take the place of all the known ones."""
    origin, n_days = after - 1, day - after + 2

    def count_lifespans(histories: Histories) -> Ints:
        users = np.flatnonzero(np.diff(histories.starts))
        first, last = (
            (histories.events.minutes[events] // MINUTES_A_DAY - origin).clip(0, n_days - 1)
            for events in (histories.starts[users], histories.starts[users + 1] - 1)
        )
        return np.bincount(first * n_days + last, minlength=n_days**2).reshape(n_days, n_days)

    # Entry (i, j) counts the users who were first seen on day i after the origin, and last seen on day j.
    lifespans = sum(executor.map(count_lifespans, log.partitions), np.zeros((n_days, n_days), np.int64))
    for change in range(2, n_days):
        returning = lifespans[: change - 1, change - 1 :].sum()
        # A change in the middle of a day shows only on the next.
        for shown in range(change, min(change + 2, n_days)):
            carried_over, newcomers = lifespans[:change, shown:].sum(), lifespans[shown].sum()
            is_replaced = carried_over < _LEAST_CARRIED_OVER * returning and newcomers > _LEAST_NEWCOMERS * returning
            if is_replaced and returning >= _FEWEST_USERS:
                raise BrokenExportError(
                    f"From {to_date(origin + shown)} on, the log has only {counted(carried_over, 'user')} from "
                    f"before {to_date(origin + change)}, and many new ones. The IDs seem to have changed."
                )


def _is_selection(log: EventLog, model: ActivityState) -> bool:
    """Tell whether the log holds a few chosen users, whose absence says nothing of the export."""
    return log.n_users < min(WHOLE_LOG_USERS, model.training.users / 2)


def _check(
    guard: Callable[[DailyVolume, int, int], None], log: EventLog, question: TargetSpec, executor: Executor
) -> None:
    """Run a guard on the log's last day, taking into account any events that ``--as-of`` has cut off.

    Those tell a holiday from the end of the export. They are read only when the guard objects.
    """
    try:
        guard(log.volume, log.last_event_day, log.last_day)
    except BrokenExportError:
        with _without_notes():
            uncut = read_log(log.table, log.columns, None, executor, question.passive_actions)
        if uncut.last_event_day <= log.last_day:
            raise
        guard(uncut.volume, uncut.last_event_day, log.last_day)


@contextmanager
def _without_notes() -> Iterator[None]:
    def is_step(record: object) -> bool:
        return hasattr(record, "step")

    logger.addFilter(is_step)
    try:
        yield
    finally:
        logger.removeFilter(is_step)
