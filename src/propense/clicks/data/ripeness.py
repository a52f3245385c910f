"""Finds the unripe end of a log: its latest hours, some of whose clicks had not come in when it was exported."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.clicks.schema import HourlyCounts
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.io.values.days import NO_TIME

_MAX_UNRIPE_HOURS = 72
"""A rate that has been low for longer has changed for good. A longer delay must be stated."""
_COMPARED_HOURS = 28 * 24
_MIN_EARLIER_WINDOWS = 3
"""The latest hours are compared with the same hours of at least so many earlier days."""
_MIN_STANDARD_ERRORS = 4.5
"""This is high since windows of every length are tried, and a log's swings are known from only a few days."""
_MIN_SWING = 0.04
"""A log's click rate is taken to swing by at least this share from day to day."""
_MAX_SHARE_OF_LOWEST = 0.85
"""An unripe end has at most this share of the lowest earlier day's rate, so a weekend like the last one is not."""
_RIPE_SHARE = 0.85
"""The unripe end reaches back as far as the clicks stay below this share of those expected."""
_PRIOR_CLICKS = 20
"""The rate of an hour of the day is shrunk towards the overall rate, as if by so many clicks."""
_MIN_RIPE_SHARE = 0.2
"""A later table that is low nearly from its start shows a new level, and no unripe end."""
_STRAY_SHARE = 0.001
"""Rows that lie over a day after all the others, and are no more than this share, are not the log's end."""

_COLUMNS = {"hour": pl.Int64, "impressions": pl.Float64, "clicks": pl.Float64, "last_minute": pl.Int64}


class UnripeEndError(Exception):
    """The rows from the minute `ripe_until` on lack clicks, so the work must start anew without them."""

    def __init__(self, ripe_until: int) -> None:
        super().__init__()
        self.ripe_until = ripe_until


