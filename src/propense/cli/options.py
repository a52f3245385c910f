"""The options that several commands share. Each has the name of the API's keyword argument."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer


def _limit_threads(threads: int | None) -> int | None:
    if threads:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # Polars reads it once, when it is imported.
    return threads


def _question(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="The question")


def _column(text: str) -> Any:
    return typer.Option(metavar="COL", help=text, rich_help_panel="Columns (usual names are found; '' means none)")


def _form(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="How the file is written")


Events = Annotated[
    str, typer.Argument(metavar="EVENTS", help="A CSV, TSV, Parquet, JSON Lines or xlsx file, a folder or a glob.")
]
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
Seed = Annotated[int, typer.Option(metavar="N", help="Fixes every random choice.")]
Threads = Annotated[
    int | None, typer.Option(metavar="N", min=1, callback=_limit_threads, help="By default, all cores.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as one JSON document.")]

Horizon = Annotated[int, _question("DAYS", "Back within how many days?")]
TargetAction = Annotated[list[str] | None, _question("NAME", "Only this action counts as being back. May be repeated.")]
PassiveAction = Annotated[list[str] | None, _question("NAME", "Done to the user, and never a visit. May be repeated.")]
ActiveWithin = Annotated[int | None, _question("DAYS", "Ask only about users with a visit in so many days.")]

User = Annotated[str | None, _column("Who.")]
Time = Annotated[str | None, _column("When.")]
Action = Annotated[str | None, _column("What they did.")]
Count = Annotated[str | None, _column("How many events the row stands for.")]
Amount = Annotated[str | None, _column("Its value in money.")]
Quantity = Annotated[str | None, _column("With --price, gives the amount.")]
Price = Annotated[str | None, _column("The price of one unit, where there is no amount.")]
UsersTime = Annotated[str | None, _column("From when a row of the --users table holds.")]

Timezone = Annotated[str | None, _form("ZONE", "Whose days count, for times with an offset. By default, UTC.")]
DateOrder = Annotated[str | None, _form("dmy|mdy|ymd", "Where dates such as 05/09/2026 fit both.")]
Decimal = Annotated[str | None, _form(".|,", "The decimal mark, where numbers such as 1,234 fit both.")]
Encoding = Annotated[str | None, _form("NAME", "Where the text's encoding is not found by itself.")]


def passed_on(context: typer.Context, *own: str) -> dict[str, Any]:
    """The command's options as keyword arguments for the API, but for those it handles itself."""
    return {name: value for name, value in context.params.items() if name not in own}
