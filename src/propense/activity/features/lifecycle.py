"""Where each user stands against their own past: their status, and what they are worth in a usual horizon."""

from dataclasses import dataclass, replace

import numpy as np

from propense.activity.features.rhythm import history_of
from propense.activity.features.snapshots import PartitionSnapshots
from propense.activity.features.visits import SnapshotRows, Visits, totals_between
from propense.core.arrays import Floats, Ints

NEW, ACTIVE, SLIPPING, GONE = range(4)
STATUSES = ("new", "active", "slipping", "gone")
_LEAST_FALL = 0.2
"""Of the norm. A busy season lifts every probability, and would hide a regular who is overdue."""
_EVER = -(1 << 30)


@dataclass(frozen=True)
class Lifecycle:
    """One value a row."""

    status: Ints
    usual_value: Floats
    """Net amount, or else active days, over one horizon while the user was coming."""
    norm: Floats
    """The share of those days that were followed by a return within the horizon."""

    @classmethod
    def of(cls, partition: PartitionSnapshots, rows: SnapshotRows, typical_gap: float | None) -> "Lifecycle":
        """`typical_gap` is that of all users. It counts as one of the user's own, so that two visits make no rhythm."""
        horizon, returns = partition.snapshots.target_spec.horizon, partition.returns
        age, recency, visits = history_of(partition.visits, rows)
        lifetime, typical = age - recency, typical_gap or horizon
        gap = (lifetime + typical) / visits
        status = np.select(
            [
                recency > np.maximum(np.maximum(2 * gap, 2 * horizon), np.minimum(8 * gap, 2 * lifetime)),
                (age < max(horizon, typical)) & (recency <= max(2 * typical, 2)),
                (recency > np.maximum(1.5 * gap, 2)) | (visits == 1),
            ],
            [GONE, NEW, SLIPPING],
            ACTIVE,
        )
        vocabulary = partition.snapshots.feature_spec
        values = returns.amounts if vocabulary and vocabulary.has_amounts else np.ones(len(returns.days))
        span = np.maximum(lifetime + gap, horizon)
        usual_value = total_so_far(returns, values, rows).clip(0) * horizon / span
        return cls(
            status,
            usual_value,
            total_so_far(returns, _covered_days(returns, horizon), rows) / (lifetime + max(horizon, typical)),
        )

    def given(self, probability: Floats, rate: float) -> "Lifecycle":
        """Nobody is gone whose probability is above the `rate` of all users and a quarter of their own norm."""
        is_expected = (self.status == GONE) & (self.norm > 0) & (probability > np.maximum(self.norm / 4, rate))
        return replace(self, status=np.where(is_expected, SLIPPING, self.status))

    def at_risk(self, probability: Floats) -> Floats:
        """The usual value times the fall below the norm. Who is on time has not fallen, and who is gone is lost."""
        return np.where(
            self.status == SLIPPING,
            self.usual_value * np.maximum(self.norm - probability, _LEAST_FALL * self.norm),
            0.0,
        )


def total_so_far(visits: Visits, values: Floats, rows: SnapshotRows) -> Floats:
    """The sum of one value a visit, up to each row's day."""
    return totals_between(visits, values, rows, _EVER, 0)


def _covered_days(visits: Visits, horizon: int) -> Floats:
    """For each visit, how many days since the one before had it within their horizon."""
    covered = np.diff(visits.days, prepend=0).clip(0, horizon).astype(np.float64)
    covered[visits.starts[:-1][np.diff(visits.starts) > 0]] = 0
    return covered
