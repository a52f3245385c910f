"""Reorders each user's candidates by the score of another task's model."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.fields import ITEMS, SIDES, USERS
from propense.io.side_table import SideTable
from propense.io.sources import Source
from propense.io.values.ids import id_text
from propense.match.data.attributes import LATEST, Attributes
from propense.match.data.interactions import InteractionColumns
from propense.task.loading import load_for_tasks
from propense.task.model import Model
from propense.task.registry import all_tasks
from propense.task.reranker import CandidatePairs, Reranker
from propense.task.shared_options import RerankOptions

ContextReader = Callable[[pl.Series, list[str]], list[pl.Series]]
"""Takes users' IDs and names of columns, and returns those columns that it has, with a value for each ID."""


@dataclass(frozen=True)
class SecondStage:
    """The model of ``--rank-with``, with what the caller has given for it."""

    reranker: Reranker
    side_tables: Mapping[int, Source]
    position: str | None
    """Where every item is taken to stand."""
    context: Mapping[str, Any]
    _read_tables: dict[int, SideTable | None] = field(default_factory=dict)

    @classmethod
    def of(
        cls, options: RerankOptions, users: Source, items: Source, position: str | int | None = None
    ) -> "SecondStage | None":
        """Load the model of ``--rank-with``, which is a model or its file, or return None if none is given."""
        model = options.rank_with
        if model is None and position is None and not options.context:
            return None
        if isinstance(model, str | os.PathLike):
            model = load_for_tasks(model, [task.name for task in all_tasks() if task.can_rerank])
        reranker = model.as_reranker() if isinstance(model, Model) else None
        if reranker is None:
            raise InputError("--rank-with takes a click model, and --at-position and --context go with it.")
        context = options.context or {}
        if not isinstance(context, Mapping):
            raise InputError(f"context takes a dict of columns and their values, not {context!r}.")
        reranker.check_context(context)
        return cls(reranker, {USERS: users, ITEMS: items}, None if position is None else str(position), context)

    def for_requests(self, columns: InteractionColumns) -> "SecondStage":
        """Return a warm copy that reads no file again."""
        for side in SIDES:
            self._side_table(side, columns)
        return replace(self, reranker=self.reranker.for_requests(self.side_tables))

    def reranked(
        self,
        lists: pl.DataFrame,
        *,
        columns: InteractionColumns,
        now: int | None,
        read_context: ContextReader,
        executor: Executor,
    ) -> pl.DataFrame:
        """Return the lists with the reranker's ``score``, and each in the order of that.

        Args:
            lists: The user, the item and ``rank``, with each user's rows together.
            columns: Those of the log, whose names the side tables have for their keys.
            now: The moment of ranking, in milliseconds in the reranker's time zone.
            read_context: Gives the columns that neither the context nor a side table has.
            executor: Where the scoring runs.
        """
        if lists.is_empty():
            return lists
        ids = {USERS: lists.to_series(0), ITEMS: lists.to_series(1)}

        def read_attributes(side: int) -> list[pl.Series]:
            table = self._side_table(side, columns)
            if not table:
                return []
            times = np.full(lists.height, now or LATEST)
            entries = pl.Series(table.entries_as_of(id_text(ids[side]), np.arange(lists.height), times))
            entries = entries.set(entries < 0, None)
            return [values.gather(entries) for values in table.attributes]

        pairs = CandidatePairs(
            ids=ids,
            time=now,
            side_tables=self.side_tables,
            read_attributes=read_attributes,
            context=self.context,
            read_context=lambda names: read_context(ids[USERS], names),
        )
        scored = lists.with_columns(score=self.reranker.score(pairs, self.position, executor))
        return scored.sort(pl.first().rle_id(), -pl.col("score"), "rank").with_columns(lists["rank"])

    def _side_table(self, side: int, columns: InteractionColumns) -> SideTable | None:
        if side not in self._read_tables:
            self._read_tables[side] = Attributes().read(self.side_tables[side], SIDES[side], columns, None)
        return self._read_tables[side]
