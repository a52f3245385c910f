"""An ad log: groups of users with different tastes, long-tailed IDs, and position bias."""

import datetime as dt
from collections.abc import Iterator

import numpy as np
import polars as pl

from propense.activity.simulation import LAST_DAY
from propense.core.errors import InputError
from propense.core.forking import check_fork
from propense.metrics.losses import sigmoid

SEEN = (0.9, 0.6, 0.45, 0.35, 0.25)
"""The chance that each position is looked at."""

CATEGORIES = ("books", "cars", "fashion", "food", "games", "home", "sports", "travel")
AGES, _DEVICES = ("18-24", "25-34", "35-54", "55+"), ("phone", "desktop", "tablet")
_GROUPS, DAYS, _PAGES_A_CHUNK = 4, 14, 200_000


def simulate_clicks(rows: int = 100_000, seed: int = 0) -> pl.DataFrame:
    """Pages of five ads, in time order. Better ads tend to stand higher, as in a real system's log."""
    return pl.concat(click_chunks(rows, seed))


def click_chunks(rows: int, seed: int) -> Iterator[pl.DataFrame]:
    """`simulate_clicks` in pieces, for logs larger than memory."""
    if rows < 1 or seed < 0:
        raise InputError("--rows must be 1 or more, and --seed 0 or more.")
    check_fork()
    rng, n_pages = np.random.default_rng(seed), -(-rows // len(SEEN))
    n_users, n_ads = max(rows // 25, 10), max(int(rows**0.6), 20)
    group = rng.integers(_GROUPS, size=n_users)
    age = np.where(rng.random(n_users) < 0.7, group, rng.integers(len(AGES), size=n_users))
    device, keenness = rng.choice(len(_DEVICES), n_users, p=[0.6, 0.3, 0.1]), rng.normal(0, 0.4, n_users)
    tastes, thrift = rng.normal(0, 1, (_GROUPS, len(CATEGORIES))), np.linspace(-0.9, 0.5, _GROUPS)
    interests = np.argsort(-(tastes[group] + rng.gumbel(size=(n_users, len(CATEGORIES)))), axis=1)[:, :2]
    category, log_price, quality = (
        rng.integers(len(CATEGORIES), size=n_ads),
        rng.normal(0, 1, n_ads),
        rng.normal(0, 0.6, n_ads),
    )
    categories = pl.Series(CATEGORIES)
    for first in range(0, n_pages, _PAGES_A_CHUNK):
        page = np.arange(first, min(first + _PAGES_A_CHUNK, n_pages))
        ads = (n_ads * rng.random((len(page), len(SEEN))) ** 3).astype(int)
        ad = np.take_along_axis(ads, np.argsort(-quality[ads] + rng.normal(0, 1, ads.shape), axis=1), 1).ravel()
        user, page = (
            np.repeat((n_users * rng.random(len(page)) ** 2).astype(int), len(SEEN)),
            np.repeat(page, len(SEEN)),
        )
        position = np.arange(len(ad)) % len(SEEN)
        z = (
            -1.8
            + keenness[user]
            + quality[ad]
            + tastes[group[user], category[ad]]
            + thrift[group[user]] * log_price[ad]
        )
        seconds = pl.Series(page * DAYS * 86_400 // n_pages * 10**6).cast(pl.Duration("us"))
        yield pl.DataFrame(
            {
                "request_id": page + 1,
                "timestamp": seconds + dt.datetime.combine(LAST_DAY - dt.timedelta(DAYS - 1), dt.time()),
                "user_id": "u" + pl.Series(user).cast(pl.String),
                "age": pl.Series(AGES)[age[user]],
                "device": pl.Series(_DEVICES)[device[user]],
                "interests": categories[interests[user, 0]] + "|" + categories[interests[user, 1]],
                "ad_id": "a" + pl.Series(ad).cast(pl.String),
                "category": categories[category[ad]],
                "price": (20 * np.exp(log_price[ad])).round(2),
                "position": position + 1,
                "click": (rng.random(len(ad)) < sigmoid(z) * np.take(SEEN, position)).astype(np.int8),
            }
        ).head(rows - first * len(SEEN))
