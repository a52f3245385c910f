"""Every metric of a set of predictions, under any weighting of the groups of rows, as the bootstrap needs it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.metrics.intervals import bootstrap_metrics
from propense.metrics.losses import log_losses, sigmoid
from propense.metrics.ranking import Ranking

_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class DecisionThreshold:
    """Rows with a probability of `threshold` or more are predicted positive. F-beta weighs recall `beta` times."""

    threshold: float = 0.5
    beta: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.threshold < 1 and 0 < self.beta < 1e6):
            raise InputError("--threshold takes a probability between 0 and 1, and --beta a number above 0.")


class Outcomes(NamedTuple):
    """The labels that predictions are evaluated against."""

    y: Floats
    groups: Ints
    """Each row's group. The rows of a group depend on each other, so the bootstrap resamples them together."""
    users: Ints
    """Each row's user, for the per-user AUC."""
    training_rate: float
    weights: Floats | None = None
    """How many observations each row stands for. By default, one."""

    @property
    def row_weights(self) -> Floats:
        """The weights, or ones."""
        return np.ones(len(self.y)) if self.weights is None else self.weights


def lower_quantiles(values: Floats, levels: Floats, weights: Floats | None = None) -> Floats:
    """Return the quantiles that are among `values`, as if each value were repeated by its weight."""
    if weights is None or (weights == 1).all():
        return np.quantile(values, levels, method="lower")
    order = np.argsort(values)
    ends = np.cumsum(weights[order])
    places = np.searchsorted(ends, levels * (ends[-1] - min(weights.min(), 1)), side="right")
    quantiles: Floats = values[order[places.clip(max=len(values) - 1)]]
    return quantiles


def calibration_bins(p: Floats, weights: Floats | None = None) -> Ints:
    """Return each row's decile by probability. Equal probabilities share a bin."""
    return np.searchsorted(lower_quantiles(p, np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS, weights), p)


class Scorecard:
    """Sums and sorts one model's predictions once, so that each bootstrap draw is cheap to measure.

    Args:
        y: The labels, 0 or 1.
        z: The predicted log-odds.
        groups: Each row's group, numbered from 0.
        training_rate: The positive rate in training, for the normalised entropy.
        decision: The threshold for accuracy, precision, recall and F-beta.
        weights: How many observations each row stands for. By default, one.
    """

    def __init__(
        self,
        y: Floats,
        z: Floats,
        groups: Ints,
        training_rate: float,
        decision: DecisionThreshold,
        weights: Floats | None = None,
    ) -> None:
        if weights is None:
            weights = np.ones(len(y))
        p = sigmoid(z)
        flagged = p >= decision.threshold
        terms = np.ones_like(p), y, p, log_losses(y, z), (p - y) ** 2, flagged, flagged * y
        self._group_sums = np.array([np.bincount(groups, weights * term) for term in terms])
        self._bins = calibration_bins(p, weights).astype(np.uint8)
        self._groups = groups.astype(np.uint32)
        self._residuals = (weights * (y - p)).astype(np.float64)
        self._rate = training_rate
        self._beta = decision.beta
        self.ranking = Ranking(y, z, groups, weights)

    def measure(self, group_weights: Floats) -> dict[str, float]:
        """Return the metrics by name, given a weight for each group. An undefined metric is not finite."""
        rows, positives, expected, loss, brier, flagged, hits = np.einsum("mg,g->m", self._group_sums, group_weights)
        entropy = -self._rate * np.log(self._rate) - (1 - self._rate) * np.log1p(-self._rate)
        return {
            "observed": positives / rows,
            "predicted": expected / rows,
            "log_loss": loss / rows,
            "normalised_entropy": loss / rows / entropy,
            "brier": brier / rows,
            "predicted_over_observed": expected / positives,
            "calibration_error": _binned_error(self._bins, self._groups, self._residuals, group_weights) / rows,
            **self.ranking.measure(group_weights, rows, positives)._asdict(),
            "accuracy": 1 - (flagged + positives - 2 * hits) / rows,
            "precision": hits / flagged,
            "recall": hits / positives,
            "f_beta": (1 + self._beta**2) * hits / (self._beta**2 * positives + flagged),
        }


def bootstrap_probability_metrics(
    outcomes: Outcomes, predictions: list[Floats], decision: DecisionThreshold, seed: int, executor: Executor
) -> list[dict[str, Floats]]:
    """Bootstrap every metric for each model's log-odds in `predictions`, as `bootstrap_metrics` does.

    All models are measured on the same draws, so their differences are paired.
    """
    ids, groups = np.unique(outcomes.groups, return_inverse=True)
    cards = executor.map(
        lambda z: Scorecard(outcomes.y, z, groups, outcomes.training_rate, decision, outcomes.weights), predictions
    )
    user_aucs = executor.map(lambda card: card.ranking.auc_by_user(outcomes.users), cards)
    user_rows = user_aucs[0][1]  # The users with both labels are the same for every model.

    def measure(group_weights: Floats) -> dict[tuple[int, str], float]:
        return {
            (model, name): value
            for model, card in enumerate(cards)
            for name, value in card.measure(group_weights).items()
        }

    def measure_gauc(user_weights: Floats) -> dict[tuple[int, str], float]:
        sizes = user_weights * user_rows
        return {(model, "gauc"): np.sum(sizes * aucs) / np.sum(sizes) for model, (aucs, _) in enumerate(user_aucs)}

    draws = bootstrap_metrics(measure, len(ids), seed, executor) | bootstrap_metrics(
        measure_gauc, len(user_rows), seed, Executor(1)
    )
    by_model: list[dict[str, Floats]] = [{} for _ in cards]
    for (model, name), values in draws.items():
        by_model[model][name] = values
    return by_model


def bootstrap_value_metrics(
    values: Floats, groups: Ints, predictions: list[Floats], seed: int, executor: Executor
) -> list[dict[str, Floats]]:
    """Bootstrap the errors and the means of each model's `predictions` of `values`, on the same draws of `groups`."""
    ids, groups = np.unique(groups, return_inverse=True)
    group_rows = np.bincount(groups)

    def bootstrap_model(expected: Floats) -> dict[str, Floats]:
        terms = {
            "mse": (expected - values) ** 2,
            "mae": np.abs(expected - values),
            "mean_expected": expected,
            "mean_value": values,
        }
        group_sums = {name: np.bincount(groups, term) for name, term in terms.items()}

        def measure(weights: Floats) -> dict[str, float]:
            rows = np.sum(weights * group_rows)
            return {name: np.sum(weights * sums) / rows for name, sums in group_sums.items()}

        return bootstrap_metrics(measure, len(ids), seed, executor)

    return [bootstrap_model(expected) for expected in predictions]


@kernel
def _binned_error(bins: Ints, groups: Ints, residuals: Floats, weights: Floats) -> float:
    """Return ``sum over bins of |sum of weights[groups] * residuals|``. All but `weights` are ``(n_rows,)``."""
    sums = np.zeros(_CALIBRATION_BINS)
    for row in range(len(bins)):
        sums[bins[row]] += weights[groups[row]] * residuals[row]
    return np.abs(sums).sum()  # type: ignore[no-any-return]
