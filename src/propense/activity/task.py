"""The activity task, as the commands know it."""

from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from propense.activity.options import (
    ActivityCheckOptions,
    ActivityCompareOptions,
    ActivityDailyOptions,
    ActivityExplainOptions,
    ActivityScoreOptions,
    ActivityTrainOptions,
    EvaluateCommandOptions,
    EventSimulationOptions,
    SnapshotOptions,
)
from propense.core.errors import InputError
from propense.task.protocol import LOG_HELP, Argument, Command, Demo, Result, Simulator, Task, imported

if TYPE_CHECKING:
    import polars as pl

    from propense.activity.model import ActivityModel
    from propense.daily_run.step import DailyStep
    from propense.task.model import Model

_EVENTS = Argument("EVENTS", LOG_HELP)
_DEMO_USERS = 5


def _describe_most_at_risk(scores: "pl.DataFrame") -> str:
    lines = ["The users most at risk, with their chance of a lapse:"]
    for row in scores.head(_DEMO_USERS).iter_rows(named=True):
        reasons = "; ".join(filter(None, (row["reason_1"], row["reason_2"])))
        lines.append(f"  {row['user_id']}  {row['lapse_probability']:6.1%}  {reasons}")
    return "\n".join(lines)


class ActivityTask(Task):
    """Predicts from an event log whether each user will be back."""

    name = "activity"
    train = Command(
        help="Learn each user's chance of coming back, from a log of who did what and when.",
        data=_EVENTS,
        options=ActivityTrainOptions,
        run=imported("propense.activity.api:train_activity"),
    )
    score_options = ActivityScoreOptions
    evaluate_options = EvaluateCommandOptions
    explain_options = ActivityExplainOptions
    daily_options = ActivityDailyOptions
    check = Command(
        help="Check an event log.",
        data=_EVENTS,
        options=ActivityCheckOptions,
        run=imported("propense.activity.api:check_activity"),
    )
    compare = Command(
        help="Compare on an event log.",
        data=_EVENTS,
        options=ActivityCompareOptions,
        run=imported("propense.activity.api:compare_activity"),
    )
    simulator = Simulator(
        name="events",
        help="A shop's event log: users with different habits and tastes, some fading.",
        options=EventSimulationOptions,
        run=lambda **options: [imported("propense.activity.simulation:simulate_events")(**options)],
        recognises=imported("propense.activity.simulation:is_simulated"),
    )
    demo = Demo(data_file="events.csv", model_file="return.propense", describe_scores=_describe_most_at_risk)
    commands = MappingProxyType(
        {
            "snapshots": Command(
                help="Export leak-free features and labels, for a model of your own.",
                data=_EVENTS,
                options=SnapshotOptions,
                run=imported("propense.activity.api:snapshots_in_batches"),
            )
        }
    )

    def model_class(self) -> type["Model"]:
        """Return the class of its trained models."""
        from propense.activity.model import ActivityModel

        return ActivityModel

    def daily_step(self) -> type["DailyStep"] | None:
        """Return what it does on each day of a daily run."""
        from propense.activity.daily_step import ActivityDailyStep

        return ActivityDailyStep

    def evaluate(self, model: "ActivityModel", data: str, options: dict[str, Any]) -> Result:
        """Evaluate the model or, with ``--list``, the effect of contacting the users on a list."""
        if "contacts" not in options:
            return model.evaluate(data, **options)
        if "cluster" in options:
            raise InputError("evaluate takes --cluster only to grade an activity model.")
        list_options = {name: value for name, value in options.items() if name not in ("contacts", "users")}
        return model.evaluate_list(data, options["contacts"], **list_options)


TASK = ActivityTask()
