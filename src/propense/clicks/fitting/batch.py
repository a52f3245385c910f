"""Trains on rows in memory: split, encode, fit, evaluate on the test rows, and then refit on all rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from propense.clicks.data.holdout import HoldoutSplit, group_uniforms, holdout_split
from propense.clicks.data.reading import Impressions
from propense.clicks.fitting.encoded import CLICK_LEARNERS, EncodedRows, select_crosses
from propense.clicks.fitting.feature_search import ColumnChoice, choose_columns, shared_sample, timeline_of
from propense.clicks.fitting.health import CheckedRows
from propense.clicks.fitting.profile import profile_model
from propense.clicks.schema import Schema
from propense.clicks.state import ClickState, ClickTrainingInfo, evaluate_clicks
from propense.core.arrays import Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.executor import Executor, SplitExecutor
from propense.core.progress import step
from propense.encoding.counting import Timeline
from propense.encoding.crosses import Crosses
from propense.encoding.encoder import Encoder
from propense.encoding.feature_names import FeatureNames
from propense.health.period import latest_minute
from propense.io.values.days import NO_TIME
from propense.learners.dataset import Dataset
from propense.learners.mlr.model import with_regions
from propense.metrics.evaluation import Metrics
from propense.training import insights
from propense.training.config import LearnerConfig
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import EnsembleFit, fit, refit

PROFILED_ROWS = 20_000
"""At most so many rows make the model's profile, which bounds its cost."""
_DOWNSAMPLING_STREAM = 5
"""The stream of `group_uniforms` that decides which misses are kept."""


class BatchFit(NamedTuple):
    """A refitted model and its test results.

    On a cluster, each worker's encoder knows only the IDs that it uses, and its ensemble has only its shard of weights.
    """

    encoder: Encoder
    ensemble: CalibratedEnsemble
    training: ClickTrainingInfo
    tables: insights.Tables
    schema: Schema
    """The table's schema, less any useless columns."""


class Profiled(NamedTuple):
    """Some training rows, and the same as they were encoded for the learners."""

    rows: Impressions
    dataset: Dataset


class _HoldoutFit(NamedTuple):
    """The fit to the training rows alone, and how it did on the test rows."""

    columns: ColumnChoice
    crosses: Crosses
    timeline: Timeline | None
    ensemble_fit: EnsembleFit
    metrics: Metrics
    tables: insights.Tables


def downsample_negatives(rows: Impressions, indices: Ints, keep_negatives: float, seed: int) -> Ints:
    """Return the `indices` of all clicks, and of a random share `keep_negatives` of the misses."""
    if keep_negatives == 1:
        return indices
    uniforms = group_uniforms(rows.row_numbers[indices], seed, _DOWNSAMPLING_STREAM)
    kept: Ints = indices[(rows.y[indices] == 1) | (uniforms < keep_negatives)]
    return kept


