"""The options that several commands share. Each has the name of the API's keyword argument."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import propense
from propense.errors import InputError


def _limit_threads(threads: int | None) -> int | None:
    if threads:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # Polars reads it once, when it is imported.
    return threads


def _question(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="The question")


def column(text: str, metavar: str = "COL") -> Any:
    """An option that names columns."""
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Columns (usual names are found; '' means none)")


def _form(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="How the file is written")


Events = Annotated[
    str, typer.Argument(metavar="EVENTS", help="A CSV, TSV, Parquet, JSON Lines or xlsx file, a folder or a glob.")
]
Data = Annotated[str, typer.Argument(metavar="DATA", help="Events or impressions: a file, a folder or a glob.")]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from 'propense train'.")]
TableOut = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A .csv, .parquet or .xlsx file. By default, CSV on standard output."),
]
AsOf = Annotated[
    str | None,
    typer.Option(
        metavar="DAY", help="Declare this day complete and ignore later events. By default, the last complete day."
    ),
]
Users = Annotated[str | None, typer.Option(metavar="FILE", help="A table of user attributes.")]
Items = Annotated[str | None, typer.Option(metavar="FILE", help="A table of item attributes, for a click model.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Fixes every random choice.")]
Threads = Annotated[
    int | None, typer.Option(metavar="N", min=1, callback=_limit_threads, help="By default, all cores.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as one JSON document.")]

Horizon = Annotated[int, _question("DAYS", "Back within how many days?")]
TargetAction = Annotated[list[str] | None, _question("NAME", "Only this action counts as being back. May be repeated.")]
PassiveAction = Annotated[list[str] | None, _question("NAME", "Done to the user, and never a visit. May be repeated.")]
ActiveWithin = Annotated[int | None, _question("DAYS", "Ask only about users with a visit in so many days.")]

User = Annotated[str | None, column("Who.")]
Time = Annotated[str | None, column("When.")]
Action = Annotated[str | None, column("What they did.")]
Count = Annotated[str | None, column("How many events the row stands for.")]
Amount = Annotated[str | None, column("Its value in money.")]
Quantity = Annotated[str | None, column("With --price, gives the amount.")]
Price = Annotated[str | None, column("The price of one unit, where there is no amount.")]
UsersTime = Annotated[str | None, column("From when a row of the --users table holds.")]

Timezone = Annotated[str | None, _form("ZONE", "Whose days count, for times with an offset. By default, UTC.")]
DateOrder = Annotated[str | None, _form("dmy|mdy|ymd", "Where dates such as 05/09/2026 fit both.")]
Decimal = Annotated[str | None, _form(".|,", "The decimal mark, where numbers such as 1,234 fit both.")]
Encoding = Annotated[str | None, _form("NAME", "Where the text's encoding is not found by itself.")]


def passed_on(context: typer.Context, *own: str) -> dict[str, Any]:
    """The command's options as keyword arguments for the API, but for those it handles itself."""
    return {name: value for name, value in context.params.items() if name not in own}


def for_model(context: typer.Context, model: Any, *own: str) -> dict[str, Any]:
    """The options that were given, as keyword arguments for `model`. One that is for the other task is an error."""
    given = {name: value for name, value in passed_on(context, "model", "data", *own).items() if value is not None}
    is_clicks = isinstance(model, propense.ClickModel)
    others = (
        ("as_of", "top", "user", "time", "action", "count", "amount", "users_time")
        if is_clicks
        else ("items", "at_position")
    )
    if wrong := [name for name in given if name in others]:
        raise InputError(
            f"--{wrong[0].replace('_', '-')} does not apply to {'a click' if is_clicks else 'an activity'} model."
        )
    return given
