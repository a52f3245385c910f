"""The splits and the baseline rules on which click learners are compared."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from propense.clicks.data.holdout import holdout_ranks, holdout_split
from propense.clicks.data.reading import Impressions
from propense.clicks.fitting.encoded import CLICK_LEARNERS, EncodedRows, select_crosses
from propense.clicks.fitting.feature_search import choose_columns, shared_sample, timeline_of
from propense.clicks.schema import Schema
from propense.clicks.summary import SPLIT_DESCRIPTIONS
from propense.core.arrays import Floats
from propense.core.communicator import SINGLE_PROCESS
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.feature_names import RATE, FeatureNames
from propense.io.values.days import NO_TIME
from propense.learners.dataset import Dataset
from propense.learners.platt import fit_line
from propense.metrics.losses import logit
from propense.metrics.resampling import CrossValidation, FoldIndices, bootstrap, k_fold, resample_groups, rolling_origin
from propense.metrics.scorecard import Outcomes
from propense.task.cross_validation import Experiment, Fold, FoldResult, require_both_labels
from propense.training.calibration import Calibration
from propense.training.config import LearnerConfig
from propense.training.ensemble_fit import fit

_LATE_QUANTILE = 0.99


def make_experiment(
    rows: Impressions,
    schema: Schema,
    configs: Sequence[LearnerConfig],
    validation: CrossValidation,
    executor: Executor,
) -> Experiment:
    """Return the folds of a comparison. Each is encoded once for all learners, so their times leave the encoding out.

    Args:
        rows: The rows to split, from `check_and_group`.
        schema: The table's columns.
        configs: The learners to compare, which share their seed and their parameters.
        validation: The kind of split, and the number of folds.
        executor: Runs the fits.
    """
    if any(config.solver == "online" for config in configs):
        raise InputError("compare learns from rows in memory, and not with the online solver.")
    seed = configs[0].seed
    encoding_config = LearnerConfig(parameters=configs[0].parameters, seed=seed)
    # With trees among the names, the dense form is always made. The baseline rules read it.
    names = ("trees", *(name for config in configs for name in CLICK_LEARNERS.learner_names(config)))

    def make_fold(indices: FoldIndices) -> Fold:
        require_both_labels(rows.y[indices.train], rows.y[indices.valid])
        sample = shared_sample(rows.take(indices.train), schema, seed, SINGLE_PROCESS)
        columns = choose_columns(sample, schema, seed, executor)
        train_rows, valid_rows, test_rows = (
            columns.apply(rows.take(subset)) for subset in (indices.train, indices.valid, indices.test)
        )
        # Counters are point-in-time where the test rows come later, as in training.
        is_later = np.median(test_rows.minutes) > np.quantile(train_rows.minutes, _LATE_QUANTILE)
        timeline = timeline_of(train_rows.minutes) if is_later else None
        crosses = select_crosses(columns.apply(sample), columns.schema, encoding_config, names, timeline, executor)
        encoded = EncodedRows.fit(train_rows, columns.schema, encoding_config, names, crosses, timeline)
        valid = encoded.transform(valid_rows)
        test = encoded.transform(test_rows)

        def fit_and_predict(config: LearnerConfig) -> FoldResult:
            context = encoded.fit_context(config, executor)
            ensemble = fit(context, CLICK_LEARNERS.learner_names(config), encoded.dataset, valid).ensemble
            return FoldResult(ensemble.decision_function(test, executor), (encoded.encoder, ensemble))

        rate = train_rows.n_clicks / train_rows.n_impressions
        baselines = _baselines(FeatureNames(encoded.encoder), rate, valid, test)
        return Fold(
            Outcomes(test_rows.y, test_rows.groups, test_rows.user_hashes(columns.schema), rate, test_rows.weights),
            baselines,
            fit_and_predict,
        )

    def bootstrap_refits() -> Iterator[Fold]:
        holdout = holdout_split(rows, seed, grouped=bool(schema.group))
        rng = np.random.default_rng(seed)
        for _ in range(validation.folds):
            resampled = holdout.train[resample_groups(rows.groups[holdout.train], rng)]
            yield make_fold(FoldIndices(train=resampled, valid=holdout.valid, test=holdout.test))

    description, splits = _splits(rows, schema, validation, seed)
    folds = (make_fold(indices) for indices in splits if len(indices.test))
    return Experiment(f"Tested on {description}", folds, bootstrap_refits())


def _splits(
    rows: Impressions, schema: Schema, validation: CrossValidation, seed: int
) -> tuple[str, Iterable[FoldIndices]]:
    """Return the words for the test rows, and the indices of each fold."""
    if validation.split == "holdout":
        holdout = holdout_split(rows, seed, grouped=bool(schema.group))
        return SPLIT_DESCRIPTIONS[holdout.method], [
            FoldIndices(train=holdout.train, valid=holdout.valid, test=holdout.test)
        ]
    if validation.split == "rolling":
        if (rows.minutes == NO_TIME).all():
            raise InputError("--split rolling needs a time column. Name it with --time.")
        times = -holdout_ranks(rows, seed, by_time=True)
        return "consecutive periods, each after learning from the rows before it", rolling_origin(
            times, validation.folds
        )
    if validation.split == "kfold":
        return "stratified folds", k_fold(rows.y, rows.groups, validation.folds, seed)
    return "the rows that each draw left out", bootstrap(rows.y, rows.groups, validation.folds, seed)


def _baselines(feature_names: FeatureNames, rate: float, valid: Dataset, test: Dataset) -> dict[str, Floats]:
    """Return the test rows' log-odds under the overall click rate, and under the best column's target encoding.

    Each column's encoding is calibrated on `valid`, and the one with the least loss there is the best.
    """
    base = logit(np.array(rate))
    single_columns = [
        index
        for index, feature in enumerate(feature_names.dense)
        if feature.kind == RATE and len(feature_names.sources[feature.source]) == 1
    ]
    calibrations = {}
    for index in single_columns:
        slope, intercept = fit_line(
            valid.y, base + valid.x[index], valid.weights, slope_spread=1.0, intercept_spread=1.0
        )
        calibrations[index] = Calibration(slope=slope, intercept=intercept)
    best = min(single_columns, key=lambda index: valid.loss(calibrations[index](base + valid.x[index])))
    return {"best column": calibrations[best](base + test.x[best]), "overall rate": np.full(len(test), base)}
