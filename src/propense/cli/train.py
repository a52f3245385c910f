"""``propense train``."""

import ast
import json
from pathlib import Path
from typing import Annotated, Any

import typer

import propense
from propense.cli import options as o
from propense.cli.terminal import say
from propense.errors import InputError
from propense.progress import inform

app = typer.Typer(help="Learn a model and save it.", no_args_is_help=True)


def _learner(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="The learner")


@app.command()
def activity(
    context: typer.Context,
    events: o.Events,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    as_of: o.AsOf = None,
    users: o.Users = None,
    as_json: o.Json = False,
    seed: o.Seed = 0,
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
    model: Annotated[str, _learner("auto|gbdt|lr", "auto is a linear model and trees together.")] = "auto",
    calibration: Annotated[str, _learner("platt|isotonic", "isotonic needs far more rows.")] = "platt",
    max_rows: Annotated[
        int | None, _learner("N", "The most snapshots to learn from. By default, up to 400,000.")
    ] = None,
    set: Annotated[list[str] | None, _learner("NAME=VALUE", "A parameter, such as num_leaves=31.")] = None,  # noqa: A002
) -> None:
    """Learn each user's chance of coming back, from a log of who did what and when."""
    from propense.io.output import check_output

    check_output(out, events, users)
    trained = propense.train_activity(
        set=dict(map(_setting, set or ())), **o.passed_on(context, "out", "as_json", "set")
    )
    trained.save(out)
    say(json.dumps(trained.test.to_dict(), indent=2) if as_json else trained.summary())
    inform(f"Saved the model to {out}.")


def _setting(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), ast.literal_eval(value.strip().capitalize())
    except (ValueError, SyntaxError):
        raise InputError(f"--set takes a name and a number, such as num_leaves=31, not {text!r}.") from None
