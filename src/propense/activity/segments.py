"""Behaviour segments: k-means on a few standardised features, which never sees a label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.optim import kmeans

MAX_SEGMENTS = 20
_OFFSETS = {"recency": 13, "active_days": 4, "rate_h180": 0.06}
"""Added before the logarithm is taken, which would else stretch the differences among small values."""
_PRIOR_EVENTS = 6
"""A user's action shares are shrunk towards the mean of all users, which counts as so many events."""
_MIN_USERS = 15
"""The fewest users for each segment, where their number is chosen."""
_DISTINCT_ROWS_SAMPLE = 2000
"""There are no more segments than distinct rows among the first so many."""
_MIN_TRAIT = 0.2
"""A centre that is nearer to the mean, in standard deviations, is not named after that feature."""
_ACTION_EMPHASIS = 1.3
"""In a name, an action's share counts this much more than another trait."""


class _Trait(NamedTuple):
    """A feature that segments are formed on, and the words for having little and much of it."""

    min_spread: float
    """Smaller differences are chance, and standardising must not blow them up."""
    low: str
    high: str


# In the order in which a name lists them.
_TRAITS = {
    "rate_h180": _Trait(0.5, "occasional", "frequent"),
    "active_days": _Trait(0.4, "few visits", "many visits"),
    "recency": _Trait(0.8, "seen lately", "long away"),
    "log_events_mean": _Trait(0.4, "few actions", "many actions"),
    "log_amount_max": _Trait(0.8, "low spend", "high spend"),
}
_MIN_SHARE_SPREAD = 0.18
"""The `min_spread` of an action's share."""
_SHARES_WEIGHT = 1.5
"""All actions' shares together weigh as much as so many other features."""


@dataclass(frozen=True)
class Segments:
    """A user's segment is that of the nearest centre."""

    features: tuple[str, ...]
    means: Floats
    """Each feature's mean in training, towards which action shares are shrunk."""
    spread: Floats
    """What each feature is divided by before distances are taken."""
    centres: Floats
    """``(n_segments, n_features)``, on the learners' scale."""
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        n_features = len(self.features)
        has_all_centres = self.centres.shape == (len(self.names), n_features)
        if not (has_all_centres and self.means.shape == self.spread.shape == (n_features,)):
            raise ValueError("the segments' arrays do not fit together")

    def assign(self, x: Floats, features: Sequence[str]) -> Ints:
        """Return each row's segment. `x` is ``(n_features, n_rows)``, and `features` names all its features."""
        behaviour = _behaviour(x, features, self.features, self.means)
        return kmeans.assign_clusters(behaviour / self.spread[:, None], self.centres / self.spread)


@dataclass(frozen=True)
class SegmentConfig:
    """The number of segments, or None to choose it; and the `previous` model's, whose centres and names carry on."""

    n_segments: int | None = None
    previous: Segments | None = None

    def __post_init__(self) -> None:
        if self.n_segments is not None and not (
            isinstance(self.n_segments, int) and 1 <= self.n_segments <= MAX_SEGMENTS
        ):
            raise InputError(f"--segments takes a whole number from 1 to {MAX_SEGMENTS}, not {self.n_segments!r}.")


