"""Checks of the rows a day: days that are missing, and sudden lasting changes."""

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.progress import counted
from propense.health.findings import OK, WARNING, Finding
from propense.health.period import DailyVolume, runs
from propense.io.values.days import to_date

_LONGEST_SPAN = 3650
_FEWEST_ROWS = 10
_SHOWN = 5


def missing_days_and_breaks(volume: DailyVolume, first_day: int, last_day: int) -> list[Finding]:
    """Each day is judged against its own weekday, so a shop may be closed on Saturdays."""
    days = np.arange(max(first_day, last_day - _LONGEST_SPAN), last_day + 1)
    if len(days) < 14:
        return [Finding("days", OK, "Missing days and breaks were not looked for: that needs two weeks.")]
    around = volume.around(days, first_day, last_day)
    rows, usual = around[:, 4], np.nanmedian(np.delete(around, 4, axis=1), axis=1)
    shortfall, is_busy = np.log1p(usual) - np.log1p(rows), usual >= _FEWEST_ROWS
    noise = max(1.48 * float(np.median(np.abs(shortfall[is_busy]))), 0.05) if is_busy.any() else 1.0
    is_missing = is_busy & (rows <= usual / 5) & (shortfall > 5 * noise) & ~_is_new_level(around)
    is_missing[: np.argmin(is_missing)] = False  # A log may start slowly.
    return [_missing(days, is_missing), _breaks(days, np.where(is_missing, np.nan, rows), noise)]


def _is_new_level(around: Floats) -> Bools:
    """Where a day has rows, and the same weekday has as few in all the weeks on one side of it."""
    rows = around[:, 4]
    sides = (np.nan_to_num(side, nan=-1).max(axis=1) for side in (around[:, :4], around[:, 5:]))
    return (rows > 0) & np.any([(most >= 0) & (most < 3 * rows) for most in sides], axis=0)  # type: ignore[no-any-return]


def _missing(days: Ints, is_missing: Bools) -> Finding:
    if not is_missing.any():
        return Finding("days", OK, "No day is missing.")
    spans = [
        f"{to_date(days[first])}{f' to {to_date(days[end - 1])}' * (end - first > 1)}"
        for first, end in runs(is_missing)
    ]
    return Finding(
        "days",
        WARNING,
        f"{counted(is_missing.sum(), 'day')} with next to no rows, where that weekday usually has many: "
        f"{', '.join(spans[-_SHOWN:])}{' and earlier ones' * (len(spans) > _SHOWN)}.",
        "Unless these were holidays, fill them in and train again.",
    )


def _breaks(days: Ints, rows: Floats, noise: float) -> Finding:
    """A break is a day from which most weekdays have twice or half the rows of the week before, and it lasts."""
    changes = np.zeros(len(days))
    for at in range(14, len(days) - 6):
        before, after = rows[at - 7 : at], rows[at : at + 7]
        steps = (np.log1p(after) - np.log1p(before))[(np.maximum(before, after) >= 2 * _FEWEST_ROWS)]
        lasting = np.log1p(np.nanmean(np.append(rows[at : at + 21], 0))) - np.log1p(
            np.nanmean(np.append(rows[at - 14 : at], 0))
        )
        if len(steps) >= 4 and min(np.abs(np.median(steps)), np.abs(lasting)) > max(0.6, 2 * noise):
            changes[at] = steps.mean() * (np.sign(lasting) == np.sign(np.median(steps)))
    found = [first + int(np.argmax(np.abs(changes[first:end]))) for first, end in runs(changes != 0)]
    if not found:
        return Finding("volume", OK, "The rows a day have no sudden lasting change.")
    named = [
        f"from {np.nanmean(rows[at - 7 : at]):,.0f} to {np.nanmean(rows[at : at + 7]):,.0f} around {to_date(days[at])}"
        for at in found[-_SHOWN:]
    ]
    advice = "If tracking or the export changed then, train on one side of that day. If it is real, retrain more often."
    return Finding("volume", WARNING, f"The rows a day go {', and '.join(named)}.", advice)
