"""Guards that only a daily run can apply, since they compare the log with what an earlier run saw."""

import polars as pl

from propense.core.progress import counted
from propense.health.guards import BrokenExportError, check_volume
from propense.health.period import DailyVolume
from propense.io.values.days import to_date

RECENT_DAYS = 28
_MOST_FORTNIGHTS, _LEAST_KEPT, _MOST_GROWN = 52, 0.8, 1.8
_MOST_DELETED_SHARE, _MOST_DELETED = 0.02, 4
"""Accounts are erased and merged all the time, so this share or number of users or rows may go."""
_LEAST_KEPT_OF_A_DAY = 0.9
"""Filters for bots and duplicates may thin a day of impressions afterwards, but not below this share."""


def check_past(volume: DailyVolume, day: int, rows_then: int) -> None:
    """Refuse a log that has lost most of the recent rows that the run of `day` saw."""
    rows = volume.between(day + 1 - RECENT_DAYS, day)
    if 2 * rows < rows_then:
        raise BrokenExportError(
            f"The log has {counted(rows, 'row')} for the four weeks up to {to_date(day)}, and had {rows_then:,} at the "
            "previous run."
        )


def fortnights(volume: DailyVolume, first_day: int, day: int) -> list[int]:
    """Return the rows of each whole fortnight up to a week before `day`, the latest first."""
    return [volume.between(last - 13, last) for last in range(day - 7, first_day + 12, -14)[:_MOST_FORTNIGHTS]]


def check_history(now: list[int], then: list[int], day: int, may_drop: float) -> None:
    """Refuse `fortnights` that differ much from those that the run of `day` saw. So many of the oldest may go."""
    for back, (rows, before) in enumerate(zip(now, then, strict=False)):
        if not _LEAST_KEPT * before - 20 <= rows <= _MOST_GROWN * before + 20:
            raise BrokenExportError(
                f"The log has {counted(rows, 'row')} for the two weeks up to {to_date(day - 7 - 14 * back)}, and had "
                f"{before:,} at the previous run."
            )
    if (dropped := len(then) - len(now)) > may_drop:
        raise BrokenExportError(f"The log starts about {2 * dropped} weeks later than at the previous run.")


def check_trickle(volume: DailyVolume, end: int) -> None:
    """Refuse rows that go on thinly after the log's `end`. They pass for strays, but may be all that still arrives."""
    if len(after := volume.days[(volume.days > end) & (volume.days <= end + RECENT_DAYS)]) >= 3:
        check_volume(volume, end, int(after[-1]))


def check_day_kept(volume: DailyVolume, day: int, rows_then: int) -> None:
    """Refuse a table that has lost impressions of a day that was scored."""
    if (rows := volume.between(day, day)) < _LEAST_KEPT_OF_A_DAY * rows_then - _MOST_DELETED:
        raise BrokenExportError(
            f"The table has {counted(rows, 'row')} for {to_date(day)}, and had {rows_then:,} at the previous run."
        )


def check_users_kept(expected: pl.Series, present: pl.Series, day: int) -> None:
    """Refuse a log whose users, `present`, lack many of those `expected` from the scores of `day`."""
    lost = expected.filter(~expected.is_in(present.implode()))
    if is_loss(len(lost), len(expected)):
        raise BrokenExportError(
            f"The log lacks {len(lost):,} of the {counted(len(expected), 'user')} scored on {to_date(day)}, such as "
            f"{lost[0]!r}. It may be cut short, or its IDs may be written differently."
        )


def is_loss(lost: int, total: int) -> bool:
    """Tell whether more users or rows have gone than ordinary deletions explain."""
    return lost > max(_MOST_DELETED, _MOST_DELETED_SHARE * total)
