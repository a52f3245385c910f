"""Behaviour segments: k-means on a few standardised features, which never sees a label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.optim import kmeans as clusters

MOST_SEGMENTS = 20
_SMALL = {"recency": 13, "active_days": 4, "rate_h180": 0.06}
"""Added before the logarithm is taken."""
_PRIOR_EVENTS = 6
_FEWEST_USERS = 15
"""For each segment, where their number is chosen."""


class _Trait(NamedTuple):
    least_spread: float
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
_LEAST_SHARE_SPREAD, _SHARES_WEIGHT = 0.18, 1.5
"""All actions' shares together weigh as much as so many other features."""


@dataclass(frozen=True)
class Segments:
    """A user's segment is that of the nearest centre."""

    features: tuple[str, ...]
    means: Floats
    spread: Floats
    centres: Floats
    """``(n_segments, n_features)``, on the learners' scale."""
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.centres.shape != (len(self.names), len(self.features)) or not self.means.shape == self.spread.shape == (
            len(self.features),
        ):
            raise ValueError("the segments' arrays do not fit together")

    def assign(self, x: Floats, features: Sequence[str]) -> Ints:
        """Each row's segment, from all its `features`."""
        own = _behaviour(x, features, self.features, self.means)
        return clusters.nearest(own / self.spread[:, None], self.centres / self.spread)


@dataclass(frozen=True)
class SegmentConfig:
    """How many segments, if the user says; and those of the model's predecessor."""

    number: int | None = None
    previous: Segments | None = None

    def __post_init__(self) -> None:
        if self.number is not None and not (isinstance(self.number, int) and 1 <= self.number <= MOST_SEGMENTS):
            raise InputError(f"--segments takes a whole number from 1 to {MOST_SEGMENTS}, not {self.number!r}.")


def fit_segments(x: Floats, features: Sequence[str], wanted: SegmentConfig, seed: int) -> tuple[Segments, pl.DataFrame]:
    """From one row a user, in random order. Also gives the numbers of segments that were tried."""
    used = [name for name in _TRAITS if name in features] + [name for name in features if name.startswith("share:")]
    means = x[[features.index(name) for name in used]].mean(axis=1, dtype=np.float64)
    x = _behaviour(x, features, used, means)
    is_share = np.array([name not in _TRAITS for name in used])
    spread = np.maximum(x.std(axis=1), [_TRAITS[n].least_spread if n in _TRAITS else _LEAST_SHARE_SPREAD for n in used])
    spread[is_share] *= np.sqrt(max(np.sum(np.square(x.std(axis=1) / spread)[is_share]) / _SHARES_WEIGHT, 1))
    mean = x.mean(axis=1)
    x = (x - mean[:, None]) / spread[:, None]

    earlier, trials = _earlier_centres(wanted.previous, used, mean, spread), []
    number = wanted.number or len(earlier)
    if not number:
        trials = clusters.try_numbers(x, min(clusters.MOST_CHOSEN, x.shape[1] // _FEWEST_USERS), seed)
        number = clusters.best_number(trials)
    number = min(number, np.unique(x[:, :2000], axis=1).shape[1])
    centres = clusters.k_means(x, earlier if number == len(earlier) else number, seed)
    centres = centres[np.argsort(-centres[:, 1] + centres[:, 2], kind="stable")]  # The most engaged first.
    names = _names(centres, used, _inherited(centres, earlier, wanted.previous))
    schema = {"segments": pl.Int64, "silhouette": pl.Float64, "stability": pl.Float64, "borderline": pl.Float64}
    return Segments(tuple(used), means, spread, centres * spread + mean, names), pl.DataFrame(
        trials, schema, orient="row"
    )


def _behaviour(x: Floats, features: Sequence[str], used: Sequence[str], means: Floats) -> Floats:
    """The `used` features, without what chance alone does to users of few visits, or those would fill many segments."""
    events = np.expm1(x[features.index("total_events")], dtype=np.float64)
    own = x[[features.index(name) for name in used]].astype(np.float64)
    for values, name, mean in zip(own, used, means, strict=True):
        if name in _SMALL:
            values[:] = np.log(np.exp(values) + _SMALL[name])
        elif name not in _TRAITS:
            values[:] = mean + (values - mean) * events / (events + _PRIOR_EVENTS)
    return own


def _earlier_centres(previous: Segments | None, used: list[str], mean: Floats, spread: Floats) -> Floats:
    """On today's scale. In a feature that they lacked, they lie at the mean."""
    if previous is None:
        return np.empty((0, len(used)))
    known = dict(zip(previous.features, previous.centres.T, strict=True))
    centres = np.array(
        [known.get(name, np.full(len(previous.names), own)) for name, own in zip(used, mean, strict=True)]
    )
    return (centres.T - mean) / spread  # type: ignore[no-any-return]


def _inherited(centres: Floats, earlier: Floats, previous: Segments | None) -> dict[int, str]:
    if previous is None:
        return {}
    from scipy.optimize import linear_sum_assignment

    pairs = linear_sum_assignment(np.square(centres[:, None] - earlier).sum(axis=2))
    return {int(new): previous.names[old] for new, old in zip(*pairs, strict=True)}


def _names(centres: Floats, used: list[str], inherited: dict[int, str]) -> tuple[str, ...]:
    """A segment's two strongest traits, or more where that is needed to tell it from another."""

    def trait(centre: Floats, at: int) -> str:
        if used[at] not in _TRAITS:
            return f"often {used[at].removeprefix('share:')!r}"
        return _TRAITS[used[at]].high if centre[at] > 0 else _TRAITS[used[at]].low

    def name(centre: Floats, most: int) -> str:
        # Of an action, only having much of it is a trait. The two traits of frequency say the same.
        strengths = np.where([own in _TRAITS for own in used], np.abs(centre), 1.3 * centre)
        strengths[np.argmin(strengths[:2])] = 0
        strongest = [at for at in np.argsort(-strengths, kind="stable")[:most] if strengths[at] > 0.2]
        return ", ".join(trait(centre, at) for at in sorted(strongest)) or (
            "typical" if len(centres) > 1 else "everyone"
        )

    names = dict(inherited)
    for at in np.argsort(-np.abs(centres).max(axis=1), kind="stable").tolist():  # The most marked choose first.
        choices = [name(centres[at], most) for most in (2, 3, 4)]
        choices += [
            f"{choices[0]}, {words}" for words in ("less so", *(f"group {n}" for n in range(3, 2 * MOST_SEGMENTS)))
        ]
        names.setdefault(at, next(own for own in choices if own not in names.values()))
    return tuple(names[at] for at in range(len(centres)))
