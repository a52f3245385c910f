"""``propense evaluate``."""

from typing import Annotated, Any

import typer

import propense
from propense.cli import options as o
from propense.cli.results import tell

Contacts = Annotated[
    str | None, typer.Option("--list", metavar="FILE", help="A list from 'score --holdout': did contacting it help?")
]


@o.taking(
    {"contacts": (Contacts, None), "top": o.option(int, "K", "For a match model, the length of a list.")},
    o.FOR_MODEL,
    o.FORCE,
    o.CLUSTER,
)
def evaluate(model: o.Model, data: o.Data, as_json: o.Json = False, **options: Any) -> None:
    """Grade a saved model on data from after its training, or a contact list on what followed it."""
    loaded = propense.load(model)
    given = o.for_model(options, loaded)
    if "top" in given and loaded.task != "match":
        raise propense.InputError("evaluate takes --top only for a match model.")
    if "cluster" in given and (loaded.task != "activity" or "contacts" in given):
        raise propense.InputError("evaluate takes --cluster only to grade an activity model.")
    if "contacts" in given:
        given.pop("users", None)
    tell((loaded.evaluate_list if "contacts" in given else loaded.evaluate)(data, **given), as_json=as_json)
