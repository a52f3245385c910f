"""Trains on a table of any size, a block of rows at a time.

The features, the split, the blend and the test are those of a fit in memory. The sparse learners use the online solver.
"""

from dataclasses import replace

import numpy as np

from propense.clicks.data.holdout import HOLDOUT_SHARE, TEST_SHARE, check_validation_labels, too_few_labels
from propense.clicks.data.reading import Impressions
from propense.clicks.data.sorted_rows import SortedRows, spill_buffer
from propense.clicks.fitting.batch import BatchFit, Profiled, build_state, evaluate_holdout
from propense.clicks.fitting.encoded import CLICK_LEARNERS, EncodingPlan, select_crosses
from propense.clicks.fitting.feature_search import SAMPLE_ROWS, choose_columns, sampled, timeline_of
from propense.clicks.fitting.health import CheckedRows
from propense.clicks.fitting.passes import BlockSource, Passes
from propense.clicks.fitting.stream import OnlineTrainer
from propense.clicks.schema import Schema
from propense.clicks.state import ClickState, ClickTrainingInfo
from propense.core.executor import Executor
from propense.core.progress import step
from propense.health.period import latest_minute
from propense.io.values.days import NO_TIME
from propense.learners.platt import fit_shift
from propense.learners.protocol import Learner, OnlineLearner
from propense.learners.registry import get_learner
from propense.training import insights
from propense.training.config import LearnerConfig
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import EnsembleFit, blend

_BLOCK_ROWS = 262_144
_MAX_HELD_OUT_ROWS = 60_000
"""The validation and test rows wait in memory, so their number is bounded."""
_REFIT_FROM_SHARE = 0.15
"""If more of the rows were held out, the model is fitted again with them. Fewer are only learned afterwards."""


def can_train_in_blocks(config: LearnerConfig) -> bool:
    """Return whether each learner is online or dense, and every parameter that is set would have its effect."""
    learners = [get_learner(name) for name in CLICK_LEARNERS.learner_names(config)]
    sparse = [learner for learner in learners if learner.INPUTS == "sparse"]
    if config.solver != "auto" or config.tune or config.gives_rules:
        return False
    return all(isinstance(learner, OnlineLearner) and not _needs_batch_solver(learner, config) for learner in sparse)


def _needs_batch_solver(learner: Learner, config: LearnerConfig) -> bool:
    return any(spec.solver == "lbfgs" and config.parameters.get(name) for name, spec in learner.Params.specs().items())


def train_in_blocks(
    rows: SortedRows,
    schema: Schema,
    checked: CheckedRows,
    config: LearnerConfig,
    keep_negatives: float,
    max_rows: int,
    executor: Executor,
) -> ClickState:
    """Fit, blend and test a model on a holdout split, and then let it learn the held-out rows too."""
    names = CLICK_LEARNERS.learner_names(config)
    on_disk = rows.n_rows > max_rows
    train_end, *held_out = _hold_out(rows, schema)
    source = _plan_features(rows, train_end, schema, config, keep_negatives, max_rows, executor)
    schema = source.columns.schema
    valid_rows, test_rows = map(source.columns.apply, held_out)

    with spill_buffer(on_disk=on_disk) as sparse_blocks:
        passes = Passes(source, train_end, names, config, sparse_blocks, executor)
        valid = passes.encoded.transform(valid_rows, keep_negatives)
        fits = passes.stopped_early(valid)
    encoded = passes.encoded
    context = encoded.fit_context(config, executor)
    for name in names:
        if name not in fits:
            step(f"Fitting {name} on {len(encoded.dataset):,} rows")
            fits[name] = get_learner(name).fit(encoded.dataset, valid, context.params(name), context.runtime)
    ensemble, in_blend = blend(context, [fits[name].model for name in names], valid)
    first = EnsembleFit(ensemble=ensemble, fits={names[index]: fits[names[index]] for index in in_blend}, trials=())
    metrics, tables = evaluate_holdout(
        ensemble, encoded, test_rows, schema, rows.clicks_and_misses, keep_negatives, config.seed, executor
    )
    tables |= insights.fit_tables(first, passes.kept[-1].dataset, valid)

    latest = Impressions.concatenate([valid_rows, test_rows])
    if len(latest) > _REFIT_FROM_SHARE * rows.n_rows and not rows.validation:
        with spill_buffer(on_disk=on_disk) as sparse_blocks:
            passes = Passes(source, 1.0, list(first.fits), config, sparse_blocks, executor)
            ensemble = _refit(passes, first, config, executor)
        encoder = passes.encoded.encoder
        n_used = passes.n_rows
    else:
        step("Learning from the held-out rows")
        is_totals = schema.weighting.is_totals
        trainer = OnlineTrainer(
            encoded.encoder, ensemble.members, config, keep_negatives, executor, is_resumed=False, is_totals=is_totals
        )
        trainer.learn([(latest, np.arange(len(latest)))])
        encoder = trainer.finished_encoder()
        n_used = passes.n_rows + trainer.n_rows_used
        ensemble = replace(ensemble, members=tuple(trainer.members))
    ensemble = _at_level(ensemble, passes.kept, executor).shifted(float(np.log(keep_negatives)))

    last_minute = latest_minute(latest.minutes)
    random_split = "group" if schema.group else "row"
    training = ClickTrainingInfo(
        rows=rows.n_rows + sum(map(len, rows.validation)),
        clicks=round(rows.clicks_and_misses[0] + sum(part.n_clicks for part in rows.validation)),
        rows_used=n_used,
        last_minute=None if last_minute == NO_TIME else last_minute,
        split="time" if rows.by_time else random_split,
        is_streamed=False,
        collapsed_regions=0,
        test=metrics,
    )
    fitted = BatchFit(encoder=encoder, ensemble=ensemble, training=training, tables=tables, schema=schema)
    profiled = max(passes.kept, key=lambda kept: len(kept.rows))
    return build_state(fitted, profiled, checked, config, keep_negatives, executor)


