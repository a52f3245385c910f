"""Strength of interest: how much one row of a log says, by its action, its count and its rating."""

import polars as pl

from propense.io.roles.meanings import is_commitment, is_purchase, rows_matching

_PURCHASE = 4.0
_COMMITMENT = 2.0
"""Against 1 for any other action, such as a view."""
_MAX_RATING_RATIO = 2.0
"""A rating counts as at most so many times its user's mean, or so small a part of it."""


def strength_factors(
    n_rows: int, actions: pl.Series | None, counts: pl.Series | None, ratings: pl.Series | None
) -> pl.DataFrame:
    """Return each row's ``strength`` by its action and count, and its ``rating``, which is null if it has none."""
    strength = pl.lit(1.0)
    if actions is not None:
        by_commitment = pl.when(rows_matching(actions, is_commitment)).then(_COMMITMENT).otherwise(1.0)
        strength = pl.when(rows_matching(actions, is_purchase)).then(_PURCHASE).otherwise(by_commitment)
    if counts is not None:
        strength *= pl.lit(counts).fill_null(1).clip(1).log1p() / pl.lit(1.0).log1p()
    rating = pl.lit(None) if ratings is None else pl.when(ratings > 0).then(ratings)
    rows = pl.DataFrame({"strength": pl.ones(n_rows, eager=True)})
    return rows.with_columns(strength=strength, rating=rating).cast(pl.Float32)


def combined_strength() -> pl.Expr:
    """Return the strength of rows with a ``user`` and `strength_factors`. Users differ in how they use a scale."""
    ratio = pl.col("rating") / pl.col("rating").cast(pl.Float64).mean().over("user")
    by_rating = ratio.clip(1 / _MAX_RATING_RATIO, _MAX_RATING_RATIO).fill_null(1) ** 2
    return (pl.col("strength") * by_rating).cast(pl.Float32)
