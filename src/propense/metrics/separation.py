"""How well one feature parts the labels by itself, and how far its spread has moved."""

from typing import NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Array, Floats, Ints
from propense.core.compilation import kernel


class BestSplit(NamedTuple):
    """The cut of a feature that lowers the Gini impurity most."""

    gini_decrease: float
    explained: float
    """That decrease as a share of the impurity before."""
    gain_ratio: float
    sure_rows: int
    """The most rows at either end of the feature that all have the rarer label."""


def gini(positives: float, rows: float) -> float:
    """``2p(1 - p)``."""
    return 2 * positives * (rows - positives) / rows**2


def entropy(part: float, rows: float) -> float:
    """In bits, of a division of `rows` into `part` and the rest."""
    return float(-sum(share * np.log2(share) for share in (part / rows, 1 - part / rows) if share > 0))


def best_splits(x: Floats, y: Floats) -> list[BestSplit]:
    """For each feature of ``(n_features, n_rows)``."""
    is_rare = y == (y.mean() < 0.5)
    rare, common = np.sort(x.compress(is_rare, axis=1)), np.sort(x.compress(~is_rare, axis=1))
    return [_best_split(*pair) for pair in zip(rare, common, strict=True)]


def _best_split(rare: Floats, common: Floats) -> BestSplit:
    rows, (low_rare, low) = len(rare) + len(common), _cut(rare, common)
    if not low:
        return BestSplit(0.0, 0.0, 0.0, 0)
    sides = (low_rare, low), (len(rare) - low_rare, rows - low)
    decrease = gini(len(rare), rows) - sum(size / rows * gini(own, size) for own, size in sides)
    gain = entropy(len(rare), rows) - sum(size / rows * entropy(own, size) for own, size in sides)
    sure = max(np.searchsorted(rare, common[0]), len(rare) - np.searchsorted(rare, common[-1], "right"))
    return BestSplit(decrease, decrease / gini(len(rare), rows), gain / entropy(low, rows), int(sure))


@kernel
def _cut(rare: Floats, common: Floats) -> tuple[int, int]:
    """How many rare rows, and how many in all, lie below the best cut. Both inputs are sorted."""
    rows, one, other, best, found = len(rare) + len(common), 0, 0, 0.0, (0, 0)
    while one + other < rows:
        value = min(rare[one] if one < len(rare) else np.inf, common[other] if other < len(common) else np.inf)
        while one < len(rare) and rare[one] == value:
            one += 1
        while other < len(common) and common[other] == value:
            other += 1
        low = one + other
        gain = (one - low * len(rare) / rows) ** 2 / max(low * (rows - low), 1)
        if low < rows and gain > best:
            best, found = gain, (one, low)
    return found


def stratified_rank_z(y: Floats, scores: Floats, strata: Ints, clusters: Array) -> float:
    """Return the standard errors by which positives outrank the negatives of their own stratum (van Elteren's test).

    The rows of one cluster may depend on each other, so the variance comes from each cluster's sum.
    """
    rows = pl.DataFrame({"y": y, "score": scores, "stratum": strata})
    rank = (pl.col("score").rank() - 0.5) / pl.len() - 0.5
    terms = rows.select((rank * (pl.col("y") - pl.col("y").mean())).over("stratum")).to_series().to_numpy()
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], terms)
    error = np.sqrt(len(sums) * sums.var())
    return float(sums.sum() / error) if error else 0.0


def psi(before: Floats, after: Floats) -> float:
    """The population stability index over the tenths of `before`. A value that many rows have is a bin of its own."""
    before, after = np.sort(before), np.sort(after)
    edges, repeats = np.unique(before[np.arange(1, 10) * len(before) // 10], return_counts=True)

    def shares(values: Floats) -> Floats:
        ends = np.r_[0, values.searchsorted(edges), values.searchsorted(edges[repeats > 1], "right"), len(values)]
        return np.maximum(np.diff(np.sort(ends)) / len(values), 1e-4)

    old, new = shares(before), shares(after)
    return float(np.sum((new - old) * np.log(new / old)))
