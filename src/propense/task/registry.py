"""The tasks, by name."""

from importlib import import_module

from propense.task.protocol import Task

TASKS = {
    "activity": "propense.activity.task",
    "clicks": "propense.clicks.task",
    "match": "propense.match.task",
}
"""For each task, the module whose ``TASK`` implements it."""


def get_task(name: str) -> Task:
    """Return the task that is registered under `name`."""
    task: Task = import_module(TASKS[name]).TASK
    return task


def all_tasks() -> list[Task]:
    """Return every task, in the order of registration."""
    return [get_task(name) for name in TASKS]
