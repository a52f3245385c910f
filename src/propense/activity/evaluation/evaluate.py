"""Evaluates a saved model on days that it has not seen."""

import datetime as dt
from dataclasses import asdict, dataclass
from typing import Any

from propense.activity.evaluation.baselines import RecencyRule
from propense.activity.evaluation.holdout_metrics import evaluate_forecaster
from propense.activity.events.history import EventLog
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.sampling import count_labels, sample_snapshots
from propense.activity.fitting.splits import SplitPart
from propense.activity.scoring.inputs import check_history, first_scoring_day, snapshots_for_model
from propense.activity.state import ActivityState
from propense.activity.summary import describe_metrics
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import step
from propense.io.sources import Source
from propense.io.values.days import to_date
from propense.metrics.evaluation import Metrics, RegressionMetrics

_MAX_ROWS = 500_000
"""From more snapshots than this, an even sample is evaluated."""


@dataclass(frozen=True)
class Evaluation(Metrics):
    """An activity model's metrics over a period, as `ActivityModel.evaluate` and `ActivityModel.test` give them.

    Attributes:
        first_day: The first scoring day.
        last_day: The last scoring day.
        question: The outcome in words, such as "back within 7 days".
        totals: The errors of the expected totals, for a numeric target.
    """

    first_day: dt.date
    last_day: dt.date
    question: str
    totals: RegressionMetrics | None

    @classmethod
    def of(
        cls, metrics: Metrics, totals: RegressionMetrics | None, period: SplitPart, target_spec: TargetSpec
    ) -> "Evaluation":
        """Add the period and the target to some metrics."""
        return cls(
            **vars(metrics),
            first_day=to_date(period.first_day),
            last_day=to_date(period.last_day),
            question=target_spec.describe(),
            totals=totals,
        )

    def summary(self) -> str:
        """Return the figures in plain words."""
        figures = describe_metrics(self, self.totals, self.question)
        return f"Scoring days: {self.first_day} to {self.last_day}.\n{figures}"

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain values, ready for JSON."""
        plain = asdict(self)
        totals: dict[str, Any] = plain.pop("totals") or {}
        return plain | totals | {"first_day": str(self.first_day), "last_day": str(self.last_day)}


def evaluate(
    model: ActivityState,
    log: EventLog,
    users: Source,
    executor: Executor,
    since: int | None = None,
    seed: int | None = None,
) -> Evaluation:
    """Evaluate on every scoring day whose label window lies wholly after the events of training.

    Args:
        model: The model.
        log: The events, with the history before those days.
        users: The table of user attributes, if the model has any.
        executor: Where to run.
        since: The first scoring day, in place of the last day of training.
        seed: The seed of the sample and the bootstrap, in place of the model's.
    """
    horizon = model.target_spec.horizon
    trained_to = since or model.training.last_day
    seed = model.learner.seed if seed is None else seed
    last_day = log.last_day - horizon
    if last_day < trained_to:
        raise InputError(
            f"The model was trained on events up to {to_date(trained_to)}, so grading it needs a log that runs to "
            f"{to_date(trained_to + horizon)} or later. This one ends on {to_date(log.last_day)}. "
            "To hold days back, train with an earlier --as-of."
        )
    check_history(log, model, last_day)
    period = SplitPart(first_day=max(trained_to, first_scoring_day(log, model)), last_day=last_day)
    snapshots = snapshots_for_model(log, model, users, executor)
    step("Grading")
    counts = count_labels(snapshots, period.first_day, period.last_day, executor)
    (sample,) = sample_snapshots(snapshots, [counts.evaluation_plan(period, _MAX_ROWS)], seed, executor)
    if not len(sample.dataset):
        raise InputError(f"The log has no user to grade from {to_date(period.first_day)} to {to_date(last_day)}.")
    rule = model.recency_rule
    rate = model.training.return_rate
    if horizon != model.forecaster.horizon:
        # Training had no labels of this horizon, so the baselines get the advantage of fitting these.
        rule = RecencyRule.fit(sample)
        rate = (sample.dataset.y.sum() + 0.5) / (len(sample.dataset) + 1)
    result = evaluate_forecaster(model.forecaster, model.target_spec, rule, rate, sample, seed, executor)
    return Evaluation.of(result.metrics, result.totals, period, model.target_spec)
