"""A click model that answers requests."""

from collections.abc import Sequence

import numpy as np

from propense.clicks.scoring.fast_path import LiveClickScorer
from propense.clicks.state import ClickState
from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.encoding.fields import ID_KINDS, ITEMS, MAIN, USERS
from propense.encoding.raw import RawColumns, RawFeatures
from propense.io.readers.records import Record
from propense.io.sources import Source
from propense.task.arguments import Day
from propense.task.live import Live, Rows, checked_top
from propense.task.monitor import Monitor

_WARM_UP_CANDIDATES = 100
"""Enough to take the paths that are for many rows."""


class ClickLive(Live):
    """Gives each impression or candidate back with its ``probability``."""

    is_quick = True
    score_column = "probability"

    def __init__(self, state: ClickState, users: Source, items: Source) -> None:
        self._scorer = LiveClickScorer(state, {USERS: users, ITEMS: items})
        self._state = state
        self.columns = self._scorer.columns

    def _score(self, rows: Sequence[Record], as_of: Day | None, top: int | None) -> Rows:
        if as_of is not None or top is not None:
            raise InputError("as_of and top do not apply to scoring impressions.")
        probabilities = self._scorer.probabilities(rows).tolist() if rows else []
        return [{**row, "probability": probability} for row, probability in zip(rows, probabilities, strict=True)]

    def _rank(self, user: Record, candidates: Sequence[Record], history: Sequence[Record], top: int | None) -> Rows:
        if history:
            raise InputError("A click model takes no history in 'rows'. Give the user's columns in 'user'.")
        if not candidates:
            return []
        probabilities = self._scorer.for_one_user(user, candidates)
        order = np.argsort(-probabilities, kind="stable")
        if top is not None:
            order = order[: checked_top(top)]
        ranked = zip(order.tolist(), probabilities[order].tolist(), strict=True)
        return [
            {**candidates[index], "probability": probability, "rank": rank}
            for rank, (index, probability) in enumerate(ranked, 1)
        ]

    def _new_monitor(self) -> Monitor:
        state = self._state
        fields = [field for field in state.schema.fields if field.table == MAIN and field.kind in ID_KINDS]
        reported = [index for index, field in enumerate(fields) if field.kind not in ("hour", "weekday")]

        def count_unseen(ids: Ints) -> Ints:
            main = RawColumns(ids=ids, numbers=np.empty((len(ids), 0), np.float32), lists=())
            return state.count_unseen(RawFeatures(main, sides=(), links=np.empty((len(ids), 0), np.int64)))[reported]

        count_unseen(np.zeros((1, len(fields)), np.int64))  # No request should wait for it to be compiled.
        monitor = Monitor([fields[index].column for index in reported], count_unseen)
        self._scorer.monitor = monitor
        return monitor

    def warm_up(self) -> None:
        """Score an empty row, rows with IDs that are not ASCII, and many candidates, which all take different paths."""
        self.score([dict.fromkeys(self.columns)])
        positions = self._state.schema.position_columns
        left_empty = {*self._scorer.non_id_columns, *positions}
        row = {name: None if name in left_empty else "\u00e9" for name in self.columns}
        self.score([row, row])
        if set(positions) <= set(self._state.schema.default_positions):
            self.rank(dict.fromkeys(self.columns[:1]), [dict.fromkeys(self.columns[1:])] * _WARM_UP_CANDIDATES)
