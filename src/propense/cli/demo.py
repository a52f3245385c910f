"""``propense demo``."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from propense.cli.report import check_report, report_beside
from propense.cli.results import check_model_output, write_to
from propense.cli.simulated_data import Force, simulation_destination
from propense.cli.terminal import say
from propense.core.errors import InputError
from propense.task.protocol import Task

_MARKER_FILE = ".propense-demo"
_DEFAULT_FOLDER = Path("propense-demo")


def add_demo(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense demo``, for the first task that has one."""
    task, simulator, demo = next((task, task.simulator, task.demo) for task in tasks if task.simulator and task.demo)

    @app.command("demo")
    def run_demo(
        out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the demo's files.")] = _DEFAULT_FOLDER,
        force: Force = False,
    ) -> None:
        """Simulate a log, train a model on it, score its users and write the report."""
        import polars as pl

        from propense.io.writers.output import Destination

        data_file = out / demo.data_file
        model_file = out / demo.model_file
        scores_file = out / "scores.csv"
        if out.is_file():
            raise InputError(f"--out {out} is a file. Give a folder.")
        out.mkdir(parents=True, exist_ok=True)
        if not force:
            _check_earlier_results(model_file, scores_file)
        data_destination = simulation_destination(data_file, force=force)
        (out / _MARKER_FILE).touch()

        _show_command("simulate", simulator.name, "--out", data_file)
        write_to(data_destination, simulator.run)

        _show_command("train", task.name, data_file, "--out", model_file)
        model = task.train.run(data_file)
        model.save(model_file)
        model.report(report_beside(model_file))
        say(model.summary())

        _show_command("score", model_file, data_file, "--out", scores_file)
        scores = pl.concat(model.score_in_batches(data_file))
        write_to(Destination(scores_file, is_for_result=False), lambda: [scores])
        say(demo.describe_scores(scores))
        say(f"\nOpen the report in a browser: {report_beside(model_file)}")


def _check_earlier_results(model_file: Path, scores_file: Path) -> None:
    """Refuse to replace results that no demo wrote, since people give their real ones the same names."""
    from propense.io.writers.output import Destination

    report_file = report_beside(model_file)
    taken = [file for file in (model_file, scores_file, report_file) if file.exists()]
    if taken and not model_file.with_name(_MARKER_FILE).exists():
        raise InputError(f"{taken[0]} exists and is not from a demo. Choose another --out, or replace it with --force.")
    check_model_output(model_file)
    check_report(report_file, model_file, option="--out")
    Destination(scores_file)  # Making one checks it.


def _show_command(*words: str | Path) -> None:
    say(f"\n$ propense {shlex.join(map(str, words))}")
