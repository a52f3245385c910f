"""The ``propense`` command."""

import atexit
import gc
import os
import re
import sys
from typing import Annotated

import typer

import propense
from propense.cli import daily, data_commands, demo, export, model_commands, report, serve, simulate, train
from propense.cli.terminal import say, showing_progress
from propense.core.errors import InputError, naming_flags
from propense.task.registry import all_tasks


def build_app() -> typer.Typer:
    """Return the command line of the tasks that are registered."""
    tasks = all_tasks()
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_main_options)
    demo.add_demo(app, tasks)
    model_commands.add_score(app, tasks)
    model_commands.add_evaluate(app, tasks)
    model_commands.add_explain(app, tasks)
    model_commands.add_similar(app, tasks)
    app.command()(report.report)
    data_commands.add_task_commands(app, tasks)
    app.command()(export.export)
    daily.add_daily(app, tasks)
    app.command()(serve.serve)
    train.add_train(app, tasks)
    data_commands.add_check(app, tasks)
    data_commands.add_compare(app, tasks)
    simulate.add_simulate(app, tasks)
    return app


def _show_version(is_given: bool) -> None:
    if is_given:
        say(f"propense {propense.__version__}")
        raise typer.Exit


def _main_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn behaviour logs into calibrated probabilities. To see it work: propense demo."""


app = build_app()


def _without_password(argument: str) -> str:
    """Return an argument without a database's password. This comes before parsing, whose errors repeat arguments."""
    if not re.search(r":/+[^/]*:.*@|(^|[\s?&])(ssl)?password=", argument):
        return argument
    from propense.io.databases import Address

    option = re.match(r"(--[\w-]+=)?", argument)[0]  # type: ignore[index]
    return option + Address.without_secrets(argument.removeprefix(option))


@naming_flags()
def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input exits with 2, and a failure of the machine, such as a full disk, with 1."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting its threads takes time, and ours do the work.
    if arguments is None:  # The libraries' objects are many, and searching them for garbage took half a second.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        with showing_progress():
            app(list(map(_without_password, sys.argv[1:] if arguments is None else arguments)), prog_name="propense")
    except InputError as error:
        say(f"Error: {error}", error=True)
        sys.exit(2)
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.", error=True)
        sys.exit(2 if isinstance(error, PermissionError | FileNotFoundError) else 1)
    except MemoryError:
        say("Error: the data does not fit in this machine's memory.", error=True)
        sys.exit(1)
