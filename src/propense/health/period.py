"""The period that a log really covers, leaving aside stray dates and an unfinished last day."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.progress import counted, note
from propense.io.values.days import MAX_DAY, MINUTES_PER_DAY, NO_TIME, to_date

WEEKS_COMPARED = 8
"""A day is compared with its weekday in this many earlier weeks."""
HISTORY_DAYS = 3650
"""Events more than ten years before the rest of a log, such as 1970-01-01, are strays and not old history."""
MAD_TO_SIGMA = 1.48
"""A normal distribution's standard deviation, in median absolute deviations."""

# A drop in volume must exceed both the noise of counting and the log's own variation from week to week.
POISSON_SIGMAS = 4
_ROBUST_SIGMAS = 3
# A fall to under 15% of the usual volume is no level to get used to. A smaller one is, once it has held for a week.
_LOWEST_NEW_LEVEL = 0.15
_MIN_SHARE_OF_WEEK_BEFORE = 0.75

_MONTH = 28
"""Whole weeks, so that every weekday counts equally."""
_BULK_QUANTILES = (0.005, 0.995)
_LISTED_DAYS = 5

# A log's thin edge holds at most this share of its rows, and spans at least this many days.
_MAX_STRAY_SHARE = 0.05
_MIN_STRAY_SPAN = 4
# At the log's usual rate that span would hold this many times its rows, and this many more.
_STRAY_THINNESS = 20
_STRAY_MARGIN_ROWS = 10
_MIN_ROWS_FOR_STRAYS = 20

# An outage has under a twentieth of the usual rows, on at least three days that usually have ten or more.
_OUTAGE_FACTOR = 20
_MIN_OUTAGE_DAYS = 3
MIN_BUSY_ROWS = 10
# A peak has over four times the usual rows, plus a margin for small logs.
_PEAK_FACTOR = 4
_PEAK_MARGIN_ROWS = 50

_STRAGGLER_SHARE = 0.02
"""A day with no more than this share of its usual rows says nothing of when the export stopped."""
# By volume, an unfinished day has under this share of the median of comparable days, and is under this quantile.
_UNFINISHED_SHARE = 0.6
_UNFINISHED_QUANTILE = 0.2
# By closing time, this share of comparable days must go on for longer, and usually by one of these amounts: a share
# of their rows, in so many busy minutes. The smaller the share, the more minutes it takes as evidence.
_MIN_DAYS_OPEN_LATER = 0.75
_LATER_SHARES_AND_MINUTES = ((0.15, 5), (0.005, 30))

LeftOutReporter = Callable[[int, str], None]
"""Takes a number of rows that are left out, and the reason, which follows the word "rows" in a sentence."""


@dataclass(frozen=True)
class DailyVolume:
    """The days that have events, in order, and the number of rows on each."""

    days: Ints
    rows: Ints
    first_day: int | None = None
    """The log's start, before which its days say nothing of what is usual."""
    by_minute: Mapping[int, Ints] = field(default_factory=dict)
    """The rows in each minute of each recent day that has any, if the log has times of day."""

    def between(self, first_day: int, last_day: int) -> int:
        """Return the rows from one day to another, both included."""
        return int(self.rows[(self.days >= first_day) & (self.days <= last_day)].sum())

    def on(self, days: Ints) -> Ints:
        """Return the number of rows on each of `days`, which may have any shape."""
        index = np.searchsorted(self.days, days).clip(max=len(self.days) - 1)
        return np.where(self.days[index] == days, self.rows[index], 0)

    def around(self, days: Ints, first_day: int, last_day: int) -> Floats:
        """Return the rows on each day's weekday from four weeks before to four after, ``(n_days, 9)``.

        Days outside `first_day` to `last_day` are NaN.
        """
        same_weekday = days[:, None] + 7 * np.arange(-4, 5)
        return np.where((same_weekday >= first_day) & (same_weekday <= last_day), self.on(same_weekday), np.nan)


@dataclass(frozen=True)
class Period:
    """The days that a log covers.

    Attributes:
        earliest_day: The day of the first event that is kept. Events before `first_day` are rare old history.
        first_day: The day on which the log reaches its usual volume.
        last_day: The day of the last event that is no stray.
    """

    earliest_day: int
    first_day: int
    last_day: int


