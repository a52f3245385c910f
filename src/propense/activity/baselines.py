"""The rule that a model has to beat: the past return rate of users who have been away as long."""

from dataclasses import dataclass

import numpy as np

from propense.activity.sampling import SnapshotSample
from propense.core.arrays import Floats
from propense.training.calibration import rising_rates


@dataclass(frozen=True)
class RecencyRule:
    """Log-odds that fall with the days since the user was last back, joined between knots."""

    knots: tuple[float, ...]
    knot_log_odds: tuple[float, ...]

    def __post_init__(self) -> None:
        if not len(self.knots) == len(self.knot_log_odds) > 0:
            raise ValueError("the recency rule's knots do not fit together")

    @classmethod
    def fit(cls, drawn: SnapshotSample) -> "RecencyRule":
        """From the same rows and weights as the model."""
        return cls(*rising_rates(drawn.dataset.y, _freshness(drawn), drawn.dataset.weights))

    def log_odds(self, drawn: SnapshotSample) -> Floats:
        """The slight slope ranks users by recency where the rates are level."""
        freshness = _freshness(drawn)
        return np.interp(freshness, self.knots, self.knot_log_odds) + 1e-6 * freshness


def _freshness(drawn: SnapshotSample) -> Floats:
    if "target_recency" in drawn.features:
        return np.where(drawn.feature("target_never") > 0, -20.0, -drawn.feature("target_recency"))
    return -drawn.feature("recency")


def own_pace(drawn: SnapshotSample) -> Floats:
    """The rule for a numeric target: each user goes on as in about the last month."""
    return np.expm1(drawn.feature("value_pace_h30").clip(0))  # type: ignore[no-any-return]
