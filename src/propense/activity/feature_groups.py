"""Features in people's words: the topics that group them, and the names that rules use."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from propense.activity.features.attributes import Attribute
from propense.activity.features.scales import Scale, unscaled
from propense.core.arrays import Ints
from propense.learners.attributions import FeatureGroups

RECENCY, FREQUENCY, WEEKDAYS, VOLUME, TREND, SPEND = "recency", "frequency", "weekdays", "volume", "trend", "spend"
VARIETY, CLOCK, TARGET, PASSIVE, ACTION, USER = "variety", "time of day", "target", "passive", "action ", "user "

# The first that fits. Features that say much the same must share a topic, or their parts would only cancel.
_TOPICS = {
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
_WHOLE = ("recency", "active_days", "total_events", "age", "trend", "longest_streak", "target_recency", "target_days")


@lru_cache(maxsize=8)
def feature_groups_of(
    features: tuple[str, ...], attributes: tuple[Attribute, ...], target: str
) -> tuple[list[str], FeatureGroups]:
    """The topics' names, and each feature's topic."""
    owners = {name: USER + attribute.column for attribute in attributes for name in attribute.features}

    def topic(name: str) -> str:
        if name in owners or ":" in name:
            return owners.get(name) or ACTION + name.partition(":")[2]
        if name.startswith("value_") and name != "value_doubt":
            return SPEND if target == "amount" else VOLUME
        return next(topic for topic, pattern in _TOPICS.items() if re.fullmatch(pattern, name))

    names = list(dict.fromkeys(map(topic, features)))
    numbers = np.array([names.index(topic(name)) for name in features])
    return names, FeatureGroups(len(names), numbers, numbers)


def titles(topics: Sequence[str], target: Sequence[str], passive: Sequence[str]) -> list[str]:
    """Topics as they are shown."""

    def title(topic: str) -> str:
        if topic in (TARGET, PASSIVE):
            return f"history of {' or '.join(map(repr, target if topic == TARGET else passive))}"
        if topic.startswith(ACTION):
            return f"action {topic.removeprefix(ACTION)!r}"
        return f"attribute {topic.removeprefix(USER)!r}" if topic.startswith(USER) else topic

    return list(map(title, topics))


@dataclass(frozen=True)
class RuleWriter:
    """Words for the features that a reader can picture."""

    scales: Mapping[str, Scale]

    @cached_property
    def readable(self) -> Ints:
        """Their numbers."""
        return np.flatnonzero([name in _NAMES or name.startswith(("user:", "share:")) for name in self.scales])

    def name(self, feature: int) -> str:
        """One of them, as a quantity."""
        name = list(self.scales)[feature]
        kind, _, own = name.partition(":")
        return _NAMES.get(name) or (f"share of {own!r} among events" if kind == "share" else own)

    def conditions(self, feature: int, threshold: float) -> tuple[str, str]:
        """The rows at or below a threshold, and the others."""
        (name, scale), words = list(self.scales.items())[feature], self.name(feature)
        if name.startswith("user:") and scale is Scale.PLAIN:
            return f"not {words}", words
        value = unscaled(threshold, scale)
        shown = (
            f"{math.floor(value):,}"
            if name in _WHOLE
            else f"{value:.1%}"
            if "share of" in words
            else f"{value:,.1f}"
            if name in _NAMES
            else f"{value:,.5g}"
        )
        return f"{words} at most {shown}", f"{words} over {shown}"
