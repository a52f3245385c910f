"""Chooses the features of a log that no model has seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from propense.activity.events.history import EventLog, Histories
from propense.activity.features.actions import commonest_actions, rows_by_action
from propense.activity.features.attributes import fit_attributes, read_user_table, report_unknown
from propense.activity.features.leakage import leaking_columns
from propense.activity.features.snapshots import FeatureSpec, Snapshots
from propense.activity.features.target import TargetSpec
from propense.core.executor import Executor
from propense.core.progress import note
from propense.health.features import TRUST_ADVICE
from propense.io.account import InputAccount
from propense.io.sources import Source
from propense.io.table import normalise_name
from propense.io.values.days import MINUTES_PER_DAY


def select_features(
    log: EventLog, target_spec: TargetSpec, users: Source, until: int, executor: Executor, trusted: Sequence[str] = ()
) -> Snapshots:
    """Choose the default features: the commonest actions, and the usable columns of a user table.

    Args:
        log: The events.
        target_spec: What is to be predicted.
        users: A table of user attributes, or None.
        until: The last day whose events and entries have a say.
        executor: Where to run.
        trusted: Columns of `users` that are not tested for leaks.
    """
    actions = commonest_actions(log, rows_by_action(log, until, executor))
    feature_spec = FeatureSpec(
        first_day=log.first_day,
        horizon=target_spec.horizon,
        actions=actions,
        has_amounts=log.has_amounts,
        has_clock=log.has_clock,
    )
    if users is None:
        return Snapshots(log, target_spec, feature_spec)
    table = read_user_table(users, log.columns, until)
    seen = seen_by(log, until, executor)
    attributes, unused = fit_attributes(table, seen)
    trusted_names = set(map(normalise_name, trusted))
    suspects = [attribute for attribute in attributes if normalise_name(attribute.column) not in trusted_names]
    leaks = leaking_columns(log, Snapshots(log, target_spec).is_passive, actions, table, suspects, executor)
    attributes = tuple(attribute for attribute in attributes if attribute.column not in leaks)
    report_unknown(table, attributes, seen)
    feature_spec = replace(feature_spec, attributes=attributes, left_out=unused | leaks, leaks=tuple(leaks))
    snapshots = Snapshots(log, target_spec, feature_spec, table)
    accounts_of(snapshots)[-1].log()
    return snapshots


def note_leaks(snapshots: Snapshots) -> None:
    """Say which user attributes were left out as leaks. ``check`` has findings for that."""
    spec = snapshots.feature_spec
    if spec is None or snapshots.user_table is None:
        return
    for column in spec.leaks:
        note(f"Left out {column!r} of {snapshots.user_table.name} as a leak: {spec.left_out[column]}. {TRUST_ADVICE}")


def accounts_of(snapshots: Snapshots) -> tuple[InputAccount, ...]:
    """Return the account of the log, and then that of any table of users."""
    if snapshots.user_table is None or snapshots.feature_spec is None:
        return (snapshots.log.account,)
    kinds = {attribute.column: "attribute" for attribute in snapshots.feature_spec.attributes}
    return snapshots.log.account, snapshots.user_table.side.account(kinds, snapshots.feature_spec.left_out)


def seen_by(log: EventLog, day: int, executor: Executor) -> pl.Series:
    """Return the users who have an event up to `day`."""

    def seen(histories: Histories) -> pl.Series:
        users = np.flatnonzero(np.diff(histories.starts))
        first_days = histories.events.minutes[histories.starts[users]] // MINUTES_PER_DAY
        return histories.users.gather(users[first_days <= day])

    return pl.concat(executor.map(seen, log.partitions))
