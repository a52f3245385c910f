"""``propense score``."""

from typing import Annotated, Any

import typer

import propense
from propense.cli import options as o
from propense.cli.results import deliver


def score(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    out: o.TableOut = None,
    top: Annotated[int | None, typer.Option(metavar="K", help="Keep only the first K users.")] = None,
    as_of: o.AsOf = None,
    users: o.Users = None,
    items: o.Items = None,
    at_position: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Score every impression as if it stood there, for ranking.")
    ] = None,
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
    """Give every user's chance of coming back, or every impression's chance of a click."""

    def frames() -> Any:
        loaded = propense.load(model)
        options = o.for_model(context, loaded, "out")
        is_clicks = isinstance(loaded, propense.ClickModel)
        return loaded.score_in_batches(data, **options) if is_clicks else [loaded.score(data, **options)]

    deliver(frames, out, model, data, users, items)
