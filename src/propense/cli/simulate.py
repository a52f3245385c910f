"""``propense simulate``."""

from collections.abc import Sequence
from typing import Any

import typer

from propense.cli.flags import CommandFunction, TableOut, flags_of, with_flags
from propense.cli.results import write_to
from propense.cli.simulated_data import Force, simulation_destination
from propense.task.protocol import Simulator, Task


def add_simulate(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense simulate``, with a subcommand for each task that has a simulator."""
    group = typer.Typer(help="Make up data to try things on.", no_args_is_help=True)
    for task in tasks:
        if task.simulator:
            group.command(task.simulator.name, help=task.simulator.help)(_simulate_function(task.simulator))
    app.add_typer(group, name="simulate")


def _simulate_function(simulator: Simulator) -> CommandFunction:
    @with_flags(flags_of(simulator.options))
    def simulate(out: TableOut = None, force: Force = False, **options: Any) -> None:
        write_to(simulation_destination(out, force=force), lambda: simulator.run(**options))

    return simulate