def train_in_memory(
    rows: Impressions,
    schema: Schema,
    checked: CheckedRows,
    config: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
) -> ClickState:
    """Train a model on one machine. `rows` and `checked` come from `check_and_group`."""
    fitted, encoded, kept_rows = fit_batch(rows, schema, config, keep_negatives, executor, SINGLE_PROCESS)
    some = np.arange(0, len(kept_rows), len(kept_rows) // PROFILED_ROWS + 1)
    profiled = Profiled(kept_rows.take(some), encoded.dataset.take(some))
    state = build_state(fitted, profiled, checked, config, keep_negatives, executor)
    tree = insights.lone_tree(config, state.ensemble)
    if not tree:
        return state
    # The misses are weighted up again, so that the rules state the table's click rates.
    reweighted = replace(
        encoded.dataset, weights=encoded.dataset.weights / np.where(encoded.dataset.y, 1, keep_negatives)
    )
    rules = checked.rules(tree, replace(encoded, dataset=reweighted))
    return replace(state, tables={**state.tables, "rules": rules})


def fit_batch(
    rows: Impressions,
    schema: Schema,
    config: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
    communicator: Communicator,
) -> tuple[BatchFit, EncodedRows, Impressions]:
    """Fit and test a model on a holdout split, refit it on all rows, and return it with those rows encoded and raw.

    On a cluster, every worker calls this with its shard of the rows.
    """
    holdout = holdout_split(rows, config.seed, grouped=bool(schema.group), communicator=communicator)
    first = _fit_on_holdout(rows, holdout, schema, config, keep_negatives, executor, communicator)

    kept = downsample_negatives(rows, np.arange(len(rows)), keep_negatives, config.seed)
    kept_rows = first.columns.apply(rows.take(kept) if len(kept) < len(rows) else rows)
    schema = first.columns.schema
    timeline = first.timeline and (timeline_of(kept_rows.minutes, communicator) or first.timeline)
    names = CLICK_LEARNERS.learner_names(config)
    encoded = EncodedRows.fit(kept_rows, schema, config, names, first.crosses, timeline, communicator)
    ensemble, _ = refit(encoded.fit_context(config, executor), first.ensemble_fit, encoded.dataset)
    # A stratified holdout has exactly the table's click rate, so it calibrates better than rows that were fitted.
    # The rate of held-out groups is off by chance, and that of the latest rows by drift which the refit has absorbed.
    if holdout.method == "row":
        ensemble = replace(ensemble, calibration=first.ensemble_fit.ensemble.calibration)
    ensemble = ensemble.shifted(float(np.log(keep_negatives)))

    last_minute = latest_minute(rows.minutes, communicator)
    n_rows, n_clicks, n_kept = communicator.allreduce(np.array([len(rows), rows.y.sum(), len(kept)], np.int64)).tolist()
    training = ClickTrainingInfo(
        rows=n_rows,
        clicks=n_clicks,
        rows_used=n_kept,
        last_minute=None if last_minute == NO_TIME else last_minute,
        split=holdout.method,
        is_streamed=False,
        collapsed_regions=0,
        test=first.metrics,
    )
    fitted = BatchFit(encoder=encoded.encoder, ensemble=ensemble, training=training, tables=first.tables, schema=schema)
    return fitted, encoded, kept_rows


def _fit_on_holdout(
    rows: Impressions,
    holdout: HoldoutSplit,
    schema: Schema,
    config: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
    communicator: Communicator,
) -> _HoldoutFit:
    """Fit to the training rows, make every choice on the validation rows, and read the test rows once."""
    names = CLICK_LEARNERS.learner_names(config)
    train_rows = rows.take(downsample_negatives(rows, holdout.train, keep_negatives, config.seed))
    sample = shared_sample(train_rows, schema, config.seed, communicator)
    columns = choose_columns(sample, schema, config.seed, executor)
    schema = columns.schema
    train_rows = columns.apply(train_rows)
    valid_rows = columns.apply(rows.take(holdout.valid))
    test_rows = columns.apply(rows.take(holdout.test))
    timeline = timeline_of(train_rows.minutes, communicator) if holdout.method == "time" else None
    crosses = select_crosses(columns.apply(sample), schema, config, names, timeline, executor)
    encoded = EncodedRows.fit(
        train_rows, schema, config, names, crosses, timeline, communicator, [valid_rows, test_rows]
    )
    del train_rows, sample  # This frees their memory for the fit.
    valid = encoded.transform(valid_rows, keep_negatives)
    ensemble_fit = fit(encoded.fit_context(config, executor), names, encoded.dataset, valid)

    clicks_and_misses = communicator.allreduce(np.bincount(rows.y[holdout.train] == 0, rows.weights[holdout.train], 2))
    split_executor = SplitExecutor(executor.threads, communicator)
    metrics, tables = evaluate_holdout(
        ensemble_fit.ensemble,
        encoded,
        test_rows,
        schema,
        clicks_and_misses,
        keep_negatives,
        config.seed,
        split_executor,
    )
    tables |= insights.fit_tables(ensemble_fit, encoded.dataset, valid)
    return _HoldoutFit(
        columns=columns, crosses=crosses, timeline=timeline, ensemble_fit=ensemble_fit, metrics=metrics, tables=tables
    )


def evaluate_holdout(
    ensemble: CalibratedEnsemble,
    encoded: EncodedRows,
    test_rows: Impressions,
    schema: Schema,
    clicks_and_misses: Floats,
    keep_negatives: float,
    seed: int,
    executor: Executor,
) -> tuple[Metrics, insights.Tables]:
    """Return the metrics and the tables of the test rows. The baseline is the rate of `clicks_and_misses`."""
    step("Grading on the test rows")
    test = encoded.transform(test_rows)
    log_odds = ensemble.decision_function(test, Executor(executor.threads)) + float(np.log(keep_negatives))
    y, log_odds, weights, groups, users = test.allgather(
        test_rows.y, log_odds, test_rows.weights, test_rows.groups, test_rows.user_hashes(schema)
    )
    metrics = evaluate_clicks(
        y, log_odds, weights, groups, users, clicks_and_misses[0], clicks_and_misses.sum(), seed, executor
    )
    return metrics, insights.evaluation_tables(y, log_odds, weights)


def build_state(
    fitted: BatchFit,
    profiled: Profiled,
    checked: CheckedRows,
    config: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
) -> ClickState:
    """Return the finished model, with the profile that its report shows."""
    encoder = fitted.encoder
    ensemble = fitted.ensemble
    sample, dataset = profiled
    n_collapsed = sum(
        mlr.collapsed_regions(mlr.region_shares(dataset.design, executor).mean(axis=0))
        for mlr in with_regions(ensemble.members)
    )
    mean_attributions, profile_tables = profile_model(
        ensemble, FeatureNames(encoder), dataset, sample.raw, checked.head, executor
    )
    return ClickState(
        schema=fitted.schema,
        learner=config,
        keep_negatives=keep_negatives,
        encoder=encoder,
        ensemble=ensemble,
        has_optimiser_state=ensemble.can_resume,
        mean_attributions=mean_attributions,
        training=replace(fitted.training, collapsed_regions=n_collapsed),
        health=checked.health,
        tables=fitted.tables | profile_tables | {"rules": checked.rules()},
    )
