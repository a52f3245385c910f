"""Training activity models, checking and comparing on their logs, and exporting their snapshots."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from propense.activity import health
from propense.activity.cross_validation import make_experiment
from propense.activity.events.columns import EventColumns
from propense.activity.events.history import EventLog
from propense.activity.events.reading import read_log
from propense.activity.export import default_days, export
from propense.activity.feature_selection import select_features
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec, among
from propense.activity.model import ActivityModel
from propense.activity.prepare import LabelledLog
from propense.activity.segments import SegmentConfig
from propense.activity.train import train
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform
from propense.health.findings import Health
from propense.io.roles.meanings import is_reversal
from propense.io.sources import Source
from propense.io.values.days import to_day
from propense.metrics.resampling import CrossValidation
from propense.metrics.scorecard import DecisionThreshold
from propense.task.arguments import (
    Day,
    Names,
    checked_max_rows,
    column_names,
    names,
    optional_day,
    plain,
    to_learner,
    to_learners,
)
from propense.task.comparison import Comparison
from propense.task.cross_validation import compare
from propense.task.executing import to_executor
from propense.task.loading import load


def train_activity(
    events: Source,
    *,
    horizon: int = 7,
    as_of: Day | None = None,
    users: Source = None,
    target: str = "return",
    target_action: Names = None,
    passive_action: Names = None,
    active_within: int | None = None,
    model: str = "auto",
    members: Names = None,
    tune: bool = False,
    calibration: str = "platt",
    set: Mapping[str, float] | None = None,  # noqa: A002
    segments: int | None = None,
    previous: ActivityModel | str | os.PathLike[str] | None = None,
    trust: Names = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: Any = None,
    **layout: str | bool | None,
) -> ActivityModel:
    """Learn each user's chance of being back within `horizon` days.

    Args:
        events: A path, glob or folder, or a Polars, pandas or Arrow table.
        horizon: The days after the scoring day in which a visit counts.
        as_of: The last day to use, declared complete. By default, the log's last complete day.
        users: A table of user attributes, given like `events`.
        target: ``return``; or ``events`` or ``amount``, for their expected total over the horizon.
        target_action: Only these actions count as being back.
        passive_action: Things done to the user, which are never a visit.
        active_within: Ask only about users with a visit in this many days.
        model: ``auto`` (a linear model and trees), ``gbdt``, ``lr``, ``fm``, ``gbdt-lr``, ``mlr``, ``tree``,
            ``forest``, ``mlp``, ``average`` or ``stack``.
        members: The learners that ``average`` and ``stack`` combine.
        tune: Search a grid of parameters on the validation rows.
        calibration: ``platt`` or ``isotonic``.
        set: Parameters of the learner, such as ``{"num_leaves": 31}``.
        segments: The number of behaviour segments. By default it is chosen.
        previous: The model that this one replaces. Its segments keep their names.
        trust: User attributes that look like a leak, and are none. Others that follow the log's future are left out.
        max_rows: The most snapshots to learn from. By default 2% of them, from 150,000 to 400,000.
        seed: Fixes the sample and the trees.
        threads: By default, all cores. The result does not depend on it.
        cluster: A Dask scheduler's address or client, whose workers read the log and draw the snapshots.
        **layout: The columns (``user``, ``time``, ``clock``, ``action``, ``count``, ``amount``, ``quantity``,
            ``price``, ``status``, ``users_time``) and how they are written (``timezone``, ``date_order``,
            ``decimal``, ``encoding``). Usual names and forms are found without them. ``all_visits=True`` counts
            refunds, failed payments and messages sent as visits too.

    Raises:
        InputError: The data or the settings cannot give a true model.
    """
    learner, executor = to_learner(model, calibration, set, seed, members, tune=tune), to_executor(threads, cluster)
    earlier = load(previous) if isinstance(previous, str | os.PathLike) else previous
    if earlier is not None and not isinstance(earlier, ActivityModel):
        raise InputError("--previous takes an activity model.")
    wanted, max_rows = (
        SegmentConfig(plain(segments), earlier.fitted.segments if earlier else None),
        checked_max_rows(max_rows),
    )
    asked = _read(events, executor, horizon, as_of, target, target_action, passive_action, active_within, **layout)
    labelled = LabelledLog.of(*asked, users, max_rows, executor, column_names(trust))
    if executor.is_cluster:
        inform(
            f"The workers draw up to {labelled.max_rows:,} snapshots (--max-rows), and this machine learns from those."
        )
    return ActivityModel(*train(labelled, learner, wanted, column_names(trust), executor))


def check_activity(
    events: Source,
    *,
    users: Source = None,
    trust: Names = None,
    seed: int = 0,
    threads: int | None = None,
    **question: Any,
) -> Health:
    """The health check that training runs. `question` takes the question and the layout of `train_activity`."""
    executor = Executor.local(threads)
    labelled = LabelledLog.of(*_read(events, executor, **question), users, None, executor, column_names(trust))
    learning, _, test = labelled.periods(labelled.whole.last_day, plain(seed), executor)[1]
    return health.check(labelled, learning, test, column_names(trust), executor, health.THOROUGH_CELLS)


def compare_activity(  # noqa: D417
    events: Source,
    *,
    models: Names = "auto,gbdt,lr,tree,forest,mlp",
    split: str = "holdout",
    folds: int = 5,
    seeds: int = 1,
    bias_variance: bool = False,
    threshold: float = 0.5,
    beta: float = 1.0,
    members: Names = None,
    set: Mapping[str, float] | None = None,  # noqa: A002
    users: Source = None,
    trust: Names = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    **question: Any,
) -> Comparison:
    """Learners and simple rules on the same splits.

    Args:
        events: As for `train_activity`, like `members`, `set`, `users`, `trust`, `max_rows`, `seed` and `threads`.
        models: The learners.
        split: ``holdout``, ``kfold``, ``bootstrap`` or ``rolling``.
        folds: The number of folds, draws or rolling periods.
        seeds: Fit each learner so many times, and give the spread of its loss.
        bias_variance: Part the Brier score into variance and the rest, by `folds` bootstrap refits.
        threshold: For accuracy, precision, recall and F-beta.
        beta: How much more recall counts than precision in F-beta.
        **question: The question and the layout of `train_activity`.
    """
    learners, executor = to_learners(models, set, seed, members), Executor.local(threads)
    plan, decision = (
        CrossValidation(split, plain(folds), plain(seeds), bias_variance),
        DecisionThreshold(threshold, beta),
    )
    asked = _read(events, executor, **question)
    labelled = LabelledLog.of(*asked, users, checked_max_rows(max_rows), executor, column_names(trust))
    if users is not None:
        learning, _, test = labelled.periods(labelled.whole.last_day, seed, executor)[1]
        health.check(labelled, learning, test, column_names(trust), executor).enforce()
    return compare(make_experiment(labelled, plan, seed, executor), learners, plan, decision, executor)


def snapshots(events: Source, **options: Any) -> pl.DataFrame:
    """One row a user and scoring day: the user, ``as_of``, the features and ``label``. See `snapshots_in_batches`."""
    return pl.concat(snapshots_in_batches(events, **options))


def snapshots_in_batches(
    events: Source,
    *,
    days: Day | Iterable[Day] | None = None,
    features: str = "default",
    users: Source = None,
    trust: Names = None,
    threads: int | None = None,
    cluster: Any = None,
    **question: Any,
) -> Iterable[pl.DataFrame]:
    """`snapshots`, for `propense.write`.

    `days` are the scoring days: by default, the last complete day and every horizon before it.
    `features` is ``core`` for the core ten, or ``default`` for all that a model uses.
    `users` and `trust` are those of `train_activity`, and `question` takes its question and layout.
    """
    if features not in ("core", "default"):
        raise InputError(f"--features takes core or default, not {features!r}.")
    if features == "core" and users is not None:
        raise InputError("The core features take no user attributes. Leave out --users or --features core.")
    given = [] if days is None else [days] if isinstance(days, Day) else list(days)
    if days is not None and not given:
        raise InputError("days is empty. Give at least one scoring day, or leave it out.")
    wanted, executor = np.unique([to_day(day, "--day") for day in given]), to_executor(threads, cluster)
    if features == "core" and question.get("target") != "amount" and question.get("all_visits"):
        question |= {"amount": "", "price": None, "quantity": None}
    log, asked = _read(events, executor, **question)
    asked.check(log)
    chosen = wanted if given else default_days(log, asked.horizon)
    if features == "core":
        return export(Snapshots(log, asked), chosen, executor)
    with_features = select_features(log, asked, users, int(chosen[-1]), executor, column_names(trust))
    return export(with_features, chosen, executor)


def _read(
    events: Source, executor: Executor, horizon: int = 7, as_of: Day | None = None, target: str = "return",
    target_action: Names = None, passive_action: Names = None, active_within: int | None = None, **layout: Any,
) -> tuple[EventLog, TargetSpec]:  # fmt: skip
    question = TargetSpec(plain(horizon), names(target_action), names(passive_action), plain(active_within), target)
    asked = EventColumns().changed(layout)
    if asked.all_visits is None and any(map(is_reversal, question.target_actions)):
        asked = replace(asked, all_visits=True)
    log = read_log(events, asked, optional_day(as_of), executor, question.passive_actions)
    found = among(log, log.passive_actions) & ~among(log, (*question.passive_actions, *question.target_actions))
    passive = (*question.passive_actions, *(log.actions[code] for code in np.flatnonzero(found)))
    return log, replace(question, passive_actions=passive)
