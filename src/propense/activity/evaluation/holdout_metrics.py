"""A forecaster's metrics on labelled snapshots, beside those of the baselines."""

from dataclasses import replace
from typing import NamedTuple

from propense.activity.evaluation.baselines import RecencyRule, recent_pace
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.sampling import SnapshotSample
from propense.activity.forecaster import Forecast, Forecaster
from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.metrics.evaluation import Metrics, RegressionMetrics, evaluate_probabilities, evaluate_values
from propense.metrics.separation import stratified_rank_z


class HoldoutResult(NamedTuple):
    """The predictions for some held-out rows, and how good they were."""

    log_odds: Floats
    metrics: Metrics
    totals: RegressionMetrics | None
    """The metrics of a numeric target."""


def evaluate_forecaster(
    forecaster: Forecaster,
    target: TargetSpec,
    rule: RecencyRule,
    training_rate: float,
    sample: SnapshotSample,
    seed: int,
    executor: Executor,
) -> HoldoutResult:
    """Predict the rows of `sample`, and compare the result with `rule` and with the constant `training_rate`."""
    dataset = sample.dataset
    forecast = Forecast(forecaster, sample.observed, executor)
    log_odds = forecast.log_odds(target.horizon)
    metrics = evaluate_probabilities(sample.outcomes(training_rate), log_odds, rule.log_odds(sample), seed, executor)
    # Over many days, a model that only follows the season has a ROC-AUC above 0.5.
    metrics = replace(metrics, same_day_z=stratified_rank_z(dataset.y, log_odds, sample.days, sample.user_hashes))
    totals = None
    if target.is_numeric:
        baselines = {
            "rule": recent_pace(sample) * target.horizon / forecaster.horizon,
            "last_period": sample.last_totals,
        }
        if forecaster.future:
            baselines["bgnbd"] = forecast.backbone_value(target.target, target.horizon)
        expected = forecast.expected_total(target.target, target.horizon)
        totals = evaluate_values(sample.totals, sample.user_hashes, expected, baselines, seed, executor)
    return HoldoutResult(log_odds=log_odds, metrics=metrics, totals=totals)
