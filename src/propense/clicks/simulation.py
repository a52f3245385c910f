"""An ad log: groups of users with different tastes, long-tailed IDs, ads that come and go, and position bias."""

import datetime as dt
from collections.abc import Iterator

import numpy as np
import polars as pl

from propense.clicks.options import ClickSimulationOptions
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.forking import check_fork
from propense.metrics.losses import sigmoid
from propense.task.options import with_options
from propense.task.simulation import LAST_DAY, SECONDS_A_DAY, is_within_last, looks_simulated

EXAMINATION_PROBABILITIES = (0.9, 0.6, 0.45, 0.35, 0.25)
"""The chance that each position is looked at."""

_ADS_A_PAGE = len(EXAMINATION_PROBABILITIES)
_CATEGORIES = ("books", "cars", "fashion", "food", "games", "home", "sports", "travel")
_AGES = ("18-24", "25-34", "35-54", "55+")
_DEVICES = ("phone", "desktop", "tablet")
_USER_COLUMNS = ("user_id", "age", "device", "interests")
_COLUMNS = ("request_id", "timestamp", *_USER_COLUMNS, "ad_id", "category", "price", "position", "click")
_GROUPS = 4
_DAYS = 14
_PAGES_A_BATCH = 200_000
_INTERCEPT = -1.8
_LEVEL_RISE, _WEEKLY_SWING = 0.2, 0.05
"""How the log-odds of all rows drift. They rise, since a fall at the log's end would look like late labels."""
_QUALITY_DRIFT = 0.04
"""The standard deviation of the change in an ad's log-odds a day."""
_PERSONAL_TASTE = 0.7
"""The standard deviation of a user's liking for a category, beyond the group's. No column gives it away."""
_MIN_LIFETIME, _MAX_LIFETIME = 5, 20
"""The days for which an ad runs."""
_GENERATIONS = _DAYS // _MIN_LIFETIME + 2
"""The most ads that follow each other at one rank of popularity."""
_EVERGREEN_SHARE = 0.6
"""The commonest ads, which have this share of the impressions, run throughout. Their turnover would raise alarms."""
_AD_OFFSET = 3.0
"""The offset of Zipf's law for ads, which keeps the commonest one from filling the log."""


@with_options(ClickSimulationOptions)
def simulate_clicks(options: ClickSimulationOptions) -> pl.DataFrame:
    """Make up pages of five ads, in time order. Better ads tend to stand higher, as in a real system's log.

    Users and ads follow Zipf's law, so many are seen once or twice. Over the 14 days ads are launched and retired, and
    their quality and the overall click rate drift. Each user has a taste for categories, beyond that of a hidden group.

    Args:
        options: The fields of `ClickSimulationOptions`.

    Example:
        >>> import propense
        >>> propense.simulate_clicks(10)["position"].to_list()
        [1, 2, 3, 4, 5, 1, 2, 3, 4, 5]
    """
    return pl.concat(simulate_in_batches(**vars(options)))


@with_options(ClickSimulationOptions)
def simulate_in_batches(options: ClickSimulationOptions) -> Iterator[pl.DataFrame]:
    """Yield the table of `simulate_clicks` in batches, for logs larger than memory."""
    if options.rows < 1 or options.seed < 0:
        raise InputError("--rows must be 1 or more, and --seed 0 or more.")
    check_fork()
    site = _Site(options.rows, np.random.default_rng(options.seed))
    for first_page in range(0, site.n_pages, _PAGES_A_BATCH):
        pages = np.arange(first_page, min(first_page + _PAGES_A_BATCH, site.n_pages))
        yield site.impressions(pages).head(options.rows - first_page * _ADS_A_PAGE)


