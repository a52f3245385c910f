"""The difference between two independent groups, with its 95% interval."""

import numpy as np

from propense.arrays import Floats
from propense.metrics.intervals import Estimate

_Z = 1.959964


def difference_of_rates(one: Floats, other: Floats) -> Estimate:
    """For values of 0 and 1, from the two Wilson intervals (Newcombe 1998). It holds for small groups too."""
    (p, low, high), (other_p, other_low, other_high) = _wilson(one), _wilson(other)
    below, above = np.hypot(p - low, other_high - other_p), np.hypot(high - p, other_p - other_low)
    return Estimate(p - other_p, float(p - other_p - below), float(p - other_p + above))


def _wilson(values: Floats) -> tuple[float, float, float]:
    p, prior = float(values.mean()), _Z**2 / len(values)
    half = np.sqrt(prior * p * (1 - p) + prior**2 / 4)
    return p, (p + prior / 2 - half) / (1 + prior), (p + prior / 2 + half) / (1 + prior)


def difference_of_means(one: Floats, other: Floats) -> Estimate:
    """By Student's t with the pooled variance: a small group that has no big spender would look surer than it is."""
    from scipy.special import stdtrit

    sizes, variances = np.array([len(one), len(other)]), np.array([one.var(ddof=1), other.var(ddof=1)])
    pooled = np.sum((sizes - 1) * variances) / (sizes.sum() - 2)
    half = stdtrit(sizes.sum() - 2, 0.975) * np.sqrt(np.sum(pooled / sizes))
    difference = float(one.mean() - other.mean())
    return Estimate(difference, float(difference - half), float(difference + half))
