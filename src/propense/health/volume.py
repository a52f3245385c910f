"""Checks of the rows a day: days that are missing, and sudden lasting changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.progress import counted, note
from propense.health.findings import OK, WARNING, Finding
from propense.health.period import (
    HISTORY_DAYS,
    MAD_TO_SIGMA,
    MIN_BUSY_ROWS,
    DailyVolume,
    find_outages,
    find_peaks,
    runs,
)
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
_DAYS_AROUND_OUTAGE = 7
"""Trade winds down before a closure and picks up after it, so these days on either side show no level."""
_LEVEL_DAYS = 14
"""The level on one side of an outage is the mean of so many days."""

# An outage shows in a day's scores while it has this share of the weight in a feature of this half-life.
_MIN_OUTAGE_WEIGHT = 0.05
_HALF_LIFE_DAYS = 30


class _Break(NamedTuple):
    """A lasting change in the rows a day."""

    day: int
    before: float
    after: float


def note_outages(volume: DailyVolume, first_day: int, last_day: int, first_scoring_day: int) -> None:
    """Name the outages that affect the scores or labels of the days from `first_scoring_day` to `last_day`.

    This is for commands that show no health check. The longer an outage, the longer it is remembered.
    """

    def weight(outage: range) -> float:
        days_since = max(first_scoring_day - outage[-1], 0)
        return float(0.5 ** (days_since / _HALF_LIFE_DAYS) * (1 - 0.5 ** (len(outage) / _HALF_LIFE_DAYS)))

    outages = [outage for outage in find_outages(volume, first_day, last_day) if weight(outage) >= _MIN_OUTAGE_WEIGHT]
    if outages:
        note(f"There are next to no events from {_list_spans(outages)}. If they are missing, users look less active.")


def check_daily_volume(volume: DailyVolume, first_day: int, last_day: int, n_discounted: int = 0) -> list[Finding]:
    """Check the days from `first_day` to `last_day` for missing ones, and for sudden lasting changes in volume.

    Each day is compared with the same weekday in the weeks around it, so a shop may be closed on Saturdays.
    `n_discounted` is the number of scoring days that hardly count in training, since an outage or a peak follows them.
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
    outages = find_outages(volume, first_day, last_day)
    is_missing |= is_busy & np.isin(days, [day for outage in outages for day in outage])
    # A stretch of missing days runs on over the weekdays that are always quiet.
    stretches = [days[first:end][is_missing[first:end]] for first, end in runs(is_missing | ~is_busy)]
    missing = [range(stretch[0], stretch[-1] + 1) for stretch in stretches if len(stretch)]
    peaks = find_peaks(volume, first_day, last_day) if n_discounted else []
    return [
        _days_finding(missing, outages, peaks, n_discounted),
        _breaks_finding(_find_breaks(days, np.where(is_missing, np.nan, rows), outages, noise)),
    ]


def _is_level_of(rows: Floats, other_weeks: Floats) -> Bools:
    """Mark the days that have rows, and about as few as their weekday has in all `other_weeks`, ``(n_days, 4)``."""
    busiest = np.nan_to_num(other_weeks, nan=-1).max(axis=1)
    return (rows > 0) & (busiest >= 0) & (busiest < _NEW_LEVEL_FACTOR * rows)  # type: ignore[no-any-return]


def _days_finding(missing: list[range], outages: list[range], peaks: list[range], n_discounted: int) -> Finding:
    """Report the days with too few rows or too many, and what training makes of them."""
    sentences = []
    advice = []
    if missing:
        n_days = counted(sum(map(len, missing)), "day")
        sentences.append(f"{n_days} with next to no rows, where many are usual: {_list_spans(missing)}.")
        advice.append("Unless these were holidays, fill them in and train again.")
    if peaks:
        sentences.append(f"The rows a day have a sudden peak: {_list_spans(peaks)}.")
        advice.append("If a peak comes from bots or from rows exported twice, remove them and train again.")
    if not sentences:
        return Finding(check="days", level=OK, text="No day is missing.")
    if n_discounted:
        causes = [cause for cause, spans in (("a gap of several days", outages), ("a peak", peaks)) if spans]
        sentences.append(
            f"Training gives hardly any weight to the {counted(n_discounted, 'scoring day')} whose horizon meets "
            f"{' or '.join(causes)}."
        )
    return Finding(check="days", level=WARNING, text=" ".join(sentences), advice=" ".join(advice))


