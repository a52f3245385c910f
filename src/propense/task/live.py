"""Models that are ready for requests: rows come and go as dicts, and side tables are read once."""

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from propense.activity import state as activity
from propense.activity.events.reading import read_log
from propense.activity.features.attributes import read_users
from propense.activity.inputs import require_users
from propense.activity.score import score
from propense.clicks import state as clicks
from propense.clicks.live import LiveClicks
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.fields import ITEMS, USERS
from propense.io.readers.records import Record, Records
from propense.io.sources import Source
from propense.io.table import Table, find_column
from propense.io.values.days import FARTHEST_DAY, to_date
from propense.match import state as match
from propense.match.interactions import read_interactions
from propense.match.score import ListConfig, Recommender
from propense.task.arguments import Day, last_millisecond, optional_day

Rows = list[dict[str, Any]]
_ONE_THREAD = Executor(1)


class Live(ABC):
    """Made by ``model.live()``. Any number of threads may use it at once."""

    columns: list[str]
    """Those that a row has."""

    @abstractmethod
    def score(self, rows: Sequence[Record], *, as_of: Day | None = None, top: int | None = None) -> Rows:
        """What the model's ``score`` gives for impressions, or for users' whole histories."""

    def rank(
        self, user: Record, candidates: Sequence[Record], *, rows: Sequence[Record] = (), top: int | None = None
    ) -> Rows:
        """One user's candidates, the best first. For a match model, `rows` are the user's history."""
        raise InputError("Ranking needs a click or a match model. This one scores users' histories.")

    @abstractmethod
    def warm_up(self) -> None:
        """Compile what requests will need."""


class ClickLive(Live):
    """See `Live`."""

    def __init__(self, model: clicks.ClickState, users: Source, items: Source) -> None:
        self._scorer = LiveClicks(model, {USERS: users, ITEMS: items})
        self._schema = model.schema
        self.columns = self._scorer.columns

    def score(self, rows: Sequence[Record], *, as_of: Day | None = None, top: int | None = None) -> Rows:
        """Each row with its ``probability``."""
        if as_of is not None or top is not None:
            raise InputError("as_of and top do not apply to scoring impressions.")
        chances = self._scorer.probabilities(rows).tolist() if rows else []
        return [{**row, "probability": p} for row, p in zip(rows, chances, strict=True)]

    def rank(
        self, user: Record, candidates: Sequence[Record], *, rows: Sequence[Record] = (), top: int | None = None
    ) -> Rows:
        """Each candidate with ``probability`` and ``rank``. All stand at the first position, or at the `user`'s."""
        if rows:
            raise InputError("A click model takes no history in 'rows'. Give the user's columns in 'user'.")
        if not candidates:
            return []
        chances = self._scorer.for_one_user(user, candidates)
        order = np.argsort(-chances, kind="stable")[: top if top is None else ListConfig(top).top]
        pairs = zip(order.tolist(), chances[order].tolist(), strict=True)
        return [{**candidates[at], "probability": p, "rank": rank} for rank, (at, p) in enumerate(pairs, 1)]

    def warm_up(self) -> None:
        """On rows that are empty, and on a number of them that takes every path."""
        row = dict.fromkeys(self.columns)
        self.score([row])
        positions = self._schema.position_columns
        empty = {*self._scorer.not_ids, *positions}
        self.score([{name: None if name in empty else "\u00e9" for name in row}] * 2)
        if set(positions) <= set(self._schema.default_positions or ()):
            self.rank(dict.fromkeys(self.columns[:1]), [dict.fromkeys(self.columns[1:])] * 100)


class ActivityLive(Live):
    """See `Live`."""

    def __init__(self, model: activity.ActivityState, users: Source) -> None:
        self._model, attributes = model, model.feature_spec.attributes
        require_users(model, users)
        self._users = read_users(users, model.columns, FARTHEST_DAY, attributes) if attributes else None
        self.columns = list(model.columns.columns.values())

    def score(self, rows: Sequence[Record], *, as_of: Day | None = None, top: int | None = None) -> Rows:
        """A row a user. `as_of` is required, since a user's own events do not tell how long ago they ended."""
        model, layout = self._model, self._model.columns
        if as_of is None:
            raise InputError(
                "An activity model needs as_of, the scoring day: a user's events do not tell how long ago they ended. "
                "Give the last day whose events are complete, such as yesterday."
            )
        if not rows:
            return []
        table, asked = Table(Records.name, [Records(rows)]), layout.for_another_table()
        day, passive = optional_day(as_of), model.target_spec.passive_actions
        log = read_log(table, asked, day, _ONE_THREAD, passive, layout, whole_near=model.training.last_day)
        log = replace(log, first_day=min(log.first_day, model.training.first_day))
        return score(model, log, self._users, 3, _ONE_THREAD, top and ListConfig(top).top).whole().to_dicts()

    def warm_up(self) -> None:
        """On a short history."""
        layout, day = self._model.columns, to_date(self._model.training.last_day)
        others = dict.fromkeys(self.columns)
        times = (f"{day - dt.timedelta(days)}T12:00:00" for days in (9, 2, 0))
        self.score([others | {layout.user or "": "a user", layout.time or "": time} for time in times], as_of=day)


class MatchLive(Live):
    """See `Live`."""

    def __init__(self, model: match.MatchState, users: Source, items: Source) -> None:
        self._lister, self._trained = Recommender(model, users, items), model.columns
        self._user, self._item, *_ = self.columns = list(replace(model.columns, count="", label="").needed.values())

    def score(self, rows: Sequence[Record], *, as_of: Day | None = None, top: int | None = None) -> Rows:
        """Each user's `top` items. A row with only a user asks for one without a past."""
        return self._lists(self._lister, rows, as_of, top) if rows else []

    def rank(
        self, user: Record, candidates: Sequence[Record], *, rows: Sequence[Record] = (), top: int | None = None
    ) -> Rows:
        """The `top` of the candidates that the user has not touched, or with no candidates, of the catalogue."""
        lister, part = self._lister, Records(candidates)
        if candidates:
            column = find_column(self._item, part.columns, "The list of candidates")
            lister = lister.allowing([row.get(column) for row in part.rows])
        own = {self._user: user.get(find_column(self._user, list(user), "The user"))}
        return self._lists(lister, [*({**row, **own} for row in rows), own], None, top or len(candidates) or None)

    def warm_up(self) -> None:
        """On a user with one item, and one with none."""
        row = dict(zip(self.columns, ("a user", self._lister.item_ids[0], "2026-01-01T12:00:00"), strict=False))
        self.score([row, {self._user: "another"}])

    def _lists(self, lister: Recommender, rows: Sequence[Record], as_of: Day | None, top: int | None) -> Rows:
        trained, given = self._trained, Records(rows)
        has_items = given.has(self._item) or len(given.columns) > 1 + given.has(trained.time or "")
        part = given if has_items else Records(rows, self.columns[1:])
        label, count = (name if name and part.has(name) else "" for name in (trained.label, trained.count))
        asked = replace(trained.for_another_table(), label=label, count=count)
        log = read_interactions(Table(part.name, [part]), asked, last_millisecond(as_of), trained)
        if not has_items:  # The catalogue's IDs then come back as whole numbers, if they all are.
            log = replace(log, dtypes=(log.dtypes[0], pl.Int64()))
        lists = lister.lists(log, ListConfig(50 if top is None else top), _ONE_THREAD)
        return [row for frame in lists for row in frame.to_dicts()]
