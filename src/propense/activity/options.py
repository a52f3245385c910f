"""The options of the activity task. See `propense.task.options`."""

from typing import TYPE_CHECKING, Annotated

from propense.task.options import Option, Options, column
from propense.task.shared_options import (
    DAILY_PANEL,
    LEARNER_PANEL,
    MODELS,
    SEED,
    AsOfOptions,
    ClusterOptions,
    ComparisonOptions,
    DailyOptions,
    ForceOptions,
    FormatOptions,
    LearnerOptions,
    SeedOptions,
    ThreadOptions,
    TimeColumnOptions,
    TrustOptions,
    UserTableOptions,
)

if TYPE_CHECKING:
    import os
    from collections.abc import Iterable

    from propense.activity.model import ActivityModel
    from propense.io.sources import Source
    from propense.task.arguments import Day, Names

DEFAULT_REASONS = 3
_TARGET_PANEL = "The question"


def _split_days(values: list[str]) -> list[str]:
    return [day for value in values for day in value.split(",")]


class EventColumnOptions(TimeColumnOptions, FormatOptions):
    """The columns of an event log, and how they are written. Usual names and forms are found without them."""

    user: Annotated[str | None, column("The column that says who.")] = None
    action: Annotated[str | None, column("The column that says what they did.")] = None
    count: Annotated[str | None, column("The column that says how many events the row stands for.")] = None
    amount: Annotated[str | None, column("The column with the event's value in money.")] = None
    quantity: Annotated[str | None, column("The column that, with --price, gives the amount.")] = None
    price: Annotated[str | None, column("The column with the price of one unit, where there is no amount.")] = None
    status: Annotated[str | None, column("The column with a payment's status. Rows that failed are left out.")] = None
    currency: Annotated[str | None, Option("The column with the amount's currency.", has_flag=False)] = None
    currency_code: Annotated[str | None, Option("What that column must say in every row.", has_flag=False)] = None
    all_visits: Annotated[
        bool | None,
        Option(
            "Count refunds, failed payments and messages sent as visits too.", panel=_TARGET_PANEL, is_remembered=True
        ),
    ] = None


class EventLogOptions(AsOfOptions, EventColumnOptions, ThreadOptions):
    """How an event log is read."""


class TargetOptions(EventLogOptions, UserTableOptions, TrustOptions):
    """What is predicted, and from which data."""

    horizon: Annotated[
        int, Option("The days after the scoring day in which a visit counts.", "DAYS", _TARGET_PANEL)
    ] = 7
    target: Annotated[
        str,
        Option("return; or events or amount, for their total over the horizon.", "return|events|amount", _TARGET_PANEL),
    ] = "return"
    target_action: Annotated[
        "Names", Option("Only these actions count as being back.", "NAME", _TARGET_PANEL, is_repeated=True)
    ] = None
    passive_action: Annotated[
        "Names", Option("Things done to the user, which are never a visit.", "NAME", _TARGET_PANEL, is_repeated=True)
    ] = None
    active_within: Annotated[
        int | None, Option("Predict only for users with a visit in so many days.", "DAYS", _TARGET_PANEL)
    ] = None


class ActivityFitOptions(TargetOptions, LearnerOptions):
    """What one training and a daily run have in common."""

    lapse: Annotated[
        int | None,
        Option(
            "The days without a visit that make a lapse. By default 90, or less in a short log.", "DAYS", _TARGET_PANEL
        ),
    ] = None
    segments: Annotated[
        int | None, Option("How many behaviour segments. By default, the number is chosen.", "N", LEARNER_PANEL)
    ] = None


class ActivityTrainOptions(ActivityFitOptions, ClusterOptions):
    """The options of `propense.train_activity`."""

    previous: Annotated[
        "ActivityModel | str | os.PathLike[str] | None",
        Option(
            "The model that this one replaces. Its segments keep their names while those are true.",
            "MODEL",
            LEARNER_PANEL,
        ),
    ] = None


class ActivityDailyOptions(DailyOptions, ActivityFitOptions):
    """The options of a daily run on an event log."""

    holdout: Annotated[
        float | None, Option("Mark this share of the users as a control group.", "SHARE", DAILY_PANEL)
    ] = None


class ActivityCheckOptions(TargetOptions, SeedOptions):
    """The options of `propense.check_activity`."""


class ActivityCompareOptions(ComparisonOptions, TargetOptions):
    """The options of `propense.compare_activity`."""

    models: Annotated["Names", MODELS] = "auto,gbdt,lr,tree,forest,mlp"


class SnapshotOptions(TargetOptions, ClusterOptions):
    """The options of `propense.snapshots`."""

    days: Annotated[
        "Day | Iterable[Day] | None",
        Option(
            "The scoring days. By default, the last complete day and every horizon before it.",
            "DAY",
            flags=("--day", "--days"),
            is_repeated=True,
            parse=_split_days,
        ),
    ] = None
    features: Annotated[str, Option("default for all of a model's, or core for the core ten.", "default|core")] = (
        "default"
    )


class GuardedLogOptions(EventLogOptions, ForceOptions):
    """How a trained model reads a log. It remembers the columns of training, so only changes are needed."""


class ActivityExplainOptions(GuardedLogOptions, UserTableOptions):
    """The options of `ActivityModel.explain`."""


class ActivityEvaluateOptions(GuardedLogOptions, UserTableOptions, ClusterOptions):
    """The options of `ActivityModel.evaluate`."""


class EvaluateCommandOptions(ActivityEvaluateOptions):
    """The options of ``propense evaluate``, which with a list calls `ActivityModel.evaluate_list`."""

    contacts: Annotated[
        "Source", Option("A list from 'score --holdout': did contacting it help?", "FILE", flags=("--list",))
    ] = None


class ActivityScoreOptions(GuardedLogOptions, UserTableOptions, ClusterOptions):
    """The options of `ActivityModel.score`."""

    top: Annotated[
        int | None, Option("Keep only so many users to contact, the most at risk. A holdout comes on top.", "K")
    ] = None
    holdout: Annotated[
        float | None, Option("Mark this share of the users as a control group, to be left alone.", "SHARE")
    ] = None
    seed: Annotated[int, Option("With the users' IDs, fixes who is in the control group.", "N")] = 0
    reasons: Annotated[int, Option("How many reasons a user.", "N")] = DEFAULT_REASONS
    horizons: Annotated[
        "int | str | Iterable[int] | None",
        Option("Also give the chance of a return within each of so many days, such as 1,30.", "DAYS"),
    ] = None


class EventSimulationOptions(Options, kw_only=False):
    """The options of `propense.simulate_events`."""

    users: Annotated[int, Option("How many users.", "N")] = 5000
    days: Annotated[int, Option("How many days.", "N")] = 120
    seed: Annotated[int, SEED] = 0
