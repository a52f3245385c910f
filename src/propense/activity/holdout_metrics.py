"""A forecaster's grades on labelled snapshots, beside the simple rules'."""

from dataclasses import replace
from typing import NamedTuple

from propense.activity.baselines import RecencyRule, own_pace
from propense.activity.forecaster import Forecaster
from propense.activity.sampling import SnapshotSample
from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.metrics.evaluation import Metrics, RegressionMetrics, evaluate_probabilities, evaluate_values
from propense.metrics.separation import stratified_rank_z


class HoldoutResult(NamedTuple):
    """The log-odds, their grades, and those of a numeric target."""

    z: Floats
    grades: Metrics
    totals: RegressionMetrics | None


def evaluate_forecaster(
    forecaster: Forecaster, rule: RecencyRule, rate: float, drawn: SnapshotSample, seed: int, executor: Executor
) -> HoldoutResult:
    """`rate` is the return rate of training."""
    z = forecaster.log_odds(drawn.dataset.x, executor)
    grades = evaluate_probabilities(drawn.outcomes(rate), z, rule.log_odds(drawn), seed, executor)
    # Over many days, a model that only follows the season has a ROC-AUC above 0.5.
    grades = replace(grades, same_day_z=stratified_rank_z(drawn.dataset.y, z, drawn.days, drawn.users))
    if not forecaster.conditional_mean:
        return HoldoutResult(z, grades, None)
    expected = forecaster.expected(drawn.dataset.x, z, executor)
    return HoldoutResult(
        z, grades, evaluate_values(drawn.totals, drawn.users, expected, own_pace(drawn), seed, executor)
    )
