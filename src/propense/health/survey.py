"""Counts a log's events by day and by minute, to find the period that it covers."""

from dataclasses import replace

import numpy as np

from propense.core.arrays import Ints
from propense.core.compilation import kernel
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.health.period import DailyVolume, Period, last_complete_day, without_strays
from propense.io.values.days import MINUTES_A_DAY

CLOCK_DAYS, _FARTHEST_DAYS = 56, 25 * 365
_DAYS_BY_MINUTE = 64
"""Enough to compare any day of the last week with the eight weeks before it."""


def survey(minutes: list[Ints], as_of: int | None, executor: Executor) -> tuple[DailyVolume, Period, int, bool]:
    """The rows of each day, the period covered, its last complete day, and whether there are times of day."""
    n_shares = len(minutes) if executor.is_cluster else min(executor.threads, len(minutes))
    shares = [minutes[start::n_shares] for start in range(n_shares)]

    def tally(first_day: int, n_days: int, bins_a_day: int) -> Ints:
        def of_share(share: list[Ints]) -> Ints:
            rows = np.zeros(n_days * bins_a_day, np.int64)
            for piece in share:
                _tally(piece, first_day * MINUTES_A_DAY, n_days * MINUTES_A_DAY, bins_a_day > 1, rows)
            return rows.reshape(n_days, bins_a_day)

        return np.sum(executor.map(of_share, shares), axis=0)  # type: ignore[no-any-return]

    ends = executor.map(lambda share: [end(piece) for piece in share for end in (np.min, np.max)], shares)
    first, last = (int(end(map(end, ends))) // MINUTES_A_DAY for end in (min, max))
    by_day = tally(first, last + 1 - first, 1).ravel()
    volume = DailyVolume(np.flatnonzero(by_day) + first, by_day[by_day > 0])
    period = without_strays(volume, end_is_given=as_of is not None)
    recent_days = range(period.last_day + 1 - _DAYS_BY_MINUTE, period.last_day + 1)
    recent = tally(recent_days[0], len(recent_days), MINUTES_A_DAY)
    # Daily totals stamped with one hour (or two, across a change of the clocks) have no real times.
    has_clock = bool(np.count_nonzero(recent[-CLOCK_DAYS:].sum(axis=0)) > 2)
    by_minute = {day: rows for day, rows in zip(recent_days, recent, strict=True) if has_clock and rows.any()}
    volume = replace(volume, first_day=period.first_day, by_minute=by_minute)
    if as_of is None:
        as_of = last_complete_day(volume, period)
    return volume, period, as_of, has_clock


def as_given(minutes: list[Ints], as_of: int | None, near: int) -> tuple[DailyVolume, Period, int, bool]:
    """`survey` for a few users' histories, in which only days decades from a day `near` are strays."""
    days, clock = np.divmod(np.concatenate(minutes), MINUTES_A_DAY)
    if not len(days := days[np.abs(days - near) < _FARTHEST_DAYS]):
        raise InputError("Every event lies decades from the model's training. Check the times.")
    first, last = int(days.min()), int(days.max())
    volume = DailyVolume(*np.unique(days, return_counts=True))
    return volume, Period(first, first, last), last if as_of is None else as_of, bool(clock.any())


@kernel
def _tally(minutes: Ints, first: int, span: int, by_minute: bool, rows: Ints) -> None:
    for minute in minutes:
        since = np.uint64(minute - first)
        if since < np.uint64(span):
            rows[since if by_minute else since // np.uint64(MINUTES_A_DAY)] += 1
