"""A match model that answers requests."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from propense.io.readers.records import Record, Records
from propense.io.sources import Source
from propense.io.table import Table, find_column
from propense.match.data.interactions import read_interactions
from propense.match.options import DEFAULT_TOP
from propense.match.scoring.score import ListConfig, Recommender
from propense.match.state import MatchState
from propense.task.arguments import Day, last_millisecond
from propense.task.live import ONE_THREAD, Live, Rows


class MatchLive(Live):
    """Takes users' histories, and gives their best items. A row with only a user stands for one with no history."""

    score_column = "score"

    def __init__(self, state: MatchState, users: Source, items: Source) -> None:
        self._recommender = Recommender(state, users, items)
        self._trained_columns = state.columns
        self.columns = list(replace(state.columns, count="", label="").required_columns.values())
        self._user_column, self._item_column = self.columns[:2]

    def _score(self, rows: Sequence[Record], as_of: Day | None, top: int | None) -> Rows:
        return self._recommend(self._recommender, rows, as_of, top) if rows else []

    def _rank(self, user: Record, candidates: Sequence[Record], history: Sequence[Record], top: int | None) -> Rows:
        recommender = self._recommender
        if candidates:
            records = Records(candidates)
            item_column = find_column(self._item_column, records.columns, "The list of candidates")
            recommender = recommender.restricted_to([row.get(item_column) for row in records.rows])
        user_row = {self._user_column: user.get(find_column(self._user_column, list(user), "The user"))}
        rows = [*({**row, **user_row} for row in history), user_row]
        return self._recommend(recommender, rows, None, top or len(candidates) or None)

    def warm_up(self) -> None:
        """Recommend to a user with one item, and to one with none."""
        values = "a user", self._recommender.item_ids[0], "2026-01-01T12:00:00"
        self.score([dict(zip(self.columns, values, strict=False)), {self._user_column: "another"}])

    def _recommend(self, recommender: Recommender, rows: Sequence[Record], as_of: Day | None, top: int | None) -> Rows:
        trained = self._trained_columns
        records = Records(rows)
        n_columns_without_items = 2 if records.has_column(trained.time or "") else 1
        has_items = records.has_column(self._item_column) or len(records.columns) > n_columns_without_items
        if not has_items:
            records = Records(rows, self.columns[1:])
        label, count = (name if name and records.has_column(name) else "" for name in (trained.label, trained.count))
        columns = replace(trained.for_another_table(), label=label, count=count)
        log = read_interactions(Table(records.name, [records]), columns, last_millisecond(as_of), trained)
        if not has_items:  # The catalogue's IDs then come back as whole numbers, if they all are.
            log = replace(log, dtypes=(log.dtypes[0], pl.Int64()))
        lists = recommender.recommend(log, ListConfig(DEFAULT_TOP if top is None else top), ONE_THREAD)
        return [row for frame in lists for row in frame.to_dicts()]
