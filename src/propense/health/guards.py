"""Guards against a broken export, in which missing rows would look like users who stayed away.

They compare each day's rows with the same weekday in the weeks before it. Scoring and the daily run share them.
Throughout, `day` is the scoring day and `end` is the day of the log's last row.
"""

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError, for_reader
from propense.core.progress import counted
from propense.health.period import (
    POISSON_SIGMAS,
    WEEKS_COMPARED,
    DailyVolume,
    is_below_poisson_noise,
    is_significant_drop,
    why_unfinished,
)
from propense.io.values.days import to_date

_MIN_SHARES = {1: 0.2, 3: 0.35, 7: 0.5}
"""The share of the usual rows that the last so many days must have. The fewer the days, the more they vary."""
_MIN_SHARES_IN_HOLIDAYS = {7: 0.05}
"""The same once the log has recovered, when only a whole week without rows is more than a holiday."""
_RECOVERY_DAYS = 60
"""The log has recovered if, within this many days, one has over half of its usual rows."""
_ROWS_MISSED_BY_CHANCE = POISSON_SIGMAS**2
"""Where no more than this many rows are expected, even none at all is within the noise of counting."""
_DAYS_TO_LAST_YEAR = (364, 365, 366)
"""A holiday keeps its weekday or its date, and a leap day may lie between."""
_PLAUSIBLE_CHANCE = 0.1
"""Empty days at the end of a sparse log pass if they are at least this likely by chance."""


class BrokenExportError(InputError):
    """The log seems to lack rows. Only its owner can tell an outage from a closure, so this can be overruled."""

    def __init__(self, finding: str) -> None:
        super().__init__(finding)
        self.finding = finding

    def __str__(self) -> str:
        return for_reader(f"{self.finding} Check the export. If this is real, run with --force.")


def check_scoring_day(volume: DailyVolume, end: int, day: int) -> None:
    """Run every guard for scores as of `day`, in a log whose last row is on the day `end`."""
    check_end(volume, end, day)
    check_gap(volume, day)
    check_volume(volume, end, day)
    check_finished(volume, end, day)


def check_end(volume: DailyVolume, end: int, day: int, what: str = "--as-of") -> None:
    """Refuse a log that ends before `day`, unless the days between are usually or often empty.

    `what` is the name for `day` in the message.
    """
    if day <= end:
        return
    recent = np.arange(max(end + 1 - 7 * WEEKS_COMPARED, volume.days[0]), end + 1)
    rows = volume.on(recent)
    # One busy day, such as a launch, sets no norm. It is all there is only in a log of one day.
    daily_rate = (rows.sum() - rows.max()) / (len(rows) - 1) if len(rows) > 1 else rows[0]
    if daily_rate * (day - end) <= _ROWS_MISSED_BY_CHANCE:
        return
    open_days = recent[usual_rows(volume, recent, end) > 0]
    empty_share = np.mean(volume.on(open_days) == 0) if len(open_days) else 1.0
    last_year = volume.days[(volume.days > end - 365) & (volume.days <= end)]
    longest_gap = np.diff(last_year).max(initial=7)
    if day - end < longest_gap:
        missed = usual_rows(volume, np.arange(end + 1, day + 1), end)
        if missed.sum() <= _ROWS_MISSED_BY_CHANCE or empty_share ** np.count_nonzero(missed) >= _PLAUSIBLE_CHANCE:
            return
    raise BrokenExportError(f"The log ends on {to_date(end)}, before {what}, {to_date(day)}.")


def check_finished(volume: DailyVolume, end: int, day: int) -> None:
    """Refuse a day on which the export stopped, as shown by its closing time or its volume."""
    if day > end or _has_recovered(volume, end, day):
        return
    if reason := why_unfinished(volume, day):
        raise BrokenExportError(f"{to_date(day)} looks unfinished: {reason}.")


def check_gap(volume: DailyVolume, day: int) -> None:
    """Refuse a log that lacks two of the last three days on which it usually has rows. One may be a holiday."""
    week = np.arange(day - 6, day + 1)
    open_days = week[usual_rows(volume, week, day - 7) > 0][-3:]
    missing = [open_day for open_day in open_days.tolist() if _shortfall(volume, open_day, 1, _MIN_SHARES[1])]
    if len(missing) >= 2:
        raise BrokenExportError(
            f"The log has next to no rows on {' and '.join(str(to_date(day)) for day in missing)}, where "
            f"{usual_rows(volume, np.array(missing), day - 7).mean():,.0f} a day are usual."
        )


def check_volume(volume: DailyVolume, end: int, day: int) -> None:
    """Refuse a log that lacks most of its usual rows up to `day`. If it recovers within a week, that was a holiday."""
    shares = _MIN_SHARES_IN_HOLIDAYS if _has_recovered(volume, end, day) else _MIN_SHARES
    for n_days, share in shares.items():
        if finding := _shortfall(volume, day, n_days, share):
            raise BrokenExportError(finding)


def usual_rows(volume: DailyVolume, days: Ints, until: int) -> Floats:
    """Return the median rows of each day's weekday in the eight weeks up to `until`.

    In a log too short to have had that weekday, it is the median of all days up to `until`.
    """
    earlier = volume.rows[volume.days <= until]
    by_weekday = np.full(7, np.median(earlier) if len(earlier) else 0.0)
    for latest in range(until - 6, until + 1):
        same_weekday = np.arange(latest, volume.days[0] - 1, -7)[:WEEKS_COMPARED]
        if len(same_weekday):
            by_weekday[latest % 7] = np.median(volume.on(same_weekday))
    return by_weekday[days % 7]


def _has_recovered(volume: DailyVolume, end: int, day: int) -> bool:
    later = np.arange(day + 1, min(end, day + _RECOVERY_DAYS) + 1)
    return bool((volume.on(later) > usual_rows(volume, later, day) / 2).any())


def _shortfall(volume: DailyVolume, day: int, n_days: int, share: float) -> str | None:
    """Describe the `n_days` up to `day` if they have under `share` of their usual rows, and not by chance."""
    days = np.arange(day + 1 - n_days, day + 1)
    weeks_before = days - 7 * np.arange(1, WEEKS_COMPARED + 1)[:, None]
    earlier = volume.on(weeks_before[weeks_before[:, 0] >= volume.days[0]]).sum(axis=1)
    if not len(earlier):
        return None
    rows = volume.on(days).sum()
    usual = usual_rows(volume, days, day - n_days).sum()
    if rows >= share * usual or not is_significant_drop(rows, usual, earlier):
        return None
    if rows >= share * usual * _share_a_year_ago(volume, days):
        return None
    return (
        f"The log has {counted(rows, 'row')} for the {counted(n_days, 'day')} up to {to_date(day)}, where "
        f"{usual:,.0f} are usual."
    )


def _share_a_year_ago(volume: DailyVolume, days: Ints) -> float:
    """Return the share of their usual rows that these days had last year, if they clearly fell short, and else 1."""
    shares = [1.0]
    for lag in _DAYS_TO_LAST_YEAR:
        day_before = int(days[0]) - lag - 1
        if day_before - 7 >= volume.days[0]:
            rows = volume.on(days - lag).sum()
            usual = usual_rows(volume, days - lag, day_before).sum()
            if is_below_poisson_noise(rows, usual):
                shares.append(rows / usual)
    return min(shares)
