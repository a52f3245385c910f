"""Finds the columns of a user table that were computed from the log's own future, such as a lifetime total.

Strength is no sign of a leak, since a plan may set the rate of visits. Each test looks for something that a column
which was fixed beforehand does not do. All of them take the users who were seen by the middle of the log, and the
entries that held on that day. They use ranks only, so a column's name, unit and scale do not matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.features.attributes import Attribute, UserTable, attribute_features
from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.io.values.days import MINUTES_PER_DAY

_MAX_USERS = 5000
"""The size of the sample that is tested."""
_MIN_USERS = 20
_CHECKPOINTS = 5
"""Evenly spaced days, from the middle of the log to its end."""
_CUTS = (0, 2)
"""The checkpoints that divide a past from a future."""
_CEILINGS = (0.99, 1.0)
"""Quantiles of a group's totals. The lower one allows for exceptions, as where a tier was given by hand."""
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
"""A numeric column is cut at each of these into a lower and an upper group."""
_SIGNIFICANT = 4.0
"""In standard errors. A column is tested in many ways, so chance alone often reaches 3."""
_NEIGHBOURS = 3
"""How many of the most similar users each user is compared with."""
_MIN_DISCORDANCE = 0.2
"""Goodman and Kruskal's gamma. Matching is never perfect, so a large log makes a smaller one significant."""
_SAME_ORDER = 0.97
"""The gamma above which two orders are the same but for rounding."""
_OTHER_ORDER = 0.8
"""The gamma below which they clearly are not."""
_FAR_BELOW = 0.5
"""A count is far below what was expected if it is under this share of it, and significantly so."""
_NEARLY_NONE = 0.02
"""The same share for a column that is cut from another, which leaves next to no errors."""
_ROUNDING = 1e-3
"""Sums that differ by less are equal."""
SHORTEST_CYCLE = 5
"""Shorter gaps are all alike even where visits are random."""
CYCLE_TOLERANCE = 0.15
"""Gaps are alike if they differ by no more than this share."""

_TOTAL = "it follows each user's total {} at the end of the log or later"
_RECENCY = "it follows each user's last visit at the end of the log or later"


@dataclass(frozen=True)
class _Activity:
    """What some users did up to each checkpoint, from the log's middle to its end: ``(_CHECKPOINTS, n_users)``."""

    users: pl.Series
    middle_day: int
    first_days: Ints
    """The day of each user's first visit."""
    totals: dict[str, Floats]
    """Cumulative visits, events, amount and events of each common action, under their words in a message."""
    cyclic: set[str]
    """The totals that grow by regular renewals. Whoever has just renewed has more past and less future anyway."""
    last_days: list[Floats]
    """The last day with any visit, and then with each common action."""

    @property
    def visits(self) -> Floats:
        return self.totals["visits"]


@dataclass(frozen=True)
class _Column:
    """A column of the table, for the same users."""

    numbers: Floats | None
    """NaN where one is missing."""
    strata: Ints
    """Users of one stratum have the same value, or nearly."""
    groups: Bools
    """``(n_groups, n_users)``: the users of each common value, and those at either end of the numbers."""


def leaking_columns(
    log: EventLog,
    is_passive: Bools,
    actions: Sequence[str],
    table: UserTable,
    attributes: Sequence[Attribute],
    executor: Executor,
) -> dict[str, str]:
    """Return the reason for each column that follows the log's future.

    Args:
        log: The events.
        is_passive: For each action code, whether it is no visit.
        actions: The common actions, whose totals and last days are compared too.
        table: The user table.
        attributes: Its columns to test.
        executor: Where the log is held.
    """
    if not attributes:
        return {}
    activity = _activity(log, log.sample_users(_MAX_USERS, executor), is_passive, actions)
    if activity is None:
        return {}
    n_users = len(activity.users)
    entries = table.entries(activity.users, np.arange(n_users), np.full(n_users, activity.middle_day))
    columns = {attribute.column: _column(table, attribute, entries) for attribute in attributes}
    reasons = {name: reason for name, column in columns.items() if (reason := _reason(column, activity))}
    sources = {name: numbers for name in reasons if (numbers := columns[name].numbers) is not None}
    for name, column in columns.items():
        for source, numbers in sources.items():
            if name not in reasons and _is_cut_from(column, numbers, activity):
                reasons[name] = f"it is derived from {source!r}, which is left out"
    return reasons


def _reason(column: _Column, activity: _Activity) -> str | None:
    """Run the tests on one column, and word the first that finds a leak."""
    pairs = _matched_pairs(column, activity)
    for name, totals in activity.totals.items():
        if name not in activity.cyclic and _trades_past_for_future(column, totals, pairs):
            return _TOTAL.format(name)
    for last_days in activity.last_days:
        if _snaps_at_end(column, last_days) or _orders_the_absent(column, last_days[-1], activity):
            return _RECENCY
    for name, totals in activity.totals.items():
        if _snaps_at_end(column, totals) or (name not in activity.cyclic and _has_ceiling(column, totals)):
            return _TOTAL.format(name)
    return None


