"""``propense check``."""

from typing import Any

import typer

import propense
from propense.cli import options as o
from propense.cli.results import tell

app = typer.Typer(
    help="Look for what would make a model untrue. Exits with 2 if training would stop.", no_args_is_help=True
)


@app.command()
@o.taking(o.LOG, o.CHECKED)
def activity(events: o.Events, as_json: o.Json = False, **options: Any) -> None:
    """Check an event log."""
    _finish(propense.check_activity(events, **options), as_json=as_json)


@app.command()
@o.taking(o.IMPRESSIONS, o.CHECKED)
def clicks(table: o.Table, as_json: o.Json = False, **options: Any) -> None:
    """Check a table of impressions."""
    _finish(propense.check_clicks(table, **options), as_json=as_json)


def _finish(health: "propense.Health", *, as_json: bool) -> None:
    tell(health, as_json=as_json)
    health.enforce()
