"""``propense snapshots``."""

from typing import Annotated, Any

import typer

import propense
from propense.cli import options as o
from propense.cli.results import deliver

Days = Annotated[
    list[str] | None,
    typer.Option("--day", "--days", metavar="DAY", help="A scoring day. May be repeated. By default, one a horizon."),
]


@o.taking(
    {"features": o.option(str, "default|core", "All of a model's, or the core ten.", default="default")},
    o.LOG,
    {"trust": o.CHECKED["trust"]},
    o.CLUSTER,
)
def snapshots(events: o.Events, out: o.TableOut = None, days: Days = None, **options: Any) -> None:
    """Export leak-free features and labels, for a model of your own."""
    wanted = [day for text in days for day in text.split(",")] if days else None
    deliver(lambda: propense.snapshots_in_batches(events, days=wanted, **options), out, events, options["users"])
