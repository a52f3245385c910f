"""Training activity models, checking and comparing on their logs, and exporting their snapshots."""

import os
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from propense.activity.evaluation.cross_validation import make_experiment
from propense.activity.events.columns import EventColumns
from propense.activity.events.history import EventLog
from propense.activity.events.reading import read_log
from propense.activity.features.export import default_days, export_snapshots
from propense.activity.features.selection import note_leaks, select_features
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec, action_mask, check_days
from propense.activity.fitting import health
from propense.activity.fitting.horizons import learned_horizon
from propense.activity.fitting.learning import task_learners
from propense.activity.fitting.prepare import LabelledLog
from propense.activity.fitting.train import train
from propense.activity.model import ActivityModel
from propense.activity.options import (
    ActivityCheckOptions,
    ActivityCompareOptions,
    ActivityTrainOptions,
    EventColumnOptions,
    SnapshotOptions,
    TargetOptions,
)
from propense.activity.segments import SegmentConfig
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform
from propense.health.findings import Health
from propense.health.volume import note_outages
from propense.io.roles.meanings import is_reversal
from propense.io.sources import Source
from propense.io.values.days import to_day
from propense.task.arguments import Day, checked_max_rows, column_names, names, optional_day, plain, to_learner_configs
from propense.task.comparison import Comparison
from propense.task.configuring import comparison_configs, learner_config
from propense.task.cross_validation import compare
from propense.task.executing import to_executor
from propense.task.loading import load
from propense.task.options import with_options


@with_options(ActivityTrainOptions)
def train_activity(events: Source, options: ActivityTrainOptions) -> ActivityModel:
    """Learn each user's chance of being back within `horizon` days, of a lapse, and their value.

    Args:
        events: A path, glob or folder, or a Polars, pandas or Arrow table. Its columns are found by their usual names.
        options: The fields of `ActivityTrainOptions`, as keywords.

    Raises:
        InputError: The data or the settings cannot give a true model.

    Example:
        >>> import propense
        >>> events = propense.simulate_events(users=200, days=50)
        >>> propense.train_activity(events, horizon=3, model="lr").horizon
        3
    """
    learner = learner_config(options, task_learners(options.target))
    executor = to_executor(options.threads, options.cluster)
    previous = load(options.previous) if isinstance(options.previous, str | os.PathLike) else options.previous
    if previous is not None and not isinstance(previous, ActivityModel):
        raise InputError("--previous takes an activity model.")
    segment_config = SegmentConfig(plain(options.segments), previous.fitted.segments if previous else None)
    lapse_window = plain(options.lapse)
    check_days("--lapse", lapse_window)
    max_rows = checked_max_rows(options.max_rows)
    log, target_spec = _read_log(events, options, executor)
    labelled = _labelled_log(log, _learned_target(log, target_spec), options, max_rows, executor)
    note_leaks(labelled.snapshots)
    if executor.is_cluster:
        inform(
            f"The workers draw up to {labelled.max_rows:,} snapshots (--max-rows), and this machine learns from those."
        )
    trusted = column_names(options.trust)
    return ActivityModel(*train(labelled, target_spec, lapse_window, learner, segment_config, trusted, executor))


@with_options(ActivityCheckOptions)
def check_activity(events: Source, options: ActivityCheckOptions) -> Health:
    """Run the health check of training, without training.

    Args:
        events: A path, glob or folder, or a Polars, pandas or Arrow table.
        options: The fields of `ActivityCheckOptions`, as keywords.

    Example:
        >>> import propense
        >>> propense.check_activity(propense.simulate_events(users=200, days=50)).can_train
        True
    """
    executor = to_executor(options.threads)
    log, target_spec = _read_log(events, options, executor)
    labelled = _labelled_log(log, _learned_target(log, target_spec), options, None, executor)
    training, _, test = labelled.split_and_sample(labelled.all_days.last_day, plain(options.seed), executor)[1]
    return health.check_health(labelled, training, test, column_names(options.trust), executor, health.THOROUGH_CELLS)


@with_options(ActivityCompareOptions)
def compare_activity(events: Source, options: ActivityCompareOptions) -> Comparison:
    """Evaluate learners and simple rules on the same splits of an event log.

    Args:
        events: A path, glob or folder, or a Polars, pandas or Arrow table.
        options: The fields of `ActivityCompareOptions`, as keywords.

    Example:
        >>> import propense
        >>> comparison = propense.compare_activity(propense.simulate_events(users=200, days=50), models="lr")
        >>> "lr" in comparison.table["learner"]
        True
    """
    learners = to_learner_configs(
        options.models, options.set, options.seed, options.members, task=task_learners(options.target)
    )
    executor = to_executor(options.threads)
    validation, decision = comparison_configs(options)
    max_rows = checked_max_rows(options.max_rows)
    log, target_spec = _read_log(events, options, executor)
    labelled = _labelled_log(log, target_spec, options, max_rows, executor)
    note_leaks(labelled.snapshots)
    note_outages(log.volume, log.first_day, log.last_day, labelled.all_days.first_day)
    if options.users is not None:
        training, _, test = labelled.split_and_sample(labelled.all_days.last_day, options.seed, executor)[1]
        health.check_health(labelled, training, test, column_names(options.trust), executor).enforce()
    experiment = make_experiment(labelled, validation, options.seed, executor)
    return compare(experiment, learners, validation, decision, executor)


