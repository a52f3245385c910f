"""Features in people's words: the groups that attributions are summed by, each group's reasons, and rules."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.activity.features import snapshots
from propense.activity.features.attributes import Attribute
from propense.activity.features.scales import Columns, Scale, unscaled
from propense.activity.features.snapshots import PartitionSnapshots
from propense.activity.features.target import TargetSpec
from propense.activity.features.visits import SnapshotRows, totals_between, totals_so_far
from propense.core.arrays import Floats, Ints
from propense.core.progress import counted
from propense.learners.attributions import FeatureGroups

_RECENCY = "recency"
_FREQUENCY = "frequency"
_WEEKDAYS = "weekdays"
_VOLUME = "volume"
_TREND = "trend"
_SPEND = "spend"
_VARIETY = "variety"
_CLOCK = "time of day"
_TARGET = "target"
_PASSIVE = "passive"
# Each common action and each user attribute has a group, whose name starts with one of these.
_ACTION = "action "
_USER = "user "

# A feature joins the first group that fits. Features that say much the same must share one, or their attributions
# would only cancel.
_PATTERNS = {
    _TARGET: r"target_.*",
    _PASSIVE: r"passive_.*",
    _RECENCY: r"recency.*|gap_survival|(days|rate)_h[13]",
    _WEEKDAYS: r"weekday_.*|on_.*",
    _TREND: r"trend",
    _SPEND: r"log_amount_.*",
    _CLOCK: r"last_hour",
    _VARIETY: r"action_types|top_share|entropy",
    _VOLUME: r"total_events|log_(events|minutes)_.*",
    _FREQUENCY: r".*",
}
_NAMES = {
    "recency": "days since the last visit",
    "active_days": "days with a visit",
    "active_rate": "share of days with a visit",
    "total_events": "events so far",
    "age": "days since the first visit",
    "trend": "events this week less last week's",
    "longest_streak": "most days in a row",
    "gap_mean": "mean days between visits",
    "active_week_share": "share of weeks with a visit",
    "target_recency": "days since the last target action",
    "target_days": "days with a target action",
}
"""The words for the features that a reader can picture."""
_COUNTS = ("recency", "active_days", "total_events", "age", "trend", "longest_streak", "target_recency", "target_days")
"""Those of them that are whole numbers."""
_RECENT_DAYS = 28
_LATELY = f"the last {_RECENT_DAYS} days"
_CENTS_BELOW = 10
"""Larger amounts are shown without decimals."""


@lru_cache(maxsize=8)
def feature_groups_of(
    features: tuple[str, ...], attributes: tuple[Attribute, ...], target: str
) -> tuple[list[str], FeatureGroups]:
    """Return the groups' names, and the group of each feature. `target` is that of the `TargetSpec`."""
    attribute_groups = {name: _USER + attribute.column for attribute in attributes for name in attribute.features}

    def group_of(feature: str) -> str:
        if feature in attribute_groups:
            return attribute_groups[feature]
        if ":" in feature:
            return _ACTION + feature.partition(":")[2]
        if feature.startswith("value_") and feature != "value_doubt":
            return _SPEND if target == "amount" else _VOLUME
        return next(group for group, pattern in _PATTERNS.items() if re.fullmatch(pattern, feature))

    groups = list(map(group_of, features))
    names = list(dict.fromkeys(groups))
    indices = np.array([names.index(group) for group in groups])
    return names, FeatureGroups(len(names), indices, indices)


def group_titles(groups: Sequence[str], target_spec: TargetSpec) -> list[str]:
    """Return the names of `groups` as they are shown."""

    def title(group: str) -> str:
        if group in (_TARGET, _PASSIVE):
            return f"history of {_quoted_actions(group, target_spec)}"
        if group.startswith(_ACTION):
            return f"action {group.removeprefix(_ACTION)!r}"
        if group.startswith(_USER):
            return f"attribute {group.removeprefix(_USER)!r}"
        return group

    return list(map(title, groups))


def _quoted_actions(group: str, target_spec: TargetSpec) -> str:
    return " or ".join(map(repr, target_spec.target_actions if group == _TARGET else target_spec.passive_actions))


@dataclass(frozen=True)
class RuleWriter:
    """Puts features, and a tree's splits on them, into words."""

    scales: Mapping[str, Scale]
    """The scale of every feature under its name, in the order of the matrix."""

    @cached_property
    def readable(self) -> Ints:
        """The indices of the features that a reader can picture. The methods take only these."""
        return np.flatnonzero([name in _NAMES or name.startswith(("user:", "share:")) for name in self.scales])

    def name(self, feature: int) -> str:
        """Return the words for a feature, such as "days since the last visit"."""
        name = list(self.scales)[feature]
        if name in _NAMES:
            return _NAMES[name]
        kind, _, subject = name.partition(":")
        return f"share of {subject!r} among events" if kind == "share" else subject

    def conditions(self, feature: int, threshold: float) -> tuple[str, str]:
        """Describe the rows at or below a `threshold` on the learners' scale, and the others."""
        name, scale = list(self.scales.items())[feature]
        words = self.name(feature)
        if name.startswith("user:") and scale is Scale.PLAIN:
            return f"not {words}", words
        value = unscaled(threshold, scale)
        if name in _COUNTS:
            shown = f"{math.floor(value):,}"
        elif "share of" in words:
            shown = f"{value:.1%}"
        elif name in _NAMES:
            shown = f"{value:,.1f}"
        else:
            shown = f"{value:,.5g}"
        return f"{words} at most {shown}", f"{words} over {shown}"


