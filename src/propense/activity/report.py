"""What the report says of an activity model. Its sections are in ``templates/``."""

from typing import Any

import polars as pl

from propense.activity.features.lifecycle import STATUSES
from propense.activity.fitting.profile import movement_days
from propense.activity.state import ActivityState
from propense.activity.summary import (
    advised_horizon,
    describe_extrapolation,
    describe_gap,
    describe_prediction,
    describe_seasons,
    describe_total_gain,
    describe_unit,
    judge_list,
)
from propense.core.progress import counted
from propense.io.values.days import to_date
from propense.metrics.evaluation import RegressionMetrics
from propense.metrics.names import GAUC_NOTE
from propense.report import charts
from propense.report.content import (
    Content,
    Figure,
    Verdict,
    health_sentences,
    measure_table,
    ranking_figures,
    verdict_of,
)


def report_content(state: ActivityState) -> Content:
    """Return everything on the model's page."""
    training = state.training
    metrics = training.test
    test_days = training.split.test
    return Content(
        title="What users will do" if state.target_spec.is_numeric else "Who will be back",
        subtitle=f"Each user's {describe_prediction(state.target_spec)}, learned from "
        f"{counted(training.events, 'row')} dated {to_date(training.first_day)} to {to_date(training.last_day)}.",
        verdict=_verdict(state),
        figures=_figures(state),
        outcome="back",
        test_description=f"{counted(metrics.rows, 'snapshot')} of {counted(metrics.users, 'user')}, "
        f"from {to_date(test_days.first_day)} to {to_date(test_days.last_day)}",
        model_description=state.forecaster.ensemble.describe(),
        health=state.health,
        tables={**state.tables, "measures": measure_table(metrics, training.test_totals)},
        metrics=metrics,
        is_tree=state.learner.gives_rules,
        template="propense.activity:report.html",
        template_values=lambda: _template_values(state),
    )


def _slipping(state: ActivityState) -> dict[str, Any] | None:
    """Return the slipping users' row of the table of statuses, if it has one."""
    rows = state.tables["statuses"].filter(status="slipping")
    return rows.row(0, named=True) if rows.height else None


def _at_risk(state: ActivityState) -> Figure:
    """Return the value at risk among all users."""
    words = f"{describe_unit(state)} at risk over {counted(state.lapse.window, 'day')}"
    return Figure(f"{state.tables['statuses']['at_risk'].sum():,.0f}", words)


def _figures(state: ActivityState) -> list[Figure]:
    figures = [Figure(f"{state.training.users:,}", "users")]
    figures += ranking_figures(state.training.test, positive="a user who came back", negative="one who did not")
    if slipping := _slipping(state):
        figures.append(Figure(f"{slipping['users']:,}", "are slipping"))
    return [*figures, _at_risk(state)]


def _verdict(state: ActivityState) -> Verdict:
    training = state.training
    totals = training.test_totals
    if totals and totals.mse_gain:
        verdict = _verdict_on_totals(totals, state)
    else:
        outcome = state.tested_target.describe()
        verdict = verdict_of(
            training.test, state.health, rows="users", outcome=outcome, baseline="going by recency alone"
        )
    if totals:
        verdict.sentences.append(
            f"It expected a mean total of {totals.mean_expected.value:,.2f}, and it was {totals.mean_value.value:,.2f}."
        )
    verdict.sentences.extend([*describe_extrapolation(state), *judge_list(state)])
    if advised_horizon(state) is not None:
        verdict.sentences.append(describe_gap(state))
    if training.split.n_periods == 1:
        verdict.sentences.append("The log was too short to test on later days, so these figures are optimistic.")
    return verdict


def _verdict_on_totals(totals: RegressionMetrics, state: ActivityState) -> Verdict:
    """Judge a numeric target by its totals, against the best of the simple forecasts."""
    assert totals.mse_gain
    sentences = [describe_total_gain(totals), *health_sentences(state.health)]
    subject = "spend" if state.target_spec.target == "amount" else "events"
    if totals.mse_gain.low > 0:
        return Verdict("good", f"The model forecasts {subject} better than the last period and BG/NBD do.", sentences)
    if totals.mse_gain.high < 0:
        return Verdict("poor", f"The model forecasts {subject} worse than a simple forecast does.", sentences)
    return Verdict("mixed", f"The model forecasts {subject} about as well as the best simple forecast.", sentences)


def _template_values(state: ActivityState) -> dict[str, Any]:
    training = state.training
    return {
        "as_of": to_date(training.last_day),
        "last_test_day": to_date(training.split.test.last_day),
        "horizon": counted(state.target_spec.horizon, "day"),
        "lapse": counted(state.lapse.window, "day"),
        "backtest_day": to_date(training.last_day - state.lapse.window),
        "has_curve": state.forecaster.future is not None,
        "seasons": describe_seasons(state),
        "unit": describe_unit(state),
        "movement_days": movement_days(training),
        "movement": _movement(state.tables["movement"], state.tables["segments"]),
        "learning_charts": _learning_charts(state),
        "STATUSES": STATUSES,
        "GAUC_NOTE": GAUC_NOTE,
    }


def _learning_charts(state: ActivityState) -> list[charts.Chart]:
    """Return the learners' curves, and then that of the loss by the number of snapshots."""
    curves = charts.learning_charts(state.tables)
    by_rows = state.tables.get("learning_by_rows")
    if by_rows is not None:
        chart = charts.line_chart(
            title="As users are added",
            caption="While the line still falls, more data would help.",
            traces=[charts.line(by_rows["rows"], by_rows["validation"], "Validation", mode="lines+markers")],
            x_axis=charts.axis("Snapshots learned from", ",d", type="log", tickvals=by_rows["rows"].to_list()),
            y_axis=charts.axis("Log loss", ".3~f"),
        )
        curves.append(chart)
    return curves


def _movement(moves: pl.DataFrame, segments: pl.DataFrame) -> list[dict[str, Any]]:
    """Return, for each earlier segment, its number of users and their share in each of today's segments."""
    n_moved = {(earlier, segment): n_users for earlier, segment, n_users in moves.iter_rows()}
    rows = []
    for earlier in moves["earlier"].unique(maintain_order=True):
        counts = [n_moved.get((earlier, segment), 0) for segment in segments["segment"]]
        total = sum(counts)
        rows.append({"earlier": earlier, "users": total, "shares": [count / total for count in counts]})
    return rows
