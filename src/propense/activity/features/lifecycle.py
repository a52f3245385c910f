"""Where each user stands, given their chance of a lapse: their status, and the value that is at risk."""

from dataclasses import dataclass

import numpy as np

from propense.activity.features.past import Past, total_of_last
from propense.activity.features.snapshots import PartitionSnapshots
from propense.activity.features.visits import SnapshotRows
from propense.core.arrays import Floats, Ints

NEW, ACTIVE, SLIPPING, GONE = range(4)
STATUSES = ("new", "active", "slipping", "gone")
_SLIPPING_FROM = 0.5
_GONE_FROM = 0.9
"""The chances of a lapse at which those statuses begin."""
_NEW_DAYS = 30
_USUAL_DAYS = 180


@dataclass(frozen=True)
class LapseSpec:
    """A lapse is no return in the `window` days after the scoring day."""

    window: int
    measure: str
    """What is at stake: ``amount``, or ``days`` with a return where returns have no amounts."""

    def __post_init__(self) -> None:
        if self.window < 1 or self.measure not in ("amount", "days"):
            raise ValueError("the lapse has no window or no measure")

    def usual_value(self, partition: PartitionSnapshots, rows: SnapshotRows) -> Floats:
        """Return each row's value in one window, at the pace of the last 180 days or two windows.

        A log that is shorter gives the pace of all its days.
        """
        assert partition.snapshots.feature_spec
        n_days = max(_USUAL_DAYS, 2 * self.window)
        days_of_log = (rows.days + 1 - partition.snapshots.feature_spec.first_day).clip(self.window, n_days)
        return total_of_last(partition, rows, self.measure, n_days) * self.window / days_of_log  # type: ignore[no-any-return]

    def statuses(self, lapse_probability: Floats, past: Past, typical_gap: float | None) -> Ints:
        """Return each row's status. Nobody is gone before they have been away for a window and a `typical_gap`."""
        is_gone = (lapse_probability >= _GONE_FROM) & (past.recency >= max(self.window, typical_gap or 0))
        is_new = past.age < min(self.window, _NEW_DAYS)
        return np.select([is_gone, is_new, lapse_probability >= _SLIPPING_FROM], [GONE, NEW, SLIPPING], ACTIVE)
