"""``propense daily``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import propense
from propense.cli.flags import AsJson, flags_of, merged_flags, with_flags
from propense.cli.results import print_result
from propense.task.options import OptionField
from propense.task.protocol import Task
from propense.task.shared_options import DailyRunOptions


def add_daily(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense daily``. A flag that is not given leaves what the folder remembers."""
    run_flags = flags_of(DailyRunOptions)
    run_names = {field.name for field in run_flags}
    remembered = {
        task.name: [_with_negation(field) for field in flags_of(task.daily_options) if field.name not in run_names]
        for task in tasks
        if task.daily_options
    }

    @app.command()
    @with_flags([*run_flags, *merged_flags(remembered)])
    def daily(
        folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Holds the models, scores and report.")],
        data: Annotated[str | None, typer.Argument(metavar="DATA", help="The whole log, or impressions.")] = None,
        as_json: AsJson = False,
        **options: Any,
    ) -> None:
        """For cron: score the latest day, grade earlier ones and keep the model fresh. DIR remembers options."""
        print_result(propense.daily(data, folder, **options), as_json=as_json)


def _with_negation(field: OptionField) -> OptionField:
    """Give a switch its ``--no-`` form, without which a folder that remembers it could never turn it off."""
    if field.default is not False:
        return field
    flag = field.flags[0]
    return replace(field, option=replace(field.option, flags=(f"{flag}/--no-{flag.removeprefix('--')}",)))
