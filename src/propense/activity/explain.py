"""One user: what they did, and how their score comes about."""

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.feature_groups import titles
from propense.activity.score import ScoredPartition, as_given, for_scoring
from propense.activity.state import ActivityState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.io.sources import Source
from propense.io.values.days import MINUTES_A_DAY, to_date
from propense.io.values.ids import id_text
from propense.task.explanation import Explanation


def explain(model: ActivityState, log: EventLog, users: Source, user: str, executor: Executor) -> Explanation:
    """As of the log's last complete day."""
    histories, question = _find(log, user), model.target_spec
    outlook = ScoredPartition(model, for_scoring(model, log, users, executor).of(histories))
    if not len(outlook.rows.days):
        within = f" in the last {question.active_within} days" if question.active_within else ""
        raise InputError(f"{user!r} has no visit{within} up to {to_date(log.last_day)}, and so no score.")
    row = as_given(outlook.table(0), model, log).row(0, named=True)
    if question.is_numeric:
        result = f"an expected {question.describe_total()} of {row['expected']:,.2f}"
    else:
        result = f"a chance of {row['probability']:.1%} of being {question.describe()}"
    return Explanation.of(
        f"User {user!r} has, as of {row['as_of']}, {result}.\nStatus: {row['status']}. Segment: {row['segment']}.",
        row,
        titles(outlook.topics, question.target_actions, question.passive_actions),
        outlook.say,
        outlook.parts,
        model.forecaster.ensemble.staged(model.forecaster.inputs(outlook.x)),
        _timeline(histories, log),
    )


def _find(log: EventLog, user: str) -> Histories:
    wanted = id_text(pl.Series([user]))[0]
    for histories in log.partitions:
        if wanted is not None and (at := histories.users.index_of(wanted)) is not None:
            return histories.between(at, at + 1)
    raise InputError(f"The log has no user {user!r} up to {to_date(log.last_day)}.")


def _timeline(histories: Histories, log: EventLog) -> pl.DataFrame:
    """One row a day with events."""
    minutes, actions, counts, amounts = histories.events
    events = pl.DataFrame({
        "day": minutes // MINUTES_A_DAY,
        "action": pl.Series(log.actions).gather(actions),
        "events": counts.astype(np.float64) if len(counts) else np.ones(len(minutes)),
        **({"amount": amounts.astype(np.float64)} if len(amounts) else {}),
    })  # fmt: skip
    by_action = events.filter(pl.col("day") <= log.last_day).group_by("day", "action").sum()
    actions_of_day = (pl.col("action") + " " + pl.col("events").round().cast(pl.Int64).cast(pl.String)).str.join(", ")
    days = by_action.sort("day", -pl.col("events"), "action").group_by("day", maintain_order=True)
    table = days.agg(pl.exclude("action").sum().round(2), *[actions_of_day.alias("actions")] * bool(log.columns.action))
    return table.with_columns(pl.col("day").cast(pl.Date))
