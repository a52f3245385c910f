"""Which scoring days and users train, validate and test."""

from collections.abc import Iterator
from dataclasses import dataclass

from propense.core.arrays import Bools, Floats, Ints

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT_DAYS = 28


@dataclass(frozen=True)
class SplitPart:
    """A span of scoring days, and the users whose random lot lies from `low` up to `high`."""

    first_day: int
    last_day: int
    low: float = 0.0
    high: float = 1.0

    def covers(self, days: Ints) -> Bools:
        """Which of `days` lie in the span."""
        return (days >= self.first_day) & (days <= self.last_day)

    def holds(self, days: Ints, lots: Floats) -> Bools:
        """Which rows belong here."""
        return self.covers(days) & (lots >= self.low) & (lots < self.high)


@dataclass(frozen=True)
class Split:
    """No label window of one period reaches past the first scoring day of the next."""

    train: SplitPart
    valid: SplitPart
    test: SplitPart

    @property
    def periods(self) -> int:
        """3, 2 (the later one halved by user) or 1 (split by user alone)."""
        return len({self.train.first_day, self.valid.first_day, self.test.first_day})


def time_splits(first_day: int, last_day: int, horizon: int) -> Iterator[Split]:
    """The splits that the labelled days allow, best first."""
    held = min(max(round(_HELD_OUT_SHARE * (last_day + 1 - first_day)), 1), max(_MOST_HELD_OUT_DAYS, horizon))
    held -= held % 7 if held > 7 else 0  # Whole weeks, so that no weekday counts twice.
    lengths = dict.fromkeys([held, 2 * held, 1])
    for days in lengths:
        test = SplitPart(last_day + 1 - days, last_day)
        valid = SplitPart(test.first_day - horizon + 1 - days, test.first_day - horizon)
        if valid.first_day - horizon + 1 - first_day >= horizon:
            yield Split(SplitPart(first_day, valid.first_day - horizon), valid, test)
    for days in lengths:
        start = last_day + 1 - days
        if 2 * (start - horizon + 1 - first_day) >= horizon:
            yield Split(
                SplitPart(first_day, start - horizon),
                SplitPart(start, last_day, 0, 0.5),
                SplitPart(start, last_day, 0.5, 1),
            )
    yield Split(*(SplitPart(first_day, last_day, low, high) for low, high in ((0, 0.6), (0.6, 0.8), (0.8, 1))))
