"""The options of the click task. See `propense.task.options`."""

from typing import TYPE_CHECKING, Annotated

from propense.task.options import Option, Options, column
from propense.task.shared_options import (
    DAILY_PANEL,
    LEARNER_PANEL,
    MODELS,
    SEED,
    ClusterOptions,
    ComparisonOptions,
    DailyOptions,
    FormatOptions,
    LearnerOptions,
    PositionOptions,
    SeedOptions,
    SideTableOptions,
    ThreadOptions,
    TimeColumnOptions,
    TrustOptions,
)

if TYPE_CHECKING:
    import os

    from propense.clicks.model import ClickModel
    from propense.io.sources import Source
    from propense.task.arguments import Names


class ImpressionOptions(SideTableOptions, FormatOptions, ThreadOptions):
    """How a table of impressions is read, once the roles of its columns are known."""


class ClickEvaluateOptions(ImpressionOptions):
    """The options of `ClickModel.evaluate`: also how much a table's rows count, and how late its labels come."""

    weight: Annotated[str | None, column("The column that says how much each row counts.")] = None
    impressions: Annotated[
        str | None, column("In a table of totals, the number of impressions. The label is then the number of clicks.")
    ] = None
    negatives_kept: Annotated[
        float | None, Option("The share of the misses that the table has kept, if it was sampled.", "SHARE")
    ] = None
    label_delay: Annotated[
        float | None,
        Option(
            "Leave out so many of the last hours, whose clicks may be still to come. By default, they are looked for.",
            "HOURS",
        ),
    ] = None


class LabelledTableOptions(TimeColumnOptions, TrustOptions, ClickEvaluateOptions):
    """The roles of a labelled table's columns. The label, time, group and position are found by their usual names."""

    label: Annotated[str | None, column("The column that says whether the row was clicked.")] = None
    group: Annotated[
        str | None, column("The column of the page, request or session. Its rows stay together; it is never a feature.")
    ] = None
    position: Annotated[
        "Names", column("Columns that say where the item was shown. LR and MLR take them only as a bias.", "COLS")
    ] = None
    user_features: Annotated["Names", column("The columns that MLR's gates read: the structure prior.", "COLS")] = None
    user: Annotated[str | None, column("The column that leads into --users.")] = None
    item: Annotated[str | None, column("The column that leads into --items.")] = None
    ignore: Annotated["Names", column("Columns to leave out.", "COLS")] = None
    ids: Annotated["Names", column("Columns to read as IDs, whatever they look like.", "COLS")] = None
    numbers: Annotated["Names", column("Columns to read as quantities.", "COLS")] = None
    lists: Annotated["Names", column("Columns to read as lists, such as a|b|c or a:3,b:1.", "COLS")] = None


class ClickFitOptions(LabelledTableOptions, LearnerOptions):
    """What one training and a daily run have in common."""

    keep_negatives: Annotated[
        float, Option("Learn from this share of the misses, and correct for it.", "SHARE", LEARNER_PANEL)
    ] = 1.0


class ClickTrainOptions(ClickFitOptions, ClusterOptions):
    """The options of `propense.train_clicks`."""

    valid: Annotated[
        "Source",
        Option("A table of validation rows, which make the choices and the calibration.", "TABLE", is_input=True),
    ] = None
    resume: Annotated[
        "ClickModel | str | os.PathLike[str] | None",
        Option("Go on from this model, with its columns and settings.", "MODEL"),
    ] = None
    checkpoints: Annotated[
        "str | os.PathLike[str] | None",
        Option(
            "With --cluster: a folder that its workers reach, from which a lost job goes on. "
            "The command's default is beside the model.",
            "DIR",
            model_suffix=".checkpoints",
        ),
    ] = None


class ClickDailyOptions(DailyOptions, ClickFitOptions):
    """The options of a daily run on impressions."""

    window: Annotated[
        int | None, Option("How far back a click model is refitted. By default, 28.", "DAYS", DAILY_PANEL)
    ] = None


class ClickCheckOptions(LabelledTableOptions, SeedOptions):
    """The options of `propense.check_clicks`."""


class ClickCompareOptions(ComparisonOptions, LabelledTableOptions):
    """The options of `propense.compare_clicks`."""

    models: Annotated["Names", MODELS] = "auto,gbdt,lr,fm,gbdt-lr,mlr"


class ClickExplainOptions(PositionOptions, ImpressionOptions):
    """The options of `ClickModel.explain`."""


class ClickScoreOptions(ClickExplainOptions, ClusterOptions):
    """The options of `ClickModel.score`."""

    reasons: Annotated[int, Option("How many reasons a row.", "N")] = 0


class ClickSimulationOptions(Options, kw_only=False):
    """The options of `propense.simulate_clicks`."""

    rows: Annotated[int, Option("How many impressions.", "N")] = 100_000
    seed: Annotated[int, SEED] = 0
