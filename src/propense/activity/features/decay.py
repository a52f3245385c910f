"""Sums in which a day counts less the longer ago it was."""

import numpy as np

from propense.activity.features.scales import Column, Columns, Scale, named
from propense.activity.features.visits import SnapshotRows, Visits
from propense.core.arrays import Array, Floats, signed_log
from propense.core.compilation import inlined, kernel

HALF_LIVES = (1, 3, 7, 14, 30, 60, 180)
_LEVEL_HALF_LIVES = (1, 7, 30)
_COVER_HALF_LIVES = (14, 60)
_VALUE_HALF_LIVES = (7, 30, 180)
_LEVELS = dict.fromkeys(("first", "last", "mean", "max"), Scale.PLAIN)


def fading(half_lives: tuple[int, ...]) -> Floats:
    """The weight of a day that lies 0, 1, 2, ... days back, ``(n_days, n_half_lives)``. The last row is 0."""
    weights = 0.5 ** (np.arange(4096)[:, None] / np.array(half_lives))
    return np.where((weights > 1e-30) & (np.arange(4096) < 4095)[:, None], weights, 0.0)


_FADING, _LEVEL_FADING, _COVER_FADING = fading(HALF_LIVES), fading(_LEVEL_HALF_LIVES), fading(_COVER_HALF_LIVES)
_VALUE_FADING = fading(_VALUE_HALF_LIVES)


def _weight(table: Floats, days: Floats) -> Floats:
    """``(n_half_lives, n_rows)``."""
    return table.T.take(np.minimum(days, len(table) - 1).astype(np.intp), axis=1)


def _exposure(table: Floats, age: Floats) -> Floats:
    """The decayed number of days since the first visit, that day included."""
    return (1 - _weight(table, age + 1)) / (1 - table[1, :, None])


def frequency_features(visits: Visits, rows: SnapshotRows, age: Floats, recency: Floats, horizon: int) -> Columns:
    """How often the user has come lately, at several half-lives. Rates are corrected for age.

    The small constants are a prior, so that one visit does not make a rate of 0 or 1.
    """
    at_last = np.empty((len(HALF_LIVES), len(age)))
    _decayed_sums(visits, np.ones(len(visits.days)), rows, _FADING, at_last)
    days = at_last * _weight(_FADING, recency)
    repeats = (days - _weight(_FADING, age)).clip(0)
    rate = (repeats + 0.1) / (_exposure(_FADING, age) + 1)
    rate_then = ((at_last - 1).clip(0) + 0.3) / (_exposure(_FADING, age - recency) + 2)
    covered = np.empty((len(_COVER_HALF_LIVES), len(age)))
    _covered_days(visits, rows, horizon, _COVER_FADING, covered)
    cover = (covered + 0.5) / (_exposure(_COVER_FADING, age) + 2)
    columns = named({f"days_h{h}": Scale.LOG for h in HALF_LIVES}, days)
    columns |= named({f"rate_h{h}": Scale.RATE for h in HALF_LIVES}, rate)
    columns |= {f"rate_at_last_visit_h{h}": Column(rate_then[HALF_LIVES.index(h)], Scale.RATE) for h in (7, 60)}
    return columns | named({f"coverage_h{h}": Scale.CHANCE for h in _COVER_HALF_LIVES}, cover)


def level_features(
    name: str, values: Array, visits: Visits, rows: SnapshotRows, age: Floats, recency: Floats
) -> Columns:
    """How large the user's visits are and have been, by the logarithm of one value a visit."""
    logs = signed_log(values.clip(-1e37, 1e37).astype(np.float32)).astype(np.float64)
    sums, levels = np.empty((len(_LEVEL_HALF_LIVES), len(age))), np.empty((len(_LEVELS), len(age)))
    _decayed_sums(visits, logs, rows, _LEVEL_FADING, sums)
    _levels(visits, logs, rows, levels)
    sums *= _weight(_LEVEL_FADING, recency)
    rates = sums / (_exposure(_LEVEL_FADING, age) + 1)
    columns = named({f"h{h}": Scale.LOG for h in _LEVEL_HALF_LIVES}, sums, f"log_{name}_")
    columns |= named({f"rate_h{h}": Scale.LOG for h in _LEVEL_HALF_LIVES}, rates, f"log_{name}_")
    return columns | named(_LEVELS, levels, f"log_{name}_")


