"""Fits a forecaster to labelled snapshots, and makes the report's tables on how the fit went."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from propense.activity.features.groups import RuleWriter
from propense.activity.fitting.sampling import SnapshotSample
from propense.activity.forecaster import Forecaster
from propense.activity.future.seasons import Seasons
from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.core.progress import step
from propense.learners.dataset import Dataset
from propense.learners.mlr.model import MLRModel
from propense.learners.platt import fit_shift
from propense.metrics.losses import sigmoid
from propense.training import insights
from propense.training.conditional_mean import NUMERIC_TARGET_LEARNERS, ConditionalMeanModel, fit_conditional_mean
from propense.training.config import LearnerConfig, TaskLearners
from propense.training.context import FitContext
from propense.training.dense import DENSE_LEARNERS, DenseFit, DenseModel
from propense.training.drift import recent_shift

_BASE_LEARNING_RATE = 0.1
_ROWS_AT_BASE_RATE = 76_000
"""Past this many rows each tree is less noisy, so the learning rate grows with the rows, up to twice the base."""
_LEARNING_CURVE_ROWS = 9000
"""The most rows of a further fit for the learning curve, which keeps it cheap beside the model's own."""
_MIN_ROWS_OF_EACH_LABEL = 10
"""A further fit on fewer would show only noise."""
_LEARNING_CURVE_SALT = 0x5A
_NOTABLE_DEVIATION = 0.15
"""A region's mean of a feature must lie this many standard deviations from everyone's to be mentioned."""


@dataclass(frozen=True)
class FirstFit:
    """The forecaster that is evaluated on the test period, and the choices that its refit repeats."""

    forecaster: Forecaster
    dense: DenseFit
    train: SnapshotSample
    valid: SnapshotSample
    """The rows as the learners saw them, without the seasons."""


def task_learners(target: str) -> TaskLearners:
    """Return how activity uses the learners for a ``--target``."""
    return DENSE_LEARNERS if target == "return" else NUMERIC_TARGET_LEARNERS


def fit_forecaster(
    learner: LearnerConfig,
    horizon: int,
    train: SnapshotSample,
    valid: SnapshotSample,
    seasons: Seasons,
    executor: Executor,
    *,
    in_two_parts: bool,
) -> FirstFit:
    """Fit the headline to `train`. Early stopping, the blend and the calibration come from `valid`.

    With `in_two_parts`, the numeric target of those who return is fitted too.
    """
    if learner.solver == "online":
        raise InputError("The online solver is for click models. An activity model learns from a sample in memory.")
    train = without_seasons(train, seasons, horizon)
    valid = without_seasons(valid, seasons, horizon)
    learning_rate = _BASE_LEARNING_RATE * len(train.dataset) / _ROWS_AT_BASE_RATE
    defaults = {"learning_rate": float(np.clip(learning_rate, _BASE_LEARNING_RATE, 2 * _BASE_LEARNING_RATE))}
    context = FitContext(learner, executor, defaults=defaults, readable=RuleWriter(train.scales).readable)
    dense = DenseFit(context, train.dataset, valid.dataset)
    forecaster = Forecaster(
        scaler=dense.scaler,
        ensemble=dense.model.ensemble,
        conditional_mean=_fit_total_given_return(context, train, valid=valid) if in_two_parts else None,
        horizon=horizon,
        seasons=seasons,
        future=None,
        interval=None,
    )
    return FirstFit(forecaster=forecaster, dense=dense, train=train, valid=valid)


def refit_forecaster(first: FirstFit, sample: SnapshotSample, seasons: Seasons) -> Forecaster:
    """Fit to all labelled days with the first fit's choices, and shift the log-odds to the latest days' level."""
    horizon = first.forecaster.horizon
    sample = without_seasons(sample, seasons, horizon)
    dataset = sample.dataset
    model, log_odds = first.dense.refit(dataset)
    shift = recent_shift(sample.days, dataset.y, log_odds, dataset.weights, horizon)
    conditional_mean = first.forecaster.conditional_mean
    if conditional_mean:
        conditional_mean = _fit_total_given_return(first.dense.context, sample, previous=conditional_mean)
    return replace(
        first.forecaster, ensemble=model.ensemble.shifted(shift), conditional_mean=conditional_mean, seasons=seasons
    )


