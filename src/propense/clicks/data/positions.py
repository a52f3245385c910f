"""Chooses the position at which a model ranks candidates unless it is given another."""

from collections.abc import Sequence

import polars as pl

from propense.io.values.ids import id_text

_MIN_POSITION_SHARE = 0.1
"""A position with a smaller share of the commonest one's rows may be a placeholder, and its effect is badly known."""


def default_positions(sample: pl.DataFrame, columns: Sequence[str]) -> dict[str, str]:
    """Return each position column's lowest common number from 0 on, or else its commonest value.

    The values are chosen one column after the other, so that some row has them all.
    """
    defaults = {}
    for column in columns:
        if sample.is_empty() or sample[column].dtype.is_nested():
            break
        text = id_text(sample[column]).fill_null("").alias("value")
        number = pl.col("value").cast(pl.Float64, strict=False)
        count = pl.col("count")
        counts = text.value_counts().filter(count >= _MIN_POSITION_SHARE * count.max())
        preference = pl.col("value") == "", pl.when(number >= 0).then(number), -count.cast(pl.Int64), pl.col("value")
        defaults[column] = counts.sort(*preference, nulls_last=True)["value"][0]
        sample = sample.filter(text == defaults[column])
    return defaults
