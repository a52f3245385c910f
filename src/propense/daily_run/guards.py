"""Guards that only a daily run can apply, since they compare the data with what an earlier run saw."""

import math

from propense.core.progress import counted
from propense.daily_run.journal import Baseline, day_number
from propense.health.guards import BrokenExportError, check_volume
from propense.health.period import DailyVolume
from propense.io.values.days import to_date

RECENT_DAYS = 28
_FORTNIGHT = 14
_SETTLING_DAYS = 7
"""The latest days belong to no fortnight, since late rows may still change them."""
_MAX_FORTNIGHTS = 52
"""The journal remembers two years."""
_MIN_FORTNIGHT_RATIO = 0.8
_MAX_FORTNIGHT_RATIO = 1.8
"""A past fortnight that has lost a fifth of its rows, or has nearly doubled, has been exported wrongly."""
_FORTNIGHT_SLACK_ROWS = 20
"""In a small log, a few rows would otherwise be enough to pass those ratios."""
_ROLLING_FORTNIGHTS = 3
"""An export may roll by the month, so its start may move on this much further than its end has."""
_MAX_DELETED_SHARE = 0.02
MAX_DELETED = 4
"""Accounts are erased and merged all the time, so this share or number of users or rows may go."""
_MIN_TRICKLE_DAYS = 3
"""Rows on fewer days after the data's end are taken for strays."""


def recent_rows(volume: DailyVolume, day: int) -> int:
    """Count the rows of the four weeks up to `day`."""
    return volume.between(day + 1 - RECENT_DAYS, day)


def rows_by_fortnight(volume: DailyVolume, first_day: int, day: int) -> list[int]:
    """Count the rows of each whole fortnight from `first_day` to a week before `day`, the latest first."""
    last_days = range(day - _SETTLING_DAYS, first_day + _FORTNIGHT - 2, -_FORTNIGHT)[:_MAX_FORTNIGHTS]
    return [volume.between(last_day + 1 - _FORTNIGHT, last_day) for last_day in last_days]


def check_recent_rows(volume: DailyVolume, baseline: Baseline) -> None:
    """Refuse data that has lost over half of the recent rows that an earlier run saw."""
    rows = recent_rows(volume, day_number(baseline.day))
    if 2 * rows < baseline.recent_rows:
        raise BrokenExportError(
            f"The log has {counted(rows, 'row')} for the four weeks up to {baseline.day}, and had "
            f"{baseline.recent_rows:,} at the previous run."
        )


def check_fortnights(volume: DailyVolume, first_day: int, baseline: Baseline, day: int, *, needs_start: bool) -> None:
    """Refuse data for `day` whose past fortnights differ much from those that an earlier run saw.

    With `needs_start`, also refuse data whose `first_day` has moved on further than a rolling export's would.
    """
    baseline_day = day_number(baseline.day)
    fortnight_rows = rows_by_fortnight(volume, first_day, baseline_day)
    for index, (rows, rows_before) in enumerate(zip(fortnight_rows, baseline.fortnight_rows, strict=False)):
        fewest = _MIN_FORTNIGHT_RATIO * rows_before - _FORTNIGHT_SLACK_ROWS
        most = _MAX_FORTNIGHT_RATIO * rows_before + _FORTNIGHT_SLACK_ROWS
        if not fewest <= rows <= most:
            last_day = baseline_day - _SETTLING_DAYS - _FORTNIGHT * index
            raise BrokenExportError(
                f"The log has {counted(rows, 'row')} for the two weeks up to {to_date(last_day)}, and had "
                f"{rows_before:,} at the previous run."
            )
    max_dropped = _ROLLING_FORTNIGHTS + max(day - baseline_day, 0) // _FORTNIGHT if needs_start else math.inf
    dropped = len(baseline.fortnight_rows) - len(fortnight_rows)
    if dropped > max_dropped:
        raise BrokenExportError(f"The log starts about {2 * dropped} weeks later than at the previous run.")


def check_trickle(volume: DailyVolume, end: int) -> None:
    """Refuse rows that go on thinly after the log's `end`. They pass for strays, but may be all that still arrives."""
    later_days = volume.days[(volume.days > end) & (volume.days <= end + RECENT_DAYS)]
    if len(later_days) >= _MIN_TRICKLE_DAYS:
        check_volume(volume, end, int(later_days[-1]))


def is_loss(lost: int, total: int) -> bool:
    """Tell whether more users or rows have gone than ordinary deletions explain."""
    return lost > max(MAX_DELETED, _MAX_DELETED_SHARE * total)
