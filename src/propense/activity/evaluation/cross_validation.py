"""The folds and baselines on which activity learners are compared."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from propense.activity.evaluation.baselines import RecencyRule, recent_pace
from propense.activity.fitting.gaps import measure_gaps
from propense.activity.fitting.horizons import has_two_parts
from propense.activity.fitting.learning import fit_forecaster
from propense.activity.fitting.prepare import LabelledLog
from propense.activity.fitting.sampling import SnapshotSample, sample_snapshots
from propense.activity.forecaster import Forecast
from propense.core.executor import Executor
from propense.core.progress import note
from propense.metrics.losses import logit
from propense.metrics.resampling import CrossValidation, bootstrap, k_fold, resample_groups
from propense.task.cross_validation import Experiment, Fold, FoldResult, require_both_labels
from propense.training.config import LearnerConfig

_DESCRIPTIONS = {
    "holdout": "Tested on the latest scoring days",
    "rolling": "Tested on consecutive periods, each after learning from the days before it",
    "kfold": "Tested on folds of the users, over the days of training, which flatters every learner",
    "bootstrap": "Tested on the users that each draw left out, over the days of training, which flatters every learner",
}


def make_experiment(labelled: LabelledLog, plan: CrossValidation, seed: int, executor: Executor) -> Experiment:
    """Return the folds that `plan` asks for. Each is sampled only when it is reached, so one is in memory at a time."""
    snapshots = labelled.snapshots
    target = snapshots.target_spec
    if target.is_numeric and not has_two_parts(target, target.horizon, measure_gaps(snapshots, executor).cycle):
        note("These are models in two parts. Over so long a horizon, training forecasts totals with its value model.")
    maker = _FoldMaker(labelled=labelled, plan=plan, seed=seed, executor=executor)
    if plan.split in ("kfold", "bootstrap"):
        folds = maker.by_user()
    else:
        folds = maker.by_time(n_origins=plan.folds if plan.split == "rolling" else 1)
    return Experiment(
        description=_DESCRIPTIONS[plan.split],
        folds=folds,
        refits=maker.bootstrap_refits(),
        is_numeric=target.is_numeric,
    )


@dataclass(frozen=True)
class _FoldMaker:
    labelled: LabelledLog
    plan: CrossValidation
    seed: int
    executor: Executor

    def by_time(self, n_origins: int) -> Iterator[Fold]:
        """Yield the usual split by time, and then the same for the days before each test period."""
        labelled = self.labelled
        last_day = labelled.all_days.last_day
        n_folds = 0
        while n_folds < n_origins and last_day >= labelled.all_days.first_day:
            split, (train, valid, test) = labelled.split_and_sample(last_day, self.seed, self.executor)
            if split.n_periods == 1:
                if n_folds:
                    break
                note("The log is too short to test on later days. It is split by user, which is optimistic.")
            yield self._fold(train, valid, test, training_rate=labelled.return_rate(split.train))
            last_day = split.test.first_day - 1
            n_folds += 1
        if n_folds < n_origins:
            note(f"The log has room for only {n_folds} of the {n_origins} periods.")

    def by_user(self) -> Iterator[Fold]:
        """Yield k folds, or bootstrap draws, of the users in one sample of all labelled days."""
        labelled = self.labelled
        sampling = labelled.label_counts.evaluation_plan(labelled.all_days, labelled.max_rows // 2)
        (rows,) = sample_snapshots(labelled.snapshots, [sampling], self.seed, self.executor)
        splitter = k_fold if self.plan.split == "kfold" else bootstrap
        for indices in splitter(rows.dataset.y, rows.user_hashes, self.plan.folds, self.seed):
            train, valid, test = map(rows.take, indices)
            smoothed_rate = (train.dataset.y.sum() + 0.5) / (len(indices.train) + 1)
            yield self._fold(train, valid, test, training_rate=smoothed_rate)

    def bootstrap_refits(self) -> Iterator[Fold]:
        """Yield the usual split again and again, with its training users drawn with replacement."""
        labelled = self.labelled
        split, (train, valid, test) = labelled.split_and_sample(labelled.all_days.last_day, self.seed, self.executor)
        rng = np.random.default_rng(self.seed)
        for _ in range(self.plan.folds):
            resampled = train.take(resample_groups(train.user_hashes, rng))
            yield self._fold(resampled, valid, test, training_rate=labelled.return_rate(split.train))

    def _fold(self, train: SnapshotSample, valid: SnapshotSample, test: SnapshotSample, training_rate: float) -> Fold:
        require_both_labels(train.dataset.y, valid.dataset.y)
        target = self.labelled.snapshots.target_spec
        seasons = self.labelled.label_counts.seasons(int(valid.days.max()))

        def fit_and_predict(learner: LearnerConfig) -> FoldResult:
            forecaster = fit_forecaster(
                learner, target.horizon, train, valid, seasons, self.executor, in_two_parts=target.is_numeric
            ).forecaster
            forecast = Forecast(forecaster, test.observed, self.executor)
            predictions = (
                forecast.expected_total(target.target, target.horizon) if target.is_numeric else forecast.headline
            )
            return FoldResult(predictions=predictions, fitted=forecaster)

        n_rows = len(test.days)
        outcomes = test.outcomes(training_rate)
        if target.is_numeric:
            outcomes = outcomes._replace(y=test.totals)
            baselines = {"own pace": recent_pace(test), "overall mean": np.full(n_rows, valid.totals.mean())}
        else:
            baselines = {
                "recency rule": RecencyRule.fit(train).log_odds(test),
                "overall rate": logit(np.full(n_rows, training_rate)),
            }
        return Fold(outcomes=outcomes, baselines=baselines, fit_and_predict=fit_and_predict)
