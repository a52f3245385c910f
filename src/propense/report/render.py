"""A report's content as HTML. Everything is inlined, and all text is escaped."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import polars as pl

from propense.activity.features.lifecycle import STATUSES
from propense.io.account import InputAccount
from propense.metrics.intervals import formatted
from propense.report.charts import accuracy_charts, learning_charts, list_charts
from propense.report.content import Content
from propense.task.comparison import GAUC_NOTE, MEASURES


def page(content: Content, accounts: Sequence[InputAccount]) -> str:
    """The whole report."""
    tables = {name: table.to_dicts() for name, table in content.tables.items()}
    return offline(
        "report.html",
        **vars(content) | {"tables": tables},
        rules=_nested(tables["rules"]) if "rules" in tables else None,
        accounts=accounts,
        list_charts=list_charts(content),
        movement=_movement(content.tables["movement"], content.tables["segments"]) if content.users else None,
        accuracy_charts=accuracy_charts(content),
        learning_charts=learning_charts(content),
        features=content.health.features.head(10).to_dicts(),
    )


def offline(template: str, **values: Any) -> str:
    """A page with Plotly's script in it."""
    script = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return _template(template).render(values, plotly=script)


def notebook(content: Content, summary: str) -> str:
    """The verdict and the summary, with no script."""
    return _template("notebook.html").render(vars(content), summary=summary)


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("propense.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["as"] = lambda value, form: "" if value is None else formatted(value, form)
    environment.globals.update(MEASURES=MEASURES, GAUC_NOTE=GAUC_NOTE, STATUSES=STATUSES)
    return environment.get_template(name)


def _nested(nodes: list[dict[str, Any]]) -> dict[str, Any]:
    """The root, with each node's ``children``."""
    path: list[dict[str, Any]] = []
    for node in nodes:
        path[node["depth"] :] = [node | {"children": []}]
        if node["depth"]:
            path[-2]["children"].append(path[-1])
    return path[0]


def _movement(moves: pl.DataFrame, segments: pl.DataFrame) -> list[dict[str, Any]]:
    """For each earlier segment, its users and their share in each of today's."""
    users = {(earlier, segment): size for earlier, segment, size in moves.iter_rows()}
    rows = [
        (name, [users.get((name, now), 0) for now in segments["segment"]])
        for name in moves["earlier"].unique(maintain_order=True)
    ]
    return [{"earlier": name, "users": sum(own), "shares": [size / sum(own) for size in own]} for name, own in rows]
