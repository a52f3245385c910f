"""Cross-validation splits into training, validation and test rows. A group, such as a user, always stays together.

These are not scikit-learn's splitters, which give other folds. `StratifiedGroupKFold` assigns groups greedily, not
in turn by their rate, `TimeSeriesSplit` cuts by row and so may part equal times, and none draws a bootstrap.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError

SPLITS = ("holdout", "kfold", "bootstrap", "rolling")

_ONE_VALIDATES_IN = 6
"""One in this many of the groups outside the test fold is held out for validation."""
_ROLLING_TEST_SHARE = 0.1
_ROLLING_TOTAL_TEST_SHARE = 0.5
"""With many origins the test blocks shrink, so that together they take no more than this share of the rows."""


@dataclass(frozen=True)
class CrossValidation:
    """The design of a comparison between learners.

    Attributes:
        split: One of `SPLITS`.
        folds: The number of folds, of bootstrap draws, or of rolling origins.
        seeds: The number of seeds that each learner is trained with.
        bias_variance: Whether to split the Brier score into bias and variance, by bootstrap refits.
    """

    split: str = "holdout"
    folds: int = 5
    seeds: int = 1
    bias_variance: bool = False

    def __post_init__(self) -> None:
        if self.split not in SPLITS:
            raise InputError(f"--split takes {', '.join(SPLITS)}; not {self.split!r}.")
        if not (isinstance(self.folds, int) and isinstance(self.seeds, int) and self.folds >= 2 and self.seeds >= 1):
            raise InputError("--folds takes a whole number from 2 on, and --seeds from 1 on.")


class FoldIndices(NamedTuple):
    """The row numbers of one fold. In a bootstrap, training and validation rows may repeat."""

    train: Ints
    valid: Ints
    test: Ints


def k_fold(y: Floats, groups: Ints, k: int, seed: int) -> Iterator[FoldIndices]:
    """Yield `k` stratified folds of whole `groups`. With as many folds as groups, this is leave-one-out."""
    rng = np.random.default_rng(seed)
    ranks = _stratified_ranks(y, groups, rng)
    n_groups = ranks.max() + 1
    if k > n_groups:
        raise InputError(f"--folds {k} is more than the {n_groups:,} users, groups or rows that can be parted.")
    for fold in range(k):
        is_test = ranks % k == fold
        yield _with_validation(y, groups, rest=np.flatnonzero(~is_test), test=np.flatnonzero(is_test), rng=rng)


def bootstrap(y: Floats, groups: Ints, draws: int, seed: int) -> Iterator[FoldIndices]:
    """Yield bootstrap samples of whole `groups`, each with its out-of-bag rows as the test rows."""
    rng = np.random.default_rng(seed)
    for _ in range(draws):
        in_bag = resample_groups(groups, rng)
        out_of_bag = np.setdiff1d(np.arange(len(y)), in_bag)
        yield _with_validation(y, groups, rest=in_bag, test=out_of_bag, rng=rng)


def resample_groups(groups: Ints, rng: np.random.Generator) -> Ints:
    """Draw as many groups as there are, with replacement, and return their rows. About 36.8% of them stay out."""
    ids, group_of_row = np.unique(groups, return_inverse=True)
    repeats = np.bincount(rng.integers(len(ids), size=len(ids)), minlength=len(ids))
    return np.repeat(np.arange(len(groups)), repeats[group_of_row])


def rolling_origin(times: Floats, origins: int) -> Iterator[FoldIndices]:
    """Yield rolling-origin folds, the latest first. Each tests a block of time, and learns from what came before."""
    test_share = min(_ROLLING_TEST_SHARE, _ROLLING_TOTAL_TEST_SHARE / origins)
    for origin in range(origins):
        test_start = 1 - test_share * (origin + 1)
        valid_start = test_start * (1 - 1 / _ONE_VALIDATES_IN)
        cuts = np.quantile(times, [valid_start, test_start, test_start + test_share], method="lower")
        block = np.searchsorted(cuts, times)
        yield FoldIndices(
            train=np.flatnonzero(block == 0), valid=np.flatnonzero(block == 1), test=np.flatnonzero(block == 2)
        )


def _stratified_ranks(y: Floats, groups: Ints, rng: np.random.Generator) -> Ints:
    """Rank the groups by their rounded positive rate, ties at random, and return the rank of each row's group.

    Every k-th rank is then a stratified sample of the groups.
    """
    group_of_row = np.unique(groups, return_inverse=True)[1]
    rates = np.bincount(group_of_row, y) / np.bincount(group_of_row)
    order = np.lexsort((rng.random(len(rates)), rates.round(1)))
    return order.argsort()[group_of_row]


def _with_validation(y: Floats, groups: Ints, *, rest: Ints, test: Ints, rng: np.random.Generator) -> FoldIndices:
    """Complete a fold by splitting the rows `rest` into training and validation rows."""
    ranks = _stratified_ranks(y[rest], groups[rest], rng)
    is_valid = ranks % _ONE_VALIDATES_IN == _ONE_VALIDATES_IN // 2
    return FoldIndices(train=rest[~is_valid], valid=rest[is_valid], test=test)
