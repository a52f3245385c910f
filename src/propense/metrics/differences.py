"""The difference between two independent groups, with its 95% interval."""

import math

import numpy as np

from propense.core.arrays import Floats
from propense.metrics.intervals import Estimate

_Z_95 = 1.959964
"""The 97.5% quantile of the standard normal distribution."""


def difference_of_rates(one: Floats, other: Floats) -> Estimate:
    """Estimate the rate in `one` minus that in `other`, which both hold zeros and ones.

    The interval combines the two Wilson intervals (Newcombe 1998), so it holds for small groups too.
    """
    first = _wilson_interval(one)
    second = _wilson_interval(other)
    difference = first.value - second.value
    below = np.hypot(first.value - first.low, second.high - second.value)
    above = np.hypot(first.high - first.value, second.value - second.low)
    return Estimate(value=difference, low=float(difference - below), high=float(difference + above))


def _wilson_interval(values: Floats) -> Estimate:
    p = float(values.mean())
    prior = _Z_95**2 / len(values)
    centre = p + prior / 2
    half_width = np.sqrt(prior * p * (1 - p) + prior**2 / 4)
    return Estimate(value=p, low=(centre - half_width) / (1 + prior), high=(centre + half_width) / (1 + prior))


def rank_sum_p_value(one: Floats, other: Floats) -> float:
    """Test whether two groups have one distribution (Mann and Whitney, two-sided, corrected for ties)."""
    _, levels, counts = np.unique(np.concatenate([one, other]), return_inverse=True, return_counts=True)
    if len(counts) < 2 or not len(one) or not len(other):
        return 1.0
    midranks = counts.cumsum() - (counts - 1) / 2
    ranks = midranks[levels]
    standard_error = np.sqrt(len(one) * len(other) / len(ranks) * ranks.var(ddof=1))
    # Under heavy ties the sum moves in large steps. Half a step corrects for that.
    excess = abs(ranks[: len(one)].sum() - len(one) * ranks.mean()) - np.diff(midranks).min() / 2
    return math.erfc(max(excess, 0) / standard_error / math.sqrt(2))


def difference_of_means(one: Floats, other: Floats) -> Estimate:
    """Estimate the mean of `one` minus that of `other`, by Student's t.

    The variance is pooled. By its own variance, a small group that has no big spender would look surer than it is.
    """
    from scipy.special import stdtrit

    sizes = np.array([len(one), len(other)])
    variances = np.array([one.var(ddof=1), other.var(ddof=1)])
    degrees_of_freedom = sizes.sum() - 2
    pooled_variance = np.sum((sizes - 1) * variances) / degrees_of_freedom
    half_width = stdtrit(degrees_of_freedom, 0.975) * np.sqrt(np.sum(pooled_variance / sizes))
    difference = float(one.mean() - other.mean())
    return Estimate(value=difference, low=float(difference - half_width), high=float(difference + half_width))
