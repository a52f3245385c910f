"""Chooses the features of a log that no model has seen."""

import numpy as np
import polars as pl

from propense.events.history import EventLog, Histories
from propense.features.actions import commonest_actions, rows_by_action
from propense.features.attributes import Attribute, fit_attributes, read_users, report_unknown
from propense.features.question import Question
from propense.features.snapshots import Snapshots, Vocabulary
from propense.io.days import MINUTES_A_DAY
from propense.io.sources import Source
from propense.partitions import Executor


def with_own_vocabulary(log: EventLog, question: Question, users: Source, until: int, executor: Executor) -> Snapshots:
    """The default features, chosen from the events up to a day."""
    actions = commonest_actions(log, rows_by_action(log, until, executor))
    table = None
    attributes: tuple[Attribute, ...] = ()
    if users is not None:
        table, seen = read_users(users, log.layout, until), seen_by(log, until, executor)
        attributes = fit_attributes(table, seen)
        report_unknown(table, attributes, seen)
    vocabulary = Vocabulary(log.first_day, actions, log.has_amounts, log.has_clock, attributes)
    return Snapshots(log, question, vocabulary, table)


def seen_by(log: EventLog, day: int, executor: Executor) -> pl.Series:
    """Return the users who have an event up to `day`."""

    def seen(histories: Histories) -> pl.Series:
        users = np.flatnonzero(np.diff(histories.starts))
        return histories.users.gather(users[histories.events.minutes[histories.starts[users]] // MINUTES_A_DAY <= day])

    return pl.concat(executor.map(seen, log.partitions))
