"""The label window, and the choice of rows to label. A snapshot's label looks past its scoring day; no feature does.

For a snapshot on scoring day D, in whole days::

    ... D-2  D-1  D | D+1  D+2 ... D+horizon | D+horizon+1 ...
       features     |      label window      |     unused

The label is 1 if the user has a return on a day t with ``D < t <= D + horizon``, and else 0. A visit is a day on
which the user was active. A return is any visit or, where there are target actions, a day with one of them. A numeric
target is a total over the same window.

Nothing here knows where the log ends. Callers use only the labels of days with ``D + horizon <= log.last_day``.
"""

import numpy as np

from propense.activity.features.visits import SnapshotRows, Visits, totals_between
from propense.core.arrays import Floats, Ints
from propense.core.compilation import inlined, kernel

_NO_LIMIT = 1 << 30
"""Stands for an `active_within` of None."""


def label_rows(returns: Visits, rows: SnapshotRows, horizon: int) -> Ints:
    """Return 1 for each row whose user has one of `returns` in the label window, and 0 for the others."""
    return _labels(returns.starts, returns.days, rows, horizon)


def window_totals(returns: Visits, values: Floats, rows: SnapshotRows, horizon: int, after: int = 0) -> Floats:
    """Return the sum of `values`, which has one entry for each of `returns`, over each row's label window.

    The window's first `after` days are left out.
    """
    return totals_between(returns, values, rows, after, horizon)


@inlined
def _advance_and_label(return_days: Ints, cursor: int, end: int, day: int, horizon: int) -> tuple[int, int]:
    """Find a user's first return after `day` in ``return_days[cursor:end]``. Return its index, and the day's label."""
    while cursor < end and return_days[cursor] <= day:
        cursor += 1
    return cursor, int(cursor < end and return_days[cursor] <= day + horizon)


@kernel
def _labels(return_starts: Ints, return_days: Ints, rows: SnapshotRows, horizon: int) -> Ints:
    """Return the labels, ``(n_rows,)``. A user's rows have rising days, so the cursor never has to go back."""
    labels = np.empty(len(rows.days), np.int8)
    for user in range(len(return_starts) - 1):
        cursor = return_starts[user]
        end = return_starts[user + 1]
        for row in range(rows.starts[user], rows.starts[user + 1]):
            cursor, labels[row] = _advance_and_label(return_days, cursor, end, rows.days[row], horizon)
    return labels


# The choice of rows is here too, because the chance of sampling a row depends on its label.


def rows_on(visits: Visits, days: Ints, active_within: int | None) -> SnapshotRows:
    """Return a row for each user on each of the rising `days` on which they are eligible.

    A user is eligible from their first visit on. With `active_within`, the last visit must also be less than so many
    days ago.
    """
    # With every rate at 1 all rows are taken, and the labels play no part.
    rates = np.ones((len(days), 2))
    phases = np.zeros(len(visits.starts) - 1)
    return sample_rows(visits, visits, days, rates, phases, horizon=1, active_within=active_within)[0]


def sample_rows(
    visits: Visits, returns: Visits, days: Ints, rates: Floats, phases: Floats, horizon: int, active_within: int | None
) -> tuple[SnapshotRows, Ints]:
    """Sample the rows of `rows_on`, each with the chance ``rates[day, label]``.

    The sampling is systematic: a running sum starts at the user's phase, each eligible day adds its rate, and a row is
    taken whenever the sum passes a whole number. That spreads a user's rows over time, since neighbouring days say
    much the same.

    Args:
        visits: The days that make a user eligible.
        returns: The days that make a label 1.
        days: The scoring days, rising.
        rates: ``(n_days, 2)``, each at most 1.
        phases: ``(n_users,)``, uniform in [0, 1).
        horizon: The length of the label window.
        active_within: As for `rows_on`.

    Returns:
        The sampled rows, and the number of all eligible rows by day and label, ``(n_days, 2)``.
    """
    counts = np.zeros((len(days), 2), np.int64)
    capacity = int((np.ceil(rates.max(axis=1).sum()) + 1) * len(phases))
    rows = SnapshotRows(starts=np.zeros_like(visits.starts), days=np.empty(capacity, np.int32))
    within = active_within or _NO_LIMIT
    _sample(
        visits.starts, visits.days, returns.starts, returns.days, days, rates, phases, horizon, within, rows, counts
    )
    return SnapshotRows(starts=rows.starts, days=rows.days[: rows.starts[-1]].copy()), counts


@kernel
def _sample(
    visit_starts: Ints,
    visit_days: Ints,
    return_starts: Ints,
    return_days: Ints,
    days: Ints,
    rates: Floats,
    phases: Floats,
    horizon: int,
    active_within: int,
    out: SnapshotRows,
    counts: Ints,
) -> None:
    """Write the rows of `sample_rows` into `out`, and add every eligible row to `counts`."""
    n_rows = 0
    for user in range(len(phases)):
        last_visit = visit_starts[user]
        next_return = return_starts[user]
        running_sum = phases[user]
        has_visits = last_visit < visit_starts[user + 1]
        for index in range(len(days) if has_visits else 0):
            day = days[index]
            if day < visit_days[visit_starts[user]]:
                continue
            if active_within < _NO_LIMIT:
                while last_visit + 1 < visit_starts[user + 1] and visit_days[last_visit + 1] <= day:
                    last_visit += 1
                if day - visit_days[last_visit] >= active_within:
                    continue
            next_return, label = _advance_and_label(return_days, next_return, return_starts[user + 1], day, horizon)
            counts[index, label] += 1
            running_sum += rates[index, label]
            if running_sum >= 1:
                running_sum -= 1
                out.days[n_rows] = day
                n_rows += 1
        out.starts[user + 1] = n_rows
