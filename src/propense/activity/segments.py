"""Behaviour segments: k-means on a few standardised features, which never sees a label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.activity.segment_names import name_segments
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
_MIN_SPREADS = {"rate_h180": 0.5, "active_days": 0.4, "recency": 0.8, "log_events_mean": 0.4, "log_amount_max": 0.8}
"""The features that segments are formed on. Smaller differences are chance, and standardising must not blow them up."""
_MIN_SHARE_SPREAD = 0.18
"""The same for an action's share, on which they are formed too."""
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
    """The number of segments, or None to choose it; and the `previous` model's, to start from and take names from."""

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
    used = [name for name in _MIN_SPREADS if name in features]
    used += [name for name in features if name.startswith("share:")]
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

    # A centre that no user is nearest to is dropped, since no name could be true of it.
    occupied, members = np.unique(kmeans.assign_clusters(standardised, centres), return_inverse=True)
    centres = centres[occupied]

    names = name_segments(x, features, members, _earlier_names(centres, previous_centres, config.previous))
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
        elif name not in _MIN_SPREADS:
            values[:] = mean + (values - mean) * events / (events + _PRIOR_EVENTS)
    return behaviour


def _spread(behaviour: Floats, used: list[str]) -> Floats:
    """Return each feature's standard deviation, raised to its floor and so far that the shares do not dominate."""
    deviation = behaviour.std(axis=1)
    floors = [_MIN_SPREADS.get(name, _MIN_SHARE_SPREAD) for name in used]
    spread: Floats = np.maximum(deviation, floors)
    is_share = np.array([name not in _MIN_SPREADS for name in used])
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


def _earlier_names(centres: Floats, previous_centres: Floats, previous: Segments | None) -> dict[int, str]:
    """Match new centres to previous ones at the least squared distance, and return the names of those."""
    if previous is None:
        return {}
    from scipy.optimize import linear_sum_assignment

    pairs = linear_sum_assignment(np.square(centres[:, None] - previous_centres).sum(axis=2))
    return {int(new): previous.names[old] for new, old in zip(*pairs, strict=True)}
