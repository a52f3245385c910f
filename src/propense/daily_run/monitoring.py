"""What is measured of a day: drift against training, and grades once its labels are known."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.daily_run.journal import DayRecord
from propense.health import features
from propense.metrics.evaluation import Metrics
from propense.metrics.losses import logit
from propense.metrics.scorecard import DecisionThreshold, Scorecard

_MEASURES = "observed", "log_loss", "brier", "auc", "calibration_error"
_JUDGED_DAYS, _FEWEST_JUDGED_DAYS = 7, 3
_SLIPPED, _OFF_LEVEL = 1.05, 0.2


def note_drift(record: DayRecord, reference: pl.DataFrame | None, today: pl.DataFrame, independent: int) -> None:
    """Each column of `today` against that of `reference`."""
    if reference is not None:
        before = {own.name: own.to_numpy() for own in reference if own.name in today}
        psis = features.drifts(before, {name: today[name].to_numpy() for name in before})
        record.psi, record.drifted = max(psis.values(), default=None), features.drifted(psis, independent)


def grades_of(y: Floats, p: Floats) -> dict[str, float | None]:
    """Over every row, with None for what is undefined."""
    with np.errstate(divide="ignore", invalid="ignore"):
        found = Scorecard(y, logit(p), np.zeros(len(y), np.int64), 0.5, DecisionThreshold()).measure(np.ones(1))
    return {name: float(found[name]) if np.isfinite(found[name]) else None for name in _MEASURES}


def has_slipped(records: Sequence[DayRecord], test: Metrics | None) -> bool:
    """Whether the latest graded days are off level, or worse than the test against knowing only their rates."""
    graded = [own.grades for own in records if 0 < (own.grades.get("observed") or 0) < 1][-_JUDGED_DAYS:]
    if len(graded) < _FEWEST_JUDGED_DAYS or not (test and 0 < test.observed.value < 1):
        return False
    losses, rates = np.array([(own["log_loss"], own["observed"]) for own in graded]).T
    then = test.log_loss.value / _entropy(np.array(test.observed.value))
    level = np.mean([own.predicted or 0 for own in records if own.grades in graded]) / rates.mean()
    return bool(losses.sum() / _entropy(rates).sum() > _SLIPPED * then or abs(level - 1) > _OFF_LEVEL)


def _entropy(rates: Floats) -> Floats:
    return -rates * np.log(rates) - (1 - rates) * np.log1p(-rates)