def fit_segments(x: Floats, features: Sequence[str], config: SegmentConfig, seed: int) -> tuple[Segments, pl.DataFrame]:
    """Cluster `x`, which is ``(n_features, n_users)`` with the users in random order.

    Returns:
        The segments, and a table of the numbers of segments that were tried.
    """
    used = [name for name in _TRAITS if name in features] + [name for name in features if name.startswith("share:")]
    means = x[[features.index(name) for name in used]].mean(axis=1, dtype=np.float64)
    behaviour = _behaviour(x, features, used, means)
    origin = behaviour.mean(axis=1)
    spread = _spread(behaviour, used)
    standardised = (behaviour - origin[:, None]) / spread[:, None]

    previous_centres = _previous_centres(config.previous, used, origin, spread)
    n_segments = config.n_segments or len(previous_centres)
    trials = []
    if not n_segments:
        trials = kmeans.try_cluster_counts(standardised, min(kmeans.MAX_AUTO_CLUSTERS, x.shape[1] // _MIN_USERS), seed)
        n_segments = kmeans.choose_cluster_count(trials)
    n_segments = min(n_segments, np.unique(standardised[:, :_DISTINCT_ROWS_SAMPLE], axis=1).shape[1])
    centres = kmeans.k_means(
        standardised, previous_centres if n_segments == len(previous_centres) else n_segments, seed
    )
    disengagement = -centres[:, used.index("active_days")] + centres[:, used.index("recency")]
    centres = centres[np.argsort(disengagement, kind="stable")]

    names = _names(centres, used, _inherited_names(centres, previous_centres, config.previous))
    segments = Segments(
        features=tuple(used), means=means, spread=spread, centres=centres * spread + origin, names=names
    )
    schema = {"segments": pl.Int64, "silhouette": pl.Float64, "stability": pl.Float64, "borderline": pl.Float64}
    return segments, pl.DataFrame(trials, schema, orient="row")


def _behaviour(x: Floats, features: Sequence[str], used: Sequence[str], means: Floats) -> Floats:
    """Return the `used` features, damped for users of few visits, whose chance values would else fill many segments."""
    events = np.expm1(x[features.index("total_events")], dtype=np.float64)
    behaviour = x[[features.index(name) for name in used]].astype(np.float64)
    for values, name, mean in zip(behaviour, used, means, strict=True):
        if name in _OFFSETS:
            values[:] = np.log(np.exp(values) + _OFFSETS[name])
        elif name not in _TRAITS:
            values[:] = mean + (values - mean) * events / (events + _PRIOR_EVENTS)
    return behaviour


def _spread(behaviour: Floats, used: list[str]) -> Floats:
    """Return each feature's standard deviation, raised to its floor and so far that the shares do not dominate."""
    deviation = behaviour.std(axis=1)
    floors = [_TRAITS[name].min_spread if name in _TRAITS else _MIN_SHARE_SPREAD for name in used]
    spread: Floats = np.maximum(deviation, floors)
    is_share = np.array([name not in _TRAITS for name in used])
    shares_variance = np.sum(np.square(deviation / spread)[is_share])
    spread[is_share] *= np.sqrt(max(shares_variance / _SHARES_WEIGHT, 1))
    return spread


def _previous_centres(previous: Segments | None, used: list[str], origin: Floats, spread: Floats) -> Floats:
    """Return the previous centres on today's standardised scale. In a feature that they lacked, they lie at 0."""
    if previous is None:
        return np.empty((0, len(used)))
    known = dict(zip(previous.features, previous.centres.T, strict=True))
    n_segments = len(previous.names)
    centres = np.array([known.get(name, np.full(n_segments, mean)) for name, mean in zip(used, origin, strict=True)])
    return (centres.T - origin) / spread  # type: ignore[no-any-return]


def _inherited_names(centres: Floats, previous_centres: Floats, previous: Segments | None) -> dict[int, str]:
    """Match new centres to previous ones at the least squared distance, and return the names that they take over."""
    if previous is None:
        return {}
    from scipy.optimize import linear_sum_assignment

    pairs = linear_sum_assignment(np.square(centres[:, None] - previous_centres).sum(axis=2))
    return {int(new): previous.names[old] for new, old in zip(*pairs, strict=True)}


def _names(centres: Floats, used: list[str], inherited: dict[int, str]) -> tuple[str, ...]:
    """Name each segment by its two strongest traits, or by more where that is needed to tell it from another."""
    without_traits = "typical" if len(centres) > 1 else "everyone"
    suffixes = ["less so", *(f"group {n}" for n in range(3, 2 * MAX_SEGMENTS))]
    names = dict(inherited)
    for segment in np.argsort(-np.abs(centres).max(axis=1), kind="stable").tolist():  # The most marked choose first.
        choices = [_strongest_traits(centres[segment], used, n_traits) or without_traits for n_traits in (2, 3, 4)]
        choices += [f"{choices[0]}, {suffix}" for suffix in suffixes]
        names.setdefault(segment, next(name for name in choices if name not in names.values()))
    return tuple(names[segment] for segment in range(len(centres)))


def _strongest_traits(centre: Floats, used: list[str], n_traits: int) -> str:
    """List up to `n_traits` ways in which a standardised centre differs most from the mean."""
    # Of an action, only having much of it is a trait. The first two traits, both of frequency, say the same.
    strengths = np.where([name in _TRAITS for name in used], np.abs(centre), _ACTION_EMPHASIS * centre)
    strengths[np.argmin(strengths[:2])] = 0
    strongest = [index for index in np.argsort(-strengths, kind="stable")[:n_traits] if strengths[index] > _MIN_TRAIT]
    return ", ".join(_trait_words(used[index], centre[index]) for index in sorted(strongest))


def _trait_words(feature: str, value: float) -> str:
    if feature not in _TRAITS:
        return f"often {feature.removeprefix('share:')!r}"
    return _TRAITS[feature].high if value > 0 else _TRAITS[feature].low
