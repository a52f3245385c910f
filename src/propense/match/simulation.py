"""A shop's log of who bought what: users with a few favourite categories, and items that come and go."""

import datetime as dt

import numpy as np
import polars as pl

from propense.core.errors import InputError
from propense.core.forking import check_fork
from propense.match.options import InteractionSimulationOptions
from propense.task.options import with_options
from propense.task.simulation import (
    LAST_DAY,
    SECONDS_A_DAY,
    has_padded_user_ids,
    is_within_last,
    looks_simulated,
    padded_user_ids,
)

_DAYS = 120
_CATEGORY_ITEMS = 50
_FAVOURITES = 3
_FAVOURITE_SHARE = 0.75
"""The share of visits that go to one of the user's favourite categories."""


@with_options(InteractionSimulationOptions)
def simulate_interactions(options: InteractionSimulationOptions) -> pl.DataFrame:
    """Make up ``user_id``, ``item_id`` and ``timestamp``, in time order. An item's ID starts with its category.

    Args:
        options: The fields of `InteractionSimulationOptions`.

    Example:
        >>> import propense
        >>> propense.simulate_interactions(users=100, items=50).columns
        ['user_id', 'item_id', 'timestamp']
    """
    n_users = options.users
    if min(n_users, options.items) < 1 or options.seed < 0:
        raise InputError("--users and --items must be 1 or more, and --seed 0 or more.")
    check_fork()
    rng = np.random.default_rng(options.seed)
    n_categories = -(-options.items // _CATEGORY_ITEMS)
    favourites = (n_categories * rng.random((n_users, _FAVOURITES)) ** 1.5).astype(np.int64)
    visitor = np.repeat(np.arange(n_users), 1 + rng.poisson(rng.gamma(1.5, 4, n_users)))
    n_visits = len(visitor)
    favourite = favourites[visitor, np.minimum(rng.geometric(0.55, n_visits), _FAVOURITES) - 1]
    category = np.where(rng.random(n_visits) < _FAVOURITE_SHARE, favourite, rng.integers(n_categories, size=n_visits))
    visit = np.repeat(np.arange(n_visits), 1 + rng.poisson(2, n_visits))
    day = rng.uniform(0, _DAYS, n_visits)[visit] + rng.uniform(0, 0.005, len(visit))

    # Within a category, the popular items shift as the days pass.
    offset = _CATEGORY_ITEMS * (rng.random(len(visit)) ** 2.5 - 0.3 * day / _DAYS) % _CATEGORY_ITEMS
    item = (category[visit] * _CATEGORY_ITEMS + offset.astype(np.int64)) % options.items
    table = pl.DataFrame({"user": visitor[visit] + 1, "item": item, "day": day}).filter(pl.col("day") < _DAYS)
    start = pl.lit(LAST_DAY - dt.timedelta(_DAYS - 1)).cast(pl.Datetime("us"))
    return table.sort("day").select(
        user_id=padded_user_ids(pl.col("user"), n_users),
        item_id=pl.format("c{}-{}", pl.col("item") // _CATEGORY_ITEMS, pl.col("item") % _CATEGORY_ITEMS),
        timestamp=start + pl.duration(seconds=(pl.col("day") * SECONDS_A_DAY).cast(pl.Int64)),
    )


def is_simulated(table: pl.LazyFrame) -> bool:
    """Return whether `simulate_interactions` could have made every row of a table."""
    conditions = [has_padded_user_ids(), pl.col("item_id").str.contains(r"^c\d+-\d\d?$"), is_within_last(_DAYS)]
    return looks_simulated(table, ["user_id", "item_id", "timestamp"], conditions)
