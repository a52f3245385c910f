"""How well one feature separates the labels by itself, and how far its distribution has drifted."""

from typing import NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Array, Floats, Ints
from propense.core.compilation import kernel

_PSI_BINS = 10
_MIN_BIN_SHARE = 1e-4
"""An empty bin counts as this share of the rows, which keeps the PSI finite."""


class BestSplit(NamedTuple):
    """The cut of a feature that lowers the Gini impurity most."""

    gini_decrease: float
    explained: float
    """That decrease as a share of the impurity before."""
    gain_ratio: float
    """The information gain over the entropy of the split itself."""
    pure_rows: int
    """The most rows at either end of the feature that all have the rarer label."""


def gini(positives: float, rows: float) -> float:
    """Return the Gini impurity ``2p(1 - p)``, where ``p = positives / rows``."""
    return 2 * positives * (rows - positives) / rows**2


def entropy(count: float, rows: float) -> float:
    """Return the entropy, in bits, of a division of `rows` into `count` and the rest."""
    return float(-sum(share * np.log2(share) for share in (count / rows, 1 - count / rows) if share > 0))


def best_splits(x: Floats, y: Floats) -> list[BestSplit]:
    """Return the best split of each feature of `x`, which is ``(n_features, n_rows)``, for the labels `y`."""
    is_rare = y == (y.mean() < 0.5)
    rare = np.sort(x.compress(is_rare, axis=1))
    common = np.sort(x.compress(~is_rare, axis=1))
    return [_best_split(*pair) for pair in zip(rare, common, strict=True)]


def _best_split(rare: Floats, common: Floats) -> BestSplit:
    """Split one feature, given its sorted values on the rows of the rarer label and on those of the other."""
    rows = len(rare) + len(common)
    left_rare, left_rows = _best_cut(rare, common)
    if not left_rows:
        return BestSplit(gini_decrease=0.0, explained=0.0, gain_ratio=0.0, pure_rows=0)
    sides = (left_rare, left_rows), (len(rare) - left_rare, rows - left_rows)
    impurity = gini(len(rare), rows)
    decrease = impurity - sum(size / rows * gini(n_rare, size) for n_rare, size in sides)
    information_gain = entropy(len(rare), rows) - sum(size / rows * entropy(n_rare, size) for n_rare, size in sides)
    pure_low_rows = np.searchsorted(rare, common[0])
    pure_high_rows = len(rare) - np.searchsorted(rare, common[-1], "right")
    return BestSplit(
        gini_decrease=decrease,
        explained=decrease / impurity,
        gain_ratio=information_gain / entropy(left_rows, rows),
        pure_rows=int(max(pure_low_rows, pure_high_rows)),
    )


@kernel
def _best_cut(rare: Floats, common: Floats) -> tuple[int, int]:
    """Return how many rare rows, and how many rows in all, lie left of the best cut. Both inputs are sorted.

    The decrease in Gini impurity is proportional to ``(left_rare - expected left_rare)^2 / (left_rows * right_rows)``.
    """
    rows = len(rare) + len(common)
    left_rare = left_common = 0
    best_gain = 0.0
    best = (0, 0)
    while left_rare + left_common < rows:
        value = min(
            rare[left_rare] if left_rare < len(rare) else np.inf,
            common[left_common] if left_common < len(common) else np.inf,
        )
        while left_rare < len(rare) and rare[left_rare] == value:
            left_rare += 1
        while left_common < len(common) and common[left_common] == value:
            left_common += 1
        left_rows = left_rare + left_common
        gain = (left_rare - left_rows * len(rare) / rows) ** 2 / max(left_rows * (rows - left_rows), 1)
        if left_rows < rows and gain > best_gain:
            best_gain = gain
            best = (left_rare, left_rows)
    return best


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
    """Return the population stability index, ``sum of (new - old) * log(new / old)`` over the shares of bins.

    The bins are the deciles of `before`. A value that many rows have is a bin by itself.
    """
    before, after = np.sort(before), np.sort(after)
    edges, repeats = np.unique(before[np.arange(1, _PSI_BINS) * len(before) // _PSI_BINS], return_counts=True)

    def shares(values: Floats) -> Floats:
        ends = np.r_[0, values.searchsorted(edges), values.searchsorted(edges[repeats > 1], "right"), len(values)]
        return np.maximum(np.diff(np.sort(ends)) / len(values), _MIN_BIN_SHARE)

    old, new = shares(before), shares(after)
    return float(np.sum((new - old) * np.log(new / old)))
