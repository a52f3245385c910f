"""What a report says of a model. Tests assert on this, and the page only lays it out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import polars as pl

from propense.core.progress import counted
from propense.health.findings import Health
from propense.metrics.evaluation import LIKE_A_COIN_TOSS, Metrics, RegressionMetrics
from propense.metrics.names import METRIC_FORMATS

FEW_OUTCOMES = 30
"""With fewer test rows than this in the rarer class, the metrics are too rough for a verdict."""
_LEVEL_TOLERANCE = 0.1
"""The mean prediction may miss the observed rate by this share of the rarer class's rate before it is called off."""


class Figure(NamedTuple):
    """A headline number."""

    value: str
    meaning: str


class Verdict(NamedTuple):
    """The page's first words: whether the model can be relied on, and why."""

    tone: Literal["good", "mixed", "poor"]
    headline: str
    sentences: list[str]


@dataclass(frozen=True, kw_only=True)
class Content:
    """Everything on the page of a model."""

    title: str
    subtitle: str
    verdict: Verdict
    figures: list[Figure]
    outcome: str
    """The positive class, as in "were clicked"."""
    test_description: str
    """The test rows, as in "Tested on ..."."""
    model_description: str
    health: Health
    tables: Mapping[str, pl.DataFrame]
    """Some bring on a section, such as ``importance``, ``tuning`` and ``regions``."""
    metrics: Metrics | None = None
    """With these comes the section on accuracy."""
    is_tree: bool = False
    """Whether the table ``rules`` is the model itself, and not a small tree that was grown beside it."""
    template: str = "report.html"
    """A task with sections of its own names a template that extends this one, as ``package:file``."""
    template_values: Callable[[], Mapping[str, Any]] = dict
    """Returns values to add to those of `render.page`, or to replace them. It is called only for a page."""


def measure_table(metrics: Metrics, totals: RegressionMetrics | None = None) -> pl.DataFrame:
    """Return every measure that is defined, with its interval."""
    estimates: dict[str, Any] = vars(metrics) | (vars(totals) if totals else {})
    return pl.DataFrame([{"measure": name, **vars(estimates[name])} for name in METRIC_FORMATS if estimates.get(name)])


def ranking_figures(metrics: Metrics, *, positive: str, negative: str) -> list[Figure]:
    """Return the ROC-AUC as a headline number, if it is defined, given words for a row of each class."""
    if not metrics.auc:
        return []
    return [Figure(f"{metrics.auc.value:.0%}", f"of the time, {positive} was ranked above {negative}")]


def untested_verdict(rows: str) -> Verdict:
    """Return the verdict on a model that had too few `rows`, a plural noun, for a test."""
    return Verdict("mixed", "The model is untested.", [f"There were too few {rows} to hold some out."])


def verdict_of(metrics: Metrics, health: Health, *, rows: str, outcome: str, baseline: str) -> Verdict:
    """Say whether a model of probabilities beats its baseline.

    Args:
        metrics: Those of the test.
        health: The health check, whose warnings are mentioned.
        rows: What is scored, in the plural.
        outcome: The positive class, as in "to be clicked".
        baseline: The simple rule, as in "The model beats ...".
    """
    gain = metrics.gain
    is_off_level = _is_off_level(metrics)
    observed = metrics.observed.value
    level = f"It expected {metrics.predicted.value:.1%} of the {rows} to be {outcome}, and {observed:.1%} were"
    if metrics.ranks_by_chance:
        sentences = [f"On data that it had not seen, {LIKE_A_COIN_TOSS}.", f"{level}."]
    else:
        direction = "below" if gain.value > 0 else "above"
        sentences = [
            f"On data that it had not seen, its error was {abs(gain.value):.1%} {direction} that of {baseline} "
            f"(the gain's 95% interval: {gain.low:.1%} to {gain.high:.1%}).",
            f"{level}, so trust its ranking more than its level." if is_off_level else f"{level}.",
        ]
    if min(metrics.positives, metrics.rows - metrics.positives) < FEW_OUTCOMES:
        return Verdict("mixed", "There is too little data to judge the model.", sentences)
    sentences += health_sentences(health)
    if metrics.ranks_by_chance:
        return Verdict("poor", f"The model cannot tell {rows} apart.", sentences)
    if gain.low > 0 and is_off_level:
        return Verdict("mixed", f"The model beats {baseline}, but its level was off.", sentences)
    if gain.low > 0:
        return Verdict("good", f"The model beats {baseline}.", sentences)
    if gain.high < 0:
        return Verdict("poor", f"The model does worse than {baseline}. Do not rely on it.", sentences)
    return Verdict("mixed", f"The model is no better, beyond noise, than {baseline}.", sentences)


def health_sentences(health: Health) -> list[str]:
    """Point to the health check's warnings, if it has any."""
    if not health.alarms:
        return []
    return [f"The health check has {counted(len(health.alarms), 'warning')} about the data, at the end of this page."]


def _is_off_level(metrics: Metrics) -> bool:
    """Tell whether the mean prediction misses the observed rate by much, and by more than noise."""
    predicted = metrics.predicted.value
    observed = metrics.observed
    rarer_rate = min(observed.value, 1 - observed.value)
    is_far = abs(predicted - observed.value) > _LEVEL_TOLERANCE * rarer_rate
    return is_far and not observed.low <= predicted <= observed.high
