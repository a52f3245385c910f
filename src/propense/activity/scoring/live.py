"""An activity model that answers requests."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import replace

from propense.activity.events.reading import read_log
from propense.activity.features.attributes import read_user_table
from propense.activity.scoring.inputs import require_users
from propense.activity.scoring.score import ListSpec, score
from propense.activity.state import ActivityState
from propense.core.errors import InputError
from propense.io.readers.records import Record, Records
from propense.io.sources import Source
from propense.io.table import Table
from propense.io.values.days import MAX_DAY, to_date
from propense.task.arguments import Day, optional_day
from propense.task.live import ONE_THREAD, Live, Rows, checked_top


class ActivityLive(Live):
    """Takes every event of one user or several, and gives a row for each user."""

    score_column = "probability"

    def __init__(self, state: ActivityState, users: Source) -> None:
        require_users(state, users)
        attributes = state.feature_spec.attributes
        self._state = state
        self._users = read_user_table(users, state.columns, MAX_DAY, attributes) if attributes else None
        self.columns = list(state.columns.required_columns.values())

    def _score(self, rows: Sequence[Record], as_of: Day | None, top: int | None) -> Rows:
        if as_of is None:
            raise InputError(
                "An activity model needs as_of, the scoring day: a user's events do not tell how long ago they ended. "
                "Give the last day whose events are complete, such as yesterday."
            )
        if not rows:
            return []
        state = self._state
        log = read_log(
            Table(Records.name, [Records(rows)]),
            state.columns.for_another_table(),
            optional_day(as_of),
            ONE_THREAD,
            state.target_spec.passive_actions,
            state.columns,
            request_near=state.training.last_day,
        )
        # A request's first event is not where the whole log starts.
        log = replace(log, first_day=min(log.first_day, state.training.first_day))
        scores = score(state, log, self._users, ListSpec(top=top and checked_top(top)), ONE_THREAD)
        return scores.collect().to_dicts()

    def _rank(self, user: Record, candidates: Sequence[Record], history: Sequence[Record], top: int | None) -> Rows:
        raise InputError("Ranking needs a click or a match model. This one scores users' histories.")

    def warm_up(self) -> None:
        """Score a short history."""
        columns = self._state.columns
        day = to_date(self._state.training.last_day)
        event = dict.fromkeys(self.columns) | {columns.user or "": "a user"}
        times = [f"{day - dt.timedelta(days_ago)}T12:00:00" for days_ago in (9, 2, 0)]
        self.score([event | {columns.time or "": time} for time in times], as_of=day)
