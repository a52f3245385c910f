"""From contributions to each row's strongest reasons, in words."""

from collections.abc import Callable

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError

MAX_REASONS = 10
_MIN_LOG_ODDS = 0.02
"""After the first reason, a smaller contribution is not worth one."""
ReasonTexts = Callable[[int, Ints, bool], tuple[pl.Series, Ints]]
"""Takes a feature group, some rows and whether it raises their score. Returns distinct texts, and each row's index."""


def check_n_reasons(n_reasons: int) -> None:
    """Refuse a number of reasons that makes no sense."""
    if not (isinstance(n_reasons, int) and 0 <= n_reasons <= MAX_REASONS):
        raise InputError(f"--reasons takes a whole number from 0 to {MAX_REASONS}, not {n_reasons!r}.")


def top_reasons(
    contributions: Floats, n_reasons: int, phrases: ReasonTexts, directions: tuple[str, str] = ("lowers", "raises")
) -> pl.DataFrame:
    """Return the columns ``reason_1`` and so on, for each row's largest contributions.

    Args:
        contributions: What each feature group adds to each row's score, of shape (rows, groups).
        n_reasons: The number of columns.
        phrases: What words a group's reason.
        directions: The words in brackets after a reason that lowers the score, and after one that raises it.
    """
    groups = _strongest_groups(contributions, n_reasons)
    # A code is 2 * group, plus 1 if the group raises the score. Where there is no reason, it is -2 or -1.
    codes = 2 * groups + (contributions[np.arange(len(contributions)), groups] > 0)
    # Rows share their texts, so that millions of reasons are a few thousand strings.
    texts = [pl.Series([None], dtype=pl.String)]
    text_indices = np.zeros(groups.shape, np.int64)
    for code in np.flatnonzero(np.bincount(codes.ravel() + 2)[2:]).tolist():
        ranks, rows = np.nonzero(codes == code)
        raises = bool(code % 2)
        distinct, indices = phrases(code // 2, rows, raises)
        text_indices[ranks, rows] = sum(map(len, texts)) + indices
        texts.append(distinct + f" ({directions[raises]})")
    all_texts = pl.concat(texts, rechunk=True)
    return pl.DataFrame({f"reason_{rank}": all_texts.gather(indices) for rank, indices in enumerate(text_indices, 1)})


def _strongest_groups(contributions: Floats, n_reasons: int) -> Ints:
    """Return the group of each reason and row, of shape (n_reasons, rows), with -1 where there is none."""
    sizes = np.abs(contributions)
    rows = np.arange(len(contributions))
    groups = np.empty((n_reasons, len(rows)), np.int64)
    for rank, strongest in enumerate(groups):
        strongest[:] = sizes.argmax(axis=1)
        is_large_enough = sizes[rows, strongest] > (_MIN_LOG_ODDS if rank else 0)
        sizes[rows, strongest] = 0
        strongest[~is_large_enough] = -1
    return groups
