"""The activity task, as the commands know it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from propense.daily_run.step import DailyStep
    from propense.task.model import Model


class ActivityTask:
    """See `propense.task.protocol.Task`."""

    name = "activity"

    def model_class(self) -> type["Model"]:
        """Return the class of its trained models."""
        from propense.activity.model import ActivityModel

        return ActivityModel

    def daily_step(self) -> type["DailyStep"] | None:
        """Return what it does on each day of a daily run."""
        from propense.activity.daily_step import ActivityDailyStep

        return ActivityDailyStep


TASK = ActivityTask()
