"""Checks of the rows a day: days that are missing, and sudden lasting changes."""

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.progress import counted
from propense.health.findings import OK, WARNING, Finding
from propense.health.period import HISTORY_DAYS, MAD_TO_SIGMA, MIN_BUSY_ROWS, DailyVolume, runs
from propense.io.values.days import to_date

_MIN_DAYS = 14
_LISTED = 5
_MIN_NOISE = 0.05
"""The least standard deviation of log volume that is assumed, however regular the log is."""

# A missing day has at most a fifth of its usual rows, and lies this many standard deviations below them.
_MISSING_FACTOR = 5
_MISSING_SIGMAS = 5
_NEW_LEVEL_FACTOR = 3
"""A low day is not missing if, on one side of it, its weekday never has this many times its rows."""

_MIN_LOG_STEP = 0.6
"""A break about doubles or halves the volume."""
_BREAK_SIGMAS = 2
_MIN_BREAK_WEEKDAYS = 4
"""Most weekdays must be busy enough to compare."""


def check_daily_volume(volume: DailyVolume, first_day: int, last_day: int) -> list[Finding]:
    """Check the days from `first_day` to `last_day` for missing ones, and for sudden lasting changes in volume.

    Each day is compared with the same weekday in the weeks around it, so a shop may be closed on Saturdays.
    """
    days = np.arange(max(first_day, last_day - HISTORY_DAYS), last_day + 1)
    if len(days) < _MIN_DAYS:
        return [
            Finding(check="days", level=OK, text="Missing days and breaks were not looked for: that needs two weeks.")
        ]
    weeks_before, this_week, weeks_after = np.hsplit(volume.around(days, first_day, last_day), [4, 5])
    rows = this_week[:, 0]
    usual = np.nanmedian(np.hstack([weeks_before, weeks_after]), axis=1)
    log_shortfall = np.log1p(usual) - np.log1p(rows)
    is_busy = usual >= MIN_BUSY_ROWS
    noise = 1.0
    if is_busy.any():
        noise = max(MAD_TO_SIGMA * float(np.median(np.abs(log_shortfall[is_busy]))), _MIN_NOISE)
    is_low = (rows <= usual / _MISSING_FACTOR) & (log_shortfall > _MISSING_SIGMAS * noise)
    is_new_level = _is_level_of(rows, weeks_before) | _is_level_of(rows, weeks_after)
    is_missing = is_busy & is_low & ~is_new_level
    is_missing[: np.argmin(is_missing)] = False  # A log may start slowly.
    return [_missing_days_finding(days, is_missing), _breaks_finding(days, np.where(is_missing, np.nan, rows), noise)]


def _is_level_of(rows: Floats, other_weeks: Floats) -> Bools:
    """Mark the days that have rows, and about as few as their weekday has in all `other_weeks`, ``(n_days, 4)``."""
    busiest = np.nan_to_num(other_weeks, nan=-1).max(axis=1)
    return (rows > 0) & (busiest >= 0) & (busiest < _NEW_LEVEL_FACTOR * rows)  # type: ignore[no-any-return]


def _missing_days_finding(days: Ints, is_missing: Bools) -> Finding:
    if not is_missing.any():
        return Finding(check="days", level=OK, text="No day is missing.")
    spans = []
    for first, end in runs(is_missing):
        span = str(to_date(days[first]))
        if end - first > 1:
            span += f" to {to_date(days[end - 1])}"
        spans.append(span)
    dates = ", ".join(spans[-_LISTED:])
    if len(spans) > _LISTED:
        dates += " and earlier ones"
    text = f"{counted(is_missing.sum(), 'day')} with next to no rows, where that weekday usually has many: {dates}."
    return Finding(
        check="days", level=WARNING, text=text, advice="Unless these were holidays, fill them in and train again."
    )


def _breaks_finding(days: Ints, rows: Floats, noise: float) -> Finding:
    """Report the breaks. Neighbouring days see the same one, so each run of them is dated by its largest step."""
    steps = np.zeros(len(days))
    for day in range(14, len(days) - 6):
        steps[day] = _lasting_step(rows, day, min_step=max(_MIN_LOG_STEP, _BREAK_SIGMAS * noise))
    breaks = [first + int(np.argmax(np.abs(steps[first:end]))) for first, end in runs(steps != 0)]
    if not breaks:
        return Finding(check="volume", level=OK, text="The rows a day have no sudden lasting change.")
    changes = []
    for day in breaks[-_LISTED:]:
        before = np.nanmean(rows[day - 7 : day])
        after = np.nanmean(rows[day : day + 7])
        changes.append(f"from {before:,.0f} to {after:,.0f} around {to_date(days[day])}")
    advice = "If tracking or the export changed then, train on one side of that day. If it is real, retrain more often."
    return Finding(check="volume", level=WARNING, text=f"The rows a day go {', and '.join(changes)}.", advice=advice)


def _lasting_step(rows: Floats, day: int, min_step: float) -> float:
    """Return the change in log volume from the week before the index `day` to the week after, or 0 if it is no break.

    At a break, the median weekday moves by over `min_step`. So do the next three weeks against the last two, and in
    the same direction.
    """
    before = rows[day - 7 : day]
    after = rows[day : day + 7]
    weekday_steps = (np.log1p(after) - np.log1p(before))[np.maximum(before, after) >= 2 * MIN_BUSY_ROWS]
    if len(weekday_steps) < _MIN_BREAK_WEEKDAYS:
        return 0.0
    step = np.median(weekday_steps)
    long_step = _log_mean(rows[day : day + 21]) - _log_mean(rows[day - 14 : day])
    if min(np.abs(step), np.abs(long_step)) > min_step and np.sign(long_step) == np.sign(step):
        return float(weekday_steps.mean())
    return 0.0


def _log_mean(rows: Floats) -> float:
    """Return ``log(1 + mean)``. An appended 0 keeps the mean defined where every day is missing."""
    return float(np.log1p(np.nanmean(np.append(rows, 0))))