def _hold_out(rows: SortedRows, schema: Schema) -> tuple[float, Impressions, Impressions]:
    """Return the share of the order at which the training rows end, the validation rows and the test rows."""
    held_share = min(HOLDOUT_SHARE, _MAX_HELD_OUT_ROWS / rows.n_rows)
    test_start = 1 - held_share * TEST_SHARE / HOLDOUT_SHARE
    test = rows.between(test_start, 1)
    if rows.validation:
        train_end = test_start
        valid = Impressions.concatenate(rows.validation)
        check_validation_labels(valid.y)
    else:
        train_end = 1 - held_share
        valid = rows.between(train_end, test_start)
    if any(len(np.unique(subset.y)) < 2 for subset in (valid, test)):
        raise too_few_labels(rows.clicks_and_misses[0], rows.clicks_and_misses.sum(), grouped=bool(schema.group))
    return train_end, valid, test


def _plan_features(
    rows: SortedRows,
    train_end: float,
    schema: Schema,
    config: LearnerConfig,
    keep_negatives: float,
    max_rows: int,
    executor: Executor,
) -> BlockSource:
    """Choose the columns and their combinations on a sample of the training rows."""
    names = CLICK_LEARNERS.learner_names(config)
    share = SAMPLE_ROWS / (train_end * rows.n_rows)
    blocks = rows.blocks(train_end, _BLOCK_ROWS)
    sample = Impressions.concatenate([sampled(block, schema, share, config.seed) for block in blocks])
    columns = choose_columns(sample, schema, config.seed, executor)
    sample = columns.apply(sample)
    crosses = select_crosses(
        sample, columns.schema, config, names, timeline_of(rows.minutes_until(train_end)), executor
    )
    return BlockSource(
        rows=rows,
        plan=EncodingPlan.of(sample, columns.schema, config, names, crosses),
        columns=columns,
        keep_negatives=keep_negatives,
        block_rows=min(max_rows, _BLOCK_ROWS),
    )


def _refit(passes: Passes, first: EnsembleFit, config: LearnerConfig, executor: Executor) -> CalibratedEnsemble:
    """Fit the blend's members to the rows of `passes`, with the choices of the `first` fit."""
    members = passes.repeated(first.fits)
    encoded = passes.encoded
    context = encoded.fit_context(config, executor)
    for name, previous in first.fits.items():
        if name not in members:
            step(f"Refitting {name} on {len(encoded.dataset):,} rows")
            members[name] = get_learner(name).refit(encoded.dataset, previous, context.params(name), context.runtime)
    return replace(first.ensemble, members=tuple(members[name] for name in first.fits))


def _at_level(ensemble: CalibratedEnsemble, kept: list[Profiled], executor: Executor) -> CalibratedEnsemble:
    """Set the intercept anew, since the calibration's corrected an error that the learners have now seen."""
    datasets = [rows.dataset for rows in kept]
    log_odds = np.concatenate([ensemble.decision_function(dataset, executor) for dataset in datasets])
    y = np.concatenate([dataset.y for dataset in datasets])
    return ensemble.shifted(fit_shift(y, log_odds, np.concatenate([dataset.weights for dataset in datasets])))
