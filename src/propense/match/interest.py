"""The ratings that show no interest in an item."""

import polars as pl

_LOW_SHARE_OF_SCALE = 0.2
"""One star of five, or two of ten."""
_LARGEST_SCALE = 100
_USUAL_SCALE = 5


def low_ratings(ratings: pl.Series) -> tuple[float, ...]:
    """Return the lowest and the highest rating that mean a dislike, from a sample of ratings; or nothing.

    On a scale with negative values those are the dislikes, and on one of 0 and 1 it is 0. On any other scale they
    are the lowest fifth, and 0 stands for "not rated", as -1 does beside 1 to 10. Where most rows would be
    dislikes, the numbers are rather counts of plays or visits, and none is a dislike.
    """
    ratings = ratings.drop_nulls()
    if ratings.n_unique() < 2:
        return ()
    lowest, highest = ratings.to_numpy().min().item(), ratings.to_numpy().max().item()
    marks_not_rated = lowest == -1 and highest > _USUAL_SCALE
    if lowest < 0 and not marks_not_rated:
        return -1e30, -1e-30
    if ratings.is_in([0.0, 1.0]).all():
        return 0.0, 0.0
    bounds = 1e-30, _LOW_SHARE_OF_SCALE * highest
    rows = ratings.alias("rating").value_counts().sort("rating")["count"].cast(pl.Int64)
    thins_out = len(rows) > 3 and (rows.diff().slice(1, 3) <= 0).all()
    if highest > _LARGEST_SCALE or (thins_out and 2 * ratings.is_between(*bounds).sum() > len(ratings)):
        return ()
    return bounds
