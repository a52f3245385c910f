"""``propense train``."""

import ast
import json
from collections.abc import Callable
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


Out = Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")]
Model = Annotated[str, _learner("NAME", "auto, gbdt, lr, fm, gbdt-lr or mlr.")]
Calibration = Annotated[str, _learner("platt|isotonic", "isotonic needs far more rows.")]
Set = Annotated[list[str] | None, _learner("NAME=VALUE", "A parameter, such as num_leaves=31 or n_regions=6.")]


@app.command()
def activity(
    context: typer.Context,
    events: o.Events,
    out: Out,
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
    model: Model = "auto",
    calibration: Calibration = "platt",
    max_rows: Annotated[
        int | None, _learner("N", "The most snapshots to learn from. By default, up to 400,000.")
    ] = None,
    set: Set = None,  # noqa: A002
) -> None:
    """Learn each user's chance of coming back, from a log of who did what and when."""
    _train(propense.train_activity, context, events, users)


@app.command()
def clicks(
    context: typer.Context,
    table: Annotated[str, typer.Argument(metavar="TABLE", help="A table of impressions, or a libsvm or libffm file.")],
    out: Out,
    users: o.Users = None,
    items: o.Items = None,
    resume: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Go on from this model, with its settings.")
    ] = None,
    as_json: o.Json = False,
    seed: o.Seed = 0,
    threads: o.Threads = None,
    label: Annotated[str | None, o.column("Whether the row was clicked.")] = None,
    time: Annotated[str | None, o.column("When. Splits follow it.")] = None,
    group: Annotated[str | None, o.column("The page, request or session. Never a feature.")] = None,
    position: Annotated[str | None, o.column("Where the item was shown.", "COLS")] = None,
    user_features: Annotated[str | None, o.column("What MLR's gates read: the structure prior.", "COLS")] = None,
    user: Annotated[str | None, o.column("Leads into --users.")] = None,
    item: Annotated[str | None, o.column("Leads into --items.")] = None,
    users_time: o.UsersTime = None,
    ignore: Annotated[str | None, o.column("Leave these out.", "COLS")] = None,
    ids: Annotated[str | None, o.column("Read these as IDs.", "COLS")] = None,
    numbers: Annotated[str | None, o.column("Read these as quantities.", "COLS")] = None,
    lists: Annotated[str | None, o.column("Read these as a|b|c or a:3|b:1.", "COLS")] = None,
    timezone: o.Timezone = None,
    date_order: o.DateOrder = None,
    decimal: o.Decimal = None,
    encoding: o.Encoding = None,
    model: Model = "auto",
    calibration: Calibration = "platt",
    keep_negatives: Annotated[
        float, _learner("SHARE", "Learn from this share of the misses, and correct for it.")
    ] = 1.0,
    max_rows: Annotated[int | None, _learner("N", "Larger tables are streamed. By default, a million.")] = None,
    set: Set = None,  # noqa: A002
) -> None:
    """Learn the chance of a click, from a label and raw columns."""
    _train(propense.train_clicks, context, table, users, items)


def _train(train: Callable[..., Any], context: typer.Context, *inputs: str | None) -> None:
    from propense.io.output import check_output

    out = Path(context.params["out"])
    check_output(out, *inputs)
    trained = train(
        set=dict(map(_setting, context.params["set"] or ())), **o.passed_on(context, "out", "as_json", "set")
    )
    trained.save(out)
    say(
        json.dumps(trained.test and trained.test.to_dict(), indent=2)
        if context.params["as_json"]
        else trained.summary()
    )
    inform(f"Saved the model to {out}.")


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if name.strip() == "solver":
        return "solver", value.strip()
    try:
        return name.strip(), ast.literal_eval(value.strip().capitalize())
    except (ValueError, SyntaxError):
        raise InputError(f"--set takes a name and a number, such as num_leaves=31, not {text!r}.") from None
