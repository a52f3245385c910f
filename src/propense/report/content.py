"""What a report says of a model. Tests assert on this, and the page only lays it out."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from propense.core.progress import counted
from propense.health.findings import Health
from propense.metrics.evaluation import LIKE_A_COIN_TOSS, Metrics, RegressionMetrics
from propense.task.comparison import MEASURES

_LEVEL_TOLERANCE = 0.1
_FEW_OUTCOMES = 30


class Figure(NamedTuple):
    """A headline number."""

    value: str
    meaning: str


class Verdict(NamedTuple):
    """`tone` is ``good``, ``mixed`` or ``poor``."""

    tone: str
    headline: str
    sentences: list[str]


@dataclass(frozen=True)
class Users:
    """What only an activity report needs."""

    as_of: dt.date
    test_day: dt.date
    horizon: str
    unit: str
    """Of what is at risk."""
    movement_days: int


@dataclass(frozen=True)
class Content:
    """Everything on the page."""

    title: str
    subtitle: str
    verdict: Verdict
    figures: list[Figure]
    outcome: str
    """As in "were ..."."""
    tested: str
    grades: Metrics | None
    health: Health
    tables: Mapping[str, pl.DataFrame]
    model: str
    is_tree: bool
    users: Users | None
    k: int | None = None
    """The length of a match model's graded lists."""


def measure_table(grades: Metrics, totals: RegressionMetrics | None = None) -> pl.DataFrame:
    """Every measure that is defined, with its interval."""
    found: dict[str, Any] = vars(grades) | (vars(totals) if totals else {})
    rows = [{"measure": name, **vars(found[name])} for name in MEASURES if found.get(name)]
    return pl.DataFrame(rows)


def ranking_figures(grades: Metrics, one: str, other: str) -> list[Figure]:
    return [Figure(f"{grades.auc.value:.0%}", f"of the time, {one} was ranked above {other}")] if grades.auc else []


def verdict_of(grades: Metrics, health: Health, rows: str, outcome: str, rule: str) -> Verdict:
    gain, predicted, observed = grades.gain, grades.predicted.value, grades.observed
    rarer = min(observed.value, 1 - observed.value)
    is_off = (
        abs(predicted - observed.value) > _LEVEL_TOLERANCE * rarer and not observed.low <= predicted <= observed.high
    )
    level = f"It expected {predicted:.1%} of the {rows} to be {outcome}, and {observed.value:.1%} were"
    sentences = [
        f"On data that it had not seen, its error was {abs(gain.value):.1%} {'below' if gain.value > 0 else 'above'} "
        f"that of {rule} (the gain's 95% interval: {gain.low:.1%} to {gain.high:.1%}).",
        f"{level}, so trust its ranking more than its level." if is_off else f"{level}.",
    ]
    if grades.ranks_by_chance:
        sentences = [f"On data that it had not seen, {LIKE_A_COIN_TOSS}.", f"{level}."]
    if min(grades.positives, grades.rows - grades.positives) < _FEW_OUTCOMES:
        return Verdict("mixed", "There is too little data to judge the model.", sentences)
    if health.alarms:
        sentences.append(
            f"The health check has {counted(len(health.alarms), 'warning')} about the data, at the end of this page."
        )
    if grades.ranks_by_chance:
        return Verdict("poor", f"The model cannot tell {rows} apart.", sentences)
    if gain.low > 0:
        return Verdict(
            "mixed" if is_off else "good", f"The model beats {rule}{', but its level was off' * is_off}.", sentences
        )
    if gain.high < 0:
        return Verdict("poor", f"The model does worse than {rule}. Do not rely on it.", sentences)
    return Verdict("mixed", f"The model is no better, beyond noise, than {rule}.", sentences)
