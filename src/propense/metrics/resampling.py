"""Ways to hold rows out again and again. The rows of a group, such as a user or a page, always stay together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError

WAYS = ("holdout", "kfold", "bootstrap", "rolling")
_ONE_VALIDATES_IN = 6


@dataclass(frozen=True)
class CrossValidation:
    """How learners are compared."""

    split: str = "holdout"
    folds: int = 5
    """Also the number of bootstrap draws, and of rolling origins."""
    seeds: int = 1
    bias_variance: bool = False

    def __post_init__(self) -> None:
        if self.split not in WAYS:
            raise InputError(f"--split takes {', '.join(WAYS)}; not {self.split!r}.")
        if not (isinstance(self.folds, int) and isinstance(self.seeds, int) and self.folds >= 2 and self.seeds >= 1):
            raise InputError("--folds takes a whole number from 2 on, and --seeds from 1 on.")


class FoldIndices(NamedTuple):
    """Row numbers. Those of a bootstrap may repeat."""

    train: Ints
    valid: Ints
    test: Ints


def _dealt(y: Floats, groups: Ints, rng: np.random.Generator) -> Ints:
    """Each row's group's place in an order by label, so that every k-th of them is a stratified share."""
    index = np.unique(groups, return_inverse=True)[1]
    rates = np.bincount(index, y) / np.bincount(index)
    return np.lexsort((rng.random(len(rates)), rates.round(1))).argsort()[index]


def _with_validation(y: Floats, groups: Ints, learning: Ints, test: Ints, rng: np.random.Generator) -> FoldIndices:
    validates = _dealt(y[learning], groups[learning], rng) % _ONE_VALIDATES_IN == _ONE_VALIDATES_IN // 2
    return FoldIndices(learning[~validates], learning[validates], test)


def k_fold(y: Floats, groups: Ints, k: int, seed: int) -> Iterator[FoldIndices]:
    """Stratified. With as many folds as groups, it leaves one out."""
    rng = np.random.default_rng(seed)
    places = _dealt(y, groups, rng)
    if k > places.max() + 1:
        raise InputError(f"--folds {k} is more than the {places.max() + 1:,} users, groups or rows that can be parted.")
    for fold in range(k):
        yield _with_validation(y, groups, np.flatnonzero(places % k != fold), np.flatnonzero(places % k == fold), rng)


def drawn_again(groups: Ints, rng: np.random.Generator) -> Ints:
    """The rows of as many groups as there are, drawn with replacement. About 36.8% stay out."""
    ids, index = np.unique(groups, return_inverse=True)
    times = np.bincount(rng.integers(len(ids), size=len(ids)), minlength=len(ids))
    return np.repeat(np.arange(len(groups)), times[index])


def bootstrap(y: Floats, groups: Ints, draws: int, seed: int) -> Iterator[FoldIndices]:
    """Each draw is tested on the rows that it left out."""
    rng = np.random.default_rng(seed)
    for _ in range(draws):
        drawn = drawn_again(groups, rng)
        yield _with_validation(y, groups, drawn, np.setdiff1d(np.arange(len(y)), drawn), rng)


def rolling(times: Floats, origins: int) -> Iterator[FoldIndices]:
    """The latest rows in consecutive blocks, each tested after learning and validating on what came before."""
    share = min(0.1, 0.5 / origins)
    for origin in range(origins):
        start = 1 - share * (origin + 1)
        cuts = np.quantile(times, [start * (1 - 1 / _ONE_VALIDATES_IN), start, start + share], method="lower")
        parts = np.searchsorted(cuts, times)
        yield FoldIndices(*(np.flatnonzero(parts == part) for part in range(3)))
