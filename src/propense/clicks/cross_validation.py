"""The splits and simple rules on which click learners are compared."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from propense.clicks.encoded import CLICK_LEARNERS, Encoded, typical_rows, useful_crosses
from propense.clicks.holdout import ranks, split, with_copies_grouped
from propense.clicks.reading import Impressions
from propense.clicks.schema import Schema
from propense.clicks.summary import SPLITS
from propense.core.communicator import SINGLE_PROCESS
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.feature_names import RATE, FeatureNames
from propense.io.values.days import NO_TIME
from propense.learners.platt import fit_line
from propense.metrics.losses import logit
from propense.metrics.resampling import CrossValidation, FoldIndices, bootstrap, drawn_again, k_fold, rolling
from propense.metrics.scorecard import Outcomes
from propense.task.cross_validation import Attempt, Experiment, Fold, require_both_labels
from propense.training.calibration import Calibration
from propense.training.config import LearnerConfig
from propense.training.ensemble_fit import fit

_DESCRIBED = {
    "rolling": "consecutive periods, each after learning from the rows before it",
    "kfold": "stratified folds",
    "bootstrap": "the rows that each draw left out",
}


def make_experiment(
    rows: Impressions, schema: Schema, learners: Sequence[LearnerConfig], plan: CrossValidation, executor: Executor
) -> Experiment:
    """All learners of a round share one encoding, so their times leave it out."""
    seed, settings = learners[0].seed, LearnerConfig(parameters=learners[0].parameters, seed=learners[0].seed)
    names = ("trees", *(name for learner in learners for name in CLICK_LEARNERS.learner_names(learner)))
    rows = with_copies_grouped(rows)
    if any(learner.solver == "online" for learner in learners):
        raise InputError("compare learns from rows in memory, and not with the online solver.")

    def round_of(fold: FoldIndices) -> Fold:
        require_both_labels(rows.y[fold.train], rows.y[fold.valid])
        learning, tested = rows.take(fold.train), rows.take(fold.test)
        encoded = Encoded.fit(
            learning,
            schema,
            settings,
            names,
            useful_crosses(typical_rows(learning, seed, SINGLE_PROCESS), schema, settings, executor),
        )
        valid, test = encoded.held_out(rows.take(fold.valid)), encoded.held_out(tested)

        def attempt(learner: LearnerConfig) -> Attempt:
            predictor = fit(
                encoded.context(learner, executor), CLICK_LEARNERS.learner_names(learner), encoded.dataset, valid
            ).ensemble
            return Attempt(predictor.decision_function(test, executor), (encoded.encoder, predictor))

        rate, legend = float(learning.y.mean()), FeatureNames(encoded.encoder)
        base = logit(np.array(rate))
        singles = [
            at for at, own in enumerate(legend.dense) if own.kind == RATE and len(legend.sources[own.source]) == 1
        ]
        lines = {at: Calibration(*fit_line(valid.y, base + valid.x[at], valid.weights, 1.0, 1.0)) for at in singles}
        best = min(singles, key=lambda at: valid.loss(lines[at](base + valid.x[at])))
        rules = {"best column": lines[best](base + test.x[best]), "overall rate": np.full(len(test), base)}
        return Fold(Outcomes(tested.y, tested.groups, tested.users(schema), rate), rules, attempt)

    def refits() -> Iterator[Fold]:
        parts, rng = split(rows, seed, grouped=bool(schema.group)), np.random.default_rng(seed)
        for _ in range(plan.folds):
            yield round_of(
                FoldIndices(parts.train[drawn_again(rows.groups[parts.train], rng)], parts.valid, parts.test)
            )

    folds: Iterable[FoldIndices]
    if plan.split == "holdout":
        parts = split(rows, seed, grouped=bool(schema.group))
        described, folds = SPLITS[parts.how], [FoldIndices(parts.train, parts.valid, parts.test)]
    elif plan.split == "rolling":
        if (rows.minutes == NO_TIME).all():
            raise InputError("--split rolling needs a time column. Name it with --time.")
        described, folds = _DESCRIBED["rolling"], rolling(-ranks(rows, seed, by_time=True), plan.folds)
    else:
        described = _DESCRIBED[plan.split]
        folds = (k_fold if plan.split == "kfold" else bootstrap)(rows.y, rows.groups, plan.folds, seed)
    return Experiment(f"Tested on {described}", (round_of(fold) for fold in folds if len(fold.test)), refits())
