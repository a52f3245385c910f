"""95% intervals by the cluster bootstrap, and their formatting.

Whole groups of rows are drawn with replacement. A draw is a weight for each group, so no rows are copied.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor

Key = TypeVar("Key")

_N_DRAWS = 200
ANY_SIZE = ""
"""The format for numbers of unknown magnitude: four significant digits or all whole ones, and never an exponent."""
CLEAR_STANDARD_ERRORS = 3.0
"""What it takes to claim that a model has learned something. At a 95% interval's 1.96, noise passes one time in 40."""


@dataclass(frozen=True)
class Estimate:
    """A point estimate, `value`, with its 95% interval from `low` to `high`."""

    value: float
    low: float
    high: float

    def is_clearly_above(self, level: float) -> bool:
        """Tell whether the figure lies `CLEAR_STANDARD_ERRORS` above `level`, by the lower half of its interval."""
        return self.value - level > CLEAR_STANDARD_ERRORS * (self.value - self.low) / 1.96


def format_estimate(estimate: Estimate | None, form: str) -> str:
    """Format an estimate as ``0.712 (0.701 to 0.724)``, given a format such as ``.3f``."""
    if estimate is None:
        return "undefined"
    value, low, high = (format_number(number, form) for number in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def format_number(value: float, form: str) -> str:
    """Format a number as the built-in ``format`` does, but also accept `ANY_SIZE`."""
    if form == ANY_SIZE:
        magnitude = np.floor(np.log10(abs(value) or 1))
        decimals = int(np.clip(3 - magnitude, 0, 8))
        form = f",.{decimals}f"
    return format(value, form)


def bootstrap_metrics(
    measure: Callable[[Floats], Mapping[Key, float]], n_groups: int, seed: int, executor: Executor
) -> dict[Key, Floats]:
    """Bootstrap some metrics.

    Args:
        measure: Returns the metrics by name, given a weight for each group.
        n_groups: The number of groups.
        seed: One seed gives the same draws, so that two models can be compared draw by draw.
        executor: The threads that share the draws.

    Returns:
        For each metric, its value on the original sample, followed by its value on every draw.
    """

    def measure_draw(draw: int) -> Mapping[Key, float]:
        if draw == 0:
            weights = np.ones(n_groups)
        else:
            groups = np.random.default_rng([seed, draw]).integers(max(n_groups, 1), size=n_groups)
            weights = np.bincount(groups, minlength=n_groups).astype(np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            return measure(weights)

    results = executor.map(measure_draw, range(_N_DRAWS + 1))
    return {name: np.array([result[name] for result in results]) for name in results[0]}


def percentile_interval(draws: Floats) -> Estimate | None:
    """Summarise one metric of `bootstrap_metrics` by its percentile interval, or return None if it is undefined."""
    value = draws[0]
    if not np.isfinite(value):
        return None
    low, high = np.quantile(draws[np.isfinite(draws)], [0.025, 0.975])
    return Estimate(value=float(value), low=float(min(low, value)), high=float(max(high, value)))
