"""Renders a report's content as HTML. Everything is inlined, and all text is escaped.

A template is named ``package:file``, for a file in that package's ``templates`` folder. A bare file is this package's.
"""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from propense.io.account import InputAccount
from propense.metrics.intervals import format_number
from propense.metrics.names import METRIC_FORMATS
from propense.report.charts import accuracy_charts, learning_charts
from propense.report.content import Content

_SHOWN_FEATURES = 10


def page(content: Content, accounts: Sequence[InputAccount]) -> str:
    """Return the whole report of a model, with the `accounts` of what its training read."""
    tables = {name: table.to_dicts() for name, table in content.tables.items()}
    values = {
        **vars(content),
        "tables": tables,
        "rules": _rule_tree(tables["rules"]) if "rules" in tables else None,
        "accounts": accounts,
        "accuracy_charts": accuracy_charts(content),
        "learning_charts": learning_charts(content.tables),
        "features": content.health.features.head(_SHOWN_FEATURES).to_dicts(),
        **content.template_values(),
    }
    return offline_page(content.template, **values)


def offline_page(template: str, /, **values: Any) -> str:
    """Render a template that extends ``frame.html``, with Plotly's script inside the page."""
    script = (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return _environment().get_template(template).render(values, plotly=script)


def notebook(content: Content, summary: str) -> str:
    """Return the verdict and the summary as a fragment of HTML, with no script."""
    return _environment().get_template("notebook.html").render(vars(content), summary=summary)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["as"] = lambda value, number_format: (
        "" if value is None else format_number(value, number_format)
    )
    environment.globals["METRIC_FORMATS"] = METRIC_FORMATS
    return environment


def _read_template(name: str) -> str:
    package, _, file = name.rpartition(":")
    return (files(package or "propense.report") / "templates" / file).read_text(encoding="utf-8")


def _rule_tree(nodes: list[dict[str, Any]]) -> dict[str, Any]:
    """Nest the rows of a tree, which come in depth-first order, and return the root. Each node gets ``children``."""
    path: list[dict[str, Any]] = []
    for node in nodes:
        path[node["depth"] :] = [node | {"children": []}]
        if node["depth"]:
            path[-2]["children"].append(path[-1])
    return path[0]
