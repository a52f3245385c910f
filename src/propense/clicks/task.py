"""The clicks task, as the commands know it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from propense.daily_run.step import DailyStep
    from propense.task.model import Model


class ClickTask:
    """See `propense.task.protocol.Task`."""

    name = "clicks"

    def model_class(self) -> type["Model"]:
        """Return the class of its trained models."""
        from propense.clicks.model import ClickModel

        return ClickModel

    def daily_step(self) -> type["DailyStep"] | None:
        """Return what it does on each day of a daily run."""
        from propense.clicks.daily_step import ClickDailyStep

        return ClickDailyStep


TASK = ClickTask()