@dataclass(frozen=True)
class StrayTimes:
    """The times that lie far from the bulk of a table's rows. All are minutes, and `NO_TIME` if no row has a time.

    Attributes:
        minutes: The strays among this rank's rows.
        bulk_start: The 0.5% quantile of all times, by NumPy's method "nearest".
        bulk_end: The 99.5% quantile.
        latest: The last time that is no stray.
    """

    minutes: Ints
    bulk_start: int
    bulk_end: int
    latest: int

    def report(self) -> None:
        """Tell the user of the strays, if there are any."""
        if len(self.minutes):
            dates = _list_dates(np.unique(self.minutes // MINUTES_PER_DAY))
            note(f"Kept {counted(len(self.minutes), 'row')} dated {dates}, far from the rest. The rest set the end.")


def find_stray_times(minutes: Ints, communicator: Communicator = SINGLE_PROCESS) -> StrayTimes:
    """Find the times that lie far from the bulk of the rows of all ranks. Rows with `NO_TIME` are ignored.

    A stray lies ten years before the bulk, or further past it than both the bulk's length and four weeks.
    """
    minutes = minutes[minutes != NO_TIME]
    n_rows = communicator.allreduce(len(minutes))
    if not n_rows:
        return StrayTimes(minutes=minutes, bulk_start=NO_TIME, bulk_end=NO_TIME, latest=NO_TIME)
    start, end = communicator.order_statistics(minutes, [round(level * (n_rows - 1)) for level in _BULK_QUANTILES])
    is_early = minutes < start - HISTORY_DAYS * MINUTES_PER_DAY
    is_late = minutes > end + max(end - start, _MONTH * MINUTES_PER_DAY)
    latest = max(communicator.allgather(minutes[~is_late].max(initial=NO_TIME)))
    return StrayTimes(minutes=minutes[is_early | is_late], bulk_start=int(start), bulk_end=int(end), latest=int(latest))


def latest_minute(minutes: Ints, communicator: Communicator = SINGLE_PROCESS) -> int:
    """Return the last time that is no stray, and tell the user of the strays."""
    strays = find_stray_times(minutes, communicator)
    strays.report()
    return strays.latest


def without_strays(volume: DailyVolume, report: LeftOutReporter, *, end_is_given: bool) -> Period:
    """Cut off the few events that trail, or lead up to, the days on which the log has its usual volume."""
    days, rows = volume.days, volume.rows
    start = _count_leading_strays(days, rows)
    end = len(days)
    if not end_is_given:
        end -= _count_leading_strays(-days[start:][::-1], rows[start:][::-1])  # With time reversed.
    earliest = int(np.searchsorted(days, days[start] - HISTORY_DAYS))
    stray = np.r_[:earliest, end : len(days)]
    if len(stray):
        span = f"{to_date(days[start])} to {to_date(days[end - 1])}"
        report(int(rows[stray].sum()), f"dated {_list_dates(days[stray])}, apart from the rest of the log ({span})")
    return Period(earliest_day=int(days[earliest]), first_day=int(days[start]), last_day=int(days[end - 1]))


def _count_leading_strays(days: Ints, rows: Ints) -> int:
    """Count the first days that are strays: few rows, over a span in which very many would be expected."""
    rows_before = np.cumsum(rows) - rows
    # Placeholders such as 1970-01-01 may be many, but they fall on a day or two.
    long_gaps = np.flatnonzero((np.diff(days[:4]) > HISTORY_DAYS) & (2 * rows_before[1:4] < rows.sum()))
    if len(long_gaps):
        n_placeholders = int(long_gaps[-1]) + 1
        return n_placeholders + _count_leading_strays(days[n_placeholders:], rows[n_placeholders:])
    if rows.sum() < _MIN_ROWS_FOR_STRAYS:
        return 0
    max_cut = int(np.count_nonzero(rows_before <= max(2, _MAX_STRAY_SHARE * rows.sum()))) - 1
    next_month = rows[(days >= days[max_cut]) & (days < days[max_cut] + _MONTH)]
    # The busiest day is left out, since one day sets no norm.
    daily_rate = (next_month.sum() - next_month.max()) / min(_MONTH, days[-1] + 1 - days[max_cut])
    spans = days[: max_cut + 1] - days[0]
    deficits = np.where(spans >= _MIN_STRAY_SPAN, daily_rate * spans - _STRAY_THINNESS * rows_before[: max_cut + 1], 0)
    return int(np.argmax(deficits)) if deficits.max() > _STRAY_MARGIN_ROWS else 0


def unusual_days(volume: DailyVolume, first_day: int, last_day: int) -> tuple[int, ...]:
    """Return the days of outages and of sudden peaks."""
    spans = find_outages(volume, first_day, last_day) + find_peaks(volume, first_day, last_day)
    return tuple(sorted(day for span in spans for day in span))


def find_outages(volume: DailyVolume, first_day: int, last_day: int) -> list[range]:
    """Return the stretches of several days with next to no rows. A closure looks the same."""
    days, usual = _days_and_usual_rows(volume, first_day, last_day)
    return [
        range(days[first], days[end - 1] + 1)
        for first, end in runs(volume.on(days) <= usual / _OUTAGE_FACTOR)
        if np.count_nonzero(usual[first:end] >= MIN_BUSY_ROWS) >= _MIN_OUTAGE_DAYS
    ]


def find_peaks(volume: DailyVolume, first_day: int, last_day: int) -> list[range]:
    """Return the stretches of days with several times their usual rows."""
    days, usual = _days_and_usual_rows(volume, first_day, last_day)
    if not len(days):
        return []
    rows = volume.on(days)
    return [
        range(days[first], days[end - 1] + 1)
        for first, end in runs(rows > _PEAK_FACTOR * np.maximum(usual, np.median(rows)) + _PEAK_MARGIN_ROWS)
        if first > 0 and end < len(days)  # A peak at either end may be the new level.
    ]


def _days_and_usual_rows(volume: DailyVolume, first_day: int, last_day: int) -> tuple[Ints, Floats]:
    """Return the days, and the median rows of each one's weekday four weeks either way. Under a month has none."""
    days = np.arange(max(first_day, last_day - HISTORY_DAYS), last_day + 1)
    if len(days) < _MONTH:
        return days[:0], np.empty(0)
    return days, np.nanmedian(volume.around(days, first_day, last_day), axis=1)


def runs(flags: Bools) -> list[list[int]]:
    """Return the start and the exclusive end of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


def _list_dates(days: Ints) -> str:
    dates = [
        str(to_date(day)) if day < MAX_DAY else f"after the year {to_date(day).year}" for day in days[:_LISTED_DAYS]
    ]
    text = ", ".join(dates)
    if len(days) > _LISTED_DAYS:
        text += " and others"
    return text


def last_complete_day(volume: DailyVolume, period: Period, report: LeftOutReporter) -> int:
    """Return the last day that looks like its weekday usually does, in volume and in closing time."""
    days = volume.days[(volume.days >= period.first_day) & (volume.days <= period.last_day)]
    while len(days) > 1:
        day = int(days[-1])
        reason = why_unfinished(volume, day)
        if not reason:
            return day
        report(
            volume.between(day, day),
            f"because {to_date(day)} looks unfinished: {reason}. "
            f"If it is complete, give --as-of {to_date(day)}, and --force too for scores or grades",
        )
        days = days[:-1]
        # After a day of a few stragglers, the day before is checked too.
        if volume.between(day, day) > _STRAGGLER_SHARE * np.median(volume.on(_comparable_days(volume, day))):
            break
    return int(days[-1])


def why_unfinished(volume: DailyVolume, day: int) -> str | None:
    """Say how a day falls short of its weekday in closing time or in volume, or return None if it does not."""
    rows = volume.between(day, day)
    comparable = _comparable_days(volume, day)
    if not rows or not len(comparable):
        return None
    if day in volume.by_minute:
        usual = [volume.by_minute[other] for other in comparable.tolist() if other in volume.by_minute]
        if usual and (reason := _early_close_reason(volume.by_minute[day], np.array(usual))):
            return reason
    return _low_volume_reason(rows, volume.on(comparable))


def _comparable_days(volume: DailyVolume, day: int) -> Ints:
    """Return the same weekday in the weeks before or, in the log's first week, all earlier days, the latest first."""
    first_day = volume.days[0] if volume.first_day is None else volume.first_day
    weeks_before = np.arange(day - 7, first_day - 1, -7)[:WEEKS_COMPARED]
    return weeks_before if len(weeks_before) else volume.days[(volume.days >= first_day) & (volume.days < day)][::-1]


def _low_volume_reason(rows: int, comparable_rows: Ints) -> str | None:
    usual = float(np.median(comparable_rows))
    is_low = rows < min(_UNFINISHED_SHARE * usual, np.quantile(comparable_rows, _UNFINISHED_QUANTILE))
    if is_low and is_significant_drop(rows, usual, comparable_rows):
        return f"it has {counted(rows, 'row')} where {usual:,.0f} are usual"
    return None


def is_below_poisson_noise(rows: int, usual: float) -> bool:
    """Return whether `rows` falls short of `usual` by more than the noise of a Poisson count explains."""
    return bool(usual - rows > POISSON_SIGMAS * np.sqrt(usual))


def is_significant_drop(rows: int, usual: float, earlier: Ints) -> bool:
    """Return whether `rows` falls short of `usual` beyond chance, and does not just continue a new level.

    `earlier` holds the rows of comparable periods, the latest first.
    """
    if not is_below_poisson_noise(rows, usual):
        return False
    log_earlier = np.log1p(earlier)
    robust_sigma = MAD_TO_SIGMA * float(np.median(np.abs(log_earlier - np.median(log_earlier))))
    if np.log1p(usual) - np.log1p(rows) <= _ROBUST_SIGMAS * robust_sigma:
        return False
    week_before = earlier[0]
    is_new_level = (
        min(rows, week_before) >= _LOWEST_NEW_LEVEL * usual and rows >= _MIN_SHARE_OF_WEEK_BEFORE * week_before
    )
    return not is_new_level


def _early_close_reason(today: Ints, comparable: Ints) -> str | None:
    """Describe an early last event, given the rows in each minute of the day and of each comparable day."""
    last_minute = int(np.flatnonzero(today)[-1])
    later = comparable[:, last_minute + 1 :]
    share = float(np.median(later.sum(axis=1) / comparable.sum(axis=1)))
    # Busy minutes, not rows: one order of fifty lines is a single piece of evidence.
    busy_minutes = np.count_nonzero(later, axis=1)
    usual_minutes = float(np.median(busy_minutes))
    misses_much = any(
        share >= min_share and usual_minutes >= min_minutes for min_share, min_minutes in _LATER_SHARES_AND_MINUTES
    )
    if misses_much and np.mean(busy_minutes > 0) >= _MIN_DAYS_OPEN_LATER:
        hour, minute = divmod(last_minute, 60)
        return f"it ends at {hour:02}:{minute:02}, and {share:.0%} of such a day's events usually come later"
    return None
