"""Reading a model file of any task."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from propense.core.forking import check_fork
from propense.store import modelfile
from propense.task.model import Model
from propense.task.registry import TASKS, get_task


def load(path: str | os.PathLike[str]) -> Any:
    """Return the model in a file, of any task. The file is checked first, and no code in it can run.

    Args:
        path: A file from a model's ``save`` or from ``propense train``, of this release or an earlier one.

    Raises:
        InputError: The file is missing, damaged, or from a later release.

    Example:
        >>> import propense
        >>> propense.train_clicks(propense.simulate_clicks(2000), model="lr").save("ads.propense")
        >>> propense.load("ads.propense").task
        'clicks'
    """
    return load_for_tasks(path, TASKS)


def load_for_tasks(path: str | os.PathLike[str], task_names: Collection[str]) -> Model:
    """Return the model in a file, which must be of one of the named tasks."""
    check_fork()
    state_classes = _StateClasses(task_names)
    state, format_version = modelfile.load_versioned(Path(path).expanduser(), state_classes)
    return state_classes.model_classes[type(state)].from_stored(state, format_version)


class _StateClasses(Mapping[str, type]):
    """Each task's stored state, by the task's name. Only the task that is looked up gets imported."""

    def __init__(self, task_names: Collection[str]) -> None:
        self._task_names = task_names
        self.model_classes: dict[type, type[Model]] = {}
        """The model class of each state class that has been looked up."""

    def __getitem__(self, name: str) -> type:
        if name not in self._task_names:
            raise KeyError(name)
        model_class = get_task(name).model_class()
        self.model_classes[model_class.state_class] = model_class
        return model_class.state_class

    def __iter__(self) -> Iterator[str]:
        return iter(self._task_names)

    def __len__(self) -> int:
        return len(self._task_names)
