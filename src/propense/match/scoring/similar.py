"""Each item's most similar items, which are the list of an imagined user who has touched only that item."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.io.values.ids import common_dtype
from propense.match.catalog import Sources
from propense.match.data.histories import UserHistories
from propense.match.pool import map_batches
from propense.match.sources.base import CandidateSource
from propense.match.sources.graph import GraphSource
from propense.match.sources.inputs import AttributeMatrix, UserBatch, Users
from propense.match.sources.neighbours import NeighbourSource
from propense.match.sources.popular import PopularSource
from propense.match.sources.repeat import RepeatSource
from propense.match.state import MatchState

_PREFERRED = (NeighbourSource.KIND, GraphSource.KIND)
"""These divide by the items' counts, so that best sellers do not head every list."""
_UNRELATED = (PopularSource.KIND, RepeatSource.KIND)
"""These relate no item to another."""


def similar_items(model: MatchState, top: int, executor: Executor) -> Iterator[pl.DataFrame]:
    """Return the item, ``similar_item``, ``rank`` and ``score`` in batches, for every item that had an interaction.

    A list is not filled up with popular items, so it may be shorter than `top`.
    """
    source = _relating_source(model.sources)
    item_column = model.columns.item or ""
    if item_column in ("similar_item", "rank", "score"):
        raise InputError(f"The item column is called {item_column!r}, like one of the result. Rename it, and retrain.")
    ids = model.item_ids.cast(common_dtype({pl.Int64()}, model.item_ids))
    by_id = ids.arg_sort().to_numpy()
    known = by_id[model.catalog.is_known[by_id]].astype(np.int32)

    def lists_of(rows: Ints) -> pl.DataFrame:
        items = known[rows]
        users = _users_of_one_item(model, items)
        best = source.top_k(users, min(top, len(ids)), users.histories.rows())
        candidates = CsrMatrix.from_fields(best).select_entries(best.ravel() >= 0)
        scores = source.score(users, candidates)
        item_rows = candidates.entry_rows
        order = np.lexsort((candidates.columns, -scores, item_rows))
        return pl.DataFrame(
            {
                item_column: ids.gather(items[item_rows]),
                "similar_item": ids.gather(candidates.columns[order]),
                "rank": np.arange(1, len(order) + 1) - candidates.starts[item_rows],
                "score": scores[order].astype(np.float64),
            }
        )

    return map_batches(lists_of, len(known), top, executor)


def _relating_source(sources: Sources) -> CandidateSource:
    for name in (*_PREFERRED, *sources.names):
        if name in sources.names and name not in _UNRELATED:
            return sources[name]
    raise InputError(
        f"The model has only {' and '.join(sources.names)}, so it relates no item to another. "
        "Train one with --model neighbours."
    )


def _users_of_one_item(model: MatchState, items: Ints) -> UserBatch:
    """Return a user without attributes for each of `items`, who touched it at the end of training."""
    n_users = len(items)
    times = np.full(n_users, model.time_quantiles[-1])
    users = Users(
        histories=UserHistories.of(np.arange(n_users, dtype=np.int32), items, times, n_users, model.time_quantiles),
        attributes=AttributeMatrix(rows=CsrMatrix.empty(n_users), n_features=model.user_attributes.n_features),
    )
    return UserBatch(users, model.catalog, at_last_interaction=False)
