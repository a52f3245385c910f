"""The options that several commands share, in groups. Each has the name of the API's keyword argument."""

import ast
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from propense.core.errors import InputError

Group: TypeAlias = Mapping[str, tuple[Any, Any]]
"""Each option's annotation and default."""


def option(kind: Any, metavar: str | None, text: str, panel: str | None = None, default: Any = None) -> tuple[Any, Any]:
    """One entry of a `Group`."""
    return Annotated[kind | None, typer.Option(metavar=metavar, help=text, rich_help_panel=panel)], default


def flag(name: str, text: str, panel: str | None = None) -> tuple[Any, Any]:
    """An option without a value."""
    return Annotated[bool, typer.Option(name, help=text, rich_help_panel=panel)], False


def taking(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the options of `groups`, in place of its ``**options``."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        for name, (annotation, default) in (pair for group in groups for pair in group.items()):
            own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
        command.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
        return command

    return decorate


def _limit_threads(threads: int | None) -> int | None:
    if threads:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # Polars reads it once, when it is imported.
    return threads


def _column(text: str, metavar: str = "COL") -> tuple[Any, Any]:
    return option(str, metavar, text, "Columns (usual names are found; '' means none)")


_QUESTION, _FORM, LEARNER = "The question", "How the file is written", "The learner"

Events = Annotated[
    str,
    typer.Argument(
        metavar="EVENTS", help="A CSV, TSV, Parquet, JSON Lines or xlsx file, a folder, a glob, or ADDRESS#QUERY."
    ),
]
Table = Annotated[str, typer.Argument(metavar="TABLE", help="A table of impressions, or a libsvm or libffm file.")]
Data = Annotated[
    str, typer.Argument(metavar="DATA", help="Events, impressions or interactions: a file, a folder or a glob.")
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from 'propense train'.")]
TableOut = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="A .csv, .parquet or .xlsx file, FOLDER/ or ADDRESS#TABLE. By default, standard output."
    ),
]
Seed = Annotated[int, typer.Option(metavar="N", help="Fixes every random choice.")]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as one JSON document.")]

_AS_OF = {
    "as_of": option(str, "DAY", "Declare this day complete and ignore later events. By default, the last complete day.")
}
_USERS = {
    "users": option(str, "FILE", "A table of user attributes."),
    "users_time": _column("From when a row of the --users table holds."),
}
_ITEMS = {"items": option(str, "FILE", "A table of item attributes.")}
_THREADS = {
    "threads": (
        Annotated[int | None, typer.Option(metavar="N", min=1, callback=_limit_threads, help="By default, all cores.")],
        None,
    )
}
_CLOCK = {"clock": _column("The time of day, where --time holds only dates.")}
_EVENT_COLUMNS = {
    "user": _column("Who."),
    "time": _column("When."),
    **_CLOCK,
    "action": _column("What they did."),
    "count": _column("How many events the row stands for."),
    "amount": _column("Its value in money."),
    "status": _column("A payment's status. Rows that failed are left out."),
}
_TIMEZONE = {"timezone": option(str, "ZONE", "Whose days count, for times with an offset. By default, UTC.", _FORM)}
_NOTATION = {
    "date_order": option(str, "dmy|mdy|ymd", "Where dates such as 05/09/2026 fit both.", _FORM),
    "decimal": option(str, ".|,", "The decimal mark, where numbers such as 1,234 fit both.", _FORM),
    "encoding": option(str, "NAME", "Where the text's encoding is not found by itself.", _FORM),
}
_ALL_VISITS = typer.Option(
    "--all-visits", help="Count refunds, failed payments and messages sent as visits too.", rich_help_panel=_QUESTION
)

