"""Training match models."""

from collections.abc import Mapping
from typing import Any

from propense.core.errors import InputError
from propense.io.sources import Source, open_table
from propense.match.catalog import SOURCES
from propense.match.distributed import sample_of_users
from propense.match.holdout import SPLITS
from propense.match.interactions import InteractionColumns, read_interactions
from propense.match.metrics import FUSED
from propense.match.model import MatchModel
from propense.match.train import train
from propense.task.arguments import Day, Names, last_millisecond, to_learner
from propense.task.executing import to_executor
from propense.training.config import MODELS


def train_match(
    log: Source,
    *,
    users: Source = None,
    items: Source = None,
    model: str = "auto",
    ranker: str = "auto",
    members: Names = None,
    split: str | None = None,
    as_of: Day | None = None,
    set: Mapping[str, Any] | None = None,  # noqa: A002
    seed: int = 0,
    threads: int | None = None,
    cluster: Any = None,
    **columns: str | None,
) -> MatchModel:
    """Learn which items to offer each user, from who touched what.

    Args:
        log: A path, glob or folder, or a Polars, pandas or Arrow table.
        users: A table of user attributes, given like `log`.
        items: A table of item attributes. Its items join the catalogue.
        model: ``auto`` fuses all sources; ``mlr``, ``als``, ``neighbours`` or ``popular`` is one alone.
        ranker: The learner that orders the sources' candidates: any `model` of `propense.train_activity`.
        members: The learners that a ranker of ``average`` or ``stack`` combines.
        split: ``time`` holds out what follows one moment, and ``each-user`` every user's last interactions. By default,
            the first if enough users span that moment.
        as_of: The last day to use.
        set: ``n_regions`` of MLR, ``n_factors`` of ALS, and the ranker's parameters.
        seed: Fixes every random choice.
        threads: By default, all cores. The result does not depend on it.
        cluster: A Dask scheduler's address or client, whose workers draw the users to learn from.
        **columns: ``user``, ``item``, ``time``, ``clock``, ``count``, ``label``, ``rating``, ``action``, ``quantity``
            and ``users_time``, and how they are written (``timezone``, ``date_order``, ``decimal``, ``encoding``).
            Usual names and forms are found without them.

    Raises:
        InputError: The data or the settings cannot give a true model.
    """
    for option, value, known in (
        ("model", model, ("auto", *SOURCES)),
        ("ranker", ranker, MODELS),
        ("split", split or "time", SPLITS),
    ):
        if value not in known:
            raise InputError(f"--{option} takes {', '.join(known)}; not {value!r}.")
    learner, executor = to_learner(ranker, "platt", set, seed, members), to_executor(threads, cluster)
    asked = InteractionColumns().changed(columns)
    table, until = open_table(log, asked.encoding, executor), last_millisecond(as_of)
    interactions = (
        sample_of_users(table, asked, until, executor)
        if executor.is_cluster
        else read_interactions(table, asked, until)
    )
    interactions.account.log()
    return MatchModel(train(interactions, users, items, FUSED if model == "auto" else model, split, learner, executor))