class _Facts(NamedTuple):
    """One or two rounded numbers for every row, and the function that puts a row's pair into words."""

    describe: Callable[[float, float], str]
    first: Floats
    second: Floats | float = 0


def describe_reasons(
    partition: PartitionSnapshots, rows: SnapshotRows, columns: Columns, group: str, selected: Ints, raises: bool
) -> tuple[pl.Series, Ints]:
    """Say what one group of features is like for some rows, with their real values.

    Args:
        partition: The users.
        rows: Their snapshots.
        columns: The features of `rows`.
        group: The group's name.
        selected: The indices of the rows to describe.
        raises: Whether the group raises their scores.

    Returns:
        The texts, and for each selected row the index of its text. Rows with the same numbers share one.
    """
    if group.startswith(_USER):
        table = partition.snapshots.user_table
        assert table is not None
        column = group.removeprefix(_USER)
        entries = table.entries(partition.histories.users, rows.users[selected], rows.days[selected])
        texts = f"{column} is " + table.text[column].gather(entries)
        return texts.fill_null(f"{column} is not known"), np.arange(len(selected))
    describe, first, second = _facts(partition, rows, columns, group, raises)
    pairs = first[selected] + 1j * np.broadcast_to(second, first.shape)[selected]  # One number, for `np.unique`.
    distinct, text_of_row = np.unique(pairs, return_inverse=True)
    return pl.Series([describe(pair.real, pair.imag) for pair in distinct.tolist()], dtype=pl.String), text_of_row


def _facts(partition: PartitionSnapshots, rows: SnapshotRows, columns: Columns, group: str, raises: bool) -> _Facts:
    visits = partition.visits

    def feature(name: str) -> Floats:
        return columns[name].values.astype(np.float64)

    def recent_total(values: Floats) -> Floats:
        return totals_between(visits, values, rows, -_RECENT_DAYS, 0)

    if group == _RECENCY:
        return _Facts(lambda days, _: f"last seen {_ago(days)}", feature("recency"))
    if group == _FREQUENCY:
        return _Facts(partial(_frequency, raises), recent_total(np.ones(len(visits.days))), feature("active_days"))
    if group == _WEEKDAYS:
        weekday = (rows.days - feature("recency")) % 7
        return _Facts(lambda day, _: f"last came on a {snapshots.WEEKDAYS[int(day)].title()}", weekday)
    if group == _VOLUME:
        events_a_visit = feature("total_events") / feature("active_days")
        return _Facts(partial(_volume, raises), recent_total(visits.events).round(), events_a_visit.round())
    if group == _TREND:
        this_week = totals_between(visits, visits.events, rows, -7, 0)
        week_before = totals_between(visits, visits.events, rows, -14, -7)
        return _Facts(_trend, this_week.round(), week_before.round())
    if group == _SPEND:
        in_all = totals_so_far(visits, visits.amounts, rows)
        return _Facts(partial(_spend, raises), _round_money(recent_total(visits.amounts)), _round_money(in_all))
    if group == _VARIETY:
        return _Facts(lambda n, _: f"{counted(n, 'kind')} of action", feature("action_types"))
    if group == _CLOCK:
        hours = np.floor(feature("last_hour"))
        return _Facts(lambda hour, _: f"last came between {hour:.0f}:00 and {hour + 1:.0f}:00", hours)
    if group in (_TARGET, _PASSIVE):
        actions = _quoted_actions(group, partition.snapshots.target_spec)
        return _Facts(partial(_history, actions), feature(f"{group}_days"), feature(f"{group}_recency"))
    action = group.removeprefix(_ACTION)
    share = feature(f"share:{action}")
    return _Facts(partial(_share, action), (100 * share).round().clip(min=np.where(share > 0, 1, 0)))


def _ago(days: float) -> str:
    return f"{counted(days, 'day')} ago" if days else "on the scoring day"


# Where a group raises a score although nothing happened lately, it is the longer past that does so.


def _frequency(raises: bool, recent: float, ever: float) -> str:
    if ever == 1:
        return "came only once"
    if recent == ever or (raises and not recent):
        return f"came on {ever:,.0f} days in all"
    recent_days = f"{recent:.0f}" if recent else "none"
    return f"came on {recent_days} of {_LATELY}, and on {ever:,.0f} in all"


def _volume(raises: bool, recent: float, usual: float) -> str:
    if raises and not recent:
        return f"usually {counted(usual, 'event')} a visit"
    return f"{counted(recent, 'event')} in {_LATELY}, usually {usual:,.0f} a visit"


def _spend(raises: bool, recent: float, ever: float) -> str:
    if recent == ever or (raises and not recent):
        return f"spent {_money(ever)} in all" if ever else "has spent nothing"
    return f"spent {_money(recent)} in {_LATELY}, and {_money(ever)} in all"


def _round_money(amounts: Floats) -> Floats:
    return np.where(np.abs(amounts) < _CENTS_BELOW, amounts.round(2), amounts.round())


def _money(amount: float) -> str:
    if not amount:
        return "nothing"
    return f"{amount:,.2f}" if abs(amount) < _CENTS_BELOW else f"{amount:,.0f}"


def _trend(this_week: float, week_before: float) -> str:
    return f"{counted(this_week, 'event')} this week, {week_before:,.0f} the week before"


def _history(actions: str, days: float, recency: float) -> str:
    return f"last {actions} {_ago(recency)}, on {counted(days, 'day')} in all" if days else f"no {actions} yet"


def _share(action: str, percent: float, _: float) -> str:
    return f"{percent:.0f}% of events are {action!r}" if percent else f"no {action!r} yet"
