"""The positions that a model knows, and the one at which it ranks candidates unless it is given another."""

from collections.abc import Sequence

import polars as pl

from propense.clicks.state import ClickState
from propense.encoding.fields import POSITION
from propense.io.values.ids import id_text

_LEAST_SHARE = 0.1
"""Of the rows of the commonest position. A rarer one may be a placeholder, and its factor is badly known."""


def default_positions(sample: pl.DataFrame, columns: Sequence[str]) -> dict[str, str]:
    """Return each position column's lowest common number from 0 on, or else its commonest value.

    The values are chosen one column after the other, so that some row has them all.
    """
    defaults = {}
    for column in columns:
        if sample.is_empty() or sample[column].dtype.is_nested():
            break
        text = id_text(sample[column]).fill_null("").alias("value")
        number, count = pl.col("value").cast(pl.Float64, strict=False), pl.col("count")
        counts = text.value_counts().filter(count >= _LEAST_SHARE * count.max())
        keys = pl.col("value") == "", pl.when(number >= 0).then(number), -count.cast(pl.Int64), pl.col("value")
        defaults[column] = counts.sort(*keys, nulls_last=True)["value"][0]
        sample = sample.filter(text == defaults[column])
    return defaults


def is_known_position(model: ClickState, column: str, value: str) -> bool:
    """Return whether training had `value` in a position column."""
    if (model.schema.default_positions or {}).get(column) == value:
        return True
    fields = [f for f in model.schema.fields if f.column == column and f.role == POSITION and f.kind == "id"]
    return not fields or bool(model.has_seen(fields[0], [value])[0])
