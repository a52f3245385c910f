"""From contributions to each row's strongest reasons, in words."""

from collections.abc import Callable

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError

MOST_REASONS = 10
LEAST_LOG_ODDS = 0.02
"""A smaller contribution is not worth a reason."""
Phrases = Callable[[int, Ints, bool], tuple[pl.Series, Ints]]
"""For a topic, some rows, and whether it raises their score: the distinct things to say, and each row's."""


def check_number(n_reasons: int) -> None:
    """Refuse a number of reasons that makes no sense."""
    if not (isinstance(n_reasons, int) and 0 <= n_reasons <= MOST_REASONS):
        raise InputError(f"--reasons takes a whole number from 0 to {MOST_REASONS}, not {n_reasons!r}.")


def top_reasons(contributions: Floats, n_reasons: int, least: Floats | float, phrases: Phrases) -> pl.DataFrame:
    """``reason_1`` and so on. After the first, contributions below `least` give none."""
    sizes, rows = np.abs(contributions), np.arange(len(contributions))
    topics = np.empty((n_reasons, len(rows)), np.int64)
    for place, own in enumerate(topics):
        own[:] = sizes.argmax(axis=1)
        is_clear = sizes[rows, own] > (least if place else 0)
        sizes[rows, own] = 0
        own[~is_clear] = -1
    # Rows share their texts, so that millions of reasons are a few thousand strings.
    texts, chosen = [pl.Series([None], dtype=pl.String)], np.zeros(topics.shape, np.int64)
    kinds = 2 * topics + (contributions[rows, topics] > 0)
    for kind in np.flatnonzero(np.bincount(kinds.ravel() + 2)[2:]).tolist():
        places, own = np.nonzero(kinds == kind)
        words, which = phrases(kind // 2, own, bool(kind % 2))
        chosen[places, own] = sum(map(len, texts)) + which
        texts.append(words + (" (raises)" if kind % 2 else " (lowers)"))
    everything = pl.concat(texts, rechunk=True)
    return pl.DataFrame({f"reason_{place + 1}": everything.gather(own) for place, own in enumerate(chosen)})
