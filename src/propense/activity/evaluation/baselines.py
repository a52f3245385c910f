"""The simple rules that a model has to beat."""

from dataclasses import dataclass

import numpy as np

from propense.activity.fitting.sampling import SnapshotSample
from propense.core.arrays import Floats
from propense.training.calibration import isotonic_knots

_NEVER = -20.0
"""The freshness of a user who has never done the target action, which is below that of any real recency."""
_TIE_BREAK = 1e-6
"""A slight slope, which ranks users by recency where the fitted rates are level."""


@dataclass(frozen=True)
class RecencyRule:
    """The past return rate of users who had been away as long: an isotonic fit, interpolated between its knots."""

    knots: tuple[float, ...]
    knot_log_odds: tuple[float, ...]

    def __post_init__(self) -> None:
        if not len(self.knots) == len(self.knot_log_odds) > 0:
            raise ValueError("the recency rule's knots do not fit together")

    @classmethod
    def fit(cls, sample: SnapshotSample) -> "RecencyRule":
        """Fit the rule to the same rows and weights as the model."""
        return cls(*isotonic_knots(sample.dataset.y, _freshness(sample), sample.dataset.weights))

    def log_odds(self, sample: SnapshotSample) -> Floats:
        """Return the rule's log-odds of a return for each row."""
        freshness = _freshness(sample)
        return np.interp(freshness, self.knots, self.knot_log_odds) + _TIE_BREAK * freshness


def _freshness(sample: SnapshotSample) -> Floats:
    """Return ``-log(1 + days since the last return)``, with which the rate of returns rises."""
    if "target_recency" in sample.features:
        return np.where(sample.feature("target_never") > 0, _NEVER, -sample.feature("target_recency"))
    return -sample.feature("recency")


def recent_pace(sample: SnapshotSample) -> Floats:
    """Return the baseline for a numeric target: each user goes on as in about the last month."""
    return np.expm1(sample.feature("value_pace_h30").clip(0))  # type: ignore[no-any-return]
