"""A summary of each user's returns and value so far, in natural units. The models of long windows start from it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from propense.activity.features.snapshots import PartitionSnapshots
from propense.activity.features.visits import BEFORE_ANY_DAY, SnapshotRows, age_recency_count, totals_between
from propense.core.arrays import Floats, Ints

RECENT_DAYS = 90
LATEST_DAYS = 14


class Past(NamedTuple):
    """One value a row. A total is of one measure, such as the amount, and is never below 0."""

    age: Floats
    """The days since the first visit."""
    recency: Floats
    """The days since the last return, or the age if there has been none."""
    n_returns: Floats
    n_repeats: Floats
    """The number of returns after the day of the first visit."""
    n_recent: Floats
    """The number of returns in the last `RECENT_DAYS`."""
    total: Floats
    recent_total: Floats
    latest_total: Floats
    """The total of the last `LATEST_DAYS`."""

    @classmethod
    def of(cls, partition: PartitionSnapshots, rows: SnapshotRows, measure: str) -> "Past":
        """Sum up the days up to and including each row's."""
        age, recency, n_returns = return_age, _, _ = age_recency_count(partition.returns, rows)
        if partition.returns is not partition.visits:
            age = age_recency_count(partition.visits, rows)[0]
        has_returned = n_returns > 0
        return cls(
            age=age,
            recency=np.where(has_returned, recency, age),
            n_returns=n_returns,
            n_repeats=n_returns - (has_returned & (return_age == age)),
            n_recent=total_of_last(partition, rows, "days", RECENT_DAYS),
            total=total_of_last(partition, rows, measure, -BEFORE_ANY_DAY),
            recent_total=total_of_last(partition, rows, measure, RECENT_DAYS),
            latest_total=total_of_last(partition, rows, measure, LATEST_DAYS),
        )

    @classmethod
    def concatenate(cls, pasts: Sequence["Past"]) -> "Past":
        """Return the rows of all `pasts`, in order."""
        return cls._make(map(np.concatenate, zip(*pasts, strict=True)))

    def take(self, rows: Ints) -> "Past":
        """Return the given rows."""
        return Past._make(column[rows] for column in self)


def total_of_last(partition: PartitionSnapshots, rows: SnapshotRows, measure: str, n_days: int) -> Floats:
    """Return the total of a measure over the `n_days` that end with each row's day, or 0 if it is negative."""
    totals = [totals_between(days, values, rows, -n_days, 0) for days, values in partition.series(measure)]
    return np.sum(totals, axis=0).clip(0)  # type: ignore[no-any-return]
