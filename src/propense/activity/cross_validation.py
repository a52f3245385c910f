"""The splits and simple rules on which activity learners are compared."""

from collections.abc import Iterator

import numpy as np

from propense.activity import learning as learn
from propense.activity.baselines import RecencyRule, own_pace
from propense.activity.prepare import LabelledLog
from propense.activity.sampling import SnapshotSample, draw
from propense.core.executor import Executor
from propense.core.progress import note
from propense.metrics.losses import logit
from propense.metrics.resampling import CrossValidation, bootstrap, drawn_again, k_fold
from propense.task.cross_validation import Attempt, Experiment, Fold, require_both_labels
from propense.training.config import LearnerConfig

_DESCRIBED = {
    "holdout": "Tested on the latest scoring days",
    "rolling": "Tested on consecutive periods, each after learning from the days before it",
    "kfold": "Tested on folds of the users, over the days of training, which flatters every learner",
    "bootstrap": "Tested on the users that each draw left out, over the days of training, which flatters every learner",
}


def make_experiment(labelled: LabelledLog, plan: CrossValidation, seed: int, executor: Executor) -> Experiment:
    """Rounds are made one at a time, as they are needed."""
    question = labelled.snapshots.target_spec

    def round_of(learning: SnapshotSample, valid: SnapshotSample, test: SnapshotSample, rate: float) -> Fold:
        require_both_labels(learning.dataset.y, valid.dataset.y)

        def attempt(learner: LearnerConfig) -> Attempt:
            forecaster, x = learn.fit(learner, question, learning, valid, executor).forecaster, test.dataset.x
            z = forecaster.log_odds(x, executor)
            return Attempt(forecaster.expected(x, z, executor) if question.is_numeric else z, forecaster)

        if question.is_numeric:
            rules = {"own pace": own_pace(test), "overall mean": np.full(len(test.days), valid.totals.mean())}
            return Fold(test.outcomes(rate)._replace(y=test.totals), rules, attempt)
        rules = {
            "recency rule": RecencyRule.fit(learning).log_odds(test),
            "overall rate": logit(np.full(len(test.days), rate)),
        }
        return Fold(test.outcomes(rate), rules, attempt)

    def by_time(origins: int) -> Iterator[Fold]:
        last_day, done = labelled.whole.last_day, 0
        while done < origins and last_day >= labelled.whole.first_day:
            split, (learning, valid, test) = labelled.periods(last_day, seed, executor)
            if split.periods == 1 and done:
                break
            if split.periods == 1:
                note("The log is too short to test on later days. It is split by user, which is optimistic.")
            yield round_of(learning, valid, test, labelled.rate(split.train))
            last_day, done = split.test.first_day - 1, done + 1
        if done < origins:
            note(f"The log has room for only {done} of the {origins} periods.")

    def by_user() -> Iterator[Fold]:
        (rows,) = draw(
            labelled.snapshots,
            [labelled.label_counts.evaluation_plan(labelled.whole, labelled.max_rows // 2)],
            seed,
            executor,
        )
        for fold in (k_fold if plan.split == "kfold" else bootstrap)(rows.dataset.y, rows.users, plan.folds, seed):
            learning, valid, test = map(rows.take, fold)
            yield round_of(learning, valid, test, (learning.dataset.y.sum() + 0.5) / (len(fold.train) + 1))

    def refits() -> Iterator[Fold]:
        split, (learning, valid, test) = labelled.periods(labelled.whole.last_day, seed, executor)
        rng = np.random.default_rng(seed)
        for _ in range(plan.folds):
            yield round_of(learning.take(drawn_again(learning.users, rng)), valid, test, labelled.rate(split.train))

    rounds = (
        by_user() if plan.split in ("kfold", "bootstrap") else by_time(plan.folds if plan.split == "rolling" else 1)
    )
    return Experiment(_DESCRIBED[plan.split], rounds, refits(), question.is_numeric)
