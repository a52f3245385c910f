"""The history of a daily run, as a table and as a page. Both follow from the journal alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from propense.daily_run.journal import Journal
from propense.daily_run.tasks import step_classes
from propense.report import charts
from propense.report.render import offline_page

_SHOWN_DAYS = 14
_SHOWN_DECISIONS = 20
_MAX_MARKED_DAYS = 19
"""A line over more days is drawn without markers."""


@dataclass(frozen=True)
class HistoryChart:
    """A chart of one or two of the history's columns over the days. It is left out while they are empty."""

    title: str
    caption: str
    labels: Mapping[str, str]
    """The label of each column's line."""
    tick_format: str


@dataclass(frozen=True)
class HistoryLayout:
    """What a task adds to the history page."""

    template: str = "propense.daily_run:history.html"
    """A task's template extends this one."""
    template_values: Mapping[str, Any] = field(default_factory=dict)
    extra_charts: Sequence[HistoryChart] = ()
    predicts_amounts: bool = False
    """Whether scores are shown as numbers, and not as percentages."""


def history_table(journal: Journal) -> pl.DataFrame:
    """Return a row for each day. Its metrics are empty until its labels have matured."""
    counts = [name for name, kind in step_classes()[journal.task].detail_types.items() if kind is int]
    measures = dict.fromkeys(name for record in journal.days for name in record.metrics)
    rows = [
        {
            "day": record.day,
            "model": record.model,
            "rows": record.rows,
            "predicted": record.predicted,
            "psi": record.psi,
            "drifted": ", ".join(record.drifted) or None,
            **{name: record.details[name] for name in counts},
            **{name: record.metrics.get(name) for name in measures},
        }
        for record in journal.days
    ]
    return pl.DataFrame(rows, infer_schema_length=None).with_columns(pl.col("day").str.to_date())


def history_page(journal: Journal) -> str:
    """Return the HTML page of accuracy, calibration and drift over time."""
    step_class = step_classes()[journal.task]
    layout = step_class.history_layout(journal)
    history = history_table(journal)
    all_charts = [_draw(chart, history) for chart in (*_common_charts(layout), *layout.extra_charts)]
    evaluated = [record for record in journal.days if record.metrics]
    return offline_page(
        layout.template,
        title="Day by day",
        journal=journal,
        noun=f"{step_class.row_noun}s",
        last=journal.days[-1],
        last_evaluated=evaluated[-1] if evaluated else None,
        score_format="" if layout.predicts_amounts else ".1%",
        over_time=[chart for chart in all_charts if chart],
        recent=journal.days[::-1][:_SHOWN_DAYS],
        decisions=journal.decisions[::-1][:_SHOWN_DECISIONS],
        **layout.template_values,
    )


def _common_charts(layout: HistoryLayout) -> list[HistoryChart]:
    return [
        HistoryChart(
            title="Expected and observed",
            caption="The two part where the level is off.",
            labels={"predicted": "Expected", "observed": "Observed"},
            tick_format=",.3~g" if layout.predicts_amounts else ".1%",
        ),
        HistoryChart(
            title="Log loss",
            caption="Lower is better. It moves with the observed rate too.",
            labels={"log_loss": "Log loss"},
            tick_format=".3~f",
        ),
        HistoryChart(
            title="Mean absolute error", caption="Lower is better.", labels={"mae": "MAE"}, tick_format=",.3~g"
        ),
        HistoryChart(
            title="ROC-AUC", caption="How well the scores ranked.", labels={"auc": "ROC-AUC"}, tick_format=".3f"
        ),
        HistoryChart(
            title="Calibration error",
            caption="The mean gap between expected and observed, by tenths.",
            labels={"calibration_error": "Error"},
            tick_format=".1%",
        ),
        HistoryChart(
            title="Drift",
            caption="The largest PSI against the model's training. Over 0.25 is much.",
            labels={"psi": "PSI"},
            tick_format=".2f",
        ),
    ]


def _draw(chart: HistoryChart, history: pl.DataFrame) -> charts.Chart | None:
    """Return the chart of those of its columns that have values, or None if none has."""
    columns = [name for name in chart.labels if name in history and history[name].count()]
    if not columns:
        return None
    days = history["day"].cast(pl.String).to_list()
    mode = "lines+markers" if len(days) <= _MAX_MARKED_DAYS else "lines"
    traces = [
        charts.line([], history[name], chart.labels[name], colour, mode) | {"x": days}
        for name, colour in zip(columns, charts.COLOURS, strict=False)
    ]
    return charts.line_chart(
        title=chart.title,
        caption=chart.caption,
        traces=traces,
        x_axis=charts.axis("Day", "%d %b", type="date", nticks=min(len(days) + 1, 7)),
        y_axis=charts.axis("", chart.tick_format),
    )
