"""Reorders each user's candidates by the score of another task's model."""

import os
from collections.abc import Mapping

import numpy as np
import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.fields import ITEMS, SIDES, USERS
from propense.io.sources import Source
from propense.io.values.ids import id_text
from propense.match.data.attributes import LATEST, Attributes
from propense.match.data.interactions import InteractionColumns
from propense.match.options import MatchScoreOptions
from propense.task.loading import load_for_tasks
from propense.task.model import Model
from propense.task.registry import all_tasks
from propense.task.reranker import CandidatePairs, Reranker


def find_reranker(options: MatchScoreOptions) -> Reranker | None:
    """Return the reranker of ``--rank-with``, which is a model or its file, or None if none is given."""
    model = options.rank_with
    if model is None and options.at_position is None:
        return None
    if isinstance(model, str | os.PathLike):
        model = load_for_tasks(model, [task.name for task in all_tasks() if task.can_rerank])
    reranker = model.as_reranker() if isinstance(model, Model) else None
    if reranker is None:
        raise InputError("--rank-with takes a click model, and --at-position goes with it.")
    return reranker


def reranked(
    lists: pl.DataFrame,
    reranker: Reranker,
    *,
    columns: InteractionColumns,
    now: int | None,
    side_tables: Mapping[int, Source],
    position: str | None,
    executor: Executor,
) -> pl.DataFrame:
    """Return the lists with the reranker's ``score``, and each in the order of that.

    Args:
        lists: The user, the item, ``rank`` and ``score``, with each user's rows together.
        reranker: What scores the pairs.
        columns: Those of the log, whose names the side tables have for their keys.
        now: The moment of ranking, in milliseconds in the reranker's time zone.
        side_tables: The tables of attributes, by side.
        position: Where every item is taken to stand.
        executor: Where the scoring runs.
    """
    if lists.is_empty():
        return lists
    ids = {USERS: lists.to_series(0), ITEMS: lists.to_series(1)}

    def read_attributes(side: int) -> list[pl.Series]:
        table = Attributes().read(side_tables[side], SIDES[side], columns, None)
        if not table:
            return []
        times = np.full(lists.height, now or LATEST)
        entries = pl.Series(table.entries_as_of(id_text(ids[side]), np.arange(lists.height), times))
        entries = entries.set(entries < 0, None)
        return [values.gather(entries) for values in table.attributes]

    pairs = CandidatePairs(ids=ids, time=now, side_tables=side_tables, read_attributes=read_attributes)
    scored = lists.with_columns(score=reranker.score(pairs, position, executor))
    return scored.sort(pl.first().rle_id(), -pl.col("score"), "rank").with_columns(lists["rank"])
