"""A shop's event log: users with different habits and tastes, some of whom fade away."""

import datetime as dt
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.options import EventSimulationOptions
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.forking import check_fork
from propense.task.options import with_options
from propense.task.simulation import (
    LAST_DAY,
    SECONDS_A_DAY,
    TIMESTAMP,
    USER_ID,
    has_padded_user_ids,
    looks_simulated,
    padded_user_ids,
)

_ACTIONS = ("view", "search", "save", "review", "cart", "buy")
_VISIT_SECONDS = 3600
_SATURDAY = 5


class _Persona(NamedTuple):
    share: float
    visits_a_day: float
    events_a_visit: float
    weekend_factor: float
    days_until_fading: float
    action_weights: tuple[float, ...]
    """In the order of `_ACTIONS`."""


_PERSONAS = (
    _Persona(0.15, 0.60, 4.0, 1.0, 400.0, (5, 1, 2, 1.0, 1.5, 1.2)),  # Regulars.
    _Persona(0.20, 0.10, 6.0, 5.0, 250.0, (4, 2, 1, 0.2, 2.0, 1.6)),  # Weekend shoppers.
    _Persona(0.35, 0.08, 2.0, 0.8, 150.0, (8, 2, 1, 0.1, 0.5, 0.3)),  # Occasional browsers.
    _Persona(0.30, 0.35, 2.5, 1.0, 8.0, (3, 6, 0.2, 0.05, 1.0, 0.4)),  # Bargain hunters, soon gone.
)
_SHARE, _VISITS_A_DAY, _EVENTS_A_VISIT, _WEEKEND_FACTOR, _DAYS_UNTIL_FADING, _ACTION_WEIGHTS = map(
    np.array, zip(*_PERSONAS, strict=True)
)


@with_options(EventSimulationOptions)
def simulate_events(options: EventSimulationOptions) -> pl.DataFrame:
    """Make up a shop's event log: ``user_id``, ``timestamp``, ``action`` and ``amount``, in time order.

    Args:
        options: The fields of `EventSimulationOptions`.

    Example:
        >>> import propense
        >>> propense.simulate_events(users=100, days=30).columns
        ['user_id', 'timestamp', 'action', 'amount']
    """
    n_users = options.users
    if n_users < 1 or not 1 <= options.days <= 36_500 or options.seed < 0:
        raise InputError("--users and --days must be 1 or more (--days at most 36,500), and --seed 0 or more.")
    check_fork()
    rng = np.random.default_rng(options.seed)
    persona = rng.choice(len(_PERSONAS), n_users, p=_SHARE)
    first_day = LAST_DAY - dt.timedelta(options.days - 1)
    visitor, day, engagement = _draw_visits(persona, first_day, options.days, rng)

    n_events = 1 + rng.poisson((_EVENTS_A_VISIT[persona] * rng.gamma(4, 0.25, n_users))[visitor] * engagement)
    # A visit starts before 23:00, so that it ends on the same day.
    start_second = (rng.normal(15, 3, n_users)[visitor] + rng.normal(0, 2.5, len(visitor))) % 23 * 3600
    user = np.repeat(visitor, n_events)
    second = np.repeat(day * SECONDS_A_DAY + start_second, n_events) + rng.uniform(0, _VISIT_SECONDS, len(user))

    cumulative_weights = rng.gamma(2 * _ACTION_WEIGHTS[persona]).cumsum(axis=1)
    draw = rng.random(len(user)) * cumulative_weights[user, -1]
    action = sum((draw > cumulative_weights[user, index]).astype(np.int8) for index in range(len(_ACTIONS) - 1))
    price = rng.lognormal(3, 0.6, n_users)[user] * rng.lognormal(0, 0.5, len(user))

    table = pl.DataFrame({"user": user + 1, "second": second.astype(np.int64), "action": action, "price": price})
    return table.sort("second", maintain_order=True).select(
        user_id=padded_user_ids(pl.col("user"), n_users),
        timestamp=pl.lit(first_day).cast(pl.Datetime("us")) + pl.duration(seconds="second"),
        action=pl.lit(pl.Series(_ACTIONS)).gather(pl.col("action")),
        amount=pl.when(pl.col("action") == _ACTIONS.index("buy")).then(pl.col("price").round(2)),
    )


def _draw_visits(persona: Ints, first_day: dt.date, n_days: int, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """Return each visit's user, its day, and the user's engagement then, which fades from 1 to 0."""
    n_users = len(persona)
    base_rate = _VISITS_A_DAY[persona] * rng.gamma(3, 1 / 3, n_users)
    weekend_factor = _WEEKEND_FACTOR[persona]
    join_day = np.maximum(rng.integers(-n_days // 2, n_days, n_users), -1)
    fade_start = join_day + rng.exponential(_DAYS_UNTIL_FADING[persona])
    fade_days = rng.uniform(3, 15, n_users)
    visits = []
    for day in range(n_days):
        engagement = np.exp(-np.maximum(day - fade_start, 0) / fade_days)
        rate = base_rate * engagement
        if (first_day + dt.timedelta(day)).weekday() >= _SATURDAY:
            rate *= weekend_factor
        visitors = np.flatnonzero((day == join_day) | ((day > join_day) & (rng.exponential(size=n_users) < rate)))
        visits.append((visitors, np.full(len(visitors), day), engagement[visitors]))
    visitor, visit_day, visit_engagement = map(np.concatenate, zip(*visits, strict=True))
    return visitor, visit_day, visit_engagement


def is_simulated(table: pl.LazyFrame) -> bool:
    """Return whether `simulate_events` could have made every row of a table."""
    visit_length = (TIMESTAMP.max() - TIMESTAMP.min()).over(USER_ID, TIMESTAMP.dt.date())
    conditions = [
        has_padded_user_ids(),
        pl.col("action").is_in(_ACTIONS),
        pl.col("amount").is_not_null() == (pl.col("action") == "buy"),
        visit_length <= dt.timedelta(seconds=_VISIT_SECONDS),
        (TIMESTAMP.dt.second() > 0).any(),
    ]
    return looks_simulated(table, ["user_id", "timestamp", "action", "amount"], conditions)
