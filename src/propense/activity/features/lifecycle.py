"""Where each user stands against their past: their status, and the value that is at risk."""

from typing import NamedTuple

import numpy as np

from propense.activity.features.snapshots import PartitionSnapshots
from propense.activity.features.visits import SnapshotRows, Visits, age_recency_count, totals_so_far
from propense.core.arrays import Floats, Ints

NEW, ACTIVE, SLIPPING, GONE = range(4)
STATUSES = ("new", "active", "slipping", "gone")
_MIN_FALL = 0.2
"""As a share of the usual rate. A busy season lifts every probability, and would hide a regular who is overdue."""


class Risk(NamedTuple):
    """Each row's final status and value at risk, as scores and reports show them."""

    status: Ints
    at_risk: Floats


class Lifecycle(NamedTuple):
    """What a user's visits alone say, with one value a row. `risk` combines that with a model's probability."""

    status_by_gaps: Ints
    usual_value: Floats
    """The net amount, or else the number of active days, over one horizon while the user was coming."""
    usual_rate: Floats
    """The share of those days that were followed by a return within the horizon."""

    @classmethod
    def of(cls, partition: PartitionSnapshots, rows: SnapshotRows, typical_gap: float | None) -> "Lifecycle":
        """Compare each row's silence with its user's mean gap.

        `typical_gap` is that of all users. It counts as one more gap of each, so that two visits make no rhythm.
        """
        horizon = partition.snapshots.target_spec.horizon
        typical = typical_gap or horizon
        age, recency, n_visits = age_recency_count(partition.visits, rows)
        lifetime = age - recency
        mean_gap = (lifetime + typical) / n_visits

        # A long record of visits earns more patience: up to eight gaps in place of two.
        patience = np.maximum(np.maximum(2 * mean_gap, 2 * horizon), np.minimum(8 * mean_gap, 2 * lifetime))
        is_gone = recency > patience
        is_new = (age < max(horizon, typical)) & (recency <= max(2 * typical, 2))
        is_slipping = (recency > np.maximum(1.5 * mean_gap, 2)) | (n_visits == 1)

        returns = partition.returns
        feature_spec = partition.snapshots.feature_spec
        values = returns.amounts if feature_spec and feature_spec.has_amounts else np.ones(len(returns.days))
        total_value = totals_so_far(returns, values, rows).clip(0)
        covered_days = totals_so_far(returns, _covered_days(returns, horizon), rows)
        return cls(
            status_by_gaps=np.select([is_gone, is_new, is_slipping], [GONE, NEW, SLIPPING], ACTIVE),
            usual_value=total_value * horizon / np.maximum(lifetime + mean_gap, horizon),
            usual_rate=covered_days / (lifetime + max(horizon, typical)),
        )

    def risk(self, probability: Floats, overall_rate: float) -> Risk:
        """Settle each status by the `probability` of a return, and give the value at risk.

        Nobody is gone whose probability is above both the `overall_rate` and a quarter of their usual rate. Only the
        slipping have anything at risk, since those on time have not fallen and those who are gone are lost::

            at_risk = usual_value * max(usual_rate - probability, 0.2 usual_rate)
        """
        is_expected = (self.usual_rate > 0) & (probability > np.maximum(self.usual_rate / 4, overall_rate))
        status = np.where((self.status_by_gaps == GONE) & is_expected, SLIPPING, self.status_by_gaps)
        fall = np.maximum(self.usual_rate - probability, _MIN_FALL * self.usual_rate)
        return Risk(status=status, at_risk=np.where(status == SLIPPING, self.usual_value * fall, 0.0))


def _covered_days(visits: Visits, horizon: int) -> Floats:
    """Return, for each visit, how many days since the one before had it in their label window."""
    covered = np.diff(visits.days, prepend=0).clip(0, horizon).astype(np.float64)
    covered[visits.firsts] = 0
    return covered
