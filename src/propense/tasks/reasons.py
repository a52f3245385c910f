"""From contributions to each row's strongest reasons, in words."""

from collections.abc import Callable

import numpy as np
import polars as pl

from propense.arrays import Floats, Ints
from propense.errors import InputError

MOST_REASONS = 10
LEAST_LOG_ODDS = 0.02
"""A smaller contribution is not worth a reason."""
Phrases = Callable[[int, Ints], tuple[pl.Series, Ints]]
"""For a topic and some rows: the distinct things to say of them, and which of those each row has."""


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
    for topic in np.flatnonzero(np.bincount(topics.ravel() + 1)[1:]):
        places, own = np.nonzero(topics == topic)
        words, which = phrases(int(topic), own)
        chosen[places, own] = sum(map(len, texts)) + which + len(words) * (contributions[own, topic] > 0)
        texts += [words + " (lowers)", words + " (raises)"]
    everything = pl.concat(texts, rechunk=True)
    return pl.DataFrame({f"reason_{place + 1}": everything.gather(own) for place, own in enumerate(chosen)})
