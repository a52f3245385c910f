"""Logs made for the tests."""

import datetime as dt

import numpy as np
import polars as pl

START = dt.date(2026, 8, 1)


def day(number):
    return START + dt.timedelta(int(number))


def random_log(seed, users=25, days=50, rows=500):
    """Uneven users and actions, with times, counts and amounts, in no order."""
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "user_id": [f"u{user}" for user in (users * rng.random(rows) ** 3).astype(int)],
            "timestamp": np.datetime64(START, "us") + rng.integers(0, days * 86_400, rows) * 10**6,
            "action": rng.choice(["view", "search", "buy", "email"], rows, p=[0.5, 0.2, 0.15, 0.15]),
            "count": rng.choice([0, 1, 1, 2, 5, 2000], rows),
            "amount": rng.integers(-20, 400, rows) / 4,
        }
    )


def steady_log(seed, users, days, mean_rate):
    """Each user comes each day with a fixed chance. Also gives their true chance of a visit in a week."""
    rng = np.random.default_rng(seed)
    chance = 1 - np.exp(-rng.gamma(1.5, mean_rate / 1.5, users))
    came = rng.random((users, days)) < chance[:, None]
    came[:, 0] = True
    user, offset = np.nonzero(came)
    return pl.DataFrame({"user_id": user, "timestamp": np.datetime64(START) + offset}), 1 - (1 - chance) ** 7


def log_of_kinds(kinds, seed=0, users=900, days=70):
    """Each kind is a chance of a visit a day, mean events a visit, shares of three actions, and a last day."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(kinds), size=users)
    chance, size, shares, last_day = (np.array(column)[kind] for column in zip(*kinds, strict=True))
    came = (rng.random((users, days)) < chance[:, None]) & (np.arange(days) < last_day[:, None])
    came[np.arange(users), rng.integers(7, size=users)] = True
    user, offset = np.repeat(came.nonzero(), 1 + rng.poisson(size[came.nonzero()[0]] - 1), axis=1)
    action = (rng.random(len(user))[:, None] > shares[user].cumsum(axis=1)[:, :2]).sum(axis=1)
    seconds = offset * 86_400 + rng.integers(86_400, size=len(user))
    table = {
        "user_id": user,
        "timestamp": np.datetime64(START, "us") + seconds * 10**6,
        "action": np.array(["view", "search", "buy"])[action],
    }
    return pl.DataFrame(table), kind