def value_features(
    returns: Visits, values: Floats, rows: SnapshotRows, age: Floats, recency: Floats, horizon: int
) -> Columns:
    """For a numeric target, and in its unit: the total of a usual horizon, and of a usual visit."""
    sums, counts = np.empty((2, len(_VALUE_HALF_LIVES), len(age)))
    _decayed_sums(returns, values, rows, _VALUE_FADING, sums)
    _decayed_sums(returns, np.ones(len(values)), rows, _VALUE_FADING, counts)
    pace = sums * _weight(_VALUE_FADING, recency) * horizon / np.maximum(_exposure(_VALUE_FADING, age), horizon)
    columns = named({f"value_pace_h{h}": Scale.LOG for h in _VALUE_HALF_LIVES}, pace)
    columns |= named({f"value_visit_h{h}": Scale.LOG for h in _VALUE_HALF_LIVES}, sums / (counts + 1))
    # The weight that is left for the mean of all users, beside that of the user's own visits.
    return columns | {"value_doubt": Column(1 / (counts[-1] + 1), Scale.LOG)}


@kernel
def _decayed_sums(visits: Visits, values: Floats, rows: SnapshotRows, table: Floats, out: Floats) -> None:
    """The decayed sum of `values` as it stood on the user's last visit up to each row's day."""
    sums = np.empty(table.shape[1])
    for user in range(len(rows.starts) - 1):
        first = visit = visits.starts[user]
        sums[:] = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while visit < visits.starts[user + 1] and visits.days[visit] <= rows.days[row]:
                gap = min(visits.days[visit] - visits.days[max(visit - 1, first)], len(table) - 1)
                for life in range(len(sums)):
                    sums[life] = sums[life] * table[gap, life] + values[visit]
                visit += 1
            for life in range(len(sums)):
                out[life, row] = sums[life]


@inlined
def _cover_after(before: float, days: int, horizon: int, table: Floats, life: int) -> float:
    """The decayed sum `days` days on, counting a visit's day and the next ``horizon - 1`` as covered."""
    passed, uncovered = table[min(days, len(table) - 1), life], table[min(max(days - horizon, 0), len(table) - 1), life]
    return before * passed + (uncovered - passed) / (1 - table[1, life])  # type: ignore[no-any-return]


@kernel
def _covered_days(visits: Visits, rows: SnapshotRows, horizon: int, table: Floats, out: Floats) -> None:
    """The decayed number of days that ended a `horizon` with a visit in it: the user's own past labels."""
    sums = np.empty(table.shape[1])
    for user in range(len(rows.starts) - 1):
        first = visit = visits.starts[user]
        sums[:] = 0.0
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while visit < visits.starts[user + 1] and visits.days[visit] <= rows.days[row]:
                gap = visits.days[visit] - visits.days[max(visit - 1, first)]
                for life in range(len(sums)):
                    sums[life] = _cover_after(sums[life], gap, horizon, table, life)
                visit += 1
            since = rows.days[row] - visits.days[visit - 1] + 1 if visit > first else 0
            for life in range(len(sums)):
                out[life, row] = _cover_after(sums[life], since, horizon, table, life)


@kernel
def _levels(visits: Visits, values: Floats, rows: SnapshotRows, out: Floats) -> None:
    for user in range(len(rows.starts) - 1):
        first = visit = visits.starts[user]
        total, largest = 0.0, -np.inf
        for row in range(rows.starts[user], rows.starts[user + 1]):
            while visit < visits.starts[user + 1] and visits.days[visit] <= rows.days[row]:
                total, largest = total + values[visit], max(largest, values[visit])
                visit += 1
            out[0, row], out[1, row] = values[first], values[visit - 1]
            out[2, row], out[3, row] = total / (visit - first), largest
