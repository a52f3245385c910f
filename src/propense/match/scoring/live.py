"""A match model that answers requests."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from propense.io.readers.records import Record, Records, to_series
from propense.io.sources import Source
from propense.io.table import Table, find_column, normalise_name
from propense.io.values.ids import id_text
from propense.match.data.interactions import read_interactions
from propense.match.options import DEFAULT_TOP
from propense.match.scoring.reranking import SecondStage
from propense.match.scoring.score import ListConfig, Recommender
from propense.match.state import MatchState
from propense.task.arguments import Day, last_millisecond
from propense.task.live import MAX_TOP, ONE_THREAD, Live, Rows, checked_top


class MatchLive(Live):
    """Takes users' histories, and gives their best items. A row with only a user stands for one with no history."""

    score_column = "score"

    def __init__(
        self, state: MatchState, users: Source, items: Source, second_stage: SecondStage | None = None
    ) -> None:
        self._second_stage = second_stage.for_requests(state.columns) if second_stage else None
        self._recommender = Recommender(state, users, items)
        self._trained_columns = state.columns
        self.columns = list(replace(state.columns, count="", label="").required_columns.values())
        self._user_column, self._item_column = self.columns[:2]

    def _score(self, rows: Sequence[Record], as_of: Day | None, top: int | None) -> Rows:
        if not rows:
            return []
        config = ListConfig(DEFAULT_TOP if top is None else top)
        return self._reranked(self._recommend(self._recommender, rows, as_of, config), {}).to_dicts()

    def _rank(self, user: Record, candidates: Sequence[Record], history: Sequence[Record], top: int | None) -> Rows:
        user_row = {self._user_column: user.get(find_column(self._user_column, list(user), "The user"))}
        rows = [*({**row, **user_row} for row in history), user_row]
        if not candidates:
            lists = self._recommend(self._recommender, rows, None, ListConfig(top or DEFAULT_TOP))
            return self._reranked(lists, user).to_dicts()
        records = Records(candidates)
        item_column = find_column(self._item_column, records.columns, "The list of candidates")
        ranked = self._rank_items(user, rows, [row.get(item_column) for row in records.rows])
        return ranked[: checked_top(top)] if top else ranked

    def _rank_items(self, user: Record, rows: Sequence[Record], items: list[Any]) -> Rows:
        """Return a row for each distinct item, with its ID as it was given. The last of `rows` names the user.

        Items that the model cannot score, or that the user has turned down, come last with no score.
        """
        ids = id_text(to_series(items))
        given = dict(zip(ids, items, strict=True))
        listable = ids.drop_nulls().unique()
        listable = listable.filter(self._recommender.can_list(listable))
        # Without any such item the history is still read, so that a bad one is refused all the same.
        recommender = self._recommender.restricted_to(listable) if len(listable) else self._recommender
        lists = self._recommend(recommender, rows, None, ListConfig(min(len(listable), MAX_TOP) or 1, keep_seen=True))
        if len(listable):
            lists = self._reranked(lists, user)
        user_column, item_column = lists.columns[:2]
        user_id = lists[user_column][0] if lists.height else rows[-1][self._user_column]
        scored = zip(lists[item_column].cast(pl.String), lists["score"], strict=True)
        scores = {item: score for item, score in scored if item in given}
        return [
            {user_column: user_id, item_column: given[item], "rank": rank, "score": scores.get(item)}
            for rank, item in enumerate(dict.fromkeys([*scores, *given]), 1)
        ]

    def warm_up(self) -> None:
        """Recommend to a user with one item, and to one with none."""
        values = "a user", self._recommender.item_ids[0], 1 if self._trained_columns.order else "2026-01-01T12:00:00"
        rows: Rows = [dict(zip(self.columns, values, strict=False)), {self._user_column: "another"}]
        self._recommend(self._recommender, rows, None, ListConfig(DEFAULT_TOP))

    def _reranked(self, lists: pl.DataFrame, user: Record) -> pl.DataFrame:
        """Return the lists in the order of the second stage, if there is one. The columns of `user` are its context.

        A history gives no context, since one user's rows do not show which columns describe the items.
        """
        stage = self._second_stage
        if stage is None:
            return lists
        context = {normalise_name(name): value for name, value in (*stage.context.items(), *user.items())}
        clock = datetime.now(ZoneInfo(stage.reranker.timezone)).replace(tzinfo=UTC)
        return replace(stage, context=context).reranked(
            lists,
            columns=self._trained_columns,
            now=int(1000 * clock.timestamp()),
            read_context=lambda users, names: [],
            executor=ONE_THREAD,
        )

    def _recommend(
        self, recommender: Recommender, rows: Sequence[Record], as_of: Day | None, config: ListConfig
    ) -> pl.DataFrame:
        trained = self._trained_columns
        records = Records(rows)
        n_columns_without_items = 2 if records.has_column(trained.time or trained.order or "") else 1
        has_items = records.has_column(self._item_column) or len(records.columns) > n_columns_without_items
        if not has_items:
            records = Records(rows, self.columns[1:])
        label, count = (name if name and records.has_column(name) else "" for name in (trained.label, trained.count))
        columns = replace(trained.for_another_table(), label=label, count=count)
        log = read_interactions(Table(records.name, [records]), columns, last_millisecond(as_of), trained)
        if not has_items:  # The catalogue's IDs then come back as whole numbers, if they all are.
            log = replace(log, dtypes=(log.dtypes[0], pl.Int64()))
        return pl.concat(recommender.recommend(log, config, ONE_THREAD))
