"""A shop's event log: users with different habits and tastes, some of whom fade away."""

import datetime as dt

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.forking import check_fork

LAST_DAY = dt.date(2026, 9, 5)
ACTIONS = ("view", "search", "save", "review", "cart", "buy")
VISIT_SECONDS = 3600

# A row a kind of user: share of users, chance of a visit a day, events a visit, weekend factor, mean days until fading.
_HABITS = np.array([
    [0.15, 0.60, 4.0, 1.0, 400],  # regulars
    [0.20, 0.10, 6.0, 5.0, 250],  # weekend shoppers
    [0.35, 0.08, 2.0, 0.8, 150],  # occasional browsers
    [0.30, 0.35, 2.5, 1.0, 8],    # bargain hunters, soon gone
])  # fmt: skip
_TASTES = np.array([
    [5, 1, 2, 1.0, 1.5, 1.2],
    [4, 2, 1, 0.2, 2.0, 1.6],
    [8, 2, 1, 0.1, 0.5, 0.3],
    [3, 6, 0.2, 0.05, 1.0, 0.4],
])  # fmt: skip


def simulate_events(users: int = 5000, days: int = 120, seed: int = 0) -> pl.DataFrame:
    """``user_id``, ``timestamp``, ``action`` and ``amount``, in time order."""
    if users < 1 or not 1 <= days <= 36_500 or seed < 0:
        raise InputError("--users and --days must be 1 or more (--days at most 36,500), and --seed 0 or more.")
    check_fork()
    rng = np.random.default_rng(seed)
    kind = rng.choice(len(_HABITS), users, p=_HABITS[:, 0])
    first_day = LAST_DAY - dt.timedelta(days - 1)
    visitor, day, keenness = _visits(kind, first_day, days, rng)

    size = 1 + rng.poisson((_HABITS[kind, 2] * rng.gamma(4, 0.25, users))[visitor] * keenness)
    opened = (rng.normal(15, 3, users)[visitor] + rng.normal(0, 2.5, len(visitor))) % 23 * 3600
    user = np.repeat(visitor, size)
    second = np.repeat(day * 86_400 + opened, size) + rng.uniform(0, VISIT_SECONDS, len(user))

    tastes = rng.gamma(2 * _TASTES[kind]).cumsum(axis=1)
    draw = rng.random(len(user)) * tastes[user, -1]
    action = sum((draw > tastes[user, at]).astype(np.int8) for at in range(len(ACTIONS) - 1))
    price = rng.lognormal(3, 0.6, users)[user] * rng.lognormal(0, 0.5, len(user))

    table = pl.DataFrame({"user": user + 1, "second": second.astype(np.int64), "action": action, "price": price})
    return table.sort("second", maintain_order=True).select(
        user_id="u" + pl.col("user").cast(pl.String).str.zfill(len(str(users))),
        timestamp=pl.lit(first_day).cast(pl.Datetime("us")) + pl.duration(seconds="second"),
        action=pl.lit(pl.Series(ACTIONS)).gather(pl.col("action")),
        amount=pl.when(pl.col("action") == ACTIONS.index("buy")).then(pl.col("price").round(2)),
    )


def _visits(kind: Ints, first_day: dt.date, days: int, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """Who visits on which day, and how keen they still are then, from 1 down to 0."""
    _, rate, _, weekend, patience = _HABITS[kind].T
    rate = rate * rng.gamma(3, 1 / 3, len(kind))
    joined = np.maximum(rng.integers(-days // 2, days, len(kind)), -1)
    fades_from, fades_over = joined + rng.exponential(patience), rng.uniform(3, 15, len(kind))
    visits = []
    for day in range(days):
        keenness = np.exp(-np.maximum(day - fades_from, 0) / fades_over)
        pull = rate * keenness * (weekend if (first_day + dt.timedelta(day)).weekday() >= 5 else 1)
        came = np.flatnonzero((day == joined) | ((day > joined) & (rng.exponential(size=len(kind)) < pull)))
        visits.append((came, np.full(len(came), day), keenness[came]))
    visitor, visit_day, visit_keenness = map(np.concatenate, zip(*visits, strict=True))
    return visitor, visit_day, visit_keenness
