"""Counts a log's events by day and by minute, to find the period that it covers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Ints
from propense.core.compilation import kernel
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note
from propense.health.period import DailyVolume, LeftOutReporter, Period, last_complete_day, without_strays
from propense.io.values.days import MINUTES_PER_DAY

CLOCK_DAYS = 56
"""The last so many days decide whether a log has times of day."""
_MAX_DAYS_FROM_TRAINING = 25 * 365
_DAYS_BY_MINUTE = 64
"""Enough to compare any day of the last week with the eight weeks before it."""


class LogSurvey(NamedTuple):
    """What the times of a log's events tell about the log."""

    volume: DailyVolume
    period: Period
    as_of: int
    """The day that was given, or else the last complete day."""
    has_clock: bool
    """Whether the events have times of day."""


def _note_left_out(n_rows: int, reason: str) -> None:
    note(f"Left out {counted(n_rows, 'row')} {reason}.")


def survey_log(
    minutes: list[Ints], as_of: int | None, executor: Executor, report: LeftOutReporter = _note_left_out
) -> LogSurvey:
    """Count a log's events, leave out stray dates, and find its last complete day.

    Args:
        minutes: The times of the events, in chunks. On a cluster, they are persisted on the workers.
        as_of: The last day to use, if the user has given one.
        executor: The executor that holds the chunks.
        report: Is told of the strays and of each unfinished day. By default, each is a note.
    """
    n_tasks = len(minutes) if executor.is_cluster else min(executor.threads, len(minutes))
    tasks = [minutes[start::n_tasks] for start in range(n_tasks)]

    def histogram(first_day: int, n_days: int, bins_a_day: int) -> Ints:
        def count_task(chunks: list[Ints]) -> Ints:
            counts = np.zeros(n_days * bins_a_day, np.int64)
            for chunk in chunks:
                _count_events(chunk, first_day * MINUTES_PER_DAY, n_days * MINUTES_PER_DAY, bins_a_day > 1, counts)
            return counts.reshape(n_days, bins_a_day)

        return np.sum(executor.map(count_task, tasks), axis=0)  # type: ignore[no-any-return]

    ranges = executor.map(_time_range, tasks)
    first = min(earliest for earliest, _ in ranges) // MINUTES_PER_DAY
    last = max(latest for _, latest in ranges) // MINUTES_PER_DAY
    by_day = histogram(first, last + 1 - first, bins_a_day=1).ravel()
    volume = DailyVolume(days=np.flatnonzero(by_day) + first, rows=by_day[by_day > 0])
    period = without_strays(volume, report, end_is_given=as_of is not None)

    recent_days = range(period.last_day + 1 - _DAYS_BY_MINUTE, period.last_day + 1)
    recent = histogram(recent_days[0], len(recent_days), bins_a_day=MINUTES_PER_DAY)
    # Daily totals stamped with one hour (or two, across a change of the clocks) have no real times.
    has_clock = bool(np.count_nonzero(recent[-CLOCK_DAYS:].sum(axis=0)) > 2)
    by_minute = {day: rows for day, rows in zip(recent_days, recent, strict=True) if has_clock and rows.any()}
    volume = replace(volume, first_day=period.first_day, by_minute=by_minute)
    if as_of is None:
        as_of = last_complete_day(volume, period, report)
    return LogSurvey(volume=volume, period=period, as_of=as_of, has_clock=has_clock)


def survey_histories(minutes: list[Ints], as_of: int | None, near: int) -> LogSurvey:
    """Survey a few users' histories, whose volume says nothing. Only days decades from the day `near` are strays."""
    days, minute_of_day = np.divmod(np.concatenate(minutes), MINUTES_PER_DAY)
    days = days[np.abs(days - near) < _MAX_DAYS_FROM_TRAINING]
    if not len(days):
        raise InputError("Every event lies decades from the model's training. Check the times.")
    first, last = int(days.min()), int(days.max())
    return LogSurvey(
        volume=DailyVolume(*np.unique(days, return_counts=True)),
        period=Period(earliest_day=first, first_day=first, last_day=last),
        as_of=last if as_of is None else as_of,
        has_clock=bool(minute_of_day.any()),
    )


def _time_range(chunks: list[Ints]) -> tuple[int, int]:
    return min(int(chunk.min()) for chunk in chunks), max(int(chunk.max()) for chunk in chunks)


@kernel
def _count_events(minutes: Ints, first: int, span: int, by_minute: bool, counts: Ints) -> None:
    """Add the events of the `span` minutes from `first` on to `counts` in place, with a bin a minute or a day."""
    for minute in minutes:
        offset = np.uint64(minute - first)  # An earlier time wraps round, so one comparison checks both ends.
        if offset < np.uint64(span):
            counts[offset if by_minute else offset // np.uint64(MINUTES_PER_DAY)] += 1
