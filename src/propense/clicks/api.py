"""Training click models, and checking and comparing on their tables."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from propense.clicks import train as training
from propense.clicks.accounts import accounts_of, log_accounts
from propense.clicks.cross_validation import make_experiment
from propense.clicks.health import check_rows
from propense.clicks.infer_schema import (
    MAX_ROWS,
    LabelledTable,
    infer_schema,
    sample_of,
    with_revisions,
    with_structure,
)
from propense.clicks.model import ClickModel
from propense.clicks.reading import Impressions, chunks
from propense.clicks.schema import ColumnSpec
from propense.clicks.state import ClickState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform
from propense.encoding.fields import ITEMS, LIST_KINDS, POSITION, USER, USERS
from propense.health.findings import Health
from propense.io.sources import Source, open_table
from propense.io.table import normalise_name
from propense.io.values.parse_options import ParseOptions
from propense.metrics.resampling import CrossValidation
from propense.metrics.scorecard import DecisionThreshold
from propense.task.arguments import Names, checked_max_rows, column_names, plain, to_learner, to_learners
from propense.task.comparison import Comparison
from propense.task.cross_validation import compare
from propense.task.executing import to_executor
from propense.task.loading import load
from propense.training.config import LearnerConfig

_CHECKED_ROWS = 20_000_000


def train_clicks(
    table: Source,
    *,
    label: str | None = None,
    model: str = "auto",
    time: str | None = None,
    clock: str | None = None,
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
    trust: Names = None,
    members: Names = None,
    tune: bool = False,
    resume: ClickModel | str | os.PathLike[str] | None = None,
    keep_negatives: float = 1.0,
    calibration: str = "platt",
    set: Mapping[str, Any] | None = None,  # noqa: A002
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    cluster: Any = None,
    checkpoints: str | os.PathLike[str] | None = None,
    **notation: str | None,
) -> ClickModel:
    """Learn the chance that an impression is clicked, from a label and raw columns.

    Args:
        table: A path, glob or folder, or a Polars, pandas or Arrow table.
        label: The column of 0 and 1. Like `time`, `group` and `position`, it is found by its usual names.
        model: ``auto`` (a blend), ``gbdt``, ``lr``, ``fm``, ``gbdt-lr``, ``mlr``, ``tree``, ``forest``, ``mlp``,
            ``average`` or ``stack``.
        time: Splits follow this column.
        clock: The time of day, where `time` holds only dates. The two are read as one time.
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
        lists: Columns to read as lists, such as ``a|b|c``, ``a b c`` or ``a:3,b:1``.
        trust: Columns that look like a leak, and are none.
        members: The learners that ``average`` and ``stack`` combine.
        tune: Search a grid of parameters on the validation rows.
        resume: A model to go on from, with its own columns and settings. It is left as it is.
        keep_negatives: The share of misses to learn from. The probabilities are corrected for it.
        calibration: ``platt`` or ``isotonic``.
        set: Parameters of the learner, such as ``{"n_regions": 6}`` or ``{"solver": "online"}``.
        max_rows: The most rows to hold in memory, by default a million. Larger tables are streamed.
        seed: Fixes the split and the start.
        threads: By default, all cores. The result does not depend on it.
        cluster: A Dask scheduler's address or client. ``lr`` and ``mlr`` then learn from all rows on its workers.
        checkpoints: A folder that those workers reach, from which a lost or restarted job goes on.
        **notation: ``timezone``, ``date_order``, ``decimal`` and ``encoding``.

    Raises:
        InputError: The data or the settings cannot give a true model.
    """
    learner, written = to_learner(model, calibration, set, seed, members, tune=tune), ParseOptions().changed(notation)
    if not 0 < keep_negatives <= 1:
        raise InputError(f"--keep-negatives takes a share above 0 and up to 1, not {keep_negatives}.")
    sides, most = {USERS: users, ITEMS: items}, checked_max_rows(max_rows) or MAX_ROWS
    asked = _asked(
        label, time, group, user, item, users_time, position, user_features, ignore, ids, numbers, lists, trust, clock
    )[0]
    if resume is not None:
        if cluster is not None:
            raise InputError("--resume takes one pass in order, on one machine. Leave out --cluster.")
        earlier = load(resume) if isinstance(resume, str | os.PathLike) else resume
        if not isinstance(earlier, ClickModel):
            raise InputError("--resume takes a click model.")
        fitted = earlier.fitted
        _check_unchanged(learner, asked, keep_negatives, fitted)
        fitted = replace(
            fitted, schema=replace(fitted.schema, trusted=tuple(sorted({*fitted.schema.trusted, *asked.trust})))
        )
        today = open_table(table, written.encoding or fitted.schema.parse_options.encoding)
        return ClickModel(training.resume(fitted, today, sides, written, Executor.local(threads)))
    executor, folder = to_executor(threads, cluster), Path(checkpoints).absolute() if checkpoints else None
    opened = infer_schema(open_table(table, written.encoding, executor), sides, asked, written, executor)
    learner = with_structure(learner, asked, opened.schema)
    return ClickModel(training.train(opened, learner, float(keep_negatives), most, executor, folder))


def check_clicks(
    table: Source,
    *,
    users: Source = None,
    items: Source = None,
    seed: int = 0,
    threads: int | None = None,
    **columns: Any,
) -> Health:
    """The health check that training runs, over the whole table. `columns` are those of `train_clicks`."""
    (asked, written), executor = _asked(**columns), Executor.local(threads)
    source = open_table(table, written.encoding)
    opened = infer_schema(source, {USERS: users, ITEMS: items}, asked, written, executor)
    opened, sample, seen = _sampled(opened, MAX_ROWS, plain(seed), executor)
    source, schema = opened.reader.table, opened.schema
    frames = (batch.frame for batch in chunks(source, source.columns))
    return check_rows(
        sample, "A sample of " * (len(sample) < seen), frames, _CHECKED_ROWS, schema, plain(seed), opened.leaks
    ).health


def compare_clicks(
    table: Source,
    *,
    models: Names = "auto,gbdt,lr,fm,gbdt-lr,mlr",
    split: str = "holdout",
    folds: int = 5,
    seeds: int = 1,
    bias_variance: bool = False,
    threshold: float = 0.5,
    beta: float = 1.0,
    members: Names = None,
    set: Mapping[str, Any] | None = None,  # noqa: A002
    users: Source = None,
    items: Source = None,
    max_rows: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    **columns: Any,
) -> Comparison:
    """Learners and simple rules on the same splits of at most `max_rows`.

    The arguments are those of `propense.compare_activity`, and `columns` takes the column options of `train_clicks`.
    """
    learners, (asked, written), executor = (
        to_learners(models, set, seed, members),
        _asked(**columns),
        Executor.local(threads),
    )
    plan, decision = (
        CrossValidation(split, plain(folds), plain(seeds), bias_variance),
        DecisionThreshold(threshold, beta),
    )
    opened = infer_schema(open_table(table, written.encoding), {USERS: users, ITEMS: items}, asked, written, executor)
    opened, rows, seen = _sampled(opened, checked_max_rows(max_rows) or MAX_ROWS, seed, executor)
    schema = opened.schema
    if len(rows) < seen:
        inform(f"Comparing on a sample of {len(rows):,} of the {seen:,} rows (--max-rows).")
    check_rows(rows, "", [opened.head], opened.head.height, schema, seed).health.enforce()
    learners = [with_structure(learner, asked, schema) for learner in learners]
    return compare(make_experiment(rows, schema, learners, plan, executor), learners, plan, decision, executor)


def _sampled(opened: LabelledTable, size: int, seed: int, executor: Executor) -> tuple[LabelledTable, Impressions, int]:
    """Return the table as it is settled once all rows are read, about `size` of the rows, and how many there were."""

    def draw(opened: LabelledTable) -> tuple[LabelledTable, Impressions, int]:
        sample, seen, _ = sample_of(opened.rows, size, seed)
        log_accounts(accounts_of(opened.reader, opened.kinds))
        return opened, sample, seen

    return with_revisions(opened, draw, executor)


def _asked(
    label: str | None = None, time: str | None = None, group: str | None = None, user: str | None = None,
    item: str | None = None, users_time: str | None = None, position: Names = None, user_features: Names = None,
    ignore: Names = None, ids: Names = None, numbers: Names = None, lists: Names = None, trust: Names = None,
    clock: str | None = None, **notation: str | None,
) -> tuple[ColumnSpec, ParseOptions]:  # fmt: skip
    positions = None if position is None else column_names(position)
    listed = map(column_names, (user_features, ignore, ids, numbers, lists, trust))
    return ColumnSpec(label, time, clock, group, user, item, users_time, positions, *listed), ParseOptions().changed(
        notation
    )


def _check_unchanged(learner: LearnerConfig, asked: ColumnSpec, keep_negatives: float, trained: ClickState) -> None:
    """Options may be repeated, as in a daily script, but not changed."""
    before, schema = trained.learner, trained.schema
    changed = [f"set {name}" for name, value in learner.parameters.items() if before.parameters.get(name) != value]
    changed += ["model"] * (learner.model not in ("auto", before.model))
    changed += ["members"] * (learner.members not in ((), before.members)) + ["tune"] * (learner.tune > before.tune)
    changed += ["calibration"] * (learner.calibration not in ("platt", before.calibration))
    changed += ["keep-negatives"] * (keep_negatives not in (1, trained.keep_negatives))
    for role in "label", "time", "clock", "group":
        changed += [role] * (
            normalise_name(getattr(asked, role) or getattr(schema, role)) != normalise_name(getattr(schema, role))
        )
    for option, holds in (
        ("ignore", lambda fields: not fields),
        ("ids", lambda fields: any(field.kind == "id" for field in fields)),
        ("numbers", lambda fields: any(field.kind == "number" for field in fields)),
        ("lists", lambda fields: any(field.kind in LIST_KINDS for field in fields)),
        ("position", lambda fields: any(field.role == POSITION for field in fields)),
        ("user_features", lambda fields: any(field.role == USER for field in fields)),
    ):
        for name in getattr(asked, option) or ():
            if not holds([field for field in schema.fields if normalise_name(field.column) == normalise_name(name)]):  # type: ignore[no-untyped-call]
                changed.append(option.replace("_", "-"))
    if changed:
        raise InputError(
            f"A resumed model keeps its columns and settings, and --{changed[0]} differs from them. "
            "Leave it out, or train afresh."
        )
