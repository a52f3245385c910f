"""Makes a command's flags from configs, and has the arguments that several commands share."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from propense.task.options import OptionField, Options, option_fields
from propense.task.protocol import Argument

CommandFunction: TypeAlias = Callable[..., None]

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from 'propense train'.")]
ModelOut = Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")]
TableOut = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="A .csv, .parquet or .xlsx file, FOLDER/ or ADDRESS#TABLE. By default, standard output."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as one JSON document.")]


def positional(argument: Argument) -> Any:
    """Return Typer's declaration of a command's input."""
    return typer.Argument(metavar=argument.metavar, help=argument.help)


def flags_of(config: type[Options]) -> list[OptionField]:
    """Return the options of a config that the command line has."""
    return [field for field in option_fields(config) if field.option.has_flag]


def merged_flags(flags_by_task: Mapping[str, Sequence[OptionField]]) -> list[OptionField]:
    """Return the flags of all tasks, for a command that learns its task only when it runs.

    They have no defaults, so that the command can tell which were given. A flag's help says which tasks it is for.
    """
    by_name: dict[str, dict[str, OptionField]] = {}
    for task_name, fields in flags_by_task.items():
        for field in fields:
            by_name.setdefault(field.name, {})[task_name] = field
    merged = []
    for field_by_task in by_name.values():
        first = next(iter(field_by_task.values()))
        option = replace(first.option, help=_merged_help(field_by_task, len(flags_by_task)))
        merged.append(replace(first, default=None, option=option))
    return merged


def _merged_help(field_by_task: Mapping[str, OptionField], n_tasks: int) -> str:
    tasks_by_text: dict[str, list[str]] = {}
    for task_name, field in field_by_task.items():
        text = field.option.help
        if field.default is not None and field.default is not False:
            text += f" By default, {field.default}."
        tasks_by_text.setdefault(text, []).append(task_name)
    return " ".join(
        text if len(task_names) == n_tasks else f"({', '.join(task_names)}) {text}"
        for text, task_names in tasks_by_text.items()
    )


def with_flags(fields: Sequence[OptionField]) -> Callable[[CommandFunction], CommandFunction]:
    """Give a command a flag for each field. Its ``**options`` get the parsed values of those that are not None."""

    def decorate(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def parse_and_run(**values: Any) -> None:
            for field in fields:
                if values[field.name] is None:
                    del values[field.name]
                elif field.option.parse:
                    values[field.name] = field.option.parse(values[field.name])
            command(**values)

        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.kind != parameter.VAR_KEYWORD]
        parameters += map(_parameter, fields)
        parse_and_run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        parse_and_run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return parse_and_run

    return decorate


def input_files(fields: Iterable[OptionField], options: Mapping[str, Any]) -> list[str]:
    """Return the files that the given options read, which no output may replace."""
    return [options[field.name] for field in fields if field.option.is_input and field.name in options]


def _parameter(field: OptionField) -> inspect.Parameter:
    option = field.option
    declaration = typer.Option(
        *field.flags,
        help=f"{option.help} May be repeated." if option.is_repeated else option.help,
        metavar=option.metavar,
        rich_help_panel=option.panel,
        min=option.minimum,
        callback=_limit_threads if field.name == "threads" else None,
    )
    annotation = Annotated[_flag_type(field) | None, declaration]  # type: ignore[valid-type]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)


def _flag_type(field: OptionField) -> Any:
    """Return the type that Typer converts to. Tables, models, days and lists of names all arrive as text."""
    if field.option.is_repeated:
        return list[str]
    for scalar in bool, int, float:
        if field.annotation in (scalar, scalar | None):
            return scalar
    return str


def _limit_threads(threads: int | None) -> int | None:
    if threads:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # Polars reads it once, when it is imported.
    return threads
