"""An 80% interval around an expected total, from how far the totals of training lay from theirs."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats

_COVERAGE = 0.83
"""Of the rows of training. Later days stray further, and on them this holds about 80%."""
_SURE_RETURN = 0.95
"""From this chance on, the interval leaves out both tails. Below it, a total of 0 is too likely to leave out."""
_N_BANDS = 5
_MIN_BAND_ROWS = 100


@dataclass(frozen=True)
class TotalInterval:
    """Quantiles of the total of a user who returns, over its expectation, by that user's chance of a return.

    The interval holds 80% of the users who return. Unless a return is all but sure it starts at 0, and so it holds
    those who stay away too.
    """

    chances: Floats
    """The median chance of a return in each band, rising."""
    ratios: Floats
    """``(3, n_bands)``: the ratio's lower end, its upper end in an interval from 0, and its upper end otherwise."""

    def __post_init__(self) -> None:
        if self.chances.ndim != 1 or self.ratios.shape != (3, len(self.chances)) or not len(self.chances):
            raise ValueError("the interval's arrays do not fit together")

    @classmethod
    def fit(cls, totals: Floats, expected: Floats, probability: Floats, weights: Floats) -> "TotalInterval":
        """Fit to rows that ended in a return, with their `expected` total and `probability` from before it."""
        ratios = totals * probability / np.maximum(expected, 1e-300)
        usable = np.flatnonzero((expected > 0) & (totals > 0))
        if not len(usable):
            return cls(chances=np.ones(1), ratios=np.ones((3, 1)))
        n_bands = int(np.clip(len(usable) // _MIN_BAND_ROWS, 1, _N_BANDS))
        bands = np.array_split(usable[np.argsort(probability[usable], kind="stable")], n_bands)
        levels = [(1 - _COVERAGE) / 2, _COVERAGE, (1 + _COVERAGE) / 2]
        quantiles = [np.quantile(ratios[band], levels, weights=weights[band], method="inverted_cdf") for band in bands]
        return cls(
            chances=np.array([np.median(probability[band]) for band in bands]),
            ratios=np.ascontiguousarray(np.transpose(quantiles)),
        )

    def __call__(self, expected: Floats, probability: Floats) -> tuple[Floats, Floats]:
        """Return the low and the high end, which `expected` always lies between."""
        lower, upper_from_zero, upper = (np.interp(probability, self.chances, ratios) for ratios in self.ratios)
        given_return = expected / probability
        is_sure = probability >= _SURE_RETURN
        low = np.where(is_sure, given_return * lower, 0.0)
        high = given_return * np.where(is_sure, upper, upper_from_zero)
        return np.minimum(low, expected), np.maximum(high, expected)
