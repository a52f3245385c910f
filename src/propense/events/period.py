"""Which days a log really covers: stray dates aside, and an unfinished last day too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from propense.arrays import Ints
from propense.io.dates import FARTHEST_DAY, to_date
from propense.progress import counted, note

_SHORTEST_STRAY_GAP = 28
_OLD_HISTORY_DAYS = 3650
_WEEKS_COMPARED = 8


@dataclass(frozen=True)
class Volume:
    """The days that have events, in order, and the number of rows on each."""

    days: Ints
    rows: Ints

    def on(self, days: Ints) -> Ints:
        """The rows on each of `days`."""
        at = np.searchsorted(self.days, days).clip(max=len(self.days) - 1)
        return np.where(self.days[at] == days, self.rows[at], 0)


@dataclass(frozen=True)
class Period:
    """Events from `earliest_day` to `first_day` are rare old history: kept, but not the log's start."""

    earliest_day: int
    first_day: int
    last_day: int


def without_strays(volume: Volume, *, end_is_given: bool) -> Period:
    """Cut off the few events that lie beyond a gap far longer than any in the body of the log."""
    days, rows = volume.days, volume.rows
    edge = max(1, len(days) // 10)
    gaps = np.diff(days)
    body = gaps[edge:-edge]
    limit = max(_SHORTEST_STRAY_GAP, 5 * int(body.max(initial=0)))
    few = max(2, 0.01 * rows.sum()) if rows.sum() >= 20 else 0

    def is_stray(gap: int, beyond: Ints) -> bool:
        # Placeholders such as 1970-01-01 may be many, but they fall on a day or two.
        return bool(beyond.sum() <= few or (gap > _OLD_HISTORY_DAYS and len(beyond) <= edge + 2))

    low, high, middle = 0, len(days), int(np.searchsorted(rows.cumsum(), rows.sum() / 2))
    for at in np.flatnonzero(gaps > limit).tolist():
        if at < middle and is_stray(gaps[at], rows[: at + 1]):
            low = at + 1
        elif at >= middle and high == len(days) and not end_is_given and is_stray(gaps[at], rows[at + 1 :]):
            high = at + 1
    earliest = int(np.searchsorted(days, days[low] - _OLD_HISTORY_DAYS))
    stray = np.r_[:earliest, high : len(days)]
    if len(stray):
        named = ", ".join(map(_named, days[stray[:5]])) + (" and others" if len(stray) > 5 else "")
        note(
            f"Left out {counted(rows[stray].sum(), 'row')} dated {named}, far from the rest of the log "
            f"({to_date(days[low])} to {to_date(days[high - 1])})."
        )
    return Period(int(days[earliest]), int(days[low]), int(days[high - 1]))


def _named(day: int) -> str:
    return str(to_date(day)) if day < FARTHEST_DAY else f"after the year {to_date(day).year}"


def last_complete_day(volume: Volume, period: Period, by_minute: Callable[[int, int], Ints] | None) -> int:
    """The last day that looks like its weekday usually does, in volume and in closing time.

    `by_minute(first_day, n_days)` gives the rows in each minute, ``(n_days, 1440)``, if times are known.
    """
    days = volume.days[(volume.days >= period.first_day) & (volume.days <= period.last_day)]
    while len(days) > 1:
        day = int(days[-1])
        weeks_before = np.arange(day - 7, period.first_day - 1, -7)[:_WEEKS_COMPARED]
        like = weeks_before if len(weeks_before) else days[:-1]
        rows, usual = int(volume.on(days[-1:])[0]), volume.on(like)
        reason = _too_few(rows, usual)
        if by_minute is not None:
            minutes = by_minute(int(like.min()), day + 1 - int(like.min()))
            reason = _too_early(minutes[-1], minutes[like - like.min()]) or reason
        if not reason:
            return day
        note(
            f"{to_date(day)} looks unfinished, so it is left out: {reason}. "
            f"--as-of {to_date(day)} declares it complete."
        )
        # A few stragglers say nothing of when the export stopped, so the day before is judged too.
        if rows > 0.02 * np.median(usual) and day - days[-2] < 7:
            return day - 1
        days = days[:-1]
    return int(days[-1])


def _too_few(rows: int, usual: Ints) -> str | None:
    typical = float(np.median(usual))
    beyond_chance = typical - rows > 4 * np.sqrt(typical) and np.log1p(typical) - np.log1p(rows) > 3 * _spread(usual)
    if rows < min(0.6 * typical, usual.min()) and beyond_chance:
        return f"it has {counted(rows, 'row')} where {typical:,.0f} are usual"
    return None


def _spread(rows: Ints) -> float:
    """A robust standard deviation of log volume."""
    logs = np.log1p(rows)
    return 1.48 * float(np.median(np.abs(logs - np.median(logs))))


def _too_early(today: Ints, usual: Ints) -> str | None:
    usual = usual[usual.any(axis=1)]
    if not len(usual):
        return None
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
