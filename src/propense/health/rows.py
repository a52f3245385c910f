"""Checks of a table's rows and columns: size, balance, dominance, duplicates, and columns that say nothing."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from propense.core.arrays import Array
from propense.core.progress import counted
from propense.health.findings import NOTE, OK, WARNING, Finding
from propense.io.table import listed

_FEWEST_OF_A_LABEL = 100
_DUPLICATE_SHARE = 0.005


def size_and_balance(described: str, rate: float, positive: str, fewest: float) -> list[Finding]:
    """`fewest` is the number of independent rows of the rarer label."""
    size = Finding("size", OK, f"{described}.")
    if fewest < _FEWEST_OF_A_LABEL:
        text = f"{described}, with only about {counted(fewest, 'independent case')} of the rarer outcome."
        size = Finding("size", WARNING, text, "Expect rough figures, and export more data if there is any.")
    balance = Finding("balance", OK, f"{rate:.1%} are {positive}.")
    if not 0.01 <= rate <= 0.99:
        advice = "Judge the model by log loss, PR-AUC and lift, since accuracy will be high whatever it does."
        balance = Finding("balance", NOTE, f"{rate:.2%} are {positive}, which is very uneven.", advice)
    return [size, balance]


def dominance(sizes: Array, noun: str) -> Finding:
    """From how many events or rows each user has."""
    sizes = np.sort(sizes[sizes > 0])[::-1].astype(np.float64)
    few = max(len(sizes) // 100, 1)
    busiest, share = sizes[0] / sizes.sum(), sizes[:few].sum() / sizes.sum()
    advice = "If those are bots, test accounts or a shared ID, remove them and train again."
    if busiest > max(0.15, 8 / len(sizes)):
        return Finding("dominance", WARNING, f"One user has {busiest:.0%} of the {noun}.", advice)
    text = f"{share:.0%} of the {noun} come from the busiest {counted(few, 'user')} of {len(sizes):,}."
    is_dominated = share > 0.5 and len(sizes) >= 100
    return Finding("dominance", WARNING, text, advice) if is_dominated else Finding("dominance", OK, text)


def rows_and_columns(frames: Iterable[pl.DataFrame], most_rows: int, *, rows_should_differ: bool) -> list[Finding]:
    """Looks at the first `most_rows`. Rows should differ where they have a time of day or an ID of their own."""
    hashes, seen, values = [], 0, dict[str, set[str | None]]()
    for whole in frames:
        frame = whole.head(most_rows - seen).select(pl.exclude(pl.Object))
        hashes.append(frame.hash_rows())
        for column in frame:
            if len(values.setdefault(column.name, set())) < 2:
                values[column.name] |= _some_values(column)
        if (seen := seen + frame.height) == most_rows:
            break
    scope = f"the first {seen:,} rows" if seen == most_rows else "the rows"
    repeats = seen - pl.concat(hashes).n_unique() if seen else 0
    text = f"{repeats / max(seen, 1):.1%} of {scope} repeat another in every column."
    duplicates = Finding("duplicates", OK, text)
    if repeats > max(_DUPLICATE_SHARE * seen, 2):
        advice = "If they were exported twice, remove the copies: they count twice."
        if not rows_should_differ:
            advice = f"That is usual where rows have no exact time. {advice}"
        duplicates = Finding("duplicates", WARNING if rows_should_differ else NOTE, text, advice)
    empty = [name for name, own in values.items() if own == {None}]
    constant = [name for name, own in values.items() if len(own) == 1 and name not in empty]
    idle = [
        f"{kind} in {scope}: {listed(names, 10)}."
        for kind, names in (("Empty", empty), ("Constant", constant))
        if names
    ]
    if not idle:
        return [duplicates, Finding("columns", OK, "No column is empty or constant.")]
    advice = "Such a column teaches nothing. If it should vary, check the export."
    return [duplicates, Finding("columns", NOTE, " ".join(idle), advice)]


def _some_values(column: pl.Series) -> set[str | None]:
    """Up to two distinct values. An empty cell is None."""
    some = column.head(100).unique()
    some = some if len(some) > 2 else column.unique()
    return {None if value in (None, "") or value != value else str(value) for value in some.head(4).to_list()}