def _list_spans(spans: Sequence[range]) -> str:
    """List stretches of days in their order. Of many, the longest are chosen, and then the latest."""
    longest = sorted(spans, key=lambda span: (len(span), span.start))[-_LISTED:]
    dates = ", ".join(
        f"{to_date(span[0])} to {to_date(span[-1])}" if len(span) > 1 else str(to_date(span[0]))
        for span in sorted(longest, key=lambda span: span.start)
    )
    n_other_days = sum(map(len, spans)) - sum(map(len, longest))
    return f"{dates} and {counted(n_other_days, 'other day')}" if n_other_days else dates


def _breaks_finding(breaks: list[_Break]) -> Finding:
    if not breaks:
        return Finding(check="volume", level=OK, text="The rows a day have no sudden lasting change.")
    changes = [f"from {before:,.0f} to {after:,.0f} around {to_date(day)}" for day, before, after in breaks[-_LISTED:]]
    advice = "If tracking or the export changed then, train on one side of that day. If it is real, retrain more often."
    return Finding(check="volume", level=WARNING, text=f"The rows a day go {', and '.join(changes)}.", advice=advice)


def _find_breaks(days: Ints, rows: Floats, outages: list[range], noise: float) -> list[_Break]:
    """Return the breaks in order. `rows` is NaN on the missing days."""
    min_step = max(_MIN_LOG_STEP, _BREAK_SIGMAS * noise)
    is_disturbed = np.zeros(len(days), bool)
    for outage in outages:
        is_disturbed |= (days >= outage.start - _DAYS_AROUND_OUTAGE) & (days < outage.stop + _DAYS_AROUND_OUTAGE)
    rows = np.where(is_disturbed, np.nan, rows)

    steps = np.zeros(len(days))
    for day in range(14, len(days) - 6):
        steps[day] = _lasting_step(rows, day, min_step)
    breaks = []
    # Neighbouring days see the same break, so each run of them is dated by its largest step.
    for first, end in runs(steps != 0):
        day = first + int(np.argmax(np.abs(steps[first:end])))
        before = float(np.nanmean(rows[day - 7 : day]))
        breaks.append(_Break(day=int(days[day]), before=before, after=float(np.nanmean(rows[day : day + 7]))))
    for first, end in runs(is_disturbed):
        is_reported = steps[max(first - _LEVEL_DAYS, 0) : end + _LEVEL_DAYS].any()
        if not is_reported and (levels := _levels_across(rows[:first], rows[end:], min_step)):
            breaks.append(_Break(day=int(days[first]) + _DAYS_AROUND_OUTAGE, before=levels[0], after=levels[1]))
    return sorted(breaks)


def _levels_across(earlier: Floats, later: Floats, min_step: float) -> tuple[float, float] | None:
    """Return the rows a day just before an outage and just after it, if the change between them is a break.

    Closures tend to end a season. So the change is no break if either level is ever met on the other side.
    """
    sides = [rows[~np.isnan(rows)] for rows in (earlier, later)]
    if min(map(len, sides)) < _LEVEL_DAYS:
        return None
    before, after = (np.convolve(rows, np.ones(_LEVEL_DAYS), "valid") / _LEVEL_DAYS for rows in sides)
    log_steps = np.r_[np.log1p(after) - np.log1p(before[-1]), np.log1p(after[0]) - np.log1p(before)]
    if np.abs(log_steps).min() <= min_step or max(before[-1], after[0]) < 2 * MIN_BUSY_ROWS:
        return None
    return float(before[-1]), float(after[0])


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
