"""Training click models, and checking and comparing on their tables."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from propense.clicks.data.accounts import input_accounts, log_accounts
from propense.clicks.data.later_tables import retry_without_unripe_end
from propense.clicks.data.reading import Impressions, read_chunks
from propense.clicks.fitting import train as training
from propense.clicks.fitting.cross_validation import make_experiment
from propense.clicks.fitting.encoded import CLICK_LEARNERS
from propense.clicks.fitting.health import check_rows
from propense.clicks.fitting.infer_schema import (
    MAX_ROWS,
    LabelledTable,
    check_and_group,
    infer_schema,
    resolve_structure_prior,
    retry_with_revisions,
    sample_impressions,
)
from propense.clicks.model import ClickModel, later_schema, parse_options, side_tables, weighting_spec
from propense.clicks.options import ClickCheckOptions, ClickCompareOptions, ClickTrainOptions, LabelledTableOptions
from propense.clicks.schema import ColumnSpec, Schema
from propense.clicks.state import ClickState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform, without_repeats
from propense.encoding.fields import LIST_KINDS, POSITION, USER, Field
from propense.health.findings import Health
from propense.io.sources import Source, open_table
from propense.io.table import normalise_name
from propense.task.arguments import checked_max_rows, column_names, plain, to_learner_configs
from propense.task.comparison import Comparison
from propense.task.configuring import comparison_configs, learner_config
from propense.task.cross_validation import compare
from propense.task.executing import to_executor
from propense.task.loading import load
from propense.task.options import with_options
from propense.training.config import LearnerConfig

_CHECKED_ROWS = 20_000_000
"""The most rows that ``check`` surveys beyond its sample."""


@with_options(ClickTrainOptions)
def train_clicks(table: Source, options: ClickTrainOptions) -> ClickModel:
    """Learn the chance that an impression is clicked, from a label and raw columns.

    A table of more than `max_rows` waits on disk. On a cluster, ``lr`` and ``mlr`` learn from all rows.

    Args:
        table: A path, glob or folder, or a Polars, pandas or Arrow table. Usual column names are found.
        options: The fields of `ClickTrainOptions`, as keywords.

    Raises:
        InputError: The data or the settings cannot give a true model.

    Example:
        >>> import propense
        >>> model = propense.train_clicks(propense.simulate_clicks(2000), label="click", model="lr", ignore="device")
        >>> model.test.auc.value > 0.5
        True
    """
    # A resumed model keeps its parameters, which may be repeated whether or not its learners read them.
    learner = learner_config(options, CLICK_LEARNERS if options.resume is None else None)
    if not 0 < options.keep_negatives <= 1:
        raise InputError(f"--keep-negatives takes a share above 0 and up to 1, not {options.keep_negatives}.")
    max_rows = checked_max_rows(options.max_rows) or MAX_ROWS
    if options.valid is not None and (options.resume is not None or options.cluster is not None):
        raise InputError(
            "--valid is for a new model on one machine. Leave it out, or leave out --resume and --cluster."
        )
    if options.resume is not None:
        return _resume(table, options, learner)
    executor = to_executor(options.threads, options.cluster)
    checkpoints = Path(options.checkpoints).absolute() if options.checkpoints else None
    labelled = _open_labelled(table, options, executor, options.valid)
    learner = resolve_structure_prior(learner, _column_spec(options), labelled.schema)
    return ClickModel(training.train(labelled, learner, float(options.keep_negatives), max_rows, executor, checkpoints))


@with_options(ClickCheckOptions)
def check_clicks(table: Source, options: ClickCheckOptions) -> Health:
    """Run the health check of training over the whole table, without training.

    Args:
        table: A path, glob or folder, or a Polars, pandas or Arrow table.
        options: The fields of `ClickCheckOptions`, as keywords.

    Example:
        >>> import propense
        >>> propense.check_clicks(propense.simulate_clicks(2000)).can_train
        True
    """
    executor = to_executor(options.threads)
    seed = plain(options.seed)
    labelled, sample, n_rows = _sample(_open_labelled(table, options, executor), MAX_ROWS, seed, executor)
    source = labelled.reader.table
    frames = (batch.frame for batch in read_chunks(source, source.columns))
    prefix = "A sample of " if len(sample) < n_rows else ""
    return check_rows(sample, prefix, frames, _CHECKED_ROWS, labelled.schema, seed, labelled.leaks).health


@with_options(ClickCompareOptions)
def compare_clicks(table: Source, options: ClickCompareOptions) -> Comparison:
    """Evaluate learners and simple rules on the same splits of at most `max_rows` impressions.

    Args:
        table: A path, glob or folder, or a Polars, pandas or Arrow table.
        options: The fields of `ClickCompareOptions`, as keywords.

    Example:
        >>> import propense
        >>> comparison = propense.compare_clicks(propense.simulate_clicks(2000), models="lr", split="kfold", folds=2)
        >>> "lr" in comparison.table["learner"]
        True
    """
    learners = to_learner_configs(options.models, options.set, options.seed, options.members, task=CLICK_LEARNERS)
    executor = to_executor(options.threads)
    validation, decision = comparison_configs(options)
    labelled = _open_labelled(table, options, executor)
    labelled, sample, n_rows = _sample(labelled, checked_max_rows(options.max_rows) or MAX_ROWS, options.seed, executor)
    schema = labelled.schema
    if len(sample) < n_rows:
        inform(f"Comparing on a sample of {len(sample):,} of the {n_rows:,} rows (--max-rows).")
    sample, _ = check_and_group(labelled, sample, options.seed)
    learners = [resolve_structure_prior(learner, _column_spec(options), schema) for learner in learners]
    experiment = make_experiment(sample, schema, learners, validation, executor)
    return compare(experiment, learners, validation, decision, executor)


def _open_labelled(
    table: Source, options: LabelledTableOptions, executor: Executor, valid: Source = None
) -> LabelledTable:
    parsing = parse_options(options)
    opened = open_table(table, parsing.encoding, executor)
    validation = None if valid is None else open_table(valid, parsing.encoding, executor)
    return infer_schema(opened, side_tables(options), _column_spec(options), parsing, executor, validation=validation)


def _sample(
    labelled: LabelledTable, size: int, seed: int, executor: Executor
) -> tuple[LabelledTable, Impressions, int]:
    """Return the table as it is settled once all rows are read, about `size` of the rows, and how many there were."""

    def draw(revised: LabelledTable) -> tuple[LabelledTable, Impressions, int]:
        sample, n_rows, _ = sample_impressions(revised.rows, size, seed)
        log_accounts(input_accounts(revised.reader, revised.kinds))
        return revised, sample, n_rows

    return retry_with_revisions(labelled, draw, executor)


def _column_spec(options: LabelledTableOptions) -> ColumnSpec:
    return replace(
        weighting_spec(options),
        label=options.label,
        time=options.time,
        clock=options.clock,
        group=options.group,
        user=options.user,
        item=options.item,
        users_time=options.users_time,
        position=None if options.position is None else column_names(options.position),
        user_features=column_names(options.user_features),
        ignore=column_names(options.ignore),
        ids=column_names(options.ids),
        numbers=column_names(options.numbers),
        lists=column_names(options.lists),
        trust=column_names(options.trust),
    )


def _resume(table: Source, options: ClickTrainOptions, learner: LearnerConfig) -> ClickModel:
    """Return a new model that has gone on from ``options.resume`` with the rows of `table`."""
    parsing = parse_options(options)
    if options.cluster is not None:
        raise InputError("--resume takes one pass in order, on one machine. Leave out --cluster.")
    executor = to_executor(options.threads)
    previous = load(options.resume) if isinstance(options.resume, str | os.PathLike) else options.resume
    if not isinstance(previous, ClickModel):
        raise InputError("--resume takes a click model.")
    state = previous.fitted
    spec = _column_spec(options)
    changed = [*_changed_settings(learner, options.keep_negatives, state), *_changed_columns(spec, state)]
    if changed:
        raise InputError(
            f"A resumed model keeps its columns and settings, and --{changed[0]} differs from them. "
            "Leave it out, or train afresh."
        )
    trusted = tuple(sorted({*state.schema.trusted, *spec.trust}))
    state = replace(state, schema=replace(state.schema, trusted=trusted))
    opened = open_table(table, parsing.encoding or state.schema.parse_options.encoding)

    def resume_under(schema: Schema) -> ClickState:
        return training.resume(replace(state, schema=schema), opened, side_tables(options), parsing, executor)

    with without_repeats():
        return ClickModel(retry_without_unripe_end(later_schema(state, opened, options), resume_under))


def _changed_settings(learner: LearnerConfig, keep_negatives: float, state: ClickState) -> Iterator[str]:
    """Yield the flags of the settings that differ from a model's. Repeating one, as a daily script does, is fine."""
    trained = state.learner
    for name, value in learner.parameters.items():
        if trained.parameters.get(name) != value:
            yield f"set {name}"
    if learner.model not in (ClickTrainOptions.model, trained.model):
        yield "model"
    if learner.members and learner.members != trained.members:
        yield "members"
    if learner.tune and not trained.tune:
        yield "tune"
    if learner.calibration not in (ClickTrainOptions.calibration, trained.calibration):
        yield "calibration"
    if keep_negatives not in (ClickTrainOptions.keep_negatives, state.keep_negatives):
        yield "keep-negatives"


def _changed_columns(spec: ColumnSpec, state: ClickState) -> Iterator[str]:
    """Yield the flags of the column roles that differ from a model's."""
    schema = state.schema
    for role in "label", "time", "clock", "group":
        given = getattr(spec, role)
        if given and normalise_name(given) != normalise_name(getattr(schema, role)):
            yield role
    for option in "ignore", "ids", "numbers", "lists", "position", "user_features":
        for name in getattr(spec, option) or ():
            fields = [field for field in schema.fields if normalise_name(field.column) == normalise_name(name)]
            if option not in _options_met_by(fields):
                yield option.replace("_", "-")


def _options_met_by(fields: Sequence[Field]) -> set[str]:
    """Return the options that may name a column which a model has encoded as `fields`."""
    if not fields:  # Training may have found the column useless.
        return {"ignore", "ids", "numbers"}
    is_met = {
        "ids": any(field.kind == "id" for field in fields),
        "numbers": any(field.kind == "number" for field in fields),
        "lists": any(field.kind in LIST_KINDS for field in fields),
        "position": any(field.role == POSITION for field in fields),
        "user_features": any(field.role == USER for field in fields),
    }
    return {option for option in is_met if is_met[option]}
