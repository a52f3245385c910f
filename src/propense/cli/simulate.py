"""``propense simulate``."""

from typing import Annotated

import typer

import propense
from propense.cli import options as o
from propense.cli.results import deliver

app = typer.Typer(help="Make up data to try things on.", no_args_is_help=True)


@app.command()
def events(
    out: o.TableOut = None,
    users: Annotated[int, typer.Option(metavar="N", help="How many users.")] = 5000,
    days: Annotated[int, typer.Option(metavar="N", help="How many days.")] = 120,
    seed: o.Seed = 0,
) -> None:
    """A shop's event log: users with different habits and tastes, some fading."""
    deliver(lambda: [propense.simulate_events(users, days, seed)], out)


@app.command()
def clicks(
    out: o.TableOut = None,
    rows: Annotated[int, typer.Option(metavar="N", help="How many impressions.")] = 100_000,
    seed: o.Seed = 0,
) -> None:
    """An ad log: groups of users with different tastes, and position bias."""
    from propense.simulation.clicks import click_chunks

    deliver(lambda: click_chunks(rows, seed), out)


@app.command()
def interactions(
    out: o.TableOut = None,
    users: Annotated[int, typer.Option(metavar="N", help="How many users.")] = 3000,
    items: Annotated[int, typer.Option(metavar="N", help="How many items.")] = 1000,
    seed: o.Seed = 0,
) -> None:
    """A shop's log of who bought what: favourite categories, and items that come and go."""
    deliver(lambda: [propense.simulate_interactions(users, items, seed)], out)
