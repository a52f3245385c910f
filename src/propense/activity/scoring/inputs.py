"""Makes a log ready for the snapshots of a trained model."""

from dataclasses import replace

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog
from propense.activity.features.actions import rows_by_action
from propense.activity.features.attributes import UserTable, read_user_table, report_unknown
from propense.activity.features.selection import seen_by
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import action_mask
from propense.activity.scoring.guards import WHOLE_LOG_USERS
from propense.activity.state import ActivityState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note
from propense.health.survey import CLOCK_DAYS
from propense.io.sources import Source
from propense.io.table import quote_names
from propense.io.values.days import MINUTES_PER_DAY, to_date

_MIDNIGHTS_BEYOND_CHANCE = 20
"""So many events that all fall on midnight are dates, however they are written."""
_DAYS_TO_SHOW_CLOCK = 7
"""A whole log with events on so many recent days would have shown its times of day."""
_BARE_DATE = r"^(\d{8}|[^:T]*\d[^:T\d.][^:T]*|\d+\.\d+\.\d+)$"
"""A date without a time of day, as opposed to one with a clock or to a count since 1970."""


def snapshots_for_model(log: EventLog, model: ActivityState, users: Source, executor: Executor) -> Snapshots:
    """Return the log's snapshots with the model's features, unless those would mean something else than in training.

    `users` is the source of the user attributes, or a `UserTable` that has been read already.
    """
    feature_spec = model.feature_spec
    if feature_spec.has_clock and not log.has_clock and _has_bare_dates(log, executor):
        raise InputError(
            f"The model was trained on times of day, and {log.columns.time!r} holds only dates. "
            "Export the times too, or train on a log like this one."
        )
    if log.n_users >= WHOLE_LOG_USERS and not log.is_request:
        _check_contents(log, model)
        # In an export that starts later, the regulars show up at its start and not at training's.
        feature_spec = replace(feature_spec, first_day=max(feature_spec.first_day, log.first_day))
    require_users(model, users)
    table = None
    if isinstance(users, UserTable):
        table = users
    elif feature_spec.attributes:
        table = read_user_table(users, log.columns, log.last_day, feature_spec.attributes)
        report_unknown(table, feature_spec.attributes, seen_by(log, log.last_day, executor))
    elif users is not None:
        note("The model was trained without user attributes, so --users is not read.")
    if model.known_actions is not None and log.columns.action:
        _report_unseen_actions(log, model.known_actions, executor)
    return Snapshots(log, model.target_spec, feature_spec, table)


def require_users(model: ActivityState, users: Source) -> None:
    """Refuse to go on without a table of users if the model reads their attributes."""
    if users is None and model.feature_spec.attributes:
        names = quote_names([attribute.column for attribute in model.feature_spec.attributes])
        raise InputError(f"The model was trained with user attributes ({names}). Give their table with --users.")


def first_scoring_day(log: EventLog, model: ActivityState) -> int:
    """Return the first day with enough history. A log that starts as early as training's has all there is."""
    if log.first_day <= model.training.first_day:
        return log.first_day
    return log.first_day + model.days_needed - 1


def check_history(log: EventLog, model: ActivityState, day: int) -> None:
    """Refuse a short export: in it, old customers look new and absent ones do not appear."""
    if day < first_scoring_day(log, model):
        raise InputError(
            f"The log has {counted(max(day + 1 - log.first_day, 0), 'day')} of history up to {to_date(day)}, and the "
            f"model needs {model.days_needed:,}, having been trained on "
            f"{model.training.last_day + 1 - model.training.first_day:,}. "
            f"Export events from {to_date(day + 1 - model.days_needed)} or earlier, or train on a log as short as this."
        )


def _check_contents(log: EventLog, model: ActivityState) -> None:
    """Refuse a log that lacks the target actions or the amounts of training."""
    targets = model.target_spec.target_actions
    if targets and not action_mask(log, targets).any():
        raise InputError(
            f"The model predicts {quote_names(targets)}, which this log never has. "
            f"Its actions are: {quote_names(log.actions)}."
        )
    if model.feature_spec.has_amounts and not log.has_amounts:
        raise InputError("The model was trained with amounts, and all of this log's are empty or 0.")


def _has_bare_dates(log: EventLog, executor: Executor) -> bool:
    """Tell whether a log that shows no times of day lacks them, or is only too small to show them."""
    n_recent_days = np.count_nonzero(log.volume.days > log.last_event_day - CLOCK_DAYS)
    if not log.is_request and log.n_users >= WHOLE_LOG_USERS and n_recent_days >= _DAYS_TO_SHOW_CLOCK:
        return True  # Dates may all be stamped with one hour, such as noon or another zone's midnight.
    if any(executor.map(lambda histories: (histories.events.minutes % MINUTES_PER_DAY).any(), log.partitions)):
        return False
    if log.n_events >= _MIDNIGHTS_BEYOND_CHANCE:
        return True
    column = log.columns.required_columns["time"]
    return all(
        batch.frame[column].cast(pl.String).str.contains(_BARE_DATE).all() for batch in log.table.batches([column])
    )


def _report_unseen_actions(log: EventLog, known: tuple[str, ...], executor: Executor) -> None:
    unseen = ~action_mask(log, (*known, *log.passive_actions))
    if not unseen.any():
        return
    rows = rows_by_action(log, log.last_day, executor)
    if rows[unseen].any():
        names = [log.actions[code] or "(empty)" for code in np.flatnonzero(unseen & (rows > 0))]
        note(
            f"{counted(rows[unseen].sum(), 'row')} ({rows[unseen].sum() / rows.sum():.1%}) with an action unseen "
            f"in training: {quote_names(names, 5)}. They count as visits."
        )
