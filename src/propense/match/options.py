"""The options of the match task. See `propense.task.options`."""

from typing import TYPE_CHECKING, Annotated

from propense.task.options import Option, Options, column
from propense.task.shared_options import (
    LEARNER_PANEL,
    SEED,
    AsOfOptions,
    ClusterOptions,
    FormatOptions,
    ParameterOptions,
    PositionOptions,
    RerankOptions,
    SideTableOptions,
    ThreadOptions,
    TimeColumnOptions,
)

if TYPE_CHECKING:
    from propense.io.sources import Source

DEFAULT_TOP = 50
_LIST_PANEL = "Lists of items"


class InteractionColumnOptions(TimeColumnOptions, FormatOptions):
    """The columns of a user-item log, and how they are written. Usual names and forms are found without them."""

    user: Annotated[str | None, column("The column that says who.")] = None
    item: Annotated[str | None, column("The column that says what they touched.")] = None
    count: Annotated[
        str | None, column("A column of counts. More is stronger interest, and rows with 0 are left out.")
    ] = None
    label: Annotated[str | None, column("A column of labels. Only positive rows count.")] = None
    rating: Annotated[
        str | None, column("A column of ratings. Higher is stronger interest, and 1 of 5 turns the item down.")
    ] = None
    dislikes: Annotated[
        tuple[float, ...] | None, Option("The lowest and the highest rating that turn an item down.", has_flag=False)
    ] = None
    action: Annotated[
        str | None, column("A column of actions. A purchase outweighs a view, and cancel turns the item down.")
    ] = None
    quantity: Annotated[str | None, column("A column of quantities. A negative one turns the item down.")] = None


class InteractionLogOptions(AsOfOptions, SideTableOptions, InteractionColumnOptions, ThreadOptions):
    """How a user-item log is read."""


class MatchTrainOptions(InteractionLogOptions, ParameterOptions, ClusterOptions):
    """The options of `propense.train_match`."""

    model: Annotated[
        str,
        Option("auto fuses all candidate sources; a source's name, such as als, is that alone.", "NAME", LEARNER_PANEL),
    ] = "auto"
    ranker: Annotated[
        str, Option("The learner that orders the sources' candidates, such as lr or gbdt.", "NAME", LEARNER_PANEL)
    ] = "auto"
    split: Annotated[
        str | None,
        Option(
            "time holds out what follows one moment, and each-user every user's last interactions. "
            "By default, the first if enough users span that moment.",
            "time|each-user",
            LEARNER_PANEL,
        ),
    ] = None
    next: Annotated[
        int | None,
        Option("Learn to foresee each user's next N items, and not all of the coming time.", "N", _LIST_PANEL),
    ] = None
    keep_seen: Annotated[
        bool, Option("Learn, grade and give lists that hold items which the user has touched too.", panel=_LIST_PANEL)
    ] = False


class MatchScoreOptions(InteractionLogOptions, RerankOptions, PositionOptions, ClusterOptions):
    """The options of `MatchModel.score`."""

    top: Annotated[int, Option("The most items a user.", "K")] = DEFAULT_TOP
    allow: Annotated[
        "Source", Option("The only items to list: a table or, in Python, IDs.", "FILE", _LIST_PANEL, is_input=True)
    ] = None
    exclude: Annotated[
        "Source", Option("A table of user-item pairs that are never listed.", "FILE", _LIST_PANEL, is_input=True)
    ] = None
    keep_seen: Annotated[bool, Option("List items that the user has touched too.", panel=_LIST_PANEL)] = False
    source: Annotated[
        str | None, Option("List by one of the model's candidate sources alone, such as popular.", "NAME", _LIST_PANEL)
    ] = None


class MatchEvaluateOptions(InteractionLogOptions, RerankOptions, PositionOptions):
    """The options of `MatchModel.evaluate`."""

    top: Annotated[int | None, Option("The length of the lists that are graded.", "K")] = None


class SimilarOptions(ThreadOptions):
    """The options of `MatchModel.similar`."""

    top: Annotated[int, Option("The most similar items to list for each item.", "K")] = 10


class InteractionSimulationOptions(Options, kw_only=False):
    """The options of `propense.simulate_interactions`."""

    users: Annotated[int, Option("How many users.", "N")] = 3000
    items: Annotated[int, Option("How many items.", "N")] = 1000
    seed: Annotated[int, SEED] = 0
