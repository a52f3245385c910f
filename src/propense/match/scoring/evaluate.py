"""Evaluation of a saved model on the interactions that came after its training."""

from dataclasses import replace

import numpy as np
import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform, stable_hash
from propense.core.progress import inform, step
from propense.io.values.days import MILLISECONDS_PER_DAY, to_date
from propense.match.data.histories import UserHistories
from propense.match.data.holdout import EACH_USER, GroundTruth, is_held_out, last_time
from propense.match.data.interactions import Interactions
from propense.match.metrics import MatchEvaluation, evaluate_lists
from propense.match.scoring.score import Recommender

_MAX_USERS = 20_000
"""A larger log is evaluated on a sample of its users, which bounds the time."""


def evaluate(recommender: Recommender, log: Interactions, k: int | None, executor: Executor) -> MatchEvaluation:
    """Measure lists of `k` items on the rows after the end of training. The earlier rows are the users' histories."""
    model = recommender.model
    trained_until = model.training.last_time
    seed = model.training.seed
    if trained_until is None:
        inform("Without times, rows that the model was trained on cannot be told apart. Give it only new users.")
        is_late = is_held_out(log, EACH_USER, seed)
    else:
        is_late = log.times > trained_until
        log = replace(log, rejections=log.rejections.filter(pl.col("time") <= trained_until))
    early = log.take(np.flatnonzero(~is_late))
    is_late &= log.times <= (last_time(log) or 0)
    users = recommender.users(early, log.users)

    # An item that the model cannot list still counts as missed, so it gets a number beyond the catalogue.
    numbers = recommender.item_numbers(log.items)
    numbers = np.where(numbers < 0, recommender.catalog.n_items + np.arange(len(numbers)), numbers)
    histories = UserHistories.of(early.user, numbers[early.item], early.times, len(log.users), model.time_quantiles)
    user_hashes = hash_uniform(stable_hash(log.users), seed)
    truth = GroundTruth.of(histories, log.user[is_late], numbers[log.item[is_late]], user_hashes, _MAX_USERS)
    if not len(truth.users):
        since = ""
        if trained_until is not None:
            since = f" after the training, which ended on {to_date(trained_until // MILLISECONDS_PER_DAY)}"
        raise InputError(
            f"Grading needs users with a past who touch a new item{since}, and the log has none. "
            "Give the whole log; to hold days back, train with an earlier --as-of."
        )
    step("Grading")
    return evaluate_lists(
        recommender.catalog, users, truth, source=model.source, ranker=model.ranker, k=k, seed=seed, executor=executor
    )
