"""Rows of a user-item log that show no interest in the item: low ratings, returns and dislikes."""

import polars as pl

from propense.events.non_visits import is_reversal
from propense.io.ids import id_text
from propense.io.roles.names import words_of

_DISLIKES = ("dislike", "disliked", "unlike", "hide", "hidden", "downvote", "thumbs down", "not interested", "不喜欢")
_LOW_SHARE_OF_SCALE = 0.2
"""One star of five, or two of ten."""
_LARGEST_SCALE = 100


def is_rejection(actions: pl.Series) -> pl.Series:
    """Return whether each row's action turns its item down, as ``cancel`` and ``thumbs_down`` do."""

    def turns_down(name: str) -> bool:
        spaced = f" {' '.join(words_of(name))} "
        return is_reversal(name) or any(f" {phrase} " in spaced for phrase in _DISLIKES)

    names = id_text(actions)
    return names.is_in(list(filter(turns_down, names.unique().drop_nulls()))).fill_null(False)


def low_ratings(ratings: pl.Series) -> tuple[float, ...]:
    """Return the lowest and the highest rating that mean a dislike, from a sample of ratings; or nothing.

    On a scale with negative values those are the dislikes, and on one of 0 and 1 it is 0. On any other scale they
    are the lowest fifth, and 0 stands for "not rated". Where most rows would be dislikes, the numbers are rather
    counts of plays or visits, and none is a dislike.
    """
    ratings = ratings.drop_nulls()
    if ratings.n_unique() < 2:
        return ()
    lowest, highest = ratings.to_numpy().min().item(), ratings.to_numpy().max().item()
    if lowest < 0:
        return -1e30, -1e-30
    if ratings.is_in([0.0, 1.0]).all():
        return 0.0, 0.0
    bounds = 1e-30, _LOW_SHARE_OF_SCALE * highest
    rows = ratings.alias("rating").value_counts().sort("rating")["count"].cast(pl.Int64)
    thins_out = len(rows) > 3 and (rows.diff().slice(1, 3) <= 0).all()
    if highest > _LARGEST_SCALE or (thins_out and 2 * ratings.is_between(*bounds).sum() > len(ratings)):
        return ()
    return bounds
