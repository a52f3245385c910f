"""Features from exponentially decayed sums, in which a day counts less the longer ago it was.

In the formulas, t_1 ... t_n are the user's visits up to the scoring day D, and each feature has a half-life h::

    w(d)        = 0.5^(d / h)                  the weight of a day that lies d days back
    exposure(d) = w(0) + w(1) + ... + w(d)     the decayed number of days in a life of d days
    age         = D - t_1
    recency     = D - t_n
"""

import numpy as np

from propense.activity.features.scales import LARGEST_VALUE, Column, Columns, Scale, named_columns
from propense.activity.features.visits import SnapshotRows, Visits
from propense.core.arrays import Array, Floats, signed_log
from propense.core.compilation import inlined, kernel

HALF_LIVES = (1, 3, 7, 14, 30, 60, 180)
_LAST_VISIT_HALF_LIVES = (7, 60)
_SIZE_HALF_LIVES = (1, 7, 30)
_COVERAGE_HALF_LIVES = (14, 60)
_VALUE_HALF_LIVES = (7, 30, 180)
_SIZE_STATISTICS = dict.fromkeys(("first", "last", "mean", "max"), Scale.PLAIN)
_TABLE_DAYS = 4096
_MIN_WEIGHT = 1e-30
"""Smaller weights count as 0."""


def decay_table(half_lives: tuple[int, ...]) -> Floats:
    """Return ``w(d)`` for d = 0, 1, 2, ...: ``(n_days, n_half_lives)``. The last row is 0, for all older days."""
    days_back = np.arange(_TABLE_DAYS)[:, None]
    weights = 0.5 ** (days_back / np.array(half_lives))
    return np.where((weights > _MIN_WEIGHT) & (days_back < _TABLE_DAYS - 1), weights, 0.0)


_DECAY = decay_table(HALF_LIVES)
_SIZE_DECAY = decay_table(_SIZE_HALF_LIVES)
_COVERAGE_DECAY = decay_table(_COVERAGE_HALF_LIVES)
_VALUE_DECAY = decay_table(_VALUE_HALF_LIVES)


def frequency_features(visits: Visits, rows: SnapshotRows, age: Floats, recency: Floats, horizon: int) -> Columns:
    """Return how often the user has come lately.

    The small constants are a prior, so that one visit does not make a rate of 0 or 1::

        days_h                sum of w(D - t_i)
        rate_h                (sum of w(D - t_i) over i > 1, plus 0.1) / (exposure(age) + 1)
        rate_at_last_visit_h  (sum of w(t_n - t_i) over i < n, plus 0.3) / (exposure(t_n - t_1) + 2)
        coverage_h            (sum of w(D - d) over the covered days d, plus 0.5) / (exposure(age) + 2)

    A day is covered if the `horizon` days that end with it have a visit: these are the user's past labels.
    """
    at_last_visit = np.empty((len(HALF_LIVES), len(age)))
    _decayed_sums(visits, np.ones(len(visits.days)), rows, _DECAY, at_last_visit)
    days = at_last_visit * _weight(_DECAY, recency)
    repeats = (days - _weight(_DECAY, age)).clip(0)
    rate = (repeats + 0.1) / (_exposure(_DECAY, age) + 1)
    rate_at_last_visit = ((at_last_visit - 1).clip(0) + 0.3) / (_exposure(_DECAY, age - recency) + 2)
    covered = np.empty((len(_COVERAGE_HALF_LIVES), len(age)))
    _decayed_coverage(visits, rows, horizon, _COVERAGE_DECAY, covered)
    coverage = (covered + 0.5) / (_exposure(_COVERAGE_DECAY, age) + 2)

    columns = _by_half_life("days", HALF_LIVES, days, Scale.LOG)
    columns |= _by_half_life("rate", HALF_LIVES, rate, Scale.RATE)
    for h in _LAST_VISIT_HALF_LIVES:
        columns[f"rate_at_last_visit_h{h}"] = Column(rate_at_last_visit[HALF_LIVES.index(h)], Scale.RATE)
    return columns | _by_half_life("coverage", _COVERAGE_HALF_LIVES, coverage, Scale.PROBABILITY)


def size_features(
    name: str, values: Array, visits: Visits, rows: SnapshotRows, age: Floats, recency: Floats
) -> Columns:
    """Return how large the user's visits are, by one of `values` a visit: its events, amount or minutes.

    With ``x_i = sign(v_i) log(1 + |v_i|)``::

        log_NAME_h                         sum of x_i w(D - t_i)
        log_NAME_rate_h                    log_NAME_h / (exposure(age) + 1)
        log_NAME_first, _last, _mean, _max x_1, x_n, mean(x), max(x)
    """
    logs = signed_log(values.clip(-LARGEST_VALUE, LARGEST_VALUE).astype(np.float32)).astype(np.float64)
    sums = np.empty((len(_SIZE_HALF_LIVES), len(age)))
    statistics = np.empty((len(_SIZE_STATISTICS), len(age)))
    _decayed_sums(visits, logs, rows, _SIZE_DECAY, sums)
    _first_last_mean_max(visits, logs, rows, statistics)
    sums *= _weight(_SIZE_DECAY, recency)
    rates = sums / (_exposure(_SIZE_DECAY, age) + 1)
    columns = _by_half_life(f"log_{name}", _SIZE_HALF_LIVES, sums, Scale.LOG)
    columns |= _by_half_life(f"log_{name}_rate", _SIZE_HALF_LIVES, rates, Scale.LOG)
    return columns | named_columns(_SIZE_STATISTICS, statistics, prefix=f"log_{name}_")


