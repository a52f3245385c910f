"""Evaluation of a saved model on the interactions that came after its training."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform, stable_hash
from propense.core.progress import inform, step
from propense.core.sparse import CsrMatrix
from propense.io.sources import Source
from propense.io.values.days import MILLISECONDS_PER_DAY, to_date
from propense.match.data.histories import UserHistories
from propense.match.data.holdout import EACH_USER, GroundTruth, is_held_out, last_time, next_rows
from propense.match.data.interactions import Interactions
from propense.match.metrics import MatchEvaluation, evaluate_lists
from propense.match.scoring.context import read_context
from propense.match.scoring.reranking import SecondStage
from propense.match.scoring.score import Recommender

_MAX_USERS = 20_000
"""A larger log is evaluated on a sample of its users, which bounds the time."""


@dataclass(frozen=True)
class Reranking:
    """A second stage whose lists are evaluated too."""

    stage: SecondStage
    log: Source
    """Where the context is read."""
    now: int | None
    """The end of training, in milliseconds in the reranker's time zone."""


def evaluate(
    recommender: Recommender, log: Interactions, k: int | None, executor: Executor, reranking: Reranking | None = None
) -> MatchEvaluation:
    """Measure lists of `k` items on the rows after the end of training. The earlier rows are the users' histories."""
    model = recommender.model
    trained_until = model.training.last_time
    seed = model.training.seed
    target = model.training.target
    if trained_until is None:
        inform("Without times, rows that the model was trained on cannot be told apart. Give it only new users.")
        is_late = is_held_out(log, EACH_USER, seed, target.n_next)
    else:
        is_late = log.times > trained_until
        log = replace(log, rejections=log.rejections.filter(pl.col("time") <= trained_until))
    early = log.take(np.flatnonzero(~is_late))
    if log.columns.time:
        is_late &= log.times <= (last_time(log) or 0)
    users = recommender.users(early, log.users)

    # An item that the model cannot list still counts as missed, so it gets a number beyond the catalogue.
    numbers = recommender.item_numbers(log.items)
    numbers = np.where(numbers < 0, recommender.catalog.n_items + np.arange(len(numbers)), numbers)
    histories = UserHistories.of(early.user, numbers[early.item], early.times, len(log.users), model.time_quantiles)
    user_hashes = hash_uniform(stable_hash(log.users), seed)
    later = next_rows(log.take(np.flatnonzero(is_late)), target.n_next)
    truth = GroundTruth.of(
        histories, later.user, numbers[later.item], user_hashes, _MAX_USERS, keep_seen=target.keep_seen
    )
    if not len(truth.users):
        since = ""
        if trained_until is not None:
            since = f" after the training, which ended on {to_date(trained_until // MILLISECONDS_PER_DAY)}"
        raise InputError(
            f"Grading needs users with a past who touch a new item{since}, and the log has none. "
            "Give the whole log; to hold days back, train with an earlier --as-of."
        )
    step("Grading")
    rerank = None
    if reranking:
        rerank = partial(_reranked, reranking, recommender, early, log.users.gather(truth.users), executor)
    return evaluate_lists(
        recommender.catalog,
        users,
        truth,
        source=model.source,
        ranker=model.ranker,
        k=k,
        keep_seen=target.keep_seen,
        seed=seed,
        executor=executor,
        rerank=rerank,
    )


def _reranked(
    reranking: Reranking,
    recommender: Recommender,
    early: Interactions,
    user_ids: pl.Series,
    executor: Executor,
    lists: CsrMatrix,
    k: int,
) -> CsrMatrix:
    """Return the lists of `user_ids` with their first `k` items reordered. No held-out row gives the context."""
    until: int | pl.DataFrame | None = recommender.model.training.last_time
    if until is None:
        until = pl.DataFrame({"user": early.users.gather(early.user), "until": early.times}).group_by("user").max()
    positions = np.arange(len(lists.columns)) - lists.starts[lists.entry_rows]
    entries = np.flatnonzero(positions < k)
    columns = early.columns
    pairs = pl.DataFrame(
        [
            user_ids.gather(lists.entry_rows[entries]).alias(columns.user or ""),
            recommender.item_ids.gather(lists.columns[entries]).alias(columns.item or ""),
            pl.Series("rank", positions[entries]),
        ]
    )
    reordered = reranking.stage.reranked(
        pairs,
        columns=columns,
        now=reranking.now,
        read_context=partial(read_context, reranking.log, columns, until),
        executor=executor,
    )
    items = lists.columns.copy()
    items[entries] = recommender.item_numbers(reordered.to_series(1))
    return lists._replace(columns=items)
