"""95% intervals, from drawing whole groups of rows again. A draw is a change of the groups' weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor

_DRAWS = 200
ANY_SIZE = ""
CLEAR_STANDARD_ERRORS = 3.0
"""What it takes to claim that a model has learned something. At a 95% interval's 1.96, noise passes one time in 40."""


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    def is_clearly_above(self, level: float) -> bool:
        """Tell whether the figure lies `CLEAR_STANDARD_ERRORS` above `level`, by the lower half of its interval."""
        return self.value - level > CLEAR_STANDARD_ERRORS * (self.value - self.low) / 1.96


def shown(estimate: Estimate | None, form: str) -> str:
    """A figure and its interval in a format such as ``.3f``."""
    if estimate is None:
        return "undefined"
    return f"{formatted(estimate.value, form)} ({formatted(estimate.low, form)} to {formatted(estimate.high, form)})"


def formatted(value: float, form: str) -> str:
    """Like ``format``. `ANY_SIZE` gives four digits or all whole ones, and never an exponent."""
    return format(value, form or f",.{int(np.clip(3 - np.floor(np.log10(abs(value) or 1)), 0, 8))}f")


def resampled(
    measure: Callable[[Floats], Mapping[str, float]], n_groups: int, seed: int, executor: Executor
) -> dict[str, Floats]:
    """Each figure on the groups as they are, and then on every draw. One seed gives the same draws."""

    def of_draw(draw: int) -> Mapping[str, float]:
        drawn = np.random.default_rng([seed, draw]).integers(max(n_groups, 1), size=n_groups)
        with np.errstate(divide="ignore", invalid="ignore"):
            return measure(np.bincount(drawn, minlength=n_groups).astype(np.float64) if draw else np.ones(n_groups))

    results = executor.map(of_draw, range(_DRAWS + 1))
    return {name: np.array([result[name] for result in results]) for name in results[0]}


def estimate(draws: Floats) -> Estimate | None:
    """From one figure of `resampled`. None where it is undefined."""
    if not np.isfinite(draws[0]):
        return None
    low, high = np.quantile(draws[np.isfinite(draws)], [0.025, 0.975])
    return Estimate(float(draws[0]), float(min(low, draws[0])), float(max(high, draws[0])))