class HourTally(NamedTuple):
    """The impressions and the clicks of each hour that has any."""

    frame: pl.DataFrame = pl.DataFrame(schema=_COLUMNS)

    @classmethod
    def of(cls, minutes: Ints, clicks: Floats, misses: Floats) -> "HourTally":
        """Count some rows. Those without a time are passed over."""
        if (minutes == NO_TIME).all():
            return cls()
        rows = pl.DataFrame([minutes // 60, clicks + misses, clicks, minutes], _COLUMNS, orient="col")
        return cls.merged([cls(rows.filter(pl.col("last_minute") != NO_TIME))])

    @classmethod
    def merged(cls, tallies: Sequence["HourTally"]) -> "HourTally":
        """Add up several tallies."""
        frame = pl.concat([tally.frame for tally in tallies])
        if frame.is_empty():
            return cls()
        return cls(frame.group_by("hour").agg(pl.sum("impressions", "clicks"), pl.max("last_minute")).sort("hour"))

    @property
    def last_minute(self) -> int:
        """The time of the log's last row, but for strays."""
        hours, impressions = self.frame["hour"].to_numpy(), self.frame["impressions"].to_numpy()
        is_late = impressions.cumsum() >= (1 - _STRAY_SHARE) * impressions.sum()
        is_before_gap = np.append(np.diff(hours) > 24, True)
        return int(self.frame["last_minute"][int(np.argmax(is_late & is_before_gap))])

    def recent(self, earlier: HourlyCounts) -> HourlyCounts:
        """Return the last weeks' counts. The `earlier` ones, which a model remembers, fill in before the first hour."""
        if self.frame.is_empty():
            return earlier
        last_hour = self.last_minute // 60
        counts = self.frame.drop("last_minute")
        remembered = pl.DataFrame([earlier.hours, earlier.impressions, earlier.clicks], counts.schema, orient="col")
        counts = pl.concat([remembered.filter(pl.col("hour") < counts["hour"][0]), counts])
        counts = counts.filter(pl.col("hour").is_between(last_hour - _COMPARED_HOURS + 1, last_hour))
        # Rounding hides the order in which threads have added the weights up.
        return HourlyCounts(
            hours=tuple(counts["hour"]),
            impressions=tuple(counts["impressions"].round(2)),
            clicks=tuple(counts["clicks"].round(2)),
        )


def checked_label_delay(hours: float | None) -> float | None:
    """Return the value of ``--label-delay``, or raise an `InputError` if it is no number of hours."""
    if hours is None:
        return None
    if not 0 <= hours < np.inf:
        raise InputError(f"--label-delay takes a number of hours from 0 on, not {hours}.")
    return float(hours)


def find_ripe_until(tally: HourTally, label_delay: float | None, earlier: HourlyCounts) -> int | None:
    """Return the first minute of a table's unripe end, or None if it has none.

    Args:
        tally: The table's hours.
        label_delay: The hours that the user says a click may take to come in. If None, the rates decide.
        earlier: The hours before the table, if a model remembers them.
    """
    if label_delay == 0 or tally.frame.is_empty():
        return None
    if label_delay:
        return max(tally.last_minute + 1 - round(60 * label_delay), int(tally.frame["hour"][0]) * 60)
    counts = tally.recent(earlier)
    ages = counts.hours[-1] - np.array(counts.hours)
    impressions = np.zeros(_COMPARED_HOURS)
    clicks = np.zeros(_COMPARED_HOURS)
    impressions[ages] = counts.impressions
    clicks[ages] = counts.clicks
    n_unripe = _count_unripe_hours(impressions, clicks)
    first_unripe = counts.hours[-1] + 1 - n_unripe
    ripe = tally.frame.filter(pl.col("hour") < first_unripe)
    if not n_unripe or ripe["impressions"].sum() < _MIN_RIPE_SHARE * float(tally.frame["impressions"].sum()):
        return None
    return 60 * first_unripe


def describe_unripe(ripe_until: int, label_delay: float | None) -> str:
    """Return the words, to follow "rows", for those from the minute `ripe_until` on."""
    start = f"from {datetime(1970, 1, 1) + timedelta(minutes=ripe_until):%Y-%m-%d %H:%M} on"
    if label_delay:
        return f"{start}, whose positive labels may be still to come (--label-delay {label_delay:g})"
    return (
        f"{start}, which have far fewer positive labels than the same hours of earlier days, as if some were still to "
        "come (--label-delay 0 keeps them)"
    )


def _count_unripe_hours(impressions: Floats, clicks: Floats) -> int:
    """Return how many of the latest hours are unripe. The counts are of every hour, with the latest first."""
    scores = [_shortfall_score(impressions, clicks, n_hours) for n_hours in range(1, _MAX_UNRIPE_HOURS + 1)]
    if max(scores) < _MIN_STANDARD_ERRORS:
        return 0
    # The clearest window may hold only the worst of a gradual fall, so its start is found by a cumulative sum.
    expected = _expected_clicks(impressions, clicks, int(np.argmax(scores)) + 1)
    return int(np.argmax(np.cumsum(_RIPE_SHARE * expected - clicks)[:_MAX_UNRIPE_HOURS])) + 1


def _expected_clicks(impressions: Floats, clicks: Floats, n_hours: int) -> Floats:
    """Return each hour's clicks at the rate that its hour of the day had before the latest `n_hours`."""
    hour_of_day = np.arange(len(clicks)) % 24
    shown = np.bincount(hour_of_day[n_hours:], impressions[n_hours:])
    clicked = np.bincount(hour_of_day[n_hours:], clicks[n_hours:])
    if not clicked.any():
        return np.zeros(len(clicks))
    rates = (clicked + _PRIOR_CLICKS) / (shown + _PRIOR_CLICKS * shown.sum() / clicked.sum())
    expected: Floats = impressions * rates[hour_of_day]
    return expected


def _shortfall_score(impressions: Floats, clicks: Floats, n_hours: int) -> float:
    """Return the standard errors, of noise and the log's swings together, by which the latest `n_hours` lack clicks."""
    by_hour = _expected_clicks(impressions, clicks, n_hours)
    starts = np.array([0, *range(24 * -(-n_hours // 24), len(clicks) - n_hours + 1, 24)])
    windows = starts[:, None] + np.arange(n_hours)
    expected, observed = by_hour[windows].sum(axis=1), clicks[windows].sum(axis=1)
    # A window with a small part of the usual rows, as at the log's start, says little.
    is_earlier = (starts > 0) & (expected > expected[expected > 0].sum() / max(np.count_nonzero(expected), 1) / 4)
    if not expected[0] or is_earlier.sum() < _MIN_EARLIER_WINDOWS:
        return 0.0
    ratios = observed[is_earlier] / expected[is_earlier]
    noise = 1 / expected[is_earlier]
    if observed[0] / expected[0] > _MAX_SHARE_OF_LOWEST * np.min(ratios + np.sqrt(noise)):
        return 0.0
    swing_variance = max(ratios.var(ddof=1) - noise.mean(), _MIN_SWING**2)
    variance = 1 / expected[0] + swing_variance + (swing_variance + noise.mean()) / len(ratios)
    # On the scale of square roots, a count's variance does not depend on its mean.
    return float(2 * (1 - np.sqrt((observed[0] + 3 / 8) / expected[0])) / np.sqrt(variance))
