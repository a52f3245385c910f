"""Which days a log really covers: stray dates aside, and an unfinished last day too."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.progress import counted, note
from propense.io.values.days import FARTHEST_DAY, MINUTES_A_DAY, NO_TIME, to_date

_STRAY_SHARE, _STRAY_THINNESS, _SHORTEST_STRAY_SPAN = 0.05, 20, 4
_OLD_HISTORY_DAYS = 3650
WEEKS_COMPARED = 8
_LOWEST_NEW_LEVEL, _LEAST_OF_WEEK_BEFORE = 0.15, 0.75
"""A fall to under 15% of the usual volume is no level to get used to. A smaller one is, once it has held for a week."""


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
        """The rows on each of `days`."""
        at = np.searchsorted(self.days, days).clip(max=len(self.days) - 1)
        return np.where(self.days[at] == days, self.rows[at], 0)

    def around(self, days: Ints, first_day: int, last_day: int) -> Floats:
        """The rows on each day's weekday from four weeks before to four after, ``(n_days, 9)``, or NaN outside."""
        like = days[:, None] + 7 * np.arange(-4, 5)
        return np.where((like >= first_day) & (like <= last_day), self.on(like), np.nan)


@dataclass(frozen=True)
class Period:
    """Events from `earliest_day` to `first_day` are rare old history: kept, but not the log's start."""

    earliest_day: int
    first_day: int
    last_day: int
    """Of the last event that is no stray."""


def without_strays(volume: DailyVolume, *, end_is_given: bool) -> Period:
    """Cut off the few events that trail, or lead up to, the days on which the log has its usual volume."""
    days, rows = volume.days, volume.rows
    low = _thin_edge(days, rows)
    high = len(days) - (0 if end_is_given else _thin_edge(-days[low:][::-1], rows[low:][::-1]))
    earliest = int(np.searchsorted(days, days[low] - _OLD_HISTORY_DAYS))
    stray = np.r_[:earliest, high : len(days)]
    if len(stray):
        note(
            f"Left out {counted(rows[stray].sum(), 'row')} dated {_listed(days[stray])}, apart from the rest of "
            f"the log ({to_date(days[low])} to {to_date(days[high - 1])})."
        )
    return Period(int(days[earliest]), int(days[low]), int(days[high - 1]))


