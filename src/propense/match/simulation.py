"""A shop's log of who bought what: users with a few favourite categories, and items that come and go."""

import datetime as dt

import numpy as np
import polars as pl

from propense.activity.simulation import LAST_DAY
from propense.core.errors import InputError
from propense.core.forking import check_fork

DAYS, _CATEGORY_ITEMS, _FAVOURITES = 120, 50, 3


def simulate_interactions(users: int = 3000, items: int = 1000, seed: int = 0) -> pl.DataFrame:
    """``user_id``, ``item_id`` and ``timestamp``, in time order. An item's ID starts with its category."""
    if min(users, items) < 1 or seed < 0:
        raise InputError("--users and --items must be 1 or more, and --seed 0 or more.")
    check_fork()
    rng, n_categories = np.random.default_rng(seed), -(-items // _CATEGORY_ITEMS)
    favourites = (n_categories * rng.random((users, _FAVOURITES)) ** 1.5).astype(np.int64)
    visitor = np.repeat(np.arange(users), 1 + rng.poisson(rng.gamma(1.5, 4, users)))
    own = favourites[visitor, np.minimum(rng.geometric(0.55, len(visitor)), _FAVOURITES) - 1]
    category = np.where(rng.random(len(visitor)) < 0.75, own, rng.integers(n_categories, size=len(visitor)))
    visit = np.repeat(np.arange(len(visitor)), 1 + rng.poisson(2, len(visitor)))
    day = rng.uniform(0, DAYS, len(visitor))[visit] + rng.uniform(0, 0.005, len(visit))

    # Within a category, the favourite items shift as the days pass.
    place = _CATEGORY_ITEMS * (rng.random(len(visit)) ** 2.5 - 0.3 * day / DAYS) % _CATEGORY_ITEMS
    item = (category[visit] * _CATEGORY_ITEMS + place.astype(np.int64)) % items
    table = pl.DataFrame({"user": visitor[visit] + 1, "item": item, "day": day}).filter(pl.col("day") < DAYS)
    start = pl.lit(LAST_DAY - dt.timedelta(DAYS - 1)).cast(pl.Datetime("us"))
    return table.sort("day").select(
        user_id="u" + pl.col("user").cast(pl.String).str.zfill(len(str(users))),
        item_id=pl.format("c{}-{}", pl.col("item") // _CATEGORY_ITEMS, pl.col("item") % _CATEGORY_ITEMS),
        timestamp=start + pl.duration(seconds=(pl.col("day") * 86_400).cast(pl.Int64)),
    )
