"""``propense score``, ``evaluate``, ``explain`` and ``similar``, whose task is that of the model file."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

import propense
from propense.cli.flags import AsJson, ModelFile, TableOut, flags_of, input_files, merged_flags, with_flags
from propense.cli.results import print_result, write_table
from propense.core.errors import InputError
from propense.task.options import Options
from propense.task.protocol import Task
from propense.task.registry import get_task

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="Data like that of the model's training: a file, a folder or a glob.")
]


class _TaskFlags:
    """The flags that a command has for the models of all tasks."""

    def __init__(self, config_by_task: Mapping[str, type[Options]]) -> None:
        self._by_task = {
            task_name: [field for field in flags_of(config) if not field.option.is_remembered]
            for task_name, config in config_by_task.items()
        }
        self.merged = merged_flags(self._by_task)

    def check(self, options: Mapping[str, Any], task_name: str) -> None:
        """Refuse a flag that is only for the models of other tasks."""
        known = {field.name for field in self._by_task[task_name]}
        for field in self.merged:
            if field.name in options and field.name not in known:
                raise InputError(f"{field.flags[0]} does not apply to a model for {task_name}.")


def add_score(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense score``."""
    flags = _TaskFlags({task.name: task.score_options for task in tasks})

    @app.command()
    @with_flags(flags.merged)
    def score(model: ModelFile, data: Data, out: TableOut = None, **options: Any) -> None:
        """Give a model's predictions, such as every user's chance of coming back, or every user's best items."""

        def batches() -> Any:
            loaded = propense.load(model)
            flags.check(options, loaded.task)
            return loaded.score_in_batches(data, **options)

        write_table(batches, out, model, data, *input_files(flags.merged, options))


def add_evaluate(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense evaluate``."""
    flags = _TaskFlags({task.name: task.evaluate_options for task in tasks})

    @app.command()
    @with_flags(flags.merged)
    def evaluate(model: ModelFile, data: Data, as_json: AsJson = False, **options: Any) -> None:
        """Grade a saved model on data from after its training, or a contact list on what followed it."""
        loaded = propense.load(model)
        flags.check(options, loaded.task)
        print_result(get_task(loaded.task).evaluate(loaded, data, options), as_json=as_json)


def add_similar(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense similar``."""
    configs = {task.name: task.similar_options for task in tasks if task.similar_options}
    flags = _TaskFlags(configs)

    @app.command()
    @with_flags(flags.merged)
    def similar(model: ModelFile, out: TableOut = None, **options: Any) -> None:
        """List each item's most similar items, from a match model."""

        def batches() -> Any:
            loaded = propense.load(model)
            if loaded.task not in configs:
                raise InputError(f"similar takes a model for {' or '.join(configs)}, and {model} is for {loaded.task}.")
            return [loaded.similar(**options)]

        write_table(batches, out, model)


def add_explain(app: typer.Typer, tasks: Sequence[Task]) -> None:
    """Add ``propense explain``."""
    flags = _TaskFlags({task.name: task.explain_options for task in tasks if task.explain_options})

    @app.command()
    @with_flags(flags.merged)
    def explain(
        model: ModelFile,
        data: Data,
        subject: Annotated[
            str, typer.Option("--id", metavar="USER", help="A user or, where rows are scored, a row's number from 1.")
        ],
        as_json: AsJson = False,
        **options: Any,
    ) -> None:
        """Show how one user's or one impression's score comes about."""
        loaded = propense.load(model)
        task = get_task(loaded.task)
        if task.explain_options is None:
            raise InputError(task.explain_refusal)
        flags.check(options, task.name)
        print_result(loaded.explain(data, subject, **options), as_json=as_json)
