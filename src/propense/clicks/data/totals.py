"""Recognises a table of totals, whose rows each stand for many impressions.

If each row were taken for one impression, the click rate would be near 50%, since most combinations of values have one
row for their clicks and one for the rest.
"""

import polars as pl

from propense.clicks.schema import ColumnSpec
from propense.core.errors import InputError
from propense.io.roles.names import proposed_by_name, words_of
from propense.io.table import normalise_name

_WEIGHT_WORDS = frozenset({"impressions", "weight"})
_MIN_PAIRS = 20
"""A pair is two rows that differ only in their label and count. A table of single impressions that had this many would
also have rows with equal features and equal labels, which a table of totals never has."""


def refuse_totals(head: pl.DataFrame, label: str, spec: ColumnSpec) -> None:
    """Raise an `InputError` if a column of the table's first rows says how many impressions each row stands for."""
    stated = {normalise_name(name) for name in (*spec.ids, *spec.numbers, *spec.ignore)}
    weights = [name for name in head.columns if _WEIGHT_WORDS.intersection(words_of(name))]
    for column in (*proposed_by_name(head.columns, "count"), *weights):
        if column == label or normalise_name(column) in stated or head.width <= 2:
            continue
        others = head.drop(column)
        n_distinct = others.hash_rows().n_unique()
        n_pairs = n_distinct - others.drop(label).hash_rows().n_unique()
        if n_distinct == head.height and n_pairs >= _MIN_PAIRS:
            raise InputError(
                f"The table seems to hold totals, with {column!r} saying how many impressions each row stands for. "
                f"Training needs a row an impression: repeat each row {column!r} times, and drop that column. "
                "If it is a feature, name it with --numbers."
            )
