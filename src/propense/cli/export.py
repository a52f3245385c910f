"""``propense export``."""

from pathlib import Path
from typing import Annotated

import typer

import propense
from propense.cli import options as o
from propense.cli.results import check_model_output
from propense.core.progress import inform


def export(
    model: o.Model, out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")]
) -> None:
    """Save a click model without its optimiser's state: smaller, for serving, and not to be resumed."""
    check_model_output(out, model)
    loaded = propense.load(model)
    (loaded.without_state() if isinstance(loaded, propense.ClickModel) else loaded).save(out)
    inform(f"Saved the model to {out}.")
