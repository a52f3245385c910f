"""``propense score``."""

from typing import Annotated

import typer

import propense
from propense.cli import options as o
from propense.cli.results import deliver


def score(
    context: typer.Context,
    model: o.Model,
    events: o.Events,
    out: o.TableOut = None,
    top: Annotated[int | None, typer.Option(metavar="K", help="Keep only the first K users.")] = None,
    as_of: o.AsOf = None,
    users: o.Users = None,
    threads: o.Threads = None,
    user: o.User = None,
    time: o.Time = None,
    action: o.Action = None,
    count: o.Count = None,
    amount: o.Amount = None,
    users_time: o.UsersTime = None,
    date_order: o.DateOrder = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
) -> None:
    """Give every user's chance of coming back, the least likely first."""
    deliver(lambda: propense.load(model).score(**o.passed_on(context, "model", "out")), out, model, events, users)