def _trades_past_for_future(column: _Column, totals: Floats, pairs: tuple[Ints, Ints]) -> bool:
    """Test whether, of two users with the same value, the one who did more at first did less afterwards.

    Given an honest column, more in the past means as much or more in the future. Given a total, it leaves less.
    """
    one, other = pairs
    scopes = np.vstack([column.groups[:, one] & column.groups[:, other], np.ones(len(one), bool)])
    for cut in _CUTS:
        past = totals[cut]
        future = totals[-1] - past
        agreement = np.sign(past[one] - past[other]) * np.sign(future[one] - future[other])
        discordant = (scopes & (agreement < 0)).sum(axis=1)
        concordant = (scopes & (agreement > 0)).sum(axis=1)
        excess = discordant - concordant
        compared = discordant + concordant
        error = np.sqrt(2 * compared)  # Pairs share users, which about doubles the variance.
        if ((excess > _MIN_DISCORDANCE * compared) & (excess > _SIGNIFICANT * error)).any():
            return True
    return False


def _snaps_at_end(column: _Column, statistic: Floats) -> bool:
    """Test whether a threshold on the statistic gives a group far better at the log's end than was to be expected.

    A longer history reveals an honest column ever more slowly: each step removes a smaller share of the errors than
    the step before. The errors for a column that was computed at the end fall straight to none.
    """
    errors = [_threshold_errors(column.groups, values) for values in statistic]
    for step in 1, 2:
        earlier, before, last = errors[-1 - 2 * step], errors[-1 - step], errors[-1]
        expected = before * np.minimum(before / np.maximum(earlier, 1), 1)
        if _is_far_below(last, expected, _FAR_BELOW).any():
            return True
    return False


def _has_ceiling(column: _Column, totals: Floats) -> bool:
    """Test whether a group's totals stop at a limit which they would pass if its users swapped their futures.

    That marks the lower tiers of a total, even one that was taken long after the log's end.
    """
    for group, cut in product(column.groups[column.groups.any(axis=1)], _CUTS):
        past = totals[cut, group]
        final = totals[-1, group]
        limits = np.quantile(final, _CEILINGS, method="lower") + _ROUNDING
        futures = np.sort(final - past)
        passing = len(futures) - np.searchsorted(futures, limits[:, None] - np.sort(past)[::-1], "right")
        if _is_far_below((final > limits[:, None]).sum(axis=1), passing.mean(axis=1), _FAR_BELOW).any():
            return True
    return False


def _orders_the_absent(column: _Column, last_days: Floats, activity: _Activity) -> bool:
    """Test whether the users at one end of the numbers stand in the very order of their last visits.

    Days since the last visit do so for all who did not come back, however long after the log they were counted.
    A date of signing up may do so too, but then it gives the order of the first visits as well.
    """
    if column.numbers is None:
        return False
    for group in column.groups & (activity.visits[-1] > 1) & ~np.isnan(column.numbers):
        users = np.flatnonzero(group)
        one, other = users[1:], users[:-1]  # Users stand in a random order.
        order = np.sign(column.numbers[one] - column.numbers[other])
        by_last = order * np.sign(last_days[one] - last_days[other])
        by_first = order * np.sign(activity.first_days[one] - activity.first_days[other])
        compared = np.count_nonzero(by_last)
        is_same = abs(by_last.sum()) > max(_SAME_ORDER * compared, _SIGNIFICANT * np.sqrt(compared))
        if is_same and abs(by_first.sum()) < _OTHER_ORDER * np.count_nonzero(by_first):
            return True
    return False


def _is_cut_from(column: _Column, source: Floats, activity: _Activity) -> bool:
    """Test whether a threshold on the numbers of another column gives a group that the log itself does not give."""
    known = ~np.isnan(source)
    groups = column.groups[:, known]
    statistics = [*activity.totals.values(), *activity.last_days]
    by_log = np.min([_threshold_errors(groups, statistic[-1, known]) for statistic in statistics], axis=0)
    return bool(_is_far_below(_threshold_errors(groups, source[known]), by_log, _NEARLY_NONE).any())


def _is_far_below(observed: Floats, expected: Floats, share: float) -> Bools:
    """Test whether counts are significantly below the `expected` ones, and under a `share` of them.

    The root of a Poisson count has a standard error of a half.
    """
    is_significant: Bools = 2 * (np.sqrt(expected) - np.sqrt(observed)) > _SIGNIFICANT
    return is_significant & (observed < share * expected)


def _threshold_errors(groups: Bools, values: Floats) -> Floats:
    """Count, for each group, the users whom the best threshold on `values` puts on the wrong side."""
    order = np.argsort(values)
    below = np.r_[0, np.flatnonzero(np.diff(values[order])) + 1, len(values)]
    members_below = np.pad(groups[:, order].cumsum(axis=1, dtype=np.int32), ((0, 0), (1, 0)))[:, below]
    errors = (below - members_below) + (members_below[:, -1:] - members_below)
    return np.asarray(np.minimum(errors.min(axis=1), len(values) - errors.max(axis=1)), np.float64)


