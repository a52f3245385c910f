"""Which scoring days and users train, validate and test."""

from collections.abc import Iterator
from dataclasses import dataclass

from propense.core.arrays import Bools, Floats, Ints

_HELD_OUT_SHARE = 0.1
"""Validation and test each take this share of the days, up to `_MAX_HELD_OUT_DAYS` or one horizon."""
_MAX_HELD_OUT_DAYS = 28


@dataclass(frozen=True)
class SplitPart:
    """A span of scoring days, and the users whose random number in [0, 1) lies from `low` up to `high`."""

    first_day: int
    last_day: int
    low: float = 0.0
    high: float = 1.0

    def covers(self, days: Ints) -> Bools:
        """Return which of `days` lie in the span."""
        return (days >= self.first_day) & (days <= self.last_day)

    def holds(self, days: Ints, uniforms: Floats) -> Bools:
        """Return which rows belong here, given each row's day and its user's random number."""
        return self.covers(days) & (uniforms >= self.low) & (uniforms < self.high)


@dataclass(frozen=True)
class Split:
    """The three parts. No label window of one period reaches past the first scoring day of the next."""

    train: SplitPart
    valid: SplitPart
    test: SplitPart

    @property
    def n_periods(self) -> int:
        """The number of periods: 3, 2 (the later one halved by user) or 1 (split by user alone)."""
        return len({self.train.first_day, self.valid.first_day, self.test.first_day})


def time_splits(first_day: int, last_day: int, horizon: int) -> Iterator[Split]:
    """Yield the splits that the labelled days allow, best first.

    Each period's last scoring day lies a `horizon` before the next period's first, so that its labels end there.
    """
    n_days = last_day + 1 - first_day
    held_out = min(max(round(_HELD_OUT_SHARE * n_days), 1), max(_MAX_HELD_OUT_DAYS, horizon))
    if held_out > 7:
        held_out -= held_out % 7  # Whole weeks, so that no weekday counts twice.
    lengths = dict.fromkeys([held_out, 2 * held_out, 1])

    # Three periods, if training keeps a horizon of scoring days.
    for length in lengths:
        test = SplitPart(last_day + 1 - length, last_day)
        valid = SplitPart(test.first_day - horizon + 1 - length, test.first_day - horizon)
        train = SplitPart(first_day, valid.first_day - horizon)
        if train.last_day + 1 - first_day >= horizon:
            yield Split(train=train, valid=valid, test=test)

    # Two periods, the later one halved by user, if training keeps half a horizon.
    for length in lengths:
        start = last_day + 1 - length
        train = SplitPart(first_day, start - horizon)
        if 2 * (train.last_day + 1 - first_day) >= horizon:
            valid = SplitPart(start, last_day, low=0, high=0.5)
            yield Split(train=train, valid=valid, test=SplitPart(start, last_day, low=0.5, high=1))

    yield Split(
        train=SplitPart(first_day, last_day, low=0, high=0.6),
        valid=SplitPart(first_day, last_day, low=0.6, high=0.8),
        test=SplitPart(first_day, last_day, low=0.8, high=1),
    )
