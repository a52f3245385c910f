"""The splits and simple rules on which activity learners are compared."""

from collections.abc import Iterator

import numpy as np

from propense.activity import learning as learn
from propense.activity.baselines import RecencyRule, own_pace
from propense.activity.prepare import Labelled
from propense.activity.sampling import Drawn, draw
from propense.core.executor import Executor
from propense.core.progress import note
from propense.metrics.losses import logit
from propense.metrics.resampling import Plan, bootstrap, drawn_again, k_fold
from propense.task.cross_validation import Attempt, Contest, Round, require_both_labels
from propense.training.config import Learner

_DESCRIBED = {
    "holdout": "Tested on the latest scoring days",
    "rolling": "Tested on consecutive periods, each after learning from the days before it",
    "kfold": "Tested on folds of the users, over the days of training, which flatters every learner",
    "bootstrap": "Tested on the users that each draw left out, over the days of training, which flatters every learner",
}


def contest(labelled: Labelled, plan: Plan, seed: int, executor: Executor) -> Contest:
    """Rounds are made one at a time, as they are needed."""
    question = labelled.snapshots.question

    def round_of(learning: Drawn, valid: Drawn, test: Drawn, rate: float) -> Round:
        require_both_labels(learning.sample.y, valid.sample.y)

        def attempt(learner: Learner) -> Attempt:
            forecaster, x = learn.fit(learner, question, learning, valid, executor).forecaster, test.sample.x
            z = forecaster.log_odds(x, executor)
            return Attempt(forecaster.expected(x, z, executor) if question.is_numeric else z, forecaster)

        if question.is_numeric:
            rules = {"own pace": own_pace(test), "overall mean": np.full(len(test.days), valid.totals.mean())}
            return Round(test.outcomes(rate)._replace(y=test.totals), rules, attempt)
        rules = {
            "recency rule": RecencyRule.fit(learning).log_odds(test),
            "overall rate": logit(np.full(len(test.days), rate)),
        }
        return Round(test.outcomes(rate), rules, attempt)

    def by_time(origins: int) -> Iterator[Round]:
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

    def by_user() -> Iterator[Round]:
        (rows,) = draw(
            labelled.snapshots, [labelled.census.for_judging(labelled.whole, labelled.max_rows // 2)], seed, executor
        )
        for fold in (k_fold if plan.split == "kfold" else bootstrap)(rows.sample.y, rows.users, plan.folds, seed):
            learning, valid, test = map(rows.take, fold)
            yield round_of(learning, valid, test, (learning.sample.y.sum() + 0.5) / (len(fold.train) + 1))

    def refits() -> Iterator[Round]:
        split, (learning, valid, test) = labelled.periods(labelled.whole.last_day, seed, executor)
        rng = np.random.default_rng(seed)
        for _ in range(plan.folds):
            yield round_of(learning.take(drawn_again(learning.users, rng)), valid, test, labelled.rate(split.train))

    rounds = (
        by_user() if plan.split in ("kfold", "bootstrap") else by_time(plan.folds if plan.split == "rolling" else 1)
    )
    return Contest(_DESCRIBED[plan.split], rounds, refits(), question.is_numeric)