def _matched_pairs(column: _Column, activity: _Activity) -> tuple[Ints, Ints]:
    """Pair users of one stratum who were first seen at about the same time: a newcomer has little past anyway."""
    order = np.lexsort((activity.first_days, column.strata))
    one = np.concatenate([order[:-lag] for lag in range(1, _NEIGHBOURS + 1)])
    other = np.concatenate([order[lag:] for lag in range(1, _NEIGHBOURS + 1)])
    is_matched = column.strata[one] == column.strata[other]
    return one[is_matched], other[is_matched]


def _column(table: UserTable, attribute: Attribute, entries: pl.Series) -> _Column:
    """Divide the users into strata and groups by their `entries` in one column."""
    features = attribute_features(table, (attribute,), entries)
    flags = np.array([feature.values > 0 for feature in features.values()])
    if attribute.median is None:
        return _Column(numbers=None, strata=np.arange(1, len(flags) + 1) @ flags, groups=flags)
    numbers = table.numbers[attribute.column].gather(entries).cast(pl.Float64).to_numpy()
    is_missing = np.isnan(numbers)
    known = numbers[~is_missing]
    edges = np.unique(np.quantile(known, _QUANTILES, method="lower")) if len(known) else known
    ends = [numbers <= edge for edge in edges] + [numbers > edge for edge in edges]
    # Strata must be narrow, and still hold users who came at about the same time.
    strata = np.searchsorted(np.sort(known), numbers) // max(int(np.sqrt(len(known)) / 2), 1)
    return _Column(numbers=numbers, strata=np.where(is_missing, -1, strata), groups=np.vstack([*ends, flags[1:]]))


def _activity(log: EventLog, sample: list[Histories], is_passive: Bools, actions: Sequence[str]) -> _Activity | None:
    """Sum up the events of the sampled users. Return None if they are too few to test anything."""
    ids = pl.concat([histories.users for histories in sample])
    users = np.repeat(np.arange(len(ids)), np.concatenate([np.diff(histories.starts) for histories in sample]))
    minutes, codes, counts, amounts = map(np.concatenate, zip(*(histories.events for histories in sample), strict=True))
    days = (minutes // MINUTES_PER_DAY).astype(np.int64)
    ones = np.ones(len(users))
    counts = counts if len(counts) else ones

    # These three index the events: all that are not passive, the first of each visit, and the first of each user.
    visiting = np.flatnonzero(~is_passive[codes] & (days <= log.last_day))
    is_new_user = np.diff(users[visiting], prepend=-1) != 0
    visits = visiting[is_new_user | (np.diff(days[visiting], prepend=0) != 0)]
    firsts = visiting[is_new_user]
    if len(firsts) < _MIN_USERS:
        return None
    # In a log that grows fast, or has a stray old event, few users are seen by the middle of its days.
    middle_day = max((log.first_day + log.last_day) // 2, int(np.quantile(days[firsts], 1 / 3)))
    firsts = firsts[days[firsts] <= middle_day]
    checkpoints = np.linspace(middle_day, log.last_day, _CHECKPOINTS).round()
    cells = np.searchsorted(checkpoints, days) * len(ids) + users
    shape = _CHECKPOINTS + 1, len(ids)  # The last row takes the events after the log's last complete day.

    def totals_of(events: Ints, values: Floats) -> Floats:
        sums = np.bincount(cells[events], values[events], shape[0] * shape[1]).reshape(shape)
        return sums[:-1, users[firsts]].cumsum(axis=0)

    def last_days_of(events: Ints) -> Floats:
        latest = np.full(shape[0] * shape[1], log.first_day - 1)
        np.maximum.at(latest, cells[events], days[events])
        return np.maximum.accumulate(latest.reshape(shape)[:-1, users[firsts]]).astype(np.float64)

    measures = {"visits": (visits, ones), "events": (visiting, counts)}
    if log.has_amounts:
        measures["amount"] = np.flatnonzero((amounts != 0) & (days <= log.last_day)), amounts
    last_days = [last_days_of(visits)]
    for action, code in zip(actions, log.action_codes(actions), strict=True):
        events = np.flatnonzero((codes == code) & (days <= log.last_day))
        measures[f"of {action!r}"] = events, counts
        last_days.append(last_days_of(events))
    return _Activity(
        users=ids.gather(users[firsts]),
        middle_day=middle_day,
        first_days=days[firsts],
        totals={name: totals_of(events, values) for name, (events, values) in measures.items()},
        cyclic={name for name, (events, _) in measures.items() if _is_cyclic(users[events], days[events])},
        last_days=last_days,
    )


def _is_cyclic(users: Ints, days: Ints) -> bool:
    """Tell whether most gaps between these events, which are sorted by user and day, are like the gap before."""
    gaps = np.where(np.diff(users) == 0, np.diff(days), -1)
    gaps = gaps[gaps != 0]
    before, after = gaps[:-1], gaps[1:]
    comparable = (before >= SHORTEST_CYCLE) & (after > 0)
    is_alike = np.abs(after - before) <= CYCLE_TOLERANCE * before
    return bool(2 * np.count_nonzero(is_alike & comparable) > np.count_nonzero(comparable))
