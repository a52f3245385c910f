"""Training activity models, and exporting their snapshots."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from propense.api.activity_model import ActivityModel
from propense.api.arguments import Day, Names, names, optional_day, plain, to_learner
from propense.errors import InputError
from propense.events.layout import Layout
from propense.events.reading import read_log
from propense.features.question import Question
from propense.features.snapshots import Snapshots
from propense.io.dates import to_day
from propense.io.sources import Source
from propense.partitions import Executor
from propense.tasks.activity.export import default_days, export
from propense.tasks.activity.inputs import with_own_vocabulary
from propense.tasks.activity.train import train

_FEWEST_ROWS = 1000


def train_activity(
    events: Source,
    *,
    horizon: int = 7,
    as_of: Day | None = None,
    users: Source = None,
    target_action: Names = None,
    passive_action: Names = None,
    active_within: int | None = None,
    model: str = "auto",
    calibration: str = "platt",
    set: Mapping[str, float] | None = None,  # noqa: A002
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    **layout: str | None,
) -> ActivityModel:
    """Learn each user's chance of being back within `horizon` days.

    Args:
        events: A path, glob or folder, or a Polars, pandas or Arrow table.
        horizon: The days after the scoring day in which a visit counts.
        as_of: The last day to use, declared complete. By default, the log's last complete day.
        users: A table of user attributes, given like `events`.
        target_action: Only these actions count as being back.
        passive_action: Things done to the user, which are never a visit.
        active_within: Ask only about users with a visit in this many days.
        model: ``auto`` (a linear model and trees), ``gbdt``, ``lr``, ``fm``, ``gbdt-lr`` or ``mlr``.
        calibration: ``platt`` or ``isotonic``.
        set: Parameters of the learner, such as ``{"num_leaves": 31}``.
        max_rows: The most snapshots to learn from. By default 2% of them, from 150,000 to 400,000.
        seed: Fixes the sample and the trees.
        threads: By default, all cores. The result does not depend on it.
        **layout: The columns (``user``, ``time``, ``action``, ``count``, ``amount``, ``quantity``,
            ``price``, ``users_time``) and how they are written (``timezone``, ``date_order``,
            ``decimal``, ``encoding``). Usual names and forms are found without them.

    Raises:
        InputError: The data or the settings cannot give a true model.
    """
    question = Question(plain(horizon), names(target_action), names(passive_action), plain(active_within))
    learner = to_learner(model, calibration, set, seed)
    if max_rows is not None and max_rows < _FEWEST_ROWS:
        raise InputError(f"--max-rows must be {_FEWEST_ROWS:,} or more, not {max_rows}.")
    executor = Executor.local(threads)
    log = read_log(events, Layout().changed(layout), optional_day(as_of), executor, question.passive_actions)
    return ActivityModel(train(log, question, users, learner, max_rows, executor))


def snapshots(
    events: Source,
    *,
    days: Day | Iterable[Day] | None = None,
    features: str = "default",
    horizon: int = 7,
    as_of: Day | None = None,
    users: Source = None,
    target_action: Names = None,
    passive_action: Names = None,
    active_within: int | None = None,
    threads: int | None = None,
    **layout: str | None,
) -> pl.DataFrame:
    """One row a user and scoring day: the user, ``as_of``, the features and ``label``.

    `days` are the scoring days: by default, the last complete day and every `horizon` days before it.
    `features` is ``core`` for the core ten, or ``default`` for all that a model uses.
    The other arguments are those of `train_activity`.
    """
    if features not in ("core", "default"):
        raise InputError(f"--features takes core or default, not {features!r}.")
    if features == "core" and users is not None:
        raise InputError("The core features take no user attributes. Leave out --users or --features core.")
    given = [] if days is None else [days] if isinstance(days, Day) else list(days)
    if days is not None and not given:
        raise InputError("days is empty. Give at least one scoring day, or leave it out.")
    wanted = np.unique([to_day(day, "--day") for day in given])
    question = Question(plain(horizon), names(target_action), names(passive_action), plain(active_within))
    executor = Executor.local(threads)
    unread = {"amount": "", "price": None, "quantity": None} if features == "core" else {}
    log = read_log(events, Layout().changed(layout | unread), optional_day(as_of), executor, question.passive_actions)
    question.check(log)
    chosen = wanted if given else default_days(log, question.horizon)
    if features == "core":
        return export(Snapshots(log, question), chosen, executor)
    return export(with_own_vocabulary(log, question, users, int(chosen[-1]), executor), chosen, executor)
