"""Finds the daily steps of the registered tasks."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from propense.task.registry import TASKS, get_task

if TYPE_CHECKING:
    from propense.daily_run.step import DailyStep


def step_classes() -> dict[str, type["DailyStep"]]:
    """Return the step of each task that has a daily run, by the task's name."""
    return {name: step_class for name in TASKS if (step_class := get_task(name).daily_step())}


def task_of_new_folder(options: Mapping[str, Any]) -> str:
    """Return the task that a new folder's options are meant for.

    The task that was registered last is asked first, so the first can take whatever no other claims.
    """
    return next(name for name, step_class in reversed(step_classes().items()) if step_class.is_meant_for(options))
