"""Training click models."""

import os
from collections.abc import Mapping
from typing import Any

from propense.api.arguments import Names, column_names, to_learner, to_notation
from propense.api.click_model import ClickModel
from propense.api.loading import load
from propense.encoding.fields import ITEMS, LIST_KINDS, POSITION, USER, USERS
from propense.errors import InputError
from propense.io.sources import Source, open_table
from propense.io.table import fold
from propense.partitions import Executor
from propense.tasks.clicks import train as training
from propense.tasks.clicks.fitted import Fitted
from propense.tasks.clicks.schema import Asked
from propense.training.settings import Learner

_FEWEST_ROWS = 1000


def train_clicks(
    table: Source,
    *,
    label: str | None = None,
    model: str = "auto",
    time: str | None = None,
    group: str | None = None,
    position: Names = None,
    user_features: Names = None,
    user: str | None = None,
    users: Source = None,
    users_time: str | None = None,
    item: str | None = None,
    items: Source = None,
    ignore: Names = None,
    ids: Names = None,
    numbers: Names = None,
    lists: Names = None,
    resume: ClickModel | str | os.PathLike[str] | None = None,
    keep_negatives: float = 1.0,
    calibration: str = "platt",
    set: Mapping[str, Any] | None = None,  # noqa: A002
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    **notation: str | None,
) -> ClickModel:
    """Learn the chance that an impression is clicked, from a label and raw columns.

    Args:
        table: A path, glob or folder, or a Polars, pandas or Arrow table.
        label: The column of 0 and 1. Like `time`, `group` and `position`, it is found by its usual names.
        model: ``auto`` (a blend), ``gbdt``, ``lr``, ``fm``, ``gbdt-lr`` or ``mlr``.
        time: Splits follow this column.
        group: The page, request or session. Its rows stay together, and it is never a feature.
        position: Columns that enter LR and MLR only as a bias factor.
        user_features: The columns that MLR's gates read, under the structure prior.
        user: The column that leads into `users`.
        users: A table of user features, which are stored and multiplied once a user.
        users_time: The column from which a row of `users` holds.
        item: The column that leads into `items`.
        items: A table of item features.
        ignore: Columns to leave out.
        ids: Columns to read as IDs, whatever they look like.
        numbers: Columns to read as quantities.
        lists: Columns to read as ``a|b|c`` or ``a:3|b:1``.
        resume: A model to go on from, with its own columns and settings. It is left as it is.
        keep_negatives: The share of misses to learn from. The probabilities are corrected for it.
        calibration: ``platt`` or ``isotonic``.
        set: Parameters of the learner, such as ``{"n_regions": 6}`` or ``{"solver": "online"}``.
        max_rows: The most rows to hold in memory, by default a million. Larger tables are streamed.
        seed: Fixes the split and the start.
        threads: By default, all cores. The result does not depend on it.
        **notation: ``timezone``, ``date_order``, ``decimal`` and ``encoding``.

    Raises:
        InputError: The data or the settings cannot give a true model.
    """
    learner, written = to_learner(model, calibration, set, seed), to_notation(notation)
    if not 0 < keep_negatives <= 1:
        raise InputError(f"--keep-negatives takes a share above 0 and up to 1, not {keep_negatives}.")
    if max_rows is not None and max_rows < _FEWEST_ROWS:
        raise InputError(f"--max-rows must be {_FEWEST_ROWS:,} or more, not {max_rows}.")
    sides, executor = {USERS: users, ITEMS: items}, Executor.local(threads)
    positions = None if position is None else column_names(position)
    listed = map(column_names, (user_features, ignore, ids, numbers, lists))
    asked = Asked(label, time, group, user, item, users_time, positions, *listed)
    if resume is not None:
        earlier = load(resume) if isinstance(resume, str | os.PathLike) else resume
        if not isinstance(earlier, ClickModel):
            raise InputError("--resume takes a click model, and this is an activity model.")
        fitted = earlier._fitted
        _check_unchanged(learner, asked, keep_negatives, fitted)
        opened = open_table(table, written.encoding or fitted.schema.notation.encoding)
        return ClickModel(training.resume(fitted, opened, sides, written, executor))
    opened, most = open_table(table, written.encoding), max_rows or training.MAX_ROWS
    return ClickModel(training.train(opened, sides, asked, written, learner, float(keep_negatives), most, executor))


def _check_unchanged(learner: Learner, asked: Asked, keep_negatives: float, trained: Fitted) -> None:
    """Options may be repeated, as in a daily script, but not changed."""
    before, schema = trained.learner, trained.schema
    changed = [f"set {name}" for name, value in learner.parameters.items() if before.parameters.get(name) != value]
    changed += ["model"] * (learner.model not in ("auto", before.model))
    changed += ["calibration"] * (learner.calibration not in ("platt", before.calibration))
    changed += ["keep-negatives"] * (keep_negatives not in (1, trained.keep_negatives))
    for role in "label", "time", "group":
        changed += [role] * (fold(getattr(asked, role) or getattr(schema, role)) != fold(getattr(schema, role)))
    for option, holds in (
        ("ignore", lambda fields: not fields),
        ("ids", lambda fields: any(field.kind == "id" for field in fields)),
        ("numbers", lambda fields: any(field.kind == "number" for field in fields)),
        ("lists", lambda fields: any(field.kind in LIST_KINDS for field in fields)),
        ("position", lambda fields: any(field.role == POSITION for field in fields)),
        ("user_features", lambda fields: any(field.role == USER for field in fields)),
    ):
        for name in getattr(asked, option) or ():
            if not holds([field for field in schema.fields if fold(field.column) == fold(name)]):  # type: ignore[no-untyped-call]
                changed.append(option.replace("_", "-"))
    if changed:
        raise InputError(
            f"A resumed model keeps its columns and settings, and --{changed[0]} differs from them. "
            "Leave it out, or train afresh."
        )
