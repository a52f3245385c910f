"""``propense evaluate``."""

import json

import typer

import propense
from propense.cli import options as o
from propense.cli.terminal import say


def evaluate(
    context: typer.Context,
    model: o.Model,
    data: o.Data,
    as_json: o.Json = False,
    as_of: o.AsOf = None,
    users: o.Users = None,
    items: o.Items = None,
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
    """Grade a saved model on data from after its training."""
    loaded = propense.load(model)
    evaluation = loaded.evaluate(data, **o.for_model(context, loaded, "as_json"))
    say(json.dumps(evaluation.to_dict(), indent=2) if as_json else evaluation.summary())