class _Site:
    """The users and ads of a log, with the hidden traits that decide their clicks."""

    def __init__(self, n_rows: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self.n_pages = -(-n_rows // _ADS_A_PAGE)
        n_users = max(n_rows // 25, 10)
        self._n_ranks = max(int(n_rows**0.75), 20)
        n_ads = self._n_ranks * _GENERATIONS
        self._group = rng.integers(_GROUPS, size=n_users)
        self._age = np.where(rng.random(n_users) < 0.7, self._group, rng.integers(len(_AGES), size=n_users))
        self._device = rng.choice(len(_DEVICES), n_users, p=[0.6, 0.3, 0.1])
        self._user_bias = rng.normal(0, 0.4, n_users)
        self._taste = rng.normal(0, 1, (_GROUPS, len(_CATEGORIES)))
        self._price_slope = np.linspace(-0.9, 0.5, _GROUPS)
        noisy_taste = self._taste[self._group] + rng.gumbel(size=(n_users, len(_CATEGORIES)))
        self._interests = np.argsort(-noisy_taste, axis=1)[:, :2]
        self._category = rng.integers(len(_CATEGORIES), size=n_ads)
        self._log_price = rng.normal(0, 1, n_ads)
        self._quality = rng.normal(0, 0.6, n_ads)
        self._quality_trend = rng.normal(0, _QUALITY_DRIFT, n_ads)
        self._personal_taste = _PERSONAL_TASTE * rng.standard_normal((n_users, len(_CATEGORIES)), np.float32)
        self._lifetime = rng.uniform(_MIN_LIFETIME, _MAX_LIFETIME, self._n_ranks)
        self._lifetime[: _zipf_ranks(np.array(_EVERGREEN_SHARE), self._n_ranks, _AD_OFFSET)] = np.inf
        self._first_age = rng.random(self._n_ranks)
        """The share of its lifetime that each rank's first ad has behind it when the log starts."""

    def _draw_ads(self, days: Floats) -> tuple[Ints, Floats]:
        """Return the ads of pages at these times, as they stand on each page, and their quality at that time."""
        ranks = _zipf_ranks(self._rng.random((len(days), _ADS_A_PAGE)), self._n_ranks, _AD_OFFSET)
        generations = (self._first_age[ranks] + days[:, None] / self._lifetime[ranks]).astype(int)
        ads = generations * self._n_ranks + ranks
        quality = self._quality[ads] + self._quality_trend[ads] * (days[:, None] - _DAYS / 2)
        order = np.argsort(-quality + self._rng.normal(0, 1, ads.shape), axis=1)
        return np.take_along_axis(ads, order, 1).ravel(), np.take_along_axis(quality, order, 1).ravel()

    def impressions(self, pages: Ints) -> pl.DataFrame:
        """Draw a user, the ads and their clicks for each of these page numbers."""
        rng = self._rng
        days = pages * _DAYS / self.n_pages
        ad, quality = self._draw_ads(days)
        n_users = len(self._group)
        # The offset grows with the users, so that the busiest hundredth of them never look like bots.
        user = np.repeat(_zipf_ranks(rng.random(len(pages)), n_users, 10 + n_users / 500), _ADS_A_PAGE)
        level = _INTERCEPT + _LEVEL_RISE * (days / _DAYS - 0.5) + _WEEKLY_SWING * np.cos(2 * np.pi * days / 7)
        page = np.repeat(pages, _ADS_A_PAGE)
        position = np.arange(len(ad)) % _ADS_A_PAGE
        group = self._group[user]
        log_odds = (
            np.repeat(level, _ADS_A_PAGE)
            + self._user_bias[user]
            + quality
            + self._personal_taste[user, self._category[ad]]
            + self._taste[group, self._category[ad]]
            + self._price_slope[group] * self._log_price[ad]
        )
        elapsed = pl.Series(page * _DAYS * SECONDS_A_DAY // self.n_pages * 10**6).cast(pl.Duration("us"))
        categories = pl.Series(_CATEGORIES)
        return pl.DataFrame(
            {
                "request_id": page + 1,
                "timestamp": elapsed + dt.datetime.combine(LAST_DAY - dt.timedelta(_DAYS - 1), dt.time()),
                "user_id": "u" + pl.Series(user).cast(pl.String),
                "age": pl.Series(_AGES)[self._age[user]],
                "device": pl.Series(_DEVICES)[self._device[user]],
                "interests": categories[self._interests[user, 0]] + "|" + categories[self._interests[user, 1]],
                "ad_id": "a" + pl.Series(ad).cast(pl.String),
                "category": categories[self._category[ad]],
                "price": (20 * np.exp(self._log_price[ad])).round(2),
                "position": position + 1,
                "click": (
                    rng.random(len(ad)) < sigmoid(log_odds) * np.take(EXAMINATION_PROBABILITIES, position)
                ).astype(np.int8),
            }
        )


def _zipf_ranks(uniforms: Floats, n_ranks: int, offset: float) -> Ints:
    """Turn uniform numbers into ranks from 0, whose chances are about in proportion to ``1 / (rank + offset)``."""
    ranks: Ints = np.minimum(offset * np.expm1(uniforms * np.log1p(n_ranks / offset)), n_ranks - 1).astype(int)
    return ranks


def is_simulated(table: pl.LazyFrame) -> bool:
    """Return whether `simulate_clicks` could have made every row of a table."""
    conditions = [
        pl.col("ad_id").str.contains(r"^a\d+$"),
        pl.col("category").is_in(_CATEGORIES),
        pl.col("age").is_in(_AGES),
        is_within_last(_DAYS),
    ]
    return looks_simulated(table, _COLUMNS, conditions)
