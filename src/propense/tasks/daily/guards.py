"""Refuses a log that would turn a broken export into a wave of churn."""

import numpy as np

from propense.arrays import Floats, Ints
from propense.errors import InputError
from propense.events.period import Volume
from propense.io.days import to_date
from propense.progress import counted

RECENT_DAYS = 28
_MOST_FORTNIGHTS, _LEAST_KEPT, _MOST_GROWN = 52, 0.8, 1.8
_LEAST_SHARES = {1: 0.2, 3: 0.35, 7: 0.5}
"""Of the usual rows, for the last so many days. The fewer the days, the more they vary by chance."""
_LEAST_IN_HOLIDAYS = {7: 0.05}
_ADVICE = "Check the export. If this is real, run once with --force."


def rows_between(volume: Volume, first_day: int, last_day: int) -> int:
    """Both included."""
    return int(volume.rows[(volume.days >= first_day) & (volume.days <= last_day)].sum())


def check_end(volume: Volume, end: int, day: int, what: str) -> None:
    """The log, whose last row is on `end`, must reach `day`, unless the days between are usually empty."""
    if day > end and (day - end > 6 or _usual(volume, np.arange(end + 1, day + 1), end).any()):
        raise InputError(f"The log ends on {to_date(end)}, before {what}, {to_date(day)}. {_ADVICE}")


def check_past(volume: Volume, day: int, rows_then: int) -> None:
    """It must still have most of the recent rows that the run of `day` saw."""
    rows = rows_between(volume, day + 1 - RECENT_DAYS, day)
    if 2 * rows < rows_then:
        raise InputError(
            f"The log has {counted(rows, 'row')} for the four weeks up to {to_date(day)}, and had {rows_then:,} at the "
            f"previous run. {_ADVICE}"
        )


def fortnights(volume: Volume, first_day: int, day: int) -> list[int]:
    """The rows of each whole fortnight up to a week before `day`, the latest first."""
    return [rows_between(volume, last - 13, last) for last in range(day - 7, first_day + 12, -14)[:_MOST_FORTNIGHTS]]


def check_history(now: list[int], then: list[int], day: int, may_drop: float) -> None:
    """The `fortnights` that the run of `day` saw must not have changed much, though so many of the oldest may go."""
    for back, (rows, before) in enumerate(zip(now, then, strict=False)):
        if not _LEAST_KEPT * before - 20 <= rows <= _MOST_GROWN * before + 20:
            raise InputError(
                f"The log has {counted(rows, 'row')} for the two weeks up to {to_date(day - 7 - 14 * back)}, and had "
                f"{before:,} at the previous run. {_ADVICE}"
            )
    if (dropped := len(then) - len(now)) > may_drop:
        raise InputError(f"The log starts about {2 * dropped} weeks later than at the previous run. {_ADVICE}")


def check_volume(volume: Volume, day: int, end: int) -> None:
    """The days up to `day` must have most of their usual rows. If it recovers within a week, they were holidays."""
    later = np.arange(day + 1, min(end, day + 60) + 1)
    has_recovered = (volume.on(later) > _usual(volume, later, day) / 2).any()
    for span, share in (_LEAST_IN_HOLIDAYS if has_recovered else _LEAST_SHARES).items():
        days = np.arange(day + 1 - span, day + 1)
        rows, usual = volume.on(days).sum(), _usual(volume, days, day - span).sum()
        if rows < share * usual and usual - rows > 4 * np.sqrt(usual):
            raise InputError(
                f"The log has {counted(rows, 'row')} for the {counted(span, 'day')} up to {to_date(day)}, where "
                f"{usual:,.0f} are usual. {_ADVICE}"
            )


def check_trickle(volume: Volume, end: int) -> None:
    """Rows that go on thinly after the log's `end` were left out as strays, but may be all that still arrives."""
    if len(after := volume.days[(volume.days > end) & (volume.days <= end + RECENT_DAYS)]) >= 3:
        check_volume(volume, int(after[-1]), end)


def _usual(volume: Volume, days: Ints, until: int) -> Floats:
    """The median of each day's weekday in the eight weeks up to `until`, as far as the log has them."""
    like = (until - (until - days) % 7)[:, None] - 7 * np.arange(8)
    return np.array(
        [np.median(volume.on(own)) if len(own) else 0.0 for own in (row[row >= volume.days[0]] for row in like)]
    )
