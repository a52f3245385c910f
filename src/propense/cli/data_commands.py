"""``propense check``, ``propense compare`` and the further commands of tasks, which read data and save no model."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from propense.cli.flags import AsJson, CommandFunction, TableOut, flags_of, input_files, positional, with_flags
from propense.cli.results import print_result, write_table
from propense.task.protocol import Command, Result, Task

if TYPE_CHECKING:
    import polars as pl

    from propense.health.findings import Health


def add_check(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense check``, with a subcommand for each task that has one."""
    group = typer.Typer(
        help="Look for what would make a model untrue. Exits with 2 if training would stop.", no_args_is_help=True
    )
    for task in tasks:
        if task.check:
            group.command(task.name, help=task.check.help)(_check_function(task.check))
    app.add_typer(group, name="check")


def add_compare(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense compare``, with a subcommand for each task that has one."""
    group = typer.Typer(help="Set learners and simple rules side by side, on the same splits.", no_args_is_help=True)
    for task in tasks:
        if task.compare:
            group.command(task.name, help=task.compare.help)(_compare_function(task.compare))
    app.add_typer(group, name="compare")


def add_task_commands(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add the top-level commands that only one task has."""
    for task in tasks:
        for name, command in task.commands.items():
            app.command(name, help=command.help)(_table_function(command))


def _check_function(command: Command["Health"]) -> CommandFunction:
    @with_flags(flags_of(command.options))
    def check(data: Annotated[str, positional(command.data)], as_json: AsJson = False, **options: Any) -> None:
        health = command.run(data, **options)
        print_result(health, as_json=as_json)
        health.enforce()

    return check


def _compare_function(command: Command[Result]) -> CommandFunction:
    @with_flags(flags_of(command.options))
    def compare(data: Annotated[str, positional(command.data)], as_json: AsJson = False, **options: Any) -> None:
        print_result(command.run(data, **options), as_json=as_json)

    return compare


def _table_function(command: Command[Iterable["pl.DataFrame"]]) -> CommandFunction:
    flags = flags_of(command.options)

    @with_flags(flags)
    def write(data: Annotated[str, positional(command.data)], out: TableOut = None, **options: Any) -> None:
        write_table(lambda: command.run(data, **options), out, data, *input_files(flags, options))

    return write
