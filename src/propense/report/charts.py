"""The report's charts, as Plotly figures. They hold none of the user's text, which Plotly would read as markup."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from propense.metrics.evaluation import Metrics
from propense.report.content import Content

_BLUE, _ORANGE, _GREY = "#2563a8", "#d9730d", "#9aa4b1"
Trace = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    """`figure` is what ``Plotly.newPlot`` takes."""

    title: str
    caption: str
    figure: dict[str, Any]


def _line(x: Any, y: Any, name: str, colour: str = _BLUE, mode: str = "lines") -> Trace:
    x, y = (pl.Series(own, dtype=pl.Float64).round_sig_figs(5).fill_nan(None).to_list() for own in (x, y))
    line = {"color": colour, "width": 1.2, "dash": "dot"} if colour == _GREY else {"color": colour, "width": 2.2}
    return {"x": x, "y": y, "name": name, "mode": mode, "line": line, "marker": {"color": colour, "size": 8}}


def _axis(title: str, form: str = ".0%", **more: Any) -> dict[str, Any]:
    return {
        "title": {"text": title, "standoff": 12},
        "tickformat": form,
        "gridcolor": "#edf0f4",
        "zeroline": False,
        "fixedrange": True,
        "automargin": True,
        **more,
    }


def _chart(title: str, caption: str, traces: list[Trace], x: dict[str, Any], y: dict[str, Any]) -> Chart:
    layout = {
        "xaxis": x,
        "yaxis": y,
        "margin": {"l": 56, "r": 14, "t": 30, "b": 44},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#46505e"},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    }
    return Chart(
        title, caption, {"data": traces, "layout": layout, "config": {"displayModeBar": False, "responsive": True}}
    )


def accuracy_charts(content: Content) -> list[Chart]:
    """Calibration, ROC, precision and recall, and costs."""
    grades, tables = content.grades, content.tables
    if not (grades and grades.auc and grades.pr_auc and grades.break_even):
        return []
    points, costs, even = tables["thresholds"], tables["costs"], grades.break_even.value
    whole: dict[str, Any] = {"range": [-0.02, 1.02]}
    return [
        _calibration(tables["calibration"], grades, content.outcome),
        _chart(
            "ROC curve",
            f"The nearer the top left corner, the better the ranking. The area under it is {grades.auc.value:.3f}.",
            [_line(points["false_positive_rate"], points["recall"], "Model"), _line([0, 1], [0, 1], "Chance", _GREY)],
            _axis("False positive rate", **whole), _axis("True positive rate", **whole),
        ),
        _chart(
            "Precision and recall",
            f"For those who were {content.outcome}. Average precision is {grades.pr_auc.value:.3f}, "
            f"and the two break even at {even:.1%}.",
            [
                _line(points["recall"], points["precision"], "Model"),
                _line([0, 1], [grades.observed.value] * 2, "Chance", _GREY),
                _line([even], [even], "Break-even", _ORANGE, "markers"),
            ],
            _axis("Recall", **whole), _axis("Precision", **whole),
        ),
        _chart(
            "Cost curve",
            "The least cost under any balance of the two mistakes. To the right, missing a positive costs more.",
            [
                _line(costs["probability_cost"], costs["normalised_cost"], "Model"),
                _line([0, 0.5, 1], [0, 0.5, 0], "No model", _GREY),
            ],
            _axis("Probability cost", ".1f", **whole), _axis("Normalised expected cost", ".1f"),
        ),
    ]  # fmt: skip


def list_charts(content: Content) -> list[Chart]:
    """Recall and coverage by the length of the list, for each source."""
    sources = content.tables["sources"].partition_by("source") if "sources" in content.tables else []
    colours = _BLUE, _ORANGE, "#2f8f6b", "#8a5fbf"

    def traces(measure: str) -> list[Trace]:
        return [
            _line(own["k"], own[measure], own["source"][0], _GREY if own is sources[-1] else colour)
            for own, colour in zip(sources, (*colours, _GREY), strict=False)
        ]

    captions = {
        "recall": "The share of a user's next new items that the list held.",
        "coverage": "The share of the catalogue that was in anybody's list.",
    }
    length = _axis("Items listed", ",d")
    return [
        _chart(name.title(), text, traces(name), length, _axis(name.title()))
        for name, text in captions.items()
        if sources
    ]


def over_days(title: str, caption: str, history: pl.DataFrame, lines: dict[str, str], form: str) -> Chart:
    """`lines` are columns of `history`, with their labels."""
    days, mode = history["day"].cast(pl.String).to_list(), "lines+markers" if history.height < 20 else "lines"
    traces = [
        _line([], history[name], label, colour, mode) | {"x": days}
        for (name, label), colour in zip(lines.items(), (_BLUE, _ORANGE), strict=False)
    ]
    return _chart(
        title, caption, traces, _axis("Day", "%d %b", type="date", nticks=min(len(days) + 1, 7)), _axis("", form)
    )


def _calibration(bins: pl.DataFrame, grades: Metrics, outcome: str) -> Chart:
    top = min(1.05 * float(np.max(bins.select("predicted", "observed").to_numpy())), 1)
    form = ".0%" if top > 0.06 else ".1%"
    return _chart(
        "Calibration",
        "Each point is a tenth of the test rows. "
        f"On average they lie {100 * grades.calibration_error.value:.1f} points off the line.",
        [
            _line(bins["predicted"], bins["observed"], "Model", mode="lines+markers"),
            _line([0, top], [0, top], "Perfect", _GREY),
        ],
        _axis("Predicted", form), _axis(f"Really {outcome}", form),
    )  # fmt: skip


def learning_charts(content: Content) -> list[Chart]:
    """The loss by trees, by iterations and by rows."""
    charts, loss = [], _axis("Log loss", ".3~f")
    for curve in content.tables["learning"].partition_by("learner") if "learning" in content.tables else []:
        learner, unit = curve["learner"][0], curve["unit"][0]
        parts = [name for name in ("validation", "training") if name in curve and curve[name].count()]
        traces = [
            _line(curve["step"], curve[name], name.title(), colour)
            for name, colour in zip(parts, (_BLUE, _ORANGE), strict=False)
        ]
        caption = "Training stops where validation no longer gains."
        caption += " The two parts differ in level, so compare their slopes." * (len(parts) > 1)
        title = "As trees are added" if unit == "trees" else f"As {learner.upper()} iterates"
        charts.append(_chart(title, caption, traces, _axis(unit.title(), ",d"), loss))
    if (curve := content.tables.get("learning_by_rows")) is not None:  # type: ignore[assignment]
        traces = [_line(curve["rows"], curve["validation"], "Validation", mode="lines+markers")]
        rows = _axis("Snapshots learned from", ",d", type="log", tickvals=curve["rows"].to_list())
        charts.append(
            _chart("As users are added", "While the line still falls, more data would help.", traces, rows, loss)
        )
    return charts
