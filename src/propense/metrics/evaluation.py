"""A model's test metrics, beside those of a simple rule as the baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.metrics.intervals import CLEAR_STANDARD_ERRORS, Estimate, percentile_interval
from propense.metrics.scorecard import (
    DecisionThreshold,
    Outcomes,
    bootstrap_probability_metrics,
    bootstrap_value_metrics,
)

LIKE_A_COIN_TOSS = "its ranking is no better, beyond noise, than a coin toss"


@dataclass(frozen=True)
class Metrics:
    """The metrics of predicted probabilities on test rows. Most are an `Estimate`, with a 95% bootstrap interval.

    A metric is None where it is undefined, as an AUC is on rows of one class.

    Attributes:
        rows: The number of test rows. Here and in every metric, a row with a weight counts so many times.
        users: The number of independent groups, such as users, that the bootstrap resamples.
        positives: The number of rows with the label 1.
        observed: The share of rows with the label 1.
        predicted: The mean predicted probability.
        log_loss: The mean log loss.
        normalised_entropy: The log loss over the entropy of the training rate.
        brier: The mean squared error of the probabilities.
        predicted_over_observed: The ratio of `predicted` to `observed`.
        calibration_error: The mean absolute gap between the predicted and the observed rate, over deciles.
        auc: The area under the ROC curve.
        gauc: The mean ROC-AUC of the users who have both labels, weighted by their rows.
        pr_auc: The average precision.
        pr_auc_negative: The average precision of the negative class.
        break_even: The precision where it equals the recall.
        lift: The rate among the top tenth of the rows, over the overall rate.
        accuracy: The accuracy at a threshold of 0.5.
        precision: The precision at that threshold.
        recall: The recall at that threshold.
        f_beta: The F1 score at that threshold.
        rule_log_loss: The rule's log loss.
        rule_auc: The rule's ROC-AUC.
        gain: The share by which the model's log loss is below the rule's, on the same bootstrap draws.
        same_day_z: For snapshots, how far the ranking of each day's users lies above chance, in standard errors.
    """

    rows: int
    users: int
    positives: int
    observed: Estimate
    predicted: Estimate
    log_loss: Estimate
    normalised_entropy: Estimate
    brier: Estimate
    predicted_over_observed: Estimate | None
    calibration_error: Estimate
    auc: Estimate | None
    gauc: Estimate | None
    pr_auc: Estimate | None
    pr_auc_negative: Estimate | None
    break_even: Estimate | None
    lift: Estimate | None
    accuracy: Estimate
    precision: Estimate | None
    recall: Estimate | None
    f_beta: Estimate | None
    rule_log_loss: Estimate
    rule_auc: Estimate | None
    gain: Estimate
    same_day_z: float | None = field(default=None, kw_only=True)

    @property
    def ranks_by_chance(self) -> bool:
        """Whether the ranking may be a coin toss's. A gain over a rule then comes from the level alone."""
        if self.auc is None:
            return False
        if self.same_day_z is not None:
            return self.same_day_z <= CLEAR_STANDARD_ERRORS
        return not self.auc.is_clearly_above(0.5)


@dataclass(frozen=True)
class RegressionMetrics:
    """The metrics of a numeric target on test rows, each with a 95% bootstrap interval.

    Attributes:
        mean_value: The mean of the target.
        mean_expected: The mean prediction.
        mse: The mean squared error.
        mae: The mean absolute error.
        rule_mse: The rule's mean squared error.
        rule_mae: The rule's mean absolute error.
        last_period_mse: The mean squared error of repeating each user's last horizon.
        bgnbd_mse: That of the BG/NBD model, times a user's mean size.
        mse_gain: The share by which the model's mean squared error is below that of the best of those three.
    """

    mean_value: Estimate
    mean_expected: Estimate
    mse: Estimate
    mae: Estimate
    rule_mse: Estimate
    rule_mae: Estimate
    last_period_mse: Estimate | None = None
    bgnbd_mse: Estimate | None = None
    mse_gain: Estimate | None = None


def evaluate_probabilities(outcomes: Outcomes, z: Floats, rule_z: Floats, seed: int, executor: Executor) -> Metrics:
    """Evaluate a model's log-odds `z` against the baseline rule's `rule_z`, on the same bootstrap draws."""
    draws, rule_draws = bootstrap_probability_metrics(outcomes, [z, rule_z], DecisionThreshold(), seed, executor)
    draws["rule_log_loss"] = rule_draws["log_loss"]
    draws["rule_auc"] = rule_draws["auc"]
    draws["gain"] = 1 - draws["log_loss"] / rule_draws["log_loss"]
    weights = outcomes.row_weights
    return Metrics(
        rows=round(weights.sum()),
        users=len(np.unique(outcomes.groups)),
        positives=round(np.sum(weights * outcomes.y)),
        **_estimates(draws),
    )


def evaluate_values(
    values: Floats, users: Ints, expected: Floats, baselines: Mapping[str, Floats], seed: int, executor: Executor
) -> RegressionMetrics:
    """Evaluate a model's `expected` values and the `baselines` against `values`, resampling `users`.

    The baselines are named as in the fields of the result, and ``rule`` must be among them.
    """
    draws, *others = bootstrap_value_metrics(values, users, [expected, *baselines.values()], seed, executor)
    by_baseline = dict(zip(baselines, others, strict=True))
    errors = {f"{name}_mse": baseline["mse"] for name, baseline in by_baseline.items()}
    best = min(errors.values(), key=lambda error: error[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = 1 - draws["mse"] / best
    return RegressionMetrics(**_estimates(draws | errors | {"rule_mae": by_baseline["rule"]["mae"], "mse_gain": gain}))


def _estimates(draws: dict[str, Floats]) -> dict[str, Any]:
    return {name: percentile_interval(values) for name, values in draws.items()}
