"""What a report says of a model. Tests assert on this, and the page only lays it out."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from propense.activity import state as activity
from propense.activity.profile import movement_days
from propense.activity.summary import answer, gap_in_words
from propense.clicks import state as clicks
from propense.clicks.summary import SPLITS
from propense.core.progress import counted
from propense.health.findings import Health
from propense.io.values.days import to_date
from propense.match import state as match
from propense.match.summary import described, held_out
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


def of_activity(model: activity.ActivityState) -> Content:
    """For a model of returns."""
    training, question, grades = model.training, model.target_spec, model.training.test
    unit, horizon = "in spend" if model.feature_spec.has_amounts else "active days", counted(question.horizon, "day")
    verdict = _verdict(grades, model.health, "users", question.describe(), "going by recency alone")
    figures = [Figure(f"{training.users:,}", "users"), *_figures(grades, "a user who came back", "one who did not")]
    slipping = model.tables["statuses"].filter(status="slipping")
    if slipping.height:
        users, share, at_risk = slipping.select("users", "share", "at_risk").row(0)
        verdict.sentences.append(
            f"On {to_date(training.last_day)}, {counted(users, 'user')} ({share:.0%}) were slipping: overdue by their "
            f"own rhythm, but not yet gone. They put {at_risk:,.0f} {unit} at risk every {horizon}."
        )
        figures += [Figure(f"{users:,}", "are slipping"), Figure(f"{at_risk:,.0f}", f"{unit} at risk every {horizon}")]
    if totals := training.test_totals:
        verdict.sentences.append(
            f"It expected a mean total of {totals.mean_expected.value:,.2f}, and it was "
            f"{totals.mean_value.value:,.2f}. The mean absolute error is {totals.mae.value:,.2f}, against "
            f"{totals.rule_mae.value:,.2f} for each user's own pace."
        )
    if "--horizon" in (gap := gap_in_words(model)):
        verdict.sentences.append(gap)
    if training.split.periods == 1:
        verdict.sentences.append("The log was too short to test on later days, so these figures are optimistic.")
    test = training.split.test
    return Content(
        "Who will be back" if not question.is_numeric else "What users will do",
        f"Each user's {answer(question)}, learned from {counted(training.events, 'row')} dated "
        f"{to_date(training.first_day)} to {to_date(training.last_day)}.",
        verdict, figures, "back",
        f"{counted(grades.rows, 'snapshot')} of {counted(grades.users, 'user')}, "
        f"from {to_date(test.first_day)} to {to_date(test.last_day)}",
        grades, model.health, {**model.tables, "measures": measure_table(grades, totals)},
        model.forecaster.ensemble.describe(), model.learner.model == "tree",
        Users(to_date(training.last_day), to_date(test.last_day), horizon, unit, movement_days(training)),
    )  # fmt: skip


def of_clicks(model: clicks.ClickState) -> Content:
    """For a model of clicks."""
    training, grades = model.training, model.training.test
    figures = [Figure(f"{training.rows:,}", "rows"), Figure(f"{training.clicks / training.rows:.2%}", "are clicks")]
    verdict, tables = (
        Verdict("mixed", "The model is untested.", ["There were too few rows to hold some out."]),
        dict(model.tables),
    )
    if grades:
        verdict = _verdict(grades, model.health, "rows", "clicked", "giving every row the average rate")
        figures += _figures(grades, "a clicked row", "one that was not")
        tables["measures"] = measure_table(grades)
        if grades.lift:
            figures.append(
                Figure(f"{grades.lift.value:.1f} times", "the average click rate, in the best tenth of the rows")
            )
    return Content(
        "What will be clicked", f"Each row's chance that {model.schema.label!r} is positive.",
        verdict, figures, "clicked",
        f"{counted(grades.rows if grades else 0, 'row')}: {SPLITS[training.split]}", grades, model.health, tables,
        model.ensemble.describe(), model.learner.model == "tree", None,
    )  # fmt: skip


def of_match(model: match.MatchState) -> Content:
    """For a model of candidates."""
    training, test, tables = model.training, model.training.test, dict(model.tables)
    figures = [Figure(f"{training.users:,}", "users"), Figure(f"{len(model.items):,}", "items")]
    verdict = Verdict("mixed", "The model is untested.", ["There were too few interactions to hold some out."])
    if test:
        tables["sources"], recall, gain = test.table, test.recall, test.gain
        sentence = (
            f"A list of {counted(test.k, 'item')} held {recall.value:.1%} of what its user went on to touch (95% "
            f"interval: {recall.low:.1%} to {recall.high:.1%}). What was popular held {recall.value - gain.value:.1%}."
        )
        verdict = Verdict("good", "The model beats listing what is popular.", [sentence])
        if test.source == "popular":
            verdict = Verdict("mixed", "The model lists what is popular.", [sentence])
        elif not gain.is_clearly_above(0):
            verdict = Verdict(
                "mixed", "The model is no better, beyond noise, than listing what is popular.", [sentence]
            )
        figures += [
            Figure(f"{recall.value:.0%}", f"of a user's next new items were in their top {test.k}"),
            Figure(f"{test.coverage:.0%}", "of the catalogue was in somebody's list"),
        ]
    return Content(
        "Which items suit each user", f"Candidates, learned from {counted(training.rows, 'interaction')}.", verdict,
        figures, "touched", f"{held_out(model)}, for {counted(test.users if test else 0, 'user')}", None, model.health,
        tables, described(model), False, None, test.k if test else None,
    )  # fmt: skip


def _figures(grades: Metrics, one: str, other: str) -> list[Figure]:
    return [Figure(f"{grades.auc.value:.0%}", f"of the time, {one} was ranked above {other}")] if grades.auc else []


def _verdict(grades: Metrics, health: Health, rows: str, outcome: str, rule: str) -> Verdict:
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
