"""What the report says of a match model. Its sections are in ``templates/``."""

from itertools import cycle
from typing import Any

from propense.core.progress import counted
from propense.match.metrics import MatchEvaluation
from propense.match.state import MatchState
from propense.match.summary import describe_holdout, describe_model
from propense.report import charts
from propense.report.content import Content, Figure, Verdict, untested_verdict

_CHART_CAPTIONS = {
    "recall": "The share of a user's held-out items that the list held.",
    "coverage": "The share of the catalogue that was in anybody's list.",
}


def report_content(state: MatchState) -> Content:
    """Return everything on the model's page."""
    training = state.training
    test = training.test
    tables = dict(state.tables)
    figures = [Figure(f"{training.users:,}", "users"), Figure(f"{len(state.items):,}", "items")]
    if test:
        tables["sources"] = test.table
        figures += [
            Figure(f"{test.recall.value:.0%}", f"of a user's {test.graded_items} were in their top {test.k}"),
            Figure(f"{test.coverage:.0%}", "of the catalogue was in somebody's list"),
        ]
    return Content(
        title="Which items suit each user",
        subtitle=f"Candidates, learned from {counted(training.rows, 'interaction')}.",
        verdict=_verdict(test) if test else untested_verdict("interactions"),
        figures=figures,
        outcome="touched",
        test_description=f"{describe_holdout(state)}, for {counted(test.users if test else 0, 'user')}",
        model_description=describe_model(state),
        health=state.health,
        tables=tables,
        template="propense.match:report.html",
        template_values=lambda: _template_values(test) if test else {},
    )


def _verdict(test: MatchEvaluation) -> Verdict:
    recall = test.recall
    popular_recall = recall.value - test.gain.value
    sentences = [
        f"A list of {counted(test.k, 'item')} held {recall.value:.1%} of what its user went on to touch (95% "
        f"interval: {recall.low:.1%} to {recall.high:.1%}). What was popular held {popular_recall:.1%}."
    ]
    if test.source == "popular":
        return Verdict("mixed", "The model lists what is popular.", sentences)
    if not test.gain.is_clearly_above(0):
        return Verdict("mixed", "The model is no better, beyond noise, than listing what is popular.", sentences)
    return Verdict("good", "The model beats listing what is popular.", sentences)


def _template_values(test: MatchEvaluation) -> dict[str, Any]:
    return {"k": test.k, "source_charts": [_chart_by_length(test, measure) for measure in _CHART_CAPTIONS]}


def _chart_by_length(test: MatchEvaluation, measure: str) -> charts.Chart:
    """Chart a measure against the length of the list, for each source. The last source is drawn as the baseline."""
    *curves, baseline = test.table.partition_by("source")
    coloured = [*zip(curves, cycle(charts.COLOURS)), (baseline, charts.GREY)]
    return charts.line_chart(
        title=measure.title(),
        caption=_CHART_CAPTIONS[measure],
        traces=[charts.line(curve["k"], curve[measure], curve["source"][0], colour) for curve, colour in coloured],
        x_axis=charts.axis("Items listed", ",d"),
        y_axis=charts.axis(measure.title()),
    )
