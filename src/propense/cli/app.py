"""The ``propense`` command."""

import atexit
import gc
import os
import re
import sys
from typing import Annotated

import typer

import propense
from propense.cli import (
    check,
    compare,
    daily,
    demo,
    evaluate,
    explain,
    export,
    report,
    score,
    serve,
    simulate,
    snapshots,
    train,
)
from propense.cli.terminal import say, showing_progress
from propense.core.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(score.score)
app.command()(evaluate.evaluate)
app.command()(explain.explain)
app.command()(report.report)
app.command()(snapshots.snapshots)
app.command()(export.export)
app.command()(daily.daily)
app.command()(serve.serve)
app.add_typer(train.app, name="train")
app.add_typer(check.app, name="check")
app.add_typer(compare.app, name="compare")
app.add_typer(simulate.app, name="simulate")


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"propense {propense.__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn behaviour logs into calibrated probabilities. To see it work: propense demo."""


def _without_password(argument: str) -> str:
    """Before parsing, since an error may repeat any argument."""
    if not re.search(r":/+[^/]*:.*@|(^|[\s?&])(ssl)?password=", argument):
        return argument
    from propense.io.databases import Address

    option = re.match(r"(--[\w-]+=)?", argument)[0]  # type: ignore[index]
    return option + Address.without_secrets(argument.removeprefix(option))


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
