"""Explains one user: what they did, and how their score comes about."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.features.groups import group_titles
from propense.activity.options import DEFAULT_REASONS
from propense.activity.scoring.partition import ScoredPartition
from propense.activity.scoring.score import format_scores, snapshots_for_scoring
from propense.activity.state import ActivityState
from propense.activity.summary import describe_unit
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.io.sources import Source
from propense.io.values.days import MINUTES_PER_DAY, to_date
from propense.io.values.ids import id_text
from propense.task.explanation import Explanation


def explain(model: ActivityState, log: EventLog, users: Source, user: str, executor: Executor) -> Explanation:
    """Explain the score of `user` on the log's last complete day. `users` is the table of attributes, if any."""
    target_spec = model.target_spec
    histories = _find_user(log, user)
    scored = ScoredPartition(model, snapshots_for_scoring(model, log, users, executor).for_partition(histories))
    if not len(scored.rows.days):
        within = f" in the last {target_spec.active_within} days" if target_spec.active_within else ""
        raise InputError(f"{user!r} has no visit{within} up to {to_date(log.last_day)}, and so no score.")
    row = format_scores(scored.table(DEFAULT_REASONS), model, log).row(0, named=True)
    titles = group_titles(scored.grouping.names, target_spec)
    # Past the headline's horizon the probability comes from the curve, which has no trees.
    staged = scored.forecast.staged() if target_spec == model.tested_target else np.empty((1, 0))
    return Explanation.from_attributions(
        _headline(model, user, row),
        row,
        titles,
        scored.describe,
        scored.attributions,
        staged,
        _timeline(histories, log),
    )


def _headline(model: ActivityState, user: str, row: Mapping[str, Any]) -> str:
    """Put the user's row of scores into words."""
    target_spec = model.target_spec
    result = f"a chance of {row['probability']:.1%} of being {target_spec.describe()}"
    if target_spec.is_numeric:
        total = f"an expected {target_spec.describe_total()} of {row['expected']:,.2f}"
        if row["expected_high"] is not None:
            total += f" (80% interval: {row['expected_low']:,.2f} to {row['expected_high']:,.2f})"
        result = f"{total}, and {result}"
    window = counted(model.lapse.window, "day")
    unit = describe_unit(model)
    lines = [
        f"User {user!r} has, as of {row['as_of']}, {result}.",
        f"Status: {row['status']}. Segment: {row['segment']}.",
        f"The chance of a lapse, which is no return in the next {window}, is {row['lapse_probability']:.1%}. "
        f"That puts {row['at_risk']:,.2f} {unit} at risk:",
        *(f"  {reason}" for name, reason in row.items() if name.startswith("reason_") and reason),
    ]
    if row["expected_value"] is not None:
        next_visit = "A return in that time is less likely than not."
        if row["next_visit"]:
            next_visit = f"A return by {row['next_visit']} is as likely as not."
        lines.append(f"Expect {row['expected_value']:,.2f} {unit} in those {window}. {next_visit}")
    return "\n".join(lines)


def _find_user(log: EventLog, user: str) -> Histories:
    user_id = id_text(pl.Series([user]))[0]
    if user_id is not None:
        for histories in log.partitions:
            index = histories.users.index_of(user_id)
            if index is not None:
                return histories.between(index, index + 1)
    raise InputError(f"The log has no user {user!r} up to {to_date(log.last_day)}.")


def _timeline(histories: Histories, log: EventLog) -> pl.DataFrame:
    """Return one row for each of the user's days with events: their number, any amount, and the actions."""
    minutes, actions, counts, amounts = histories.events
    events = pl.DataFrame(
        {
            "day": minutes // MINUTES_PER_DAY,
            "action": pl.Series(log.actions).gather(actions),
            "events": counts.astype(np.float64) if len(counts) else np.ones(len(minutes)),
        }
    )
    if len(amounts):
        events = events.with_columns(amount=amounts.astype(np.float64))
    by_action = events.filter(pl.col("day") <= log.last_day).group_by("day", "action").sum()
    aggregates = [pl.exclude("action").sum().round(2)]
    if log.columns.action:
        action_and_count = pl.col("action") + " " + pl.col("events").round().cast(pl.Int64).cast(pl.String)
        aggregates.append(action_and_count.str.join(", ").alias("actions"))
    by_day = by_action.sort("day", -pl.col("events"), "action").group_by("day", maintain_order=True).agg(aggregates)
    return by_day.with_columns(pl.col("day").cast(pl.Date))
