"""Training on rows in memory: split, encode, fit, grade on the test rows, then refit on all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from propense.clicks.encoded import CLICK_LEARNERS, Encoded, typical_rows, useful_crosses
from propense.clicks.health import CheckedRows
from propense.clicks.holdout import group_uniforms, split, with_copies_grouped
from propense.clicks.profile import profile_model
from propense.clicks.reading import Impressions
from propense.clicks.schema import Schema
from propense.clicks.state import ClickState, ClickTrainingInfo, evaluate_clicks
from propense.core.arrays import Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.executor import Executor, SplitExecutor
from propense.core.progress import step
from propense.encoding.encoder import Encoder
from propense.encoding.feature_names import FeatureNames
from propense.health.period import latest_minute
from propense.io.values.days import NO_TIME
from propense.learners.dataset import Dataset
from propense.learners.mlr.model import with_regions
from propense.training import insights
from propense.training.config import LearnerConfig
from propense.training.ensemble import CalibratedEnsemble
from propense.training.ensemble_fit import fit, refit

_DESCRIBED_ROWS = 20_000


class Learned(NamedTuple):
    """In a team, the encoder knows the IDs that a member uses, and the predictor has the weights that it owns."""

    encoder: Encoder
    ensemble: CalibratedEnsemble
    training: ClickTrainingInfo
    tables: insights.Tables


def kept_rows(rows: Impressions, at: Ints, keep_negatives: float, seed: int) -> Ints:
    """Those of the rows `at` that down-sampling keeps: all clicks, and a share of the misses."""
    if keep_negatives == 1:
        return at
    return at[(rows.y[at] == 1) | (group_uniforms(rows.numbers[at], seed, 5) < keep_negatives)]  # type: ignore[no-any-return]


def train_in_memory(
    rows: Impressions,
    schema: Schema,
    study: CheckedRows,
    learner: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
) -> ClickState:
    """On one machine."""
    rows = with_copies_grouped(rows)
    learned, encoded = learn(rows, schema, learner, keep_negatives, executor, SINGLE_PROCESS)
    model = described(learned, rows, schema, study, learner, keep_negatives, executor)
    if tree := insights.lone_tree(learner, model.ensemble):
        sample = replace(encoded.dataset, weights=np.where(encoded.dataset.y, 1, 1 / keep_negatives))
        return replace(model, tables={**model.tables, "rules": study.rules(tree, replace(encoded, dataset=sample))})
    return model


def learn(
    rows: Impressions,
    schema: Schema,
    learner: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
    team: Communicator,
) -> tuple[Learned, Encoded]:
    """Choices are made on the validation rows, and the test rows are read once."""
    seed, names = learner.seed, CLICK_LEARNERS.learner_names(learner)
    parts, correction = split(rows, seed, grouped=bool(schema.group), team=team), float(np.log(keep_negatives))
    learning = rows.take(kept_rows(rows, parts.train, keep_negatives, seed))
    valid, test = rows.take(parts.valid), rows.take(parts.test)
    crosses = useful_crosses(typical_rows(learning, seed, team), schema, learner, executor)
    encoded = Encoded.fit(learning, schema, learner, names, crosses, team, [valid, test])
    del learning
    watched = encoded.held_out(valid, keep_negatives)
    chosen = fit(encoded.context(learner, executor), names, encoded.dataset, watched)

    step("Grading on the test rows")
    z = chosen.ensemble.decision_function(sample := encoded.held_out(test), executor) + correction
    y, z, groups, users = sample.allgather(test.y, z, test.groups, test.users(schema))
    clicks, size = team.allreduce(np.array([rows.y[parts.train].sum(), len(parts.train)]))
    grades = evaluate_clicks(y, z, groups, users, clicks, size, seed, SplitExecutor(executor.threads, team))
    tables = insights.evaluation_tables(y, z) | insights.fit_tables(chosen, encoded.dataset, watched)
    del encoded, watched, valid, test, sample

    kept = kept_rows(rows, np.arange(len(rows)), keep_negatives, seed)
    encoded = Encoded.fit(rows.take(kept) if len(kept) < len(rows) else rows, schema, learner, names, crosses, team)
    predictor, _ = refit(encoded.context(learner, executor), chosen, encoded.dataset)
    # Rows drawn within each label have exactly the table's rate, and tell the level better than rows learned by heart.
    # The rate of held-out groups is off by chance, and that of the latest rows by drift which the refit has absorbed.
    if parts.how == "row":
        predictor = replace(predictor, calibration=chosen.ensemble.calibration)
    last, sizes = (
        latest_minute(rows.minutes, team),
        team.allreduce(np.array([len(rows), rows.y.sum(), len(kept)], np.int64)),
    )
    training = ClickTrainingInfo(*sizes.tolist(), None if last == NO_TIME else last, parts.how, False, 0, grades)  # type: ignore[call-arg]
    return Learned(encoded.encoder, predictor.shifted(correction), training, tables), encoded


def described(
    learned: Learned,
    rows: Impressions,
    schema: Schema,
    study: CheckedRows,
    learner: LearnerConfig,
    keep_negatives: float,
    executor: Executor,
) -> ClickState:
    """With what the report says of it, from some of its `rows`."""
    encoder, predictor, training, tables = learned
    some = rows.take(np.arange(0, len(rows), len(rows) // _DESCRIBED_ROWS + 1))
    inputs = encoder.encode(some.raw, dense=predictor.reads_dense, sparse=predictor.reads_sparse, own_labels=some.y)
    sample = Dataset(inputs.dense, inputs.sparse, y=some.y, weights=np.ones(len(some)))
    mixtures = with_regions(predictor.members)
    collapsed = sum(m.collapsed_regions(m.region_shares(sample.design, executor).mean(axis=0)) for m in mixtures)
    usual_parts, more = profile_model(predictor, FeatureNames(encoder), sample, some.raw, executor)
    return ClickState(
        schema, learner, keep_negatives, encoder, predictor, predictor.can_resume, usual_parts,
        replace(training, collapsed_regions=collapsed), study.health, tables | more | {"rules": study.rules()},
    )  # fmt: skip
