"""The table learner, applied to snapshots."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from propense.activity.feature_groups import RuleWriter
from propense.activity.features.target import TargetSpec
from propense.activity.forecaster import Forecaster
from propense.activity.sampling import SnapshotSample
from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.core.progress import step
from propense.learners.dataset import Dataset
from propense.learners.mlr.model import MLRModel
from propense.learners.platt import fit_shift
from propense.training import insights
from propense.training.conditional_mean import NUMERIC_TARGET_LEARNERS, ConditionalMeanModel, fit_conditional_mean
from propense.training.config import LearnerConfig, TaskLearners
from propense.training.context import FitContext
from propense.training.dense import DENSE_LEARNERS, DenseFit, DenseModel
from propense.training.drift import recent_shift

_ROWS_AT_USUAL_RATE = 76_000
_CURVE_ROWS = 9000
"""The most rows of a further fit for the learning curve."""


@dataclass(frozen=True)
class FirstFit:
    """The forecaster that the test grades, and what the refit needs."""

    forecaster: Forecaster
    dense: DenseFit


def task_learners(target: str) -> TaskLearners:
    """Return how activity uses the learners for a ``--target``."""
    return DENSE_LEARNERS if target == "return" else NUMERIC_TARGET_LEARNERS


def fit(
    learner: LearnerConfig, question: TargetSpec, learning: SnapshotSample, valid: SnapshotSample, executor: Executor
) -> FirstFit:
    """Learn from `learning`. Every choice comes from `valid`."""
    if learner.solver == "online":
        raise InputError("The online solver is for click models. An activity model learns from a sample in memory.")
    # The more rows, the less noise in each tree, and the longer a step it can take.
    defaults = {"learning_rate": float(np.clip(0.1 * len(learning.dataset) / _ROWS_AT_USUAL_RATE, 0.1, 0.2))}
    context = FitContext(learner, executor, defaults=defaults, readable=RuleWriter(learning.scales).readable)
    dense = DenseFit(context, learning.dataset, valid.dataset)
    size = _fit_size(context, learning, valid, None) if question.is_numeric else None
    return FirstFit(Forecaster(dense.scaler, dense.first.ensemble, size), dense)


def refit(first: FirstFit, everything: SnapshotSample, horizon: int) -> Forecaster:
    """Learn from all rows with the choices made, and follow the level of the latest days."""
    sample, size = everything.dataset, first.forecaster.conditional_mean
    model, z = first.dense.refitted(sample)
    predictor = model.ensemble.shifted(recent_shift(everything.days, sample.y, z, sample.weights, horizon))
    return Forecaster(model.scaler, predictor, size and _fit_size(first.dense.context, everything, None, size))


def _fit_size(
    context: FitContext, drawn: SnapshotSample, valid: SnapshotSample | None, before: ConditionalMeanModel | None
) -> ConditionalMeanModel:
    def of_returns(own: SnapshotSample) -> Dataset:
        back = own.take(np.flatnonzero(own.dataset.y))
        return replace(back.dataset, y=back.totals)

    if not drawn.dataset.y.any():
        raise InputError("No user of the training period comes back, so there are no totals to learn from.")
    step("Fitting the size of a return")
    in_units = np.flatnonzero([name.startswith("value_") for name in drawn.features])
    return fit_conditional_mean(context, of_returns(drawn), in_units, of_returns(valid) if valid else None, before)


def curves(first: FirstFit, learning: SnapshotSample, valid: SnapshotSample) -> insights.Tables:
    """The loss as trees or iterations are added, and as the users to learn from are."""
    dense, user_lots = first.dense, hash_uniform(learning.users, 0x5A)
    judged = dense.scaled(valid.dataset.resampled_evenly(insights.STUDIED_ROWS))

    def loss(model: DenseModel) -> float:
        z = model.ensemble.decision_function(judged, dense.context.executor)
        return judged.loss(z + fit_shift(judged.y, z, judged.weights))

    points, largest = [(len(learning.dataset), loss(dense.first))], min(1 / 3, _CURVE_ROWS / len(user_lots))
    for share in largest, largest / 4:
        own = learning.dataset.take(np.flatnonzero(user_lots < share))
        if min(own.y.sum(), len(own) - own.y.sum()) >= 10:
            points.append((len(own), loss(dense.refitted(own)[0])))
    by_rows = pl.DataFrame(points[::-1], ["rows", "validation"], orient="row")
    tables = insights.fit_tables(
        dense.ensemble_fit, dense.scaled(learning.dataset.resampled_evenly(insights.STUDIED_ROWS)), judged
    )
    return tables | ({"learning_by_rows": by_rows} if len(points) > 1 else {})


def regions(forecaster: Forecaster, drawn: SnapshotSample, executor: Executor) -> insights.Tables:
    """MLR's regions, each with the features in which it differs most from all users."""
    if not forecaster.scaler:
        return {}
    sample, reader = (
        forecaster.scaler.with_sparse(drawn.dataset.resampled_evenly(insights.STUDIED_ROWS)),
        RuleWriter(drawn.scales),
    )
    x = forecaster.scaler.standardised(sample.x)[reader.readable]

    def describe(_: MLRModel, shares: Floats) -> list[str]:
        leans = np.einsum("fn,nk->kf", x - x.mean(axis=1, keepdims=True), shares) / shares.sum(axis=0)[:, None]
        return [
            "; ".join(
                f"{reader.name(reader.readable[at])}: {'high' if own[at] > 0 else 'low'}"
                for at in np.argsort(-np.abs(own))[:2]
                if abs(own[at]) > 0.15
            )
            for own in leans
        ]

    return insights.regions(forecaster.ensemble, sample, sample.y, describe, executor)
