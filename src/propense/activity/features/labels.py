"""Labels, and the choice of rows. This is the only module that looks past a scoring day."""

import numpy as np

from propense.activity.features.visits import SnapshotRows, Visits, totals_between
from propense.core.arrays import Array, Floats, Ints
from propense.core.compilation import inlined, kernel

_NEVER = 1 << 30


def label_rows(returns: Visits, rows: SnapshotRows, horizon: int) -> Ints:
    """1 where the user has one of `returns` in the `horizon` days after the row's day, else 0."""
    return _label(returns.starts, returns.days, rows, horizon)


def totals_ahead(returns: Visits, values: Floats, rows: SnapshotRows, horizon: int) -> Floats:
    """The sum of one value a visit over the same days."""
    return totals_between(returns, values, rows, 0, horizon)


@inlined
def _look_ahead(days: Ints, at: int, end: int, day: int, horizon: int) -> tuple[int, int]:
    """Move `at` to the first of `days` after `day`, and give the label."""
    while at < end and days[at] <= day:
        at += 1
    return at, int(at < end and days[at] <= day + horizon)


@kernel
def _label(starts: Ints, days: Ints, rows: SnapshotRows, horizon: int) -> Ints:
    labels = np.empty(len(rows.days), np.int8)
    for user in range(len(starts) - 1):
        at, end = starts[user], starts[user + 1]
        for row in range(rows.starts[user], rows.starts[user + 1]):
            at, labels[row] = _look_ahead(days, at, end, rows.days[row], horizon)
    return labels


def rows_on(visits: Visits, days: Ints, active_within: int | None) -> SnapshotRows:
    """A row for every user on each of the rising `days` by which they have been seen."""
    rates = np.ones((len(days), 2))
    phases = np.zeros(len(visits.starts) - 1)
    return draw_rows(visits, visits, days, rates, phases, 1, active_within)[0]


def draw_rows(
    visits: Visits, returns: Visits, days: Ints, rates: Floats, phases: Floats, horizon: int, active_within: int | None
) -> tuple[SnapshotRows, Ints]:
    """A sample of `rows_on`, and how many rows there are in all, by day and label ``(n_days, 2)``.

    A row is drawn with chance ``rates[day, label]``, given that each user's phase is uniform in [0, 1).
    Systematic sampling spreads a user's rows over time, since neighbouring days say much the same.
    """
    census = np.zeros((len(days), 2), np.int64)
    room = int((np.ceil(rates.max(axis=1).sum()) + 1) * len(phases))
    rows = SnapshotRows(np.zeros_like(visits.starts), np.empty(room, np.int32))
    within = active_within or _NEVER
    _draw(visits.starts, visits.days, returns.starts, returns.days, days, rates, phases, horizon, within, rows, census)
    return SnapshotRows(rows.starts, rows.days[: rows.starts[-1]].copy()), census


@kernel
def _draw(
    starts: Ints, seen: Ints, return_starts: Ints, returned: Ints, days: Ints, rates: Floats, phases: Floats,
    horizon: int, within: int, out: SnapshotRows, census: Array,
) -> None:  # fmt: skip
    size = 0
    for user in range(len(phases)):
        visit, back, due = starts[user], return_starts[user], phases[user]
        for at in range(len(days) if visit < starts[user + 1] else 0):
            day = days[at]
            if day < seen[starts[user]]:
                continue
            if within < _NEVER:
                while visit + 1 < starts[user + 1] and seen[visit + 1] <= day:
                    visit += 1
                if day - seen[visit] >= within:
                    continue
            back, label = _look_ahead(returned, back, return_starts[user + 1], day, horizon)
            census[at, label] += 1
            due += rates[at, label]
            if due >= 1:
                due -= 1
                out.days[size] = day
                size += 1
        out.starts[user + 1] = size