LOG: Group = {
    **_AS_OF, **_THREADS,
    "horizon": option(int, "DAYS", "Back within how many days?", _QUESTION, 7),
    "target": option(str, "return|events|amount", "A return, or a total over the horizon.", _QUESTION, "return"),
    "target_action": option(list[str], "NAME", "Only this action counts as being back. May be repeated.", _QUESTION),
    "passive_action": option(list[str], "NAME", "Done to the user, and never a visit. May be repeated.", _QUESTION),
    "active_within": option(int, "DAYS", "Ask only about users with a visit in so many days.", _QUESTION),
    "all_visits": (Annotated[bool | None, _ALL_VISITS], None),
    **_EVENT_COLUMNS,
    "quantity": _column("With --price, gives the amount."),
    "price": _column("The price of one unit, where there is no amount."),
    **_USERS, **_TIMEZONE, **_NOTATION,
}  # fmt: skip
"""For an event log that no model has seen."""
IMPRESSIONS: Group = {
    "label": _column("Whether the row was clicked."),
    "time": _column("When. Splits follow it."),
    **_CLOCK,
    "group": _column("The page, request or session. Never a feature."),
    "position": _column("Where the item was shown.", "COLS"),
    "user_features": _column("What MLR's gates read: the structure prior.", "COLS"),
    "user": _column("Leads into --users."),
    "item": _column("Leads into --items."),
    "ignore": _column("Leave these out.", "COLS"),
    "ids": _column("Read these as IDs.", "COLS"),
    "numbers": _column("Read these as quantities.", "COLS"),
    "lists": _column("Read these as a|b|c or a:3|b:1.", "COLS"),
    **_USERS, **_ITEMS, **_THREADS, **_TIMEZONE, **_NOTATION,
}  # fmt: skip
"""Likewise for a labelled table."""
INTERACTIONS: Group = {
    "user": _column("Who."),
    "item": _column("What they touched."),
    "time": _column("When."),
    **_CLOCK,
    "count": _column("Rows with 0 are left out."),
    "rating": _column("A low one, such as 1 of 5, turns the item down."),
    "action": _column("One such as cancel or dislike turns the item down."),
    "quantity": _column("A negative one turns the item down."),
    "label": _column("Only positive rows count."),
    **_AS_OF, **_USERS, **_ITEMS, **_THREADS, **_TIMEZONE, **_NOTATION,
}  # fmt: skip
"""Likewise for a log of users and items."""
CHECKED: Group = {"trust": _column("These look like a leak, and are known beforehand.", "COLS"), "seed": (Seed, 0)}
PARAMETERS: Group = {
    "members": option(str, "NAMES", "What average and stack combine. By default, gbdt,lr,forest,mlp.", LEARNER),
    "set": option(list[str], "NAME=VALUE", "A parameter, such as num_leaves=31 or n_regions=6.", LEARNER),
    "max_rows": option(
        int, "N", "The most rows to hold: by default, up to 400,000 snapshots or a million impressions.", LEARNER
    ),
}
FOR_MODEL: Group = {
    **_AS_OF, **_USERS, **_ITEMS, **_THREADS, **_EVENT_COLUMNS,
    "item": INTERACTIONS["item"], "label": INTERACTIONS["label"], "rating": INTERACTIONS["rating"],
    "quantity": _column("With --price, gives the amount. For match, a negative one turns the item down."),
    "price": LOG["price"], **_NOTATION,
}  # fmt: skip
"""For data that a saved model reads."""
FORCE: Group = {"force": flag("--force", "Go on although the log looks like a broken export.")}
CLUSTER: Group = {"cluster": option(str, "ADDRESS", "Run on the workers of this Dask scheduler.")}
AT_POSITION: Group = {"at_position": option(str, "VALUE", "Score every impression as if it stood there, for ranking.")}

_OF_TASKS = {
    "activity": {*LOG, *FORCE, "top", "holdout", "seed", "reasons", "contacts"},
    "clicks": {"users", *_ITEMS, *_THREADS, *_NOTATION, *AT_POSITION, "reasons"},
    "match": {*INTERACTIONS, *AT_POSITION, "top", "allow", "keep_seen", "source", "rank_with"},
}


def for_model(options: Mapping[str, Any], model: Any) -> dict[str, Any]:
    """The options that were given, as keyword arguments for `model`. One that is for another task is an error."""
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    if wrong := [name for name in given if name not in {*_OF_TASKS[model.task], *CLUSTER}]:
        name = "list" if wrong[0] == "contacts" else wrong[0].replace("_", "-")
        raise InputError(f"--{name} does not apply to a model for {model.task}.")
    return given


def with_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """With ``--set`` as the API takes it."""
    return {**options, "set": dict(map(_setting, options["set"] or ()))}


def _setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if name.strip() == "solver":
        return "solver", value.strip()
    try:
        return name.strip(), ast.literal_eval(value.strip().capitalize())
    except (ValueError, SyntaxError):
        raise InputError(f"--set takes a name and a number, such as num_leaves=31, not {text!r}.") from None
