"""Keeps ``simulate`` and ``demo`` from replacing real data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from propense.core.errors import InputError
from propense.task.registry import all_tasks

if TYPE_CHECKING:
    import polars as pl

    from propense.io.writers.output import Destination

Force = Annotated[bool, typer.Option("--force", help="Replace what --out holds, even if it is real data.")]


def simulation_destination(out: str | Path | None, *, force: bool) -> "Destination | None":
    """Return where a simulation goes. Unless forced, it replaces only an earlier simulation."""
    from propense.io.writers.output import Destination

    if out is None:
        return None
    destination = Destination(out, is_for_result=False, force=force)
    if not force and not destination.holds_only(is_simulation, check_all_rows=True):
        raise InputError(
            f"{destination} holds data that is not from a simulation. Choose another --out, or replace it with --force."
        )
    return destination


def is_simulation(table: "pl.LazyFrame") -> bool:
    """Return whether the simulator of any task could have made every row of a table."""
    return any(task.simulator.recognises(table) for task in all_tasks() if task.simulator)
