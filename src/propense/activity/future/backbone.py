"""The modified BG/NBD model of buying until one drops out (Batislam, Denizel and Filiztekin 2007).

A user returns at a steady rate, drawn from ``Gamma(r, alpha)``. After each visit, the first included, they drop out
for good with a chance drawn from ``Beta(a, b)``. Four parameters say something of any window, however long, so the
learned models correct this one and lean on it past the days that they saw. Time is in days of the seasons' clock.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats
from propense.metrics.losses import sigmoid

_MIN_ALIVE = 1e-4
_PRIOR_SPREAD = 2.0
"""The standard deviation of a normal prior on the parameters' logarithms, which keeps them finite in a tiny log."""


class Lives(NamedTuple):
    """What the model reads of each user: the x, t_x and T of the paper."""

    n_repeats: Floats
    lifetime: Floats
    """The time from the first visit to the last return."""
    age: Floats


class Posterior(NamedTuple):
    """What the model believes of each user."""

    alive: Floats
    """The chance of not having dropped out."""
    shape: Floats
    exposure: Floats
    """If alive, the user's rate follows ``Gamma(shape, exposure)``."""
    dropout: Floats
    """The mean chance of dropping out after a visit."""

    def probability(self, length: Floats) -> Floats:
        """Return the chance of a return in a window of `length`."""
        return -self.alive * np.expm1(-self.shape * np.log1p(length / self.exposure))

    def expected_returns(self, length: Floats) -> Floats:
        """Return the mean number of returns in a window of `length`, with the chance of dropping out at its mean."""
        return self.probability(length * self.dropout) / self.dropout


@dataclass(frozen=True)
class Backbone:
    """The four parameters."""

    r: float
    alpha: float
    a: float
    b: float

    def __post_init__(self) -> None:
        if min(self.r, self.alpha, self.a, self.b) <= 0:
            raise ValueError("the backbone's parameters must be positive")

    def posterior(self, lives: Lives) -> Posterior:
        """Apply Bayes's rule to each user."""
        x = lives.n_repeats
        return Posterior(
            alive=np.maximum(sigmoid(-self._log_odds_of_dropout(lives)), _MIN_ALIVE),
            shape=self.r + x,
            exposure=self.alpha + lives.age,
            dropout=self.a / (self.a + self.b + x + 1),
        )

    def log_likelihood(self, lives: Lives) -> Floats:
        """Return each user's log-likelihood: that of being alive, times one plus the odds of having dropped out."""
        from scipy.special import betaln, gammaln

        counts = np.arange(lives.n_repeats.max(initial=0) + 1)  # Once for each count, for speed.
        of_count = gammaln(self.r + counts) - gammaln(self.r) + self.r * np.log(self.alpha)
        of_count += betaln(self.a, self.b + counts + 1) - betaln(self.a, self.b)
        alive = of_count[lives.n_repeats.astype(np.intp)] - (self.r + lives.n_repeats) * np.log(self.alpha + lives.age)
        return alive + np.logaddexp(0, self._log_odds_of_dropout(lives))  # type: ignore[no-any-return]

    def _log_odds_of_dropout(self, lives: Lives) -> Floats:
        silence = np.log((self.alpha + lives.age) / (self.alpha + lives.lifetime))
        return np.log(self.a / (self.b + lives.n_repeats)) + (self.r + lives.n_repeats) * silence  # type: ignore[no-any-return]


def fit_backbone(lives: Lives) -> Backbone:
    """Return the likeliest parameters."""
    from scipy.optimize import minimize

    start = np.log([1, lives.age.sum() / (lives.n_repeats.sum() + 1), 0.5, 4])

    def loss(logs: Floats) -> float:
        penalty = np.square((logs - start) / _PRIOR_SPREAD).sum() / 2
        return float(penalty - Backbone(*np.exp(logs)).log_likelihood(lives).sum()) / len(lives.age)

    bounds = [(value - 5 * _PRIOR_SPREAD, value + 5 * _PRIOR_SPREAD) for value in start]
    return Backbone(*np.exp(minimize(loss, start, bounds=bounds, options={"ftol": 1e-7}).x).tolist())
