"""Names each segment by bounds that nearly all its members keep, such as ``10+ visits, seen within 60 days``.

A name is a conjunction of up to three conditions, each a range of one measure in its natural unit. A beam search finds
the shortest and roundest that fits few users of the other segments. A name can be read back into its conditions, so
that a later training can test whether it still holds.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Array, Floats, Ints

_MIN_COVERAGE = 0.95
"""A new name is true of this share of the members."""
_MIN_KEPT_COVERAGE = 0.9
"""An earlier name is kept down to this share. Without the slack, names would change with every retraining."""
_TAIL_SHARES = (0.0, 0.01, 0.025, 0.05)
"""Bounds are tried that leave so many of the members outside."""
_MAX_CONDITIONS = 3
_BEAM_WIDTH = 30

# A name's cost is its confusion, the sum over the other segments of the share of their members that it fits, plus:
_CONDITION_COST = 0.15
_BOUND_COST = 0.02
_UNROUND_COST = 0.35
"""For a bound such as 47. It is used only where no round one tells two segments apart."""
_RENAMING_COST = 0.5
"""A true name is replaced only if its confusion exceeds a new one's cost by this, as when it fits another segment."""

_ROUND_NUMBERS = tuple(float(f"{digit}e{power}") for power in range(-2, 13) for digit in (1, 1.5, 2, 3, 5, 7))
_ROUND_DAYS = (1, 3, 7, 14, 21, 30, 60, 90, 120, 180, 270, 365, 540, 730, 1095, 1825, 3650)
_ROUND_PERCENTS = (1, 2, 5, *range(10, 101, 10))
_EXACT_DIGITS = 5
"""Features are Float32 logarithms, so only this many digits of a measure can be recovered."""
_WORD_BITS = 64
_SEPARATOR = ", "


@dataclass(frozen=True, eq=False)
class _Measure:
    """Something that an analyst can compute for each user, and the words for a range of it.

    The templates take ``low``, ``high`` and ``last``, which is ``high - 1``.
    """

    values: Floats
    round_bounds: Sequence[float]
    at_least: str
    below: str
    between: str
    is_whole: bool = False
    """Whether its bounds are whole numbers."""
    special_words: Mapping[tuple[float, float], str] | None = None
    """Better words for some ranges, by their low and high bound."""
    extra_cost: float = 0.0


class _Condition(NamedTuple):
    """The users with ``low <= measure < high``. One bound may be infinite."""

    measure: _Measure
    low: float
    high: float

    @property
    def words(self) -> str:
        """The condition as a part of a name."""
        measure, low, high = self
        if measure.special_words and (low, high) in measure.special_words:
            return measure.special_words[low, high]
        template = measure.between
        if math.isinf(low):
            template = measure.below
        elif math.isinf(high):
            template = measure.at_least
        elif measure.is_whole and high == low + 1:
            template = template.replace("-{last}", "")
        return template.format(low=f"{low:,.15g}", high=f"{high:,.15g}", last=f"{high - 1:,.15g}")

    @property
    def cost(self) -> float:
        """How much harder the condition makes a name to read."""
        bounds = [bound for bound in (self.low, self.high) if math.isfinite(bound)]
        n_unround = sum(bound not in self.measure.round_bounds for bound in bounds)
        return _CONDITION_COST + self.measure.extra_cost + _BOUND_COST * len(bounds) + _UNROUND_COST * n_unround


