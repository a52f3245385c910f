"""Maps of log-odds that keep the ranking and make the probabilities true."""

from dataclasses import dataclass, replace

import numpy as np

from propense.core.arrays import Floats
from propense.metrics.losses import log_losses, sigmoid

_SLOPE_SPREAD, _INTERCEPT_SPREAD = 0.05, 0.3
"""How far from no change a fit is expected to lie, as standard deviations of a normal prior."""
_LEAST_SLOPE = 0.05
_BINS = 50


@dataclass(frozen=True)
class Calibration:
    """``slope * curve(z) + intercept``, where the curve joins the knots and has slope 1 outside them."""

    slope: float = 1.0
    intercept: float = 0.0
    knots_in: tuple[float, ...] = ()
    knots_out: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.slope <= 0 or len(self.knots_in) != len(self.knots_out):
            raise ValueError("the calibration does not keep the ranking")

    def __call__(self, z: Floats) -> Floats:
        """Calibrated log-odds."""
        if self.knots_in:
            z = z + np.interp(z, self.knots_in, np.subtract(self.knots_out, self.knots_in))
        return self.slope * z + self.intercept

    def shifted(self, by: float) -> "Calibration":
        """The same, with every log-odds higher by `by`."""
        return replace(self, intercept=self.intercept + by)


def fit_line(
    y: Floats, z: Floats, weights: Floats, slope_spread: float, intercept_spread: float
) -> tuple[float, float]:
    """The likeliest slope and intercept for `z`, under normal priors about no change."""
    p = sigmoid(z)
    pivot = float(np.average(z, weights=weights * p * (1 - p) + 1e-12))
    x = np.array([z - pivot, np.ones_like(z)])
    precision = 1 / np.array([slope_spread, intercept_spread]) ** 2

    def objective(change: Floats) -> float:
        return float(
            np.sum(weights * log_losses(y, z + change[0] * x[0] + change[1])) + np.sum(precision * change**2) / 2
        )

    change = np.zeros(2)
    for _ in range(30):
        p = sigmoid(z + change[0] * x[0] + change[1])
        gradient = np.einsum("an,n->a", x, weights * (p - y)) + precision * change
        step = np.linalg.solve(np.einsum("an,bn->ab", x * (weights * p * (1 - p)), x) + np.diag(precision), gradient)
        while np.abs(step).max() > 0.1 and objective(change - step) > objective(change):
            step /= 2
        change -= step
        if np.abs(step).max() < 1e-4:
            break
    slope = max(1 + float(change[0]), _LEAST_SLOPE)
    return slope, float(change[1] - (slope - 1) * pivot)


def fit_platt(y: Floats, z: Floats, weights: Floats) -> Calibration:
    """A positive slope and an intercept (Platt 1999), shrunk towards no change."""
    return Calibration(*fit_line(y, z, weights, _SLOPE_SPREAD, _INTERCEPT_SPREAD))


def fit_shift(y: Floats, z: Floats, weights: Floats) -> float:
    """What to add to `z` so that the mean prediction is the observed rate."""
    return fit_line(y, z, weights, 1e-9, 3.0)[1]


def rising_rates(y: Floats, scores: Floats, weights: Floats) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Isotonic regression over quantile bins: knots of score, and the log-odds of the rate at each."""
    edges = np.unique(np.quantile(scores, np.linspace(0, 1, _BINS + 1), method="lower"))
    bins = np.searchsorted(edges, scores)
    prior = (np.sum(weights * y) + 0.5) / (np.sum(weights) + 1)
    blocks: list[Floats] = []

    def rate(block: Floats) -> float:
        return float((block[1] + prior) / (block[0] + 1))

    for block in np.array([np.bincount(bins, weights * term) for term in (1, y, scores)]).T:
        blocks.append(block)
        while len(blocks) > 1 and rate(blocks[-2]) >= rate(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    rates = np.array([rate(block) for block in blocks])
    return tuple(float(block[2] / block[0]) for block in blocks), tuple(np.log(rates / (1 - rates)).tolist())


def fit_isotonic(y: Floats, z: Floats, weights: Floats) -> Calibration:
    """Any rising curve. It needs far more rows than `fit_platt`."""
    return Calibration(1.0, 0.0, *rising_rates(y, z, weights))


CALIBRATIONS = {"platt": fit_platt, "isotonic": fit_isotonic}
