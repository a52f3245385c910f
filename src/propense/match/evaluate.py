"""Grading a saved model on the interactions that came after its training."""

from dataclasses import replace

import numpy as np
import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform, stable_hash
from propense.core.progress import inform, step
from propense.io.values.days import MILLISECONDS_A_DAY, to_date
from propense.match.histories import UserHistories
from propense.match.holdout import EACH_USER, GroundTruth, is_late, last_time
from propense.match.interactions import Interactions
from propense.match.metrics import MatchEvaluation, grade
from propense.match.score import Recommender

_MOST_USERS = 20_000


def evaluate(lister: Recommender, log: Interactions, k: int | None, executor: Executor) -> MatchEvaluation:
    """The log's earlier rows are the users' pasts."""
    model, last = lister.model, lister.model.training.last_time
    if last is None:
        inform("Without times, rows that the model was trained on cannot be told apart. Give it only new users.")
    late = is_late(log, EACH_USER, model.training.seed) if last is None else log.times > last
    early = log.take(np.flatnonzero(~late))
    if last is not None:
        early = replace(early, rejections=early.rejections.filter(pl.col("time") <= last))
    late &= log.times <= (last_time(log) or 0)
    users = lister.users(early, log.users)
    # An item that the model cannot list still counts as missed.
    numbers = lister.numbers(log.items)
    numbers = np.where(numbers < 0, lister.catalog.n_items + np.arange(len(numbers)), numbers)
    user_lots = hash_uniform(stable_hash(log.users), model.training.seed)
    pasts = UserHistories.of(early.user, numbers[early.item], early.times, len(log.users), model.clock)
    ahead = GroundTruth.of(pasts, log.user[late], numbers[log.item[late]], user_lots, _MOST_USERS)
    if not len(ahead.users):
        since = "" if last is None else f" after the training, which ended on {to_date(last // MILLISECONDS_A_DAY)}"
        raise InputError(
            f"Grading needs users with a past who touch a new item{since}, and the log has none. "
            "Give the whole log; to hold days back, train with an earlier --as-of."
        )
    step("Grading")
    return grade(lister.catalog, users, ahead, model.source, model.ranker, k, model.training.seed, executor)
