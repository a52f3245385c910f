"""The click task, as the commands know it."""

from typing import TYPE_CHECKING

from propense.clicks.options import (
    ClickCheckOptions,
    ClickCompareOptions,
    ClickDailyOptions,
    ClickEvaluateOptions,
    ClickExplainOptions,
    ClickScoreOptions,
    ClickSimulationOptions,
    ClickTrainOptions,
)
from propense.task.protocol import Argument, Command, Simulator, Task, imported

if TYPE_CHECKING:
    from propense.daily_run.step import DailyStep
    from propense.task.model import Model

_TABLE = Argument("TABLE", "A table of impressions, or a libsvm or libffm file.")


class ClickTask(Task):
    """Predicts from a labelled table whether each impression is clicked."""

    name = "clicks"
    train = Command(
        help="Learn the chance of a click, from a label and raw columns.",
        data=_TABLE,
        options=ClickTrainOptions,
        run=imported("propense.clicks.api:train_clicks"),
    )
    score_options = ClickScoreOptions
    evaluate_options = ClickEvaluateOptions
    explain_options = ClickExplainOptions
    daily_options = ClickDailyOptions
    check = Command(
        help="Check a table of impressions.",
        data=_TABLE,
        options=ClickCheckOptions,
        run=imported("propense.clicks.api:check_clicks"),
    )
    compare = Command(
        help="Compare on a table of impressions.",
        data=_TABLE,
        options=ClickCompareOptions,
        run=imported("propense.clicks.api:compare_clicks"),
    )
    simulator = Simulator(
        name="clicks",
        help="An ad log: groups of users with different tastes, and position bias.",
        options=ClickSimulationOptions,
        run=imported("propense.clicks.simulation:simulate_in_batches"),
        recognises=imported("propense.clicks.simulation:is_simulated"),
    )
    can_rerank = True

    def model_class(self) -> type["Model"]:
        """Return the class of its trained models."""
        from propense.clicks.model import ClickModel

        return ClickModel

    def daily_step(self) -> type["DailyStep"] | None:
        """Return what it does on each day of a daily run."""
        from propense.clicks.daily_step import ClickDailyStep

        return ClickDailyStep


TASK = ClickTask()
