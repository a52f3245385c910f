"""Checks of a table's rows and columns: size, balance, dominance, duplicates, and columns that say nothing."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from propense.core.arrays import Array
from propense.core.progress import counted
from propense.health.findings import NOTE, OK, WARNING, Finding
from propense.io.table import quote_names

_MIN_RARE_CASES = 100
"""With fewer independent cases of the rarer label, the test figures are rough."""
_UNEVEN_RATE = 0.01
"""With a rarer label under this share, accuracy is high whatever the model does."""

# One user dominates with over this share of the rows, if that is also this many times an equal share.
_MAX_USER_SHARE = 0.15
_MAX_TIMES_EQUAL_SHARE = 8
_MAX_TOP_PERCENT_SHARE = 0.5
"""The busiest 1% of the users dominate with over this share of the rows."""

# Duplicates are reported above both this share of the rows and this number.
_MAX_DUPLICATE_SHARE = 0.005
_MAX_DUPLICATE_ROWS = 2


def check_size_and_balance(description: str, rate: float, positive: str, n_rare: float) -> list[Finding]:
    """Check that there are enough rows, and that the labels are not very uneven.

    Args:
        description: The size of the data in words, as the start of a sentence.
        rate: The share of the rows that are positive.
        positive: The word for positive rows, such as "clicks".
        n_rare: The number of independent rows of the rarer label.
    """
    size = Finding(check="size", level=OK, text=f"{description}.")
    if n_rare < _MIN_RARE_CASES:
        text = f"{description}, with only about {counted(n_rare, 'independent case')} of the rarer outcome."
        size = Finding(
            check="size", level=WARNING, text=text, advice="Expect rough figures, and export more data if there is any."
        )
    balance = Finding(check="balance", level=OK, text=f"{rate:.1%} are {positive}.")
    if not _UNEVEN_RATE <= rate <= 1 - _UNEVEN_RATE:
        advice = "Judge the model by log loss, PR-AUC and lift, since accuracy will be high whatever it does."
        balance = Finding(
            check="balance", level=NOTE, text=f"{rate:.2%} are {positive}, which is very uneven.", advice=advice
        )
    return [size, balance]


def check_dominance(sizes: Array, noun: str) -> Finding:
    """Check whether a few users have most of the data. `sizes` counts each user's `noun`, such as "events"."""
    sizes = np.sort(sizes[sizes > 0])[::-1].astype(np.float64)
    advice = "If those are bots, test accounts or a shared ID, remove them and train again."
    busiest_share = sizes[0] / sizes.sum()
    if busiest_share > max(_MAX_USER_SHARE, _MAX_TIMES_EQUAL_SHARE / len(sizes)):
        return Finding(
            check="dominance", level=WARNING, text=f"One user has {busiest_share:.0%} of the {noun}.", advice=advice
        )
    n_top = max(len(sizes) // 100, 1)
    top_share = sizes[:n_top].sum() / sizes.sum()
    text = f"{top_share:.0%} of the {noun} come from the busiest {counted(n_top, 'user')} of {len(sizes):,}."
    if top_share > _MAX_TOP_PERCENT_SHARE and len(sizes) >= 100:
        return Finding(check="dominance", level=WARNING, text=text, advice=advice)
    return Finding(check="dominance", level=OK, text=text)


def check_rows_and_columns(frames: Iterable[pl.DataFrame], max_rows: int, *, rows_should_differ: bool) -> list[Finding]:
    """Check for duplicate rows, and for empty or constant columns.

    Args:
        frames: The table, in batches.
        max_rows: Only this many of the first rows are read.
        rows_should_differ: Whether rows have a time of day or an ID, so that duplicates deserve a warning.
    """
    hashes = []
    n_rows = 0
    distinct_values: dict[str, set[str | None]] = {}
    for batch in frames:
        frame = batch.head(max_rows - n_rows).select(pl.exclude(pl.Object))
        hashes.append(frame.hash_rows())
        for column in frame:
            values = distinct_values.setdefault(column.name, set())
            if len(values) < 2:
                values.update(_some_values(column))
        n_rows += frame.height
        if n_rows == max_rows:
            break
    scope = f"the first {n_rows:,} rows" if n_rows == max_rows else "the rows"
    n_duplicates = n_rows - pl.concat(hashes).n_unique() if n_rows else 0
    return [
        _duplicates_finding(n_duplicates, n_rows, scope, rows_should_differ=rows_should_differ),
        _columns_finding(distinct_values, scope),
    ]


def _duplicates_finding(n_duplicates: int, n_rows: int, scope: str, *, rows_should_differ: bool) -> Finding:
    text = f"{n_duplicates / max(n_rows, 1):.1%} of {scope} repeat another in every column."
    if n_duplicates <= max(_MAX_DUPLICATE_SHARE * n_rows, _MAX_DUPLICATE_ROWS):
        return Finding(check="duplicates", level=OK, text=text)
    advice = "If they were exported twice, remove the copies: they count twice."
    if rows_should_differ:
        return Finding(check="duplicates", level=WARNING, text=text, advice=advice)
    return Finding(
        check="duplicates", level=NOTE, text=text, advice=f"That is usual where rows have no exact time. {advice}"
    )


def _columns_finding(distinct_values: dict[str, set[str | None]], scope: str) -> Finding:
    empty = [name for name, values in distinct_values.items() if values == {None}]
    constant = [name for name, values in distinct_values.items() if len(values) == 1 and name not in empty]
    sentences = []
    if empty:
        sentences.append(f"Empty in {scope}: {quote_names(empty, 10)}.")
    if constant:
        sentences.append(f"Constant in {scope}: {quote_names(constant, 10)}.")
    if not sentences:
        return Finding(check="columns", level=OK, text="No column is empty or constant.")
    advice = "Such a column teaches nothing. If it should vary, check the export."
    return Finding(check="columns", level=NOTE, text=" ".join(sentences), advice=advice)


def _some_values(column: pl.Series) -> set[str | None]:
    """Return enough distinct values to tell whether the column varies. Null, empty text and NaN are all None."""
    distinct = column.head(100).unique()  # For most columns, the first rows are enough.
    if len(distinct) <= 2:
        distinct = column.unique()
    return {None if value in (None, "") or value != value else str(value) for value in distinct.head(4).to_list()}
