"""Maps of log-odds that keep the ranking and make the probabilities true."""

from dataclasses import dataclass, replace

import numpy as np

from propense.core.arrays import Floats
from propense.learners.platt import fit_line

_SLOPE_SPREAD = 0.05
_INTERCEPT_SPREAD = 0.3
"""How far from no change a fit is expected to lie, as standard deviations of a normal prior."""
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
        """Return the calibrated log-odds."""
        if self.knots_in:
            z = z + np.interp(z, self.knots_in, np.subtract(self.knots_out, self.knots_in))
        return self.slope * z + self.intercept

    def shifted(self, by: float) -> "Calibration":
        """Return the calibration with every log-odds higher by `by`."""
        return replace(self, intercept=self.intercept + by)


def fit_platt(y: Floats, z: Floats, weights: Floats) -> Calibration:
    """Fit a positive slope and an intercept (Platt 1999), shrunk towards no change."""
    slope, intercept = fit_line(y, z, weights, _SLOPE_SPREAD, _INTERCEPT_SPREAD)
    return Calibration(slope=slope, intercept=intercept)


def fit_isotonic(y: Floats, z: Floats, weights: Floats) -> Calibration:
    """Fit any rising curve. This needs far more rows than `fit_platt`."""
    knots_in, knots_out = isotonic_knots(y, z, weights)
    return Calibration(knots_in=knots_in, knots_out=knots_out)


def isotonic_knots(y: Floats, scores: Floats, weights: Floats) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Pool adjacent violators over quantile bins, and return each block's mean score and the log-odds of its rate.

    Each block's rate is smoothed by one observation at the overall rate, however many bins it has pooled. So a block's
    rate is no weighted mean of its bins' rates, and the isotonic regression of SciPy or scikit-learn cannot give it.
    """
    edges = np.unique(np.quantile(scores, np.linspace(0, 1, _BINS + 1), method="lower"))
    bins = np.searchsorted(edges, scores)
    prior = (np.sum(weights * y) + 0.5) / (np.sum(weights) + 1)

    def rate(block: Floats) -> float:
        weight, positives, _ = block
        return float((positives + prior) / (weight + 1))

    blocks: list[Floats] = []
    for block in np.column_stack([np.bincount(bins, weights * term) for term in (1, y, scores)]):
        blocks.append(block)
        while len(blocks) > 1 and rate(blocks[-2]) >= rate(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    rates = np.array([rate(block) for block in blocks])
    mean_scores = tuple(float(score_sum / weight) for weight, _, score_sum in blocks)
    return mean_scores, tuple(np.log(rates / (1 - rates)).tolist())


CALIBRATIONS = {"platt": fit_platt, "isotonic": fit_isotonic}
