"""Training match models."""

from collections.abc import Collection

from propense.core.errors import InputError
from propense.io.sources import Source, open_table
from propense.match.data.holdout import EACH_USER, SPLITS, ListTarget
from propense.match.data.interactions import InteractionColumns, read_interactions
from propense.match.distributed import read_user_sample
from propense.match.fusion import FUSED
from propense.match.model import MatchModel
from propense.match.options import InteractionColumnOptions, MatchTrainOptions
from propense.match.sources.registry import SOURCES
from propense.match.train import train
from propense.task.arguments import last_millisecond, plain, to_learner_config
from propense.task.executing import to_executor
from propense.task.options import with_options
from propense.training.config import MODELS


@with_options(MatchTrainOptions)
def train_match(log: Source, options: MatchTrainOptions) -> MatchModel:
    """Learn which items to recommend to each user, from who touched what.

    The items of the table `items` join the catalogue. `set` and `members` reach the sources and the ranker. On a
    cluster, the workers sample the users to learn from.

    Args:
        log: A path, glob or folder, or a Polars, pandas or Arrow table. Usual column names are found.
        options: The fields of `MatchTrainOptions`, as keywords.

    Raises:
        InputError: The data or the settings cannot give a true model.

    Example:
        >>> import propense
        >>> log = propense.simulate_interactions(users=300, items=100)
        >>> propense.train_match(log, model="neighbours").test.recall.value > 0
        True
    """
    _check_choice("--model", options.model, ("auto", *SOURCES))
    _check_choice("--ranker", options.ranker, MODELS)
    if options.split:
        _check_choice("--split", options.split, SPLITS)
    if options.next is not None and options.next < 1:
        raise InputError(f"--next must be 1 or more, not {options.next}.")
    target = ListTarget(n_next=plain(options.next), keep_seen=bool(options.keep_seen))
    ranker = to_learner_config(options.ranker, "platt", options.set, options.seed, options.members)
    executor = to_executor(options.threads, options.cluster)
    columns = InteractionColumns().with_overrides(options.values_of(InteractionColumnOptions))
    table = open_table(log, columns.encoding, executor)
    until = last_millisecond(options.as_of)
    if executor.is_cluster:
        interactions = read_user_sample(table, columns, until, executor)
    else:
        interactions = read_interactions(table, columns, until)
    interactions.account.log()
    source = FUSED if options.model == "auto" else options.model
    split = options.split or (EACH_USER if interactions.columns.order else None)  # Users share no clock.
    return MatchModel(train(interactions, options.users, options.items, source, split, target, ranker, executor))


def _check_choice(flag: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{flag} takes {', '.join(choices)}; not {value!r}.")
