"""``propense train``."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from propense.cli.flags import AsJson, CommandFunction, ModelOut, flags_of, input_files, positional, with_flags
from propense.cli.report import check_report, report_beside
from propense.cli.results import check_model_output
from propense.cli.terminal import say
from propense.core.progress import inform, note
from propense.task.protocol import Command, Task

if TYPE_CHECKING:
    from propense.task.model import Model

Report = Annotated[
    str | None,
    typer.Option(metavar="FILE.html", help="Where the report goes; '' for none. By default, beside the model."),
]


def add_train(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense train``, with a subcommand for each task."""
    group = typer.Typer(help="Learn a model, and save it with its report.", no_args_is_help=True)
    for task in tasks:
        group.command(task.name, help=task.train.help)(_train_function(task.train))
    app.add_typer(group, name="train")


def _train_function(command: Command["Model"]) -> CommandFunction:
    flags = flags_of(command.options)

    @with_flags(flags)
    def train(
        data: Annotated[str, positional(command.data)],
        out: ModelOut,
        report: Report = None,
        as_json: AsJson = False,
        **options: Any,
    ) -> None:
        inputs = [data, *input_files(flags, options)]
        check_model_output(out, *inputs)
        report_file = _report_file(report, out)
        if report_file:
            check_report(report_file, out, *inputs)
        for field in flags:
            if field.option.model_suffix:
                options.setdefault(field.name, f"{out}{field.option.model_suffix}")
        _save(command.run(data, **options), out, report_file, as_json=as_json)

    return train


def _report_file(given: str | None, model_file: Path) -> Path | None:
    if given is None:
        return report_beside(model_file)
    return Path(given) if given else None


def _save(model: "Model", model_file: Path, report_file: Path | None, *, as_json: bool) -> None:
    """Save the model, print how it did, and write its report."""
    model.save(model_file)
    if as_json:
        say(json.dumps(model.test.to_dict() if model.test else None, indent=2))
        # The summary, which would hold these, is not printed.
        for alarm in model.health.alarms:
            note(f"{alarm.text} {alarm.advice}")
    else:
        say(model.summary())
    if report_file:
        model.report(report_file)
        inform(f"Saved the model to {model_file}, and its report to {report_file}.")
    else:
        inform(f"Saved the model to {model_file}.")
