"""The options that a folder remembers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from propense.core.errors import InputError
from propense.core.progress import note
from propense.daily_run.journal import Journal
from propense.daily_run.step import StepOptions
from propense.daily_run.tasks import step_classes, task_of_new_folder
from propense.io.databases import Address, is_address
from propense.io.sources import is_path
from propense.task.arguments import names, plain, to_learner_config
from propense.training.config import TaskLearners, check_parameters, unread_parameters


def merge_options(journal: Journal | None, given: Mapping[str, Any]) -> tuple[Journal, dict[str, Any]]:
    """Check a run's options, and merge them into those that the folder remembers.

    Args:
        journal: The folder's journal, which is changed in place, or None for a new folder.
        given: The caller's options. One that is None was not given.

    Returns:
        The journal, and all options for this run. Those may hold passwords and tables, which the journal does not.
    """
    given = {name: value for name, value in given.items() if value is not None}
    task = journal.task if journal else task_of_new_folder(given)
    step_class = step_classes()[task]
    declared = step_class.declared_options
    _check_names(given, declared, task)
    to_remember = _storable(given, declared)
    _check_day_counts(to_remember, declared)

    earlier_parameters = journal.options.get("set") if journal else None
    journal = journal or Journal(task=task, options=to_remember)
    remembered = {**declared.fixed, **journal.options}
    for name, value in to_remember.items():
        if value == remembered.get(name):
            continue
        if name in declared.fixed:
            raise InputError(f"{_flag(name)} changes the question that this folder's scores answer. Start a new --dir.")
        if declared.shapes_model(name):
            journal.has_new_options = True
    journal.options |= to_remember

    options = journal.options | given
    for name in declared.locations:
        if name in options and is_path(options[name]) and not options[name]:
            del options[name]  # An empty path clears the option.
    step_class.check_options(options)
    learners = step_class.task_learners(options)
    if learners and options.get("set"):
        options["set"] = _parameters_in_use(options, learners, are_new=journal.options["set"] != earlier_parameters)
    return journal, options


def _parameters_in_use(options: Mapping[str, Any], learners: TaskLearners, *, are_new: bool) -> dict[str, Any]:
    """Refuse new parameters that the model would not read. Leave out remembered ones, so that the folder runs on."""
    config = to_learner_config(options.get("model", "auto"), "platt", options["set"], 0, options.get("members"))
    if are_new:
        check_parameters([config], learners)
    unread = unread_parameters([config], learners)
    for name in unread:
        note(f"This folder remembers --set {name}, which its model does not read. It is left out.")
    return {name: value for name, value in options["set"].items() if name not in unread}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _check_names(given: Mapping[str, Any], declared: StepOptions, task: str) -> None:
    """Refuse an option that the task does not take, and say how a folder for another task is started."""
    unknown = given.keys() - declared.names
    if unknown:
        hints = [step.how_to_start for name, step in step_classes().items() if name != task and step.how_to_start]
        raise InputError(" ".join([f"{_flag(min(unknown))} does not apply to a daily run for {task}.", *hints]))


def _check_day_counts(options: Mapping[str, Any], declared: StepOptions) -> None:
    for name in "retrain_every", *declared.day_counts:
        if name in options and not (isinstance(options[name], int) and options[name] >= 1):
            raise InputError(f"{_flag(name)} takes a whole number of days from 1 on, not {options[name]!r}.")


def _storable(options: Mapping[str, Any], declared: StepOptions) -> dict[str, Any]:
    """Return the options as JSON can hold them, without passwords and without tables that are in memory."""
    stored: dict[str, Any] = {}
    for name, value in options.items():
        if name in declared.locations:
            if is_address(value):
                stored[name] = str(Address.parse(value))
            elif isinstance(value, str | os.PathLike):
                stored[name] = str(Path(value).expanduser().absolute()) if value else ""
        elif isinstance(value, Mapping):
            stored[name] = {key: plain(item) for key, item in value.items()}
        elif isinstance(plain(value), str | int | float) and name not in declared.lists:
            stored[name] = plain(value)
        else:
            stored[name] = list(names(value))
    return stored
