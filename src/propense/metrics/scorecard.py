"""Every measure of a set of predictions, under any weighting of the groups of rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.metrics.intervals import resampled
from propense.metrics.losses import log_losses, sigmoid
from propense.metrics.ranking import Ranking

_BINS = 10


@dataclass(frozen=True)
class DecisionThreshold:
    """Rows with a probability of `threshold` or more are called positive. F-beta weighs recall `beta` times."""

    threshold: float = 0.5
    beta: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.threshold < 1 and 0 < self.beta < 1e6):
            raise InputError("--threshold takes a probability between 0 and 1, and --beta a number above 0.")


class Outcomes(NamedTuple):
    """What predictions are judged against."""

    y: Floats
    groups: Ints
    """Rows of a group are alike, so they are drawn together."""
    users: Ints
    """For the per-user AUC."""
    training_rate: float


def calibration_bins(p: Floats) -> Ints:
    """Each row's tenth by probability. Equal probabilities share one."""
    return np.searchsorted(np.quantile(p, np.arange(1, _BINS) / _BINS, method="lower"), p)


class Scorecard:
    """For log-odds `z`, with groups numbered from 0."""

    def __init__(self, y: Floats, z: Floats, groups: Ints, training_rate: float, decision: DecisionThreshold) -> None:
        p = sigmoid(z)
        called = p >= decision.threshold
        terms = np.ones_like(p), y, p, log_losses(y, z), (p - y) ** 2, called, called * y
        self._sums = np.array([np.bincount(groups, term) for term in terms])
        self._errors = calibration_bins(p).astype(np.uint8), groups.astype(np.uint32), (y - p).astype(np.float64)
        self._rate, self._beta = training_rate, decision.beta
        self.ranking = Ranking(y, z, groups)

    def measure(self, group_weights: Floats) -> dict[str, float]:
        """A measure that is undefined is not finite."""
        rows, positives, expected, loss, brier, called, hits = np.einsum("mg,g->m", self._sums, group_weights)
        entropy = -self._rate * np.log(self._rate) - (1 - self._rate) * np.log1p(-self._rate)
        return {
            "observed": positives / rows,
            "predicted": expected / rows,
            "log_loss": loss / rows,
            "normalised_entropy": loss / rows / entropy,
            "brier": brier / rows,
            "predicted_over_observed": expected / positives,
            "calibration_error": _binned_error(*self._errors, group_weights) / rows,
            **self.ranking.measure(group_weights, rows, positives)._asdict(),
            "accuracy": 1 - (called + positives - 2 * hits) / rows,
            "precision": hits / called,
            "recall": hits / positives,
            "f_beta": (1 + self._beta**2) * hits / (self._beta**2 * positives + called),
        }


def measure_probabilities(
    outcomes: Outcomes, predictions: list[Floats], decision: DecisionThreshold, seed: int, executor: Executor
) -> list[dict[str, Floats]]:
    """For each set of log-odds, every measure on the same draws, so that their differences are paired."""
    ids, groups = np.unique(outcomes.groups, return_inverse=True)
    cards = executor.map(lambda z: Scorecard(outcomes.y, z, groups, outcomes.training_rate, decision), predictions)
    by_user = executor.map(lambda card: card.ranking.by_user(outcomes.users), cards)

    def measure(weights: Floats) -> dict[str, float]:
        return {f"{at} {name}": value for at, card in enumerate(cards) for name, value in card.measure(weights).items()}

    def gauc(weights: Floats) -> dict[str, float]:
        sizes = weights * by_user[0][1]
        return {f"{at} gauc": np.sum(sizes * aucs) / np.sum(sizes) for at, (aucs, _) in enumerate(by_user)}

    draws = resampled(measure, len(ids), seed, executor) | resampled(gauc, len(by_user[0][0]), seed, Executor(1))
    return [
        {name.removeprefix(f"{at} "): own for name, own in draws.items() if name.startswith(f"{at} ")}
        for at in range(len(cards))
    ]


def measure_values(
    values: Floats, groups: Ints, predictions: list[Floats], seed: int, executor: Executor
) -> list[dict[str, Floats]]:
    """Likewise for predictions of a number."""
    ids, groups = np.unique(groups, return_inverse=True)

    def of_prediction(expected: Floats) -> dict[str, Floats]:
        terms = {"mse": (expected - values) ** 2, "mae": np.abs(expected - values), "mean_expected": expected}
        sums = {name: np.bincount(groups, term) for name, term in (terms | {"mean_value": values}).items()}
        rows = np.bincount(groups)
        return resampled(
            lambda weights: {name: np.sum(weights * own) / np.sum(weights * rows) for name, own in sums.items()},
            len(ids), seed, executor,
        )  # fmt: skip

    return list(map(of_prediction, predictions))


@kernel
def _binned_error(bins: Ints, groups: Ints, errors: Floats, weights: Floats) -> float:
    sums = np.zeros(_BINS)
    for row in range(len(bins)):
        sums[bins[row]] += weights[groups[row]] * errors[row]
    return np.abs(sums).sum()  # type: ignore[no-any-return]