def value_features(
    returns: Visits, values: Floats, rows: SnapshotRows, age: Floats, recency: Floats, horizon: int
) -> Columns:
    """Return, in the unit of a numeric target, the total of a usual horizon and of a usual visit.

    Here the t_i are `returns` with the values v_i, and `recency` counts from the last of those::

        value_pace_h   (sum of v_i w(D - t_i)) horizon / max(exposure(age), horizon)
        value_visit_h  (sum of v_i w(t_n - t_i)) / (sum of w(t_n - t_i), plus 1)
        value_doubt    1 / (sum of w(t_n - t_i), plus 1), at the longest half-life

    The last is the weight that ``value_visit_h`` leaves for the mean of all users.
    """
    sums, counts = np.empty((2, len(_VALUE_HALF_LIVES), len(age)))
    _decayed_sums(returns, values, rows, _VALUE_DECAY, sums)
    _decayed_sums(returns, np.ones(len(values)), rows, _VALUE_DECAY, counts)
    pace = sums * _weight(_VALUE_DECAY, recency) * horizon / np.maximum(_exposure(_VALUE_DECAY, age), horizon)
    columns = _by_half_life("value_pace", _VALUE_HALF_LIVES, pace, Scale.LOG)
    columns |= _by_half_life("value_visit", _VALUE_HALF_LIVES, sums / (counts + 1), Scale.LOG)
    return columns | {"value_doubt": Column(1 / (counts[-1] + 1), Scale.LOG)}


def _by_half_life(name: str, half_lives: tuple[int, ...], values: Floats, scale: Scale) -> Columns:
    return named_columns({f"{name}_h{h}": scale for h in half_lives}, values)


def _weight(decay: Floats, days: Floats) -> Floats:
    """Return ``w(days)``: ``(n_half_lives, n_rows)``."""
    return decay.T.take(np.minimum(days, len(decay) - 1).astype(np.intp), axis=1)


def _exposure(decay: Floats, days: Floats) -> Floats:
    """Return ``exposure(days)``, as the sum of a geometric series: ``(n_half_lives, n_rows)``."""
    return (1 - _weight(decay, days + 1)) / (1 - decay[1, :, None])


@kernel
def _decayed_sums(visits: Visits, values: Floats, rows: SnapshotRows, decay: Floats, out: Floats) -> None:
    """Write the sum of ``v_i w(t_n - t_i)`` into `out`, ``(n_half_lives, n_rows)``.

    That is the sum as it stood on the last visit. It follows ``s_i = s_(i-1) w(t_i - t_(i-1)) + v_i``.
    """
    sums = np.empty(decay.shape[1])
    for user in range(len(rows.starts) - 1):
        first = visit = visits.starts[user]
        sums[:] = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while visit < visits.starts[user + 1] and visits.days[visit] <= rows.days[row]:
                gap = min(visits.days[visit] - visits.days[max(visit - 1, first)], len(decay) - 1)
                for h in range(len(sums)):
                    sums[h] = sums[h] * decay[gap, h] + values[visit]
                visit += 1
            for h in range(len(sums)):
                out[h, row] = sums[h]


@inlined
def _advance_coverage(coverage: float, days: int, horizon: int, decay: Floats, h: int) -> float:
    """Move the decayed number of covered days on by `days` days, which start with a visit and have no other.

    The first `horizon` of them are covered, which gives::

        coverage w(days) + (w(max(days - horizon, 0)) - w(days)) / (1 - w(1))
    """
    w_days = decay[min(days, len(decay) - 1), h]
    w_uncovered = decay[min(max(days - horizon, 0), len(decay) - 1), h]
    return coverage * w_days + (w_uncovered - w_days) / (1 - decay[1, h])  # type: ignore[no-any-return]


@kernel
def _decayed_coverage(visits: Visits, rows: SnapshotRows, horizon: int, decay: Floats, out: Floats) -> None:
    """Write into `out`, ``(n_half_lives, n_rows)``, the sum of ``w(D - d)`` over the covered days d <= D.

    Day d is covered if ``t_i <= d < t_i + horizon`` for some visit.
    """
    sums = np.empty(decay.shape[1])
    for user in range(len(rows.starts) - 1):
        first = visit = visits.starts[user]
        sums[:] = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while visit < visits.starts[user + 1] and visits.days[visit] <= rows.days[row]:
                gap = visits.days[visit] - visits.days[max(visit - 1, first)]
                for h in range(len(sums)):
                    sums[h] = _advance_coverage(sums[h], gap, horizon, decay, h)
                visit += 1
            days_left = rows.days[row] - visits.days[visit - 1] + 1 if visit > first else 0
            for h in range(len(sums)):
                out[h, row] = _advance_coverage(sums[h], days_left, horizon, decay, h)


@kernel
def _first_last_mean_max(visits: Visits, values: Floats, rows: SnapshotRows, out: Floats) -> None:
    """Write ``v_1``, ``v_n``, ``mean(v)`` and ``max(v)`` into `out`, ``(4, n_rows)``. Each row needs a visit."""
    for user in range(len(rows.starts) - 1):
        first = visit = visits.starts[user]
        total = 0.0
        largest = -np.inf
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while visit < visits.starts[user + 1] and visits.days[visit] <= rows.days[row]:
                total += values[visit]
                largest = max(largest, values[visit])
                visit += 1
            out[0, row] = values[first]
            out[1, row] = values[visit - 1]
            out[2, row] = total / (visit - first)
            out[3, row] = largest
