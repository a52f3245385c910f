"""What is measured of a day: drift against training, and metrics once its labels are known."""

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.daily_run.journal import DayMetrics, DayRecord
from propense.health import features
from propense.metrics.losses import logit
from propense.metrics.scorecard import DecisionThreshold, Scorecard

_MEASURES = "observed", "log_loss", "brier", "auc", "calibration_error"


def record_drift(record: DayRecord, reference: pl.DataFrame | None, today: pl.DataFrame, n_independent: int) -> None:
    """Write a day's largest PSI, and the columns that have drifted, into its record.

    Args:
        record: The day's record, which is changed in place.
        reference: A sample from the time of training. Without one, nothing is recorded.
        today: A sample of the day. The columns that both samples have are compared.
        n_independent: About how many independent rows a sample has, which tells drift from noise.
    """
    if reference is None:
        return
    reference_columns = {column.name: column.to_numpy() for column in reference if column.name in today}
    psis = features.feature_psis(reference_columns, {name: today[name].to_numpy() for name in reference_columns})
    record.psi = max(psis.values(), default=None)
    record.drifted = features.drifted_features(psis, n_independent)


def probability_metrics(y: Floats, probabilities: Floats, weights: Floats | None = None) -> DayMetrics:
    """Measure probabilities against their labels `y`, over every row and without intervals."""
    one_group = np.zeros(len(y), np.int64)
    with np.errstate(divide="ignore", invalid="ignore"):
        values = Scorecard(y, logit(probabilities), one_group, 0.5, DecisionThreshold(), weights).measure(np.ones(1))
    return {name: float(values[name]) if np.isfinite(values[name]) else None for name in _MEASURES}
