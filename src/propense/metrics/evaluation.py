"""A model's figures beside a simple rule's."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor
from propense.metrics.intervals import CLEAR_STANDARD_ERRORS, Estimate, estimate
from propense.metrics.scorecard import DecisionThreshold, Outcomes, measure_probabilities, measure_values

LIKE_A_COIN_TOSS = "its ranking is no better, beyond noise, than a coin toss"


@dataclass(frozen=True)
class Metrics:
    """A measure is None where it is undefined, as an AUC is on rows of one class."""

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
    """The share by which the model's log loss is below the rule's, on the same draws."""
    same_day_z: float | None = field(default=None, kw_only=True)
    """For snapshots, how far the ranking of each day's users lies above chance, in standard errors."""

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
    """For a numeric target."""

    mean_value: Estimate
    mean_expected: Estimate
    mse: Estimate
    mae: Estimate
    rule_mse: Estimate
    rule_mae: Estimate


def evaluate_probabilities(outcomes: Outcomes, z: Floats, rule_z: Floats, seed: int, executor: Executor) -> Metrics:
    """Grade the log-odds `z` and `rule_z`."""
    own, rule = measure_probabilities(outcomes, [z, rule_z], DecisionThreshold(), seed, executor)
    own |= {"rule_log_loss": rule["log_loss"], "rule_auc": rule["auc"], "gain": 1 - own["log_loss"] / rule["log_loss"]}
    return Metrics(len(z), len(np.unique(outcomes.groups)), int(outcomes.y.sum()), **_estimates(own))


def evaluate_values(
    values: Floats, users: Ints, expected: Floats, by_rule: Floats, seed: int, executor: Executor
) -> RegressionMetrics:
    """Grade the numbers `expected` and `by_rule`."""
    own, rule = measure_values(values, users, [expected, by_rule], seed, executor)
    return RegressionMetrics(**_estimates(own | {"rule_mse": rule["mse"], "rule_mae": rule["mae"]}))


def _estimates(draws: dict[str, Floats]) -> dict[str, Any]:
    return {name: estimate(own) for name, own in draws.items()}
