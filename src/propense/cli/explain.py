"""``propense explain``."""

from typing import Annotated, Any

import typer

import propense
from propense.cli import options as o
from propense.cli.results import tell


@o.taking(o.AT_POSITION, o.FOR_MODEL, o.FORCE)
def explain(
    model: o.Model,
    data: o.Data,
    wanted: Annotated[
        str, typer.Option("--id", metavar="USER", help="A user or, for a click model, a row's number from 1.")
    ],
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Show how one user's or one impression's score comes about."""
    loaded = propense.load(model)
    if loaded.task == "match":
        raise propense.InputError(
            "explain takes an activity or a click model. 'score --source' shows each source's items."
        )
    tell(loaded.explain(data, wanted, **o.for_model(options | {"threads": None}, loaded)), as_json=as_json)
