"""A model's figures beside a simple rule's, with intervals from resampling whole users."""

from dataclasses import dataclass

import numpy as np

from propense.arrays import Floats, Ints
from propense.metrics.measures import Ranking, losses, sigmoid
from propense.partitions import Executor

_DRAWS = 200


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


def shown(estimate: Estimate | None, form: str) -> str:
    """A figure and its interval in a format such as ``.3f``."""
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})" if estimate else "undefined"


@dataclass(frozen=True)
class Grades:
    """An AUC is None where the rows are all of one class."""

    rows: int
    users: int
    positives: int
    observed: Estimate
    predicted: Estimate
    log_loss: Estimate
    brier: Estimate
    auc: Estimate | None
    rule_log_loss: Estimate
    rule_auc: Estimate | None
    gain: Estimate
    """The share by which the model's log loss is below the rule's, on the same draws."""


def grade(y: Floats, z: Floats, rule_z: Floats, users: Ints, seed: int, executor: Executor) -> Grades:
    """Grade the log-odds `z` and `rule_z`. A user's rows are alike, so they are drawn together."""
    ids, groups = np.unique(users, return_inverse=True)
    p = sigmoid(z)
    terms = np.ones_like(p), y, p, losses(y, z), (p - y) ** 2, losses(y, rule_z)
    sums = np.array([np.bincount(groups, term) for term in terms])
    rankings = Ranking(y, z, groups), Ranking(y, rule_z, groups)

    def measure(weights: Floats) -> list[float]:
        rows, *totals = np.einsum("mg,g->m", sums, weights)
        observed, predicted, loss, brier, rule_loss = np.array(totals) / rows
        auc, rule_auc = (ranking.auc(weights) for ranking in rankings)
        return [observed, predicted, loss, brier, auc, rule_loss, rule_auc, 1 - loss / rule_loss]

    def resample(draw: int) -> list[float]:
        drawn = np.random.default_rng([seed, draw]).integers(len(ids), size=len(ids))
        return measure(np.bincount(drawn, minlength=len(ids)).astype(np.float64))

    values, draws = measure(np.ones(len(ids))), np.array(executor.map(resample, range(_DRAWS))).T

    def estimate(at: int) -> Estimate:
        low, high = np.nanquantile(np.append(draws[at], values[at]), [0.025, 0.975])
        return Estimate(float(values[at]), float(low), float(high))

    auc, rule_auc = (None, None) if np.isnan(values[4]) else (estimate(4), estimate(6))
    return Grades(len(y), len(ids), int(y.sum()), *map(estimate, range(4)), auc, estimate(5), rule_auc, estimate(7))  # type: ignore[call-arg]
