"""What the commands, the server and the daily run know of a task."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from propense.daily_run.step import DailyStep
    from propense.task.model import Model


class Task(Protocol):
    """One kind of question. Its members import what they need when asked, so that ``--help`` stays quick."""

    name: str

    def model_class(self) -> type["Model"]:
        """Return the class of its trained models."""

    def daily_step(self) -> type["DailyStep"] | None:
        """Return what it does on each day of a daily run, or None if it has no daily run."""