class _Users:
    """Holds sets of users as bits, with whole words for each segment, so that they are quick to intersect and count."""

    def __init__(self, segments: Ints) -> None:
        self.sizes = np.bincount(segments)
        self.members = [np.flatnonzero(segments == segment) for segment in range(len(self.sizes))]
        n_words = -(-self.sizes // _WORD_BITS)
        self._first_words = np.cumsum(n_words) - n_words
        self._n_bits = _WORD_BITS * int(n_words.sum())
        self._bit_of_user = np.empty(len(segments), np.intp)
        for members, first_word in zip(self.members, self._first_words, strict=True):
            self._bit_of_user[members] = _WORD_BITS * first_word + np.arange(len(members))

    def meeting(self, conditions: Sequence[_Condition]) -> Array:
        """Return the set of users who meet each condition, ``(n_conditions, n_words)``."""
        bits = np.zeros((len(conditions), self._n_bits), bool)
        for row, (measure, low, high) in zip(bits, conditions, strict=True):
            row[self._bit_of_user] = (measure.values >= low) & (measure.values < high)
        return np.packbits(bits, axis=1).view(np.uint64)

    def coverage_and_confusion(self, sets: Array, segment: int) -> tuple[Floats, Floats]:
        """Return each set's share of the segment's members, and the sum of its shares of the other segments."""
        shares = np.add.reduceat(np.bitwise_count(sets), self._first_words, axis=-1, dtype=np.int64) / self.sizes
        return shares[..., segment], shares.sum(axis=-1) - shares[..., segment]


def name_segments(x: Floats, features: Sequence[str], segments: Ints, earlier: Mapping[int, str]) -> tuple[str, ...]:
    """Return a different name for each segment.

    Args:
        x: The users' features, ``(n_features, n_users)``, on the learners' scale.
        features: The names of those.
        segments: Each user's segment. Every number up to the highest has a member.
        earlier: The names that some segments had in the model before. They are kept if they still hold.
    """
    users = _Users(segments)
    n_segments = len(users.sizes)
    if n_segments == 1:
        return ("everyone",)
    measures = _measures(x, features)
    choices = [_search(measures, users, segment) for segment in range(n_segments)]
    lowest_costs = [min(costs.values(), default=math.inf) for costs in choices]

    names = {}
    for segment, name in earlier.items():
        if _confusion_if_true(name, measures, users, segment) < lowest_costs[segment] + _RENAMING_COST:
            names[segment] = name
    # Where two segments want one name, it goes to the one that it tells apart best.
    for segment in np.argsort(lowest_costs, kind="stable").tolist():
        ranked = sorted(choices[segment], key=choices[segment].__getitem__)
        candidates = itertools.chain(ranked, _loose_names(measures["recency"], users.members[segment]))
        names.setdefault(segment, next(name for name in candidates if name not in names.values()))
    return tuple(names[segment] for segment in range(n_segments))


def _measures(x: Floats, features: Sequence[str]) -> dict[str, _Measure]:
    """Return the measures that the features give, in the order in which a name lists them."""

    def feature(name: str) -> Floats:
        return x[features.index(name)].astype(np.float64)  # type: ignore[no-any-return]

    visits = np.expm1(feature("active_days")).round()
    age = np.expm1(feature("age")).round()
    measures = {
        "visits": _Measure(
            values=visits,
            round_bounds=(2, 3, 4, 5, 7, *(number for number in _ROUND_NUMBERS if number >= 10)),
            at_least="{low}+ visits",
            below="1-{last} visits",
            between="{low}-{last} visits",
            is_whole=True,
            special_words={(-math.inf, 2): "1 visit"},
        ),
        "frequency": _Measure(
            values=_significant(100 * visits / (age + 1), _EXACT_DIGITS),
            round_bounds=_ROUND_PERCENTS,
            at_least="active on {low}%+ of days",
            below="active on under {high}% of days",
            between="active on {low}-{high}% of days",
            special_words={(100, math.inf): "active every day"},
            extra_cost=0.1,  # It is harder to picture than a count, and says little of a new user.
        ),
        "age": _Measure(
            values=age,
            round_bounds=_ROUND_DAYS,
            at_least="first seen {low}+ days ago",
            below="new within {high} days",
            between="first seen {low}-{last} days ago",
            is_whole=True,
            special_words={(-math.inf, 1): "new today", (1, math.inf): "first seen before today"},
            extra_cost=0.15,  # Segments are not formed on it, so its bounds soon go out of date.
        ),
        "recency": _Measure(
            values=np.expm1(feature("recency")).round(),
            round_bounds=_ROUND_DAYS,
            at_least="away {low}+ days",
            below="seen within {high} days",
            between="away {low}-{last} days",
            is_whole=True,
            special_words={(-math.inf, 1): "seen today", (1, math.inf): "not seen today", (1, 2): "away 1 day"},
        ),
        "events": _Measure(
            values=_significant(np.expm1(feature("total_events")) / visits.clip(1), _EXACT_DIGITS),
            round_bounds=_ROUND_NUMBERS,
            at_least="{low}+ actions a visit",
            below="under {high} actions a visit",
            between="{low}-{high} actions a visit",
        ),
    }
    if "log_amount_max" in features:
        measures["spend"] = _Measure(
            values=_significant(np.expm1(feature("log_amount_max").clip(0)), _EXACT_DIGITS),
            round_bounds=_ROUND_NUMBERS,
            at_least="top spend {low}+",
            below="top spend under {high}",
            between="top spend {low}-{high}",
            special_words={(-math.inf, _ROUND_NUMBERS[0]): "no spend", (_ROUND_NUMBERS[0], math.inf): "some spend"},
        )
    for name in features:
        if name.startswith("share:"):
            measures[name] = _action_share(name.removeprefix("share:"), np.square(feature(name)))
    return measures


def _action_share(action: str, shares: Floats) -> _Measure:
    label = repr(action) if action else "unnamed actions"
    escaped = label.replace("{", "{{").replace("}", "}}")
    return _Measure(
        values=_significant(100 * shares, _EXACT_DIGITS),
        round_bounds=_ROUND_PERCENTS,
        at_least="{low}%+ " + escaped,
        below="under {high}% " + escaped,
        between="{low}-{high}% " + escaped,
        special_words={(100, math.inf): f"only {label}", (-math.inf, 100): f"not only {label}"},
    )


def _significant(values: Floats, n_digits: int) -> Floats:
    """Round values that are not negative to so many significant digits."""
    scale = 10.0 ** (n_digits - 1 - np.floor(np.log10(np.where(values > 0, values, 1))))
    digits = np.round(values * scale)
    # A power of ten below 1 is inexact, so large values are multiplied by its inverse.
    rounded: Floats = np.where(scale >= 1, digits / scale, digits * np.round(1 / scale))
    return rounded


def _conditions(measure: _Measure, members: Ints) -> list[_Condition]:
    """Return the ranges that hold nearly all `members`: their quantiles, rounded outwards coarsely and finely."""
    values = np.sort(measure.values[members])
    lows: set[float] = set()
    highs: set[float] = set()
    for share in _TAIL_SHARES:
        n_outside = int(share * len(values))
        smallest, largest = values[n_outside], values[-1 - n_outside]
        bounds = [*measure.round_bounds, *_two_digit_bounds(smallest, measure), *_two_digit_bounds(largest, measure)]
        for choices in measure.round_bounds, bounds:
            lows.add(max((bound for bound in choices if bound <= smallest), default=-math.inf))
            highs.add(min((bound for bound in choices if bound > largest), default=math.inf))
    # A bound that every user keeps says nothing.
    least, most = measure.values.min(), measure.values.max()
    return _ranges(measure, [low for low in lows if low > least], [high for high in highs if high <= most])


def _two_digit_bounds(value: float, measure: _Measure) -> list[float]:
    """Return the numbers of two significant digits on either side of `value`."""
    if value <= 0:
        return []
    power = math.floor(math.log10(value)) - 1
    if measure.is_whole:
        power = max(power, 0)
    digits = math.floor(round(value / 10.0**power, _EXACT_DIGITS))
    return [float(f"{digits}e{power}"), float(f"{digits + 1}e{power}")]


def _ranges(measure: _Measure, lows: Sequence[float], highs: Sequence[float]) -> list[_Condition]:
    """Return the ranges with one of the bounds or with two."""
    pairs = itertools.product([-math.inf, *sorted(lows)], [*sorted(highs), math.inf])
    return [
        _Condition(measure=measure, low=low, high=high)
        for low, high in pairs
        if low < high and (math.isfinite(low) or math.isfinite(high))
    ]


def _search(measures: Mapping[str, _Measure], users: _Users, segment: int) -> dict[str, float]:
    """Return the cheapest true names of each length, with their costs."""
    by_measure = [_conditions(measure, users.members[segment]) for measure in measures.values()]
    conditions = list(itertools.chain.from_iterable(by_measure))
    measure_of = np.repeat(np.arange(len(by_measure)), list(map(len, by_measure)))
    condition_costs = np.array([condition.cost for condition in conditions])
    sets = users.meeting(conditions)

    found: dict[str, float] = {}
    beam: list[tuple[int, ...]] = [()]
    for _ in range(_MAX_CONDITIONS):
        costs: dict[tuple[int, ...], float] = {}
        for chosen in beam:
            indices = list(chosen)
            coverage, confusion = users.coverage_and_confusion(sets & np.bitwise_and.reduce(sets[indices]), segment)
            cost = confusion + condition_costs + condition_costs[indices].sum()
            allowed = np.flatnonzero((coverage >= _MIN_COVERAGE) & ~np.isin(measure_of, measure_of[indices]))
            for index in allowed[np.argsort(cost[allowed], kind="stable")[:_BEAM_WIDTH]].tolist():
                costs[tuple(sorted((*chosen, index)))] = cost[index]
        beam = sorted(costs, key=costs.__getitem__)[:_BEAM_WIDTH]
        found |= {_SEPARATOR.join(conditions[index].words for index in chosen): costs[chosen] for chosen in beam}
    return found


def _loose_names(recency: _Measure, members: Ints) -> Iterator[str]:
    """Yield true names without end, for a segment that the measures cannot tell from the others."""
    for days in itertools.count(int(recency.values[members].max()) + 1):
        yield _Condition(measure=recency, low=-math.inf, high=days).words


def _confusion_if_true(name: str, measures: Mapping[str, _Measure], users: _Users, segment: int) -> float:
    """Return the confusion of an earlier name, or infinity if it is no longer true or cannot be checked."""
    conditions = _parse(name, measures)
    if not conditions:
        return math.inf
    coverage, confusion = users.coverage_and_confusion(np.bitwise_and.reduce(users.meeting(conditions)), segment)
    if coverage < _MIN_KEPT_COVERAGE:
        return math.inf
    return float(confusion)


def _parse(name: str, measures: Mapping[str, _Measure]) -> list[_Condition]:
    """Return the conditions whose words make up `name`, or none if it has any other words."""
    numbers = {float(text.replace(",", "")) for text in re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?", name)}
    conditions = []
    rest = name + _SEPARATOR
    for measure in measures.values():
        highs = numbers | {number + 1 for number in numbers}
        special = [_Condition(measure=measure, low=low, high=high) for low, high in measure.special_words or ()]
        for condition in special + _ranges(measure, list(numbers), list(highs)):
            if rest.startswith(condition.words + _SEPARATOR):
                conditions.append(condition)
                rest = rest.removeprefix(condition.words + _SEPARATOR)
                break
    return [] if rest else conditions
