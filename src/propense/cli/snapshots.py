"""``propense snapshots``."""

from typing import Annotated

import typer

import propense
from propense.cli import options as o
from propense.cli.results import deliver


def snapshots(
    context: typer.Context,
    events: o.Events,
    out: o.TableOut = None,
    days: Annotated[
        list[str] | None,
        typer.Option(
            "--day", "--days", metavar="DAY", help="A scoring day. May be repeated. By default, one a horizon."
        ),
    ] = None,
    features: Annotated[
        str, typer.Option(metavar="default|core", help="All of a model's, or the core ten.")
    ] = "default",
    as_of: o.AsOf = None,
    users: o.Users = None,
    threads: o.Threads = None,
    horizon: o.Horizon = 7,
    target_action: o.TargetAction = None,
    passive_action: o.PassiveAction = None,
    active_within: o.ActiveWithin = None,
    user: o.User = None,
    time: o.Time = None,
    action: o.Action = None,
    count: o.Count = None,
    amount: o.Amount = None,
    quantity: o.Quantity = None,
    price: o.Price = None,
    users_time: o.UsersTime = None,
    timezone: o.Timezone = None,
    date_order: o.DateOrder = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
) -> None:
    """Export leak-free features and labels, for a model of your own."""
    wanted = [day for text in days for day in text.split(",")] if days else None
    deliver(lambda: [propense.snapshots(days=wanted, **o.passed_on(context, "out", "days"))], out, events, users)
