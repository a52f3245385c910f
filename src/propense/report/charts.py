"""Charts, as Plotly figures. They hold none of the user's text, which Plotly would read as markup."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from propense.metrics.evaluation import Metrics
from propense.report.content import Content

BLUE = "#2563a8"
ORANGE = "#d9730d"
COLOURS = BLUE, ORANGE, "#2f8f6b", "#8a5fbf"
GREY = "#9aa4b1"
"""The colour of a baseline, which is drawn thin and dotted."""
_ZERO_TO_ONE = [-0.02, 1.02]
"""An axis's range, with room for a line along its edge."""
_SMALL_RATE = 0.06
"""An axis that ends below this needs a decimal to tell its ticks apart."""

Trace = dict[str, Any]
Axis = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    """A chart with its words. `figure` is what ``Plotly.newPlot`` takes."""

    title: str
    caption: str
    figure: dict[str, Any]


def line(x: Any, y: Any, name: str, colour: str = BLUE, mode: str = "lines") -> Trace:
    """Return a trace through the points `x` and `y`, with `name` in the legend and Plotly's `mode`."""
    style = {"color": colour, "width": 1.2, "dash": "dot"} if colour == GREY else {"color": colour, "width": 2.2}
    marker = {"color": colour, "size": 8}
    return {"x": _rounded(x), "y": _rounded(y), "name": name, "mode": mode, "line": style, "marker": marker}


def _rounded(values: Any) -> list[float | None]:
    """Return numbers as JSON can hold them, and short enough to keep the page small."""
    return pl.Series(values, dtype=pl.Float64).round_sig_figs(5).fill_nan(None).to_list()


def axis(title: str, tick_format: str = ".0%", **settings: Any) -> Axis:
    """Return an axis whose ticks have a d3 format. `settings` are passed on to Plotly."""
    return {
        "title": {"text": title, "standoff": 12},
        "tickformat": tick_format,
        "gridcolor": "#edf0f4",
        "zeroline": False,
        "fixedrange": True,
        "automargin": True,
        **settings,
    }


def line_chart(*, title: str, caption: str, traces: list[Trace], x_axis: Axis, y_axis: Axis) -> Chart:
    """Return a chart in the style that all pages share."""
    layout = {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "margin": {"l": 56, "r": 14, "t": 30, "b": 44},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#46505e"},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
    }
    figure = {"data": traces, "layout": layout, "config": {"displayModeBar": False, "responsive": True}}
    return Chart(title=title, caption=caption, figure=figure)


def accuracy_charts(content: Content) -> list[Chart]:
    """Return the calibration, ROC, precision-recall and cost curves, or none if the test lacks a class."""
    metrics = content.metrics
    if not (metrics and metrics.auc and metrics.pr_auc and metrics.break_even):
        return []
    points = content.tables["thresholds"]
    costs = content.tables["costs"]
    break_even = metrics.break_even.value
    roc = line_chart(
        title="ROC curve",
        caption="The nearer the top left corner, the better the ranking. "
        f"The area under it is {metrics.auc.value:.3f}.",
        traces=[line(points["false_positive_rate"], points["recall"], "Model"), line([0, 1], [0, 1], "Chance", GREY)],
        x_axis=axis("False positive rate", range=_ZERO_TO_ONE),
        y_axis=axis("True positive rate", range=_ZERO_TO_ONE),
    )
    precision_recall = line_chart(
        title="Precision and recall",
        caption=f"For those who were {content.outcome}. Average precision is {metrics.pr_auc.value:.3f}, "
        f"and the two break even at {break_even:.1%}.",
        traces=[
            line(points["recall"], points["precision"], "Model"),
            line([0, 1], [metrics.observed.value] * 2, "Chance", GREY),
            line([break_even], [break_even], "Break-even", ORANGE, "markers"),
        ],
        x_axis=axis("Recall", range=_ZERO_TO_ONE),
        y_axis=axis("Precision", range=_ZERO_TO_ONE),
    )
    cost = line_chart(
        title="Cost curve",
        caption="The least cost under any balance of the two mistakes. To the right, missing a positive costs more.",
        traces=[
            line(costs["probability_cost"], costs["normalised_cost"], "Model"),
            line([0, 0.5, 1], [0, 0.5, 0], "No model", GREY),
        ],
        x_axis=axis("Probability cost", ".1f", range=_ZERO_TO_ONE),
        y_axis=axis("Normalised expected cost", ".1f"),
    )
    return [_calibration_chart(content.tables["calibration"], metrics, content.outcome), roc, precision_recall, cost]


def _calibration_chart(bins: pl.DataFrame, metrics: Metrics, outcome: str) -> Chart:
    highest = min(1.05 * float(np.max(bins.select("predicted", "observed").to_numpy())), 1)
    tick_format = ".0%" if highest > _SMALL_RATE else ".1%"
    return line_chart(
        title="Calibration",
        caption="Each point is a tenth of the test rows. "
        f"On average they lie {100 * metrics.calibration_error.value:.1f} points off the line.",
        traces=[
            line(bins["predicted"], bins["observed"], "Model", mode="lines+markers"),
            line([0, highest], [0, highest], "Perfect", GREY),
        ],
        x_axis=axis("Predicted", tick_format),
        y_axis=axis(f"Really {outcome}", tick_format),
    )


def learning_charts(tables: Mapping[str, pl.DataFrame]) -> list[Chart]:
    """Return each learner's curve of the loss by trees or iterations, if `tables` has any."""
    if "learning" not in tables:
        return []
    return [_loss_by_step(curve) for curve in tables["learning"].partition_by("learner")]


def _loss_by_step(curve: pl.DataFrame) -> Chart:
    unit = curve["unit"][0]
    splits = [name for name in ("validation", "training") if name in curve and curve[name].count()]
    caption = "Training stops where validation no longer gains."
    if len(splits) > 1:
        caption += " The two parts differ in level, so compare their slopes."
    return line_chart(
        title="As trees are added" if unit == "trees" else f"As {curve['learner'][0].upper()} iterates",
        caption=caption,
        traces=[
            line(curve["step"], curve[name], name.title(), colour)
            for name, colour in zip(splits, COLOURS, strict=False)
        ],
        x_axis=axis(unit.title(), ",d"),
        y_axis=axis("Log loss", ".3~f"),
    )
