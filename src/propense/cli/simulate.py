"""``propense simulate``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import propense
from propense.cli import options as o
from propense.cli.results import write_to
from propense.core.errors import InputError

if TYPE_CHECKING:
    from propense.io.writers.output import Destination

app = typer.Typer(help="Make up data to try things on.", no_args_is_help=True)

Force = Annotated[bool, typer.Option("--force", help="Replace what --out holds, even if it is real data.")]


def simulation_destination(out: str | Path | None, *, force: bool) -> "Destination | None":
    """Return where a simulation goes. Unless forced, it replaces only an earlier simulation."""
    from propense.cli.simulated_data import is_simulation
    from propense.io.writers.output import Destination

    if out is None:
        return None
    destination = Destination(out, is_for_result=False, force=force)
    if not force and not destination.holds_only(is_simulation, check_all_rows=True):
        raise InputError(
            f"{destination} holds data that is not from a simulation. Choose another --out, or replace it with --force."
        )
    return destination


@app.command()
def events(
    out: o.TableOut = None,
    users: Annotated[int, typer.Option(metavar="N", help="How many users.")] = 5000,
    days: Annotated[int, typer.Option(metavar="N", help="How many days.")] = 120,
    seed: o.Seed = 0,
    force: Force = False,
) -> None:
    """A shop's event log: users with different habits and tastes, some fading."""
    write_to(simulation_destination(out, force=force), lambda: [propense.simulate_events(users, days, seed)])


@app.command()
def clicks(
    out: o.TableOut = None,
    rows: Annotated[int, typer.Option(metavar="N", help="How many impressions.")] = 100_000,
    seed: o.Seed = 0,
    force: Force = False,
) -> None:
    """An ad log: groups of users with different tastes, and position bias."""
    from propense.clicks.simulation import click_chunks

    write_to(simulation_destination(out, force=force), lambda: click_chunks(rows, seed))


@app.command()
def interactions(
    out: o.TableOut = None,
    users: Annotated[int, typer.Option(metavar="N", help="How many users.")] = 3000,
    items: Annotated[int, typer.Option(metavar="N", help="How many items.")] = 1000,
    seed: o.Seed = 0,
    force: Force = False,
) -> None:
    """A shop's log of who bought what: favourite categories, and items that come and go."""
    write_to(simulation_destination(out, force=force), lambda: [propense.simulate_interactions(users, items, seed)])
