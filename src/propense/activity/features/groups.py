"""Features in people's words: the groups that attributions are summed by, and rules."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from propense.activity.features.attributes import Attribute
from propense.activity.features.scales import Scale, unscaled
from propense.activity.features.target import TargetSpec
from propense.core.arrays import Ints
from propense.learners.attributions import FeatureGroups

RECENCY = "recency"
FREQUENCY = "frequency"
WEEKDAYS = "weekdays"
VOLUME = "volume"
TREND = "trend"
SPEND = "spend"
VARIETY = "variety"
CLOCK = "time of day"
TARGET = "target"
PASSIVE = "passive"
# Each common action and each user attribute has a group, whose name starts with one of these.
ACTION = "action "
USER = "user "

# A feature joins the first group that fits. Features that say much the same must share one, or their attributions
# would only cancel.
_PATTERNS = {
    TARGET: r"target_.*",
    PASSIVE: r"passive_.*",
    RECENCY: r"recency.*|gap_survival|(days|rate)_h[13]",
    WEEKDAYS: r"weekday_.*|on_.*",
    TREND: r"trend",
    SPEND: r"log_amount_.*",
    CLOCK: r"last_hour",
    VARIETY: r"action_types|top_share|entropy",
    VOLUME: r"total_events|log_(events|minutes)_.*",
    FREQUENCY: r".*",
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


class Grouping(NamedTuple):
    """A model's groups of features."""

    names: list[str]
    features: FeatureGroups
    backbone: int
    """The group that the backbone's forecast counts for."""
    size: int
    """The group that the size of a user's returns counts for."""


@lru_cache(maxsize=8)
def feature_groups_of(features: tuple[str, ...], attributes: tuple[Attribute, ...], target: str) -> Grouping:
    """Put features into their groups. `target` is that of the `TargetSpec`."""
    attribute_groups = {name: USER + attribute.column for attribute in attributes for name in attribute.features}

    def group_of(feature: str) -> str:
        if feature in attribute_groups:
            return attribute_groups[feature]
        if ":" in feature:
            return ACTION + feature.partition(":")[2]
        if feature.startswith("value_") and feature != "value_doubt":
            return SPEND if target == "amount" else VOLUME
        return next(group for group, pattern in _PATTERNS.items() if re.fullmatch(pattern, feature))

    groups = list(map(group_of, features))
    names = list(dict.fromkeys(groups))
    indices = np.array([names.index(group) for group in groups])
    return Grouping(
        names=names,
        features=FeatureGroups(len(names), indices, indices),
        backbone=names.index(TARGET if TARGET in names else FREQUENCY),
        size=names.index(SPEND if target == "amount" else VOLUME),
    )


def group_titles(groups: Sequence[str], target_spec: TargetSpec) -> list[str]:
    """Return the names of `groups` as they are shown."""

    def title(group: str) -> str:
        if group in (TARGET, PASSIVE):
            return f"history of {quoted_actions(group, target_spec)}"
        if group.startswith(ACTION):
            return f"action {group.removeprefix(ACTION)!r}"
        if group.startswith(USER):
            return f"attribute {group.removeprefix(USER)!r}"
        return group

    return list(map(title, groups))


def quoted_actions(group: str, target_spec: TargetSpec) -> str:
    """Return the actions of the group `TARGET` or `PASSIVE`, in words."""
    return " or ".join(map(repr, target_spec.target_actions if group == TARGET else target_spec.passive_actions))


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
