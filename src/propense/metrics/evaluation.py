"""A model's test metrics, beside those of a simple rule as the baseline."""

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
        rows: The number of test rows.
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
    """

    mean_value: Estimate
    mean_expected: Estimate
    mse: Estimate
    mae: Estimate
    rule_mse: Estimate
    rule_mae: Estimate


def evaluate_probabilities(outcomes: Outcomes, z: Floats, rule_z: Floats, seed: int, executor: Executor) -> Metrics:
    """Evaluate a model's log-odds `z` against the baseline rule's `rule_z`, on the same bootstrap draws."""
    draws, rule_draws = bootstrap_probability_metrics(outcomes, [z, rule_z], DecisionThreshold(), seed, executor)
    draws["rule_log_loss"] = rule_draws["log_loss"]
    draws["rule_auc"] = rule_draws["auc"]
    draws["gain"] = 1 - draws["log_loss"] / rule_draws["log_loss"]
    return Metrics(
        rows=len(z), users=len(np.unique(outcomes.groups)), positives=int(outcomes.y.sum()), **_estimates(draws)
    )


def evaluate_values(
    values: Floats, users: Ints, expected: Floats, by_rule: Floats, seed: int, executor: Executor
) -> RegressionMetrics:
    """Evaluate a model's `expected` values and the baseline's, `by_rule`, against `values`, resampling `users`."""
    draws, rule_draws = bootstrap_value_metrics(values, users, [expected, by_rule], seed, executor)
    return RegressionMetrics(**_estimates(draws | {"rule_mse": rule_draws["mse"], "rule_mae": rule_draws["mae"]}))


def _estimates(draws: dict[str, Floats]) -> dict[str, Any]:
    return {name: percentile_interval(values) for name, values in draws.items()}
