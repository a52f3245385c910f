"""The match task, as the commands know it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from propense.daily_run.step import DailyStep
    from propense.task.model import Model


class MatchTask:
    """See `propense.task.protocol.Task`."""

    name = "match"

    def model_class(self) -> type["Model"]:
        """Return the class of its trained models."""
        from propense.match.model import MatchModel

        return MatchModel

    def daily_step(self) -> type["DailyStep"] | None:
        """Return what it does on each day of a daily run."""
        return None


TASK = MatchTask()