@with_options(SnapshotOptions)
def snapshots(events: Source, options: SnapshotOptions) -> pl.DataFrame:
    """Return a row for each user and scoring day: the user, ``as_of``, the features and ``label``.

    Args:
        events: A path, glob or folder, or a Polars, pandas or Arrow table.
        options: The fields of `SnapshotOptions`, as keywords.

    Example:
        >>> import propense
        >>> table = propense.snapshots(propense.simulate_events(users=200, days=50), features="core")
        >>> table.columns[:2], table.columns[-1]
        (['user_id', 'as_of'], 'label')
    """
    return pl.concat(snapshots_in_batches(events, **vars(options)))


@with_options(SnapshotOptions)
def snapshots_in_batches(events: Source, options: SnapshotOptions) -> Iterable[pl.DataFrame]:
    """Return the table of `snapshots` in batches, for `propense.write`.

    Args:
        events: A path, glob or folder, or a Polars, pandas or Arrow table.
        options: The fields of `SnapshotOptions`, as keywords.

    Example:
        >>> import propense
        >>> batches = propense.snapshots_in_batches(propense.simulate_events(users=200, days=50), days="2026-08-20")
        >>> n_rows = propense.write(batches, "snapshots.parquet")
    """
    if options.features not in ("core", "default"):
        raise InputError(f"--features takes core or default, not {options.features!r}.")
    is_core = options.features == "core"
    if is_core and options.users is not None:
        raise InputError("The core features take no user attributes. Leave out --users or --features core.")
    given_days = np.unique(_day_numbers(options.days))
    executor = to_executor(options.threads, options.cluster)
    needs_amounts = not is_core or options.target == "amount"
    if not needs_amounts and options.all_visits:
        # Neither the features, the label nor the search for refunds needs the amounts then.
        options = replace(options, amount="", price=None, quantity=None)
    log, target_spec = _read_log(events, options, executor, needs_amounts=needs_amounts)
    target_spec.check(log)
    days = given_days if len(given_days) else default_days(log, target_spec.horizon)
    note_outages(log.volume, log.first_day, log.last_day, int(days[0]))
    if is_core:
        return export_snapshots(Snapshots(log, target_spec), days, executor)
    selected = select_features(log, target_spec, options.users, int(days[-1]), executor, column_names(options.trust))
    note_leaks(selected)
    return export_snapshots(selected, days, executor)


def _day_numbers(days: Day | Iterable[Day] | None) -> list[int]:
    if days is None:
        return []
    listed = [days] if isinstance(days, Day) else list(days)
    if not listed:
        raise InputError("days is empty. Give at least one scoring day, or leave it out.")
    return [to_day(day, "--day") for day in listed]


def _learned_target(log: EventLog, target_spec: TargetSpec) -> TargetSpec:
    return replace(target_spec, horizon=learned_horizon(target_spec, log.last_day + 1 - log.first_day))


def _labelled_log(
    log: EventLog, target_spec: TargetSpec, options: TargetOptions, max_rows: int | None, executor: Executor
) -> LabelledLog:
    return LabelledLog.of(log, target_spec, options.users, max_rows, executor, column_names(options.trust))


def _read_log(
    events: Source, options: TargetOptions, executor: Executor, *, needs_amounts: bool = True
) -> tuple[EventLog, TargetSpec]:
    """Return the log and the target, whose passive actions include those that reading has recognised."""
    spec = TargetSpec(
        plain(options.horizon),
        names(options.target_action),
        names(options.passive_action),
        plain(options.active_within),
        options.target,
    )
    columns = EventColumns().with_overrides(options.values_of(EventColumnOptions))
    if columns.all_visits is None and any(map(is_reversal, spec.target_actions)):
        columns = replace(columns, all_visits=True)
    as_of = optional_day(options.as_of)
    log = read_log(events, columns, as_of, executor, spec.passive_actions, needs_amounts=needs_amounts)
    is_recognised = action_mask(log, log.passive_actions) & ~action_mask(
        log, (*spec.passive_actions, *spec.target_actions)
    )
    recognised = [log.actions[code] for code in np.flatnonzero(is_recognised)]
    return log, replace(spec, passive_actions=(*spec.passive_actions, *recognised))