def latest_minute(minutes: Ints, team: Communicator = SINGLE_PROCESS) -> int:
    """The last time, but for strays that lie further past the bulk of the rows than that is long."""
    minutes = minutes[minutes != NO_TIME]
    if not (size := team.allreduce(len(minutes))):
        return NO_TIME
    first, last = team.order_statistics(minutes, [round(share * (size - 1)) for share in (0.005, 0.995)])
    is_late = minutes > last + max(last - first, 28 * MINUTES_A_DAY)
    if len(strays := minutes[is_late | (minutes < first - _OLD_HISTORY_DAYS * MINUTES_A_DAY)]):
        named = _listed(np.unique(strays // MINUTES_A_DAY))
        note(f"Kept {counted(len(strays), 'row')} dated {named}, far from the rest. The rest set the end.")
    return int(max(team.allgather(minutes[~is_late].max(initial=NO_TIME))))


def _thin_edge(days: Ints, rows: Ints) -> int:
    """How many of the first days are strays: few rows, over a span in which very many would be expected."""
    before = np.cumsum(rows) - rows
    # Placeholders such as 1970-01-01 may be many, but they fall on a day or two.
    far = np.flatnonzero((np.diff(days[:4]) > _OLD_HISTORY_DAYS) & (2 * before[1:4] < rows.sum()))
    if len(far):
        first = int(far[-1]) + 1
        return first + _thin_edge(days[first:], rows[first:])
    if rows.sum() < 20:
        return 0
    inner = int(np.count_nonzero(before <= max(2, _STRAY_SHARE * rows.sum()))) - 1
    month = (days >= days[inner]) & (days < days[inner] + 28)
    rate = (rows[month].sum() - rows[month].max()) / min(28, days[-1] + 1 - days[inner])  # One day sets no norm.
    spans = days[: inner + 1] - days[0]
    surprise = np.where(spans >= _SHORTEST_STRAY_SPAN, rate * spans - _STRAY_THINNESS * before[: inner + 1], 0)
    return int(np.argmax(surprise)) if surprise.max() > 10 else 0


def unusual_days(volume: DailyVolume, first_day: int, last_day: int) -> tuple[int, ...]:
    """The days of outages and of sudden peaks, each against its weekday in the four weeks on either side."""
    days = np.arange(max(first_day, last_day - _OLD_HISTORY_DAYS), last_day + 1)
    if len(days) < 28:
        return ()
    usual = np.nanmedian(volume.around(days, first_day, last_day), axis=1)
    rows, found = volume.on(days), []
    for first, end in runs(rows <= usual / 20):
        if np.count_nonzero(usual[first:end] >= 10) >= 3:
            found += days[first:end].tolist()
            around = np.r_[rows[:first][-28:], rows[end:][:28]].mean()
            note(
                f"There are next to no events from {to_date(days[first])} to {to_date(days[end - 1])}, where "
                f"{around:,.0f} a day are usual. If they are missing, users will look less active."
            )
    for first, end in runs(rows > 4 * np.maximum(usual, np.median(rows)) + 50):
        if first > 0 and end < len(days):  # A peak at either end may be the new level.
            found += days[first:end].tolist()
    return tuple(sorted(found))


def runs(flags: Bools) -> list[list[int]]:
    """The start and end of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


def _listed(days: Ints) -> str:
    named = (str(to_date(day)) if day < FARTHEST_DAY else f"after the year {to_date(day).year}" for day in days[:5])
    return ", ".join(named) + " and others" * (len(days) > 5)


def last_complete_day(volume: DailyVolume, period: Period) -> int:
    """Return the last day that looks like its weekday usually does, in volume and in closing time."""
    days = volume.days[(volume.days >= period.first_day) & (volume.days <= period.last_day)]
    while len(days) > 1:
        day = int(days[-1])
        if not (reason := why_unfinished(volume, day)):
            return day
        note(
            f"{to_date(day)} looks unfinished, so it is left out: {reason}. "
            f"If it is complete, give --as-of {to_date(day)}, and --force too for scores or grades."
        )
        # A few stragglers say nothing of when the export stopped, so the day before is judged too.
        days = days[:-1]
        if volume.between(day, day) > 0.02 * np.median(volume.on(_comparable_days(volume, day))):
            break
    return int(days[-1])


def why_unfinished(volume: DailyVolume, day: int) -> str | None:
    """Say how a day falls short of its weekday in closing time or in volume, or return None if it does not."""
    rows, comparable = volume.between(day, day), _comparable_days(volume, day)
    if not rows or not len(comparable):
        return None
    if day in volume.by_minute:
        usual = [volume.by_minute[other] for other in comparable.tolist() if other in volume.by_minute]
        if usual and (reason := _too_early(volume.by_minute[day], np.array(usual))):
            return reason
    return _too_few(rows, volume.on(comparable))


def _comparable_days(volume: DailyVolume, day: int) -> Ints:
    """Return the same weekday in the weeks before or, in the log's first week, all earlier days, the latest first."""
    first_day = volume.days[0] if volume.first_day is None else volume.first_day
    weeks_before = np.arange(day - 7, first_day - 1, -7)[:WEEKS_COMPARED]
    return weeks_before if len(weeks_before) else volume.days[(volume.days >= first_day) & (volume.days < day)][::-1]


def _too_few(rows: int, usual: Ints) -> str | None:
    typical = float(np.median(usual))
    beyond_chance = typical - rows > 4 * np.sqrt(typical) and np.log1p(typical) - np.log1p(rows) > 3 * log_spread(usual)
    is_low = rows < min(0.6 * typical, np.quantile(usual, 0.2))
    if is_low and beyond_chance and not is_new_level(rows, usual[0], typical):
        return f"it has {counted(rows, 'row')} where {typical:,.0f} are usual"
    return None


def is_new_level(rows: int, week_before: int, usual: float) -> bool:
    """Tell whether fewer rows than usual only continue the level of the week before."""
    return bool(min(rows, week_before) >= _LOWEST_NEW_LEVEL * usual and rows >= _LEAST_OF_WEEK_BEFORE * week_before)


def log_spread(rows: Ints) -> float:
    """Return a robust standard deviation of log volume."""
    logs = np.log1p(rows)
    return 1.48 * float(np.median(np.abs(logs - np.median(logs))))


def _too_early(today: Ints, usual: Ints) -> str | None:
    closed = int(np.flatnonzero(today)[-1])
    later = usual[:, closed + 1 :]
    share = float(np.median(later.sum(axis=1) / usual.sum(axis=1)))
    # Busy minutes, not rows: one order of fifty lines is a single piece of evidence.
    busy = np.count_nonzero(later, axis=1)
    missing = float(np.median(busy))
    if np.mean(busy > 0) >= 0.75 and ((share >= 0.15 and missing >= 5) or (share >= 0.005 and missing >= 30)):
        hour, minute = divmod(closed, 60)
        return f"it ends at {hour:02}:{minute:02}, and {share:.0%} of such a day's events usually come later"
    return None
