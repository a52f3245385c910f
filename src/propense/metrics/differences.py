"""The difference between two independent groups, with its 95% interval."""

import math

import numpy as np

from propense.core.arrays import Floats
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


def rank_sum_p_value(one: Floats, other: Floats) -> float:
    """Test whether two groups have one distribution (Mann and Whitney, two-sided, corrected for ties)."""
    _, levels, counts = np.unique(np.concatenate([one, other]), return_inverse=True, return_counts=True)
    if len(counts) < 2 or not len(one) or not len(other):
        return 1.0
    midranks = counts.cumsum() - (counts - 1) / 2
    ranks = midranks[levels]
    error = np.sqrt(len(one) * len(other) / len(ranks) * ranks.var(ddof=1))
    # Under heavy ties the sum moves in large steps. Half a step corrects for that.
    excess = abs(ranks[: len(one)].sum() - len(one) * ranks.mean()) - np.diff(midranks).min() / 2
    return math.erfc(max(excess, 0) / error / math.sqrt(2))


def difference_of_means(one: Floats, other: Floats) -> Estimate:
    """By Student's t with the pooled variance: a small group that has no big spender would look surer than it is."""
    from scipy.special import stdtrit

    sizes, variances = np.array([len(one), len(other)]), np.array([one.var(ddof=1), other.var(ddof=1)])
    pooled = np.sum((sizes - 1) * variances) / (sizes.sum() - 2)
    half = stdtrit(sizes.sum() - 2, 0.975) * np.sqrt(np.sum(pooled / sizes))
    difference = float(one.mean() - other.mean())
    return Estimate(difference, float(difference - half), float(difference + half))
