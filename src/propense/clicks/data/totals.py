"""Deals the impressions of a row of totals into a few pieces, which are then held out and folded as rows are.

Held out whole, a row of totals would take every impression of its combination of values with it, and validation would
measure only unseen combinations. With pieces it sees a random share of each, as in the table written out.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.hashing import combine, hash_uniform
from propense.learners.dataset import Dataset

_HALVINGS = 3
N_PIECES = 2**_HALVINGS
"""With eight pieces, nearly every large row has some in training, and most have some in validation."""
_MAX_EXACT_COUNT = 48
"""Up to so many impressions each toss a coin, which is one bit of a hash. More take the normal approximation."""
_WRITTEN_OUT_ROWS = 262_144
_WRITTEN_OUT_ROWS_A_PIECE = 4
"""Pieces are written out to about the larger of these two limits at most, which bounds the time and the memory."""
_COINS_SALT, _RADIUS_SALT, _ANGLE_SALT, _FRACTION_SALT = range(1 << 43, (1 << 43) + 4)


def deal(counts: Floats, keys: Ints) -> Floats:
    """Return ``(n_rows, N_PIECES)`` multinomial shares of `counts`, which are whole where those are.

    The draw depends only on a row's key, and on how many rows before it have the same key.
    """
    repeats = pl.DataFrame({"key": keys}).select(pl.int_range(pl.len()).over("key")).to_series().to_numpy()
    keys = combine(repeats, keys)
    pieces = [counts]
    for _ in range(_HALVINGS):
        halves = []
        for index, piece in enumerate(pieces, start=len(pieces)):
            half = _binomial_half(piece, combine(np.full(len(keys), index), keys))
            halves += [half, piece - half]
        pieces = halves
    return np.column_stack(pieces)


def written_out(pieces: Dataset, seed: int) -> Dataset:
    """Return pieces of totals as many lighter rows, in a random order.

    The online solver takes one bounded step a row, so it would learn too little from a few heavy ones.
    """
    max_rows = max(_WRITTEN_OUT_ROWS, _WRITTEN_OUT_ROWS_A_PIECE * len(pieces))
    repeats = np.ceil(pieces.weights / max(pieces.weights.sum() / max_rows, 1)).astype(np.int64)
    rows = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(pieces)), repeats))
    return replace(pieces, weights=pieces.weights / repeats).take(rows)


def _binomial_half(counts: Floats, keys: Ints) -> Floats:
    """Draw from ``Binomial(count, 1/2)`` for each row. The fraction of a count goes to one side as a whole."""
    hashes = keys.view(np.uint64)
    whole = np.floor(counts)
    coins = (hash_uniform(hashes, _COINS_SALT) * 2 ** whole.clip(max=_MAX_EXACT_COUNT)).astype(np.uint64)
    heads = pl.Series(coins).bitwise_count_ones().to_numpy()
    # This is the transform of Box and Muller.
    radius = np.sqrt(-2 * np.log1p(-hash_uniform(hashes, _RADIUS_SALT)))
    normal = radius * np.cos(2 * np.pi * hash_uniform(hashes, _ANGLE_SALT))
    approximate = np.round((whole + normal * np.sqrt(whole)) / 2).clip(0, whole)
    fraction = np.where(hash_uniform(hashes, _FRACTION_SALT) < 0.5, counts - whole, 0)
    return np.where(whole <= _MAX_EXACT_COUNT, heads, approximate) + fraction