def without_seasons(sample: SnapshotSample, seasons: Seasons, horizon: int) -> SnapshotSample:
    """Return the rows as a year without seasons would have given them.

    The season's shift of the log-odds is taken out by weighting the two labels against each other, which works for
    any learner.
    """
    if not seasons:
        return sample
    dataset = sample.dataset
    shift = seasons.log_odds_shift(sample.days, horizon)
    weights = dataset.weights * np.exp(shift * (sigmoid(np.array(dataset.base_log_odds)) - dataset.y))
    x = seasons.removed_from(dataset.x, sample.scales, sample.days)
    return replace(sample, dataset=Dataset(x, y=dataset.y, weights=weights))


def _fit_total_given_return(
    context: FitContext,
    train: SnapshotSample,
    *,
    valid: SnapshotSample | None = None,
    previous: ConditionalMeanModel | None = None,
) -> ConditionalMeanModel:
    """Fit the totals of the users who came back, with choices from `valid` or those of a `previous` fit."""
    if not train.dataset.y.any():
        raise InputError("No user of the training period comes back, so there are no totals to learn from.")
    step("Fitting the size of a return")
    unit_features = np.flatnonzero([name.startswith("value_") for name in train.features])
    valid_totals = _totals_of_returns(valid) if valid else None
    return fit_conditional_mean(context, _totals_of_returns(train), unit_features, valid_totals, previous)


def _totals_of_returns(sample: SnapshotSample) -> Dataset:
    returned = sample.take(np.flatnonzero(sample.dataset.y))
    return replace(returned.dataset, y=returned.totals)


def learning_curves(first: FirstFit) -> insights.Tables:
    """Return the validation loss as trees or iterations are added, and as training users are."""
    dense = first.dense
    train = first.train
    valid_rows = dense.scaled(first.valid.dataset.resampled_evenly(insights.REPORT_ROWS))

    def validation_loss(model: DenseModel) -> float:
        log_odds = model.ensemble.decision_function(valid_rows, dense.context.executor)
        return valid_rows.loss(log_odds + fit_shift(valid_rows.y, log_odds, valid_rows.weights))

    points = [(len(train.dataset), validation_loss(dense.model))]
    user_draws = hash_uniform(train.user_hashes, _LEARNING_CURVE_SALT)
    largest_share = min(1 / 3, _LEARNING_CURVE_ROWS / len(user_draws))
    for share in largest_share, largest_share / 4:
        subset = train.dataset.take(np.flatnonzero(user_draws < share))
        n_positives = subset.y.sum()
        if min(n_positives, len(subset) - n_positives) >= _MIN_ROWS_OF_EACH_LABEL:
            model, _ = dense.refit(subset)
            points.append((len(subset), validation_loss(model)))

    train_rows = dense.scaled(train.dataset.resampled_evenly(insights.REPORT_ROWS))
    tables = insights.fit_tables(dense.ensemble_fit, train_rows, valid_rows)
    if len(points) > 1:
        tables["learning_by_rows"] = pl.DataFrame(points[::-1], ["rows", "validation"], orient="row")
    return tables


def describe_regions(forecaster: Forecaster, sample: SnapshotSample, executor: Executor) -> insights.Tables:
    """Return MLR's regions, each with the two features in which it differs most from all users."""
    if not forecaster.scaler:
        return {}
    rows = forecaster.scaler.with_sparse(sample.dataset.resampled_evenly(insights.REPORT_ROWS))
    writer = RuleWriter(sample.scales)
    x = forecaster.scaler.standardised(rows.x)[writer.readable]

    def in_words(deviations: Floats) -> str:
        return "; ".join(
            f"{writer.name(writer.readable[index])}: {'high' if deviations[index] > 0 else 'low'}"
            for index in np.argsort(-np.abs(deviations))[:2]
            if abs(deviations[index]) > _NOTABLE_DEVIATION
        )

    def describe(_model: MLRModel, _regions: list[int], region_shares: Floats) -> dict[str, list[str]]:
        centred = x - x.mean(axis=1, keepdims=True)
        region_means = np.einsum("fn,nk->kf", centred, region_shares) / region_shares.sum(axis=0)[:, None]
        return {"typical": [in_words(deviations) for deviations in region_means]}

    return insights.regions(forecaster.ensemble, rows, describe, executor)
