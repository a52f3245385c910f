"""Grading a saved model on days that it has not seen."""

import datetime as dt
from dataclasses import asdict, dataclass
from typing import Any

from propense.activity.events.history import EventLog
from propense.activity.features.target import TargetSpec
from propense.activity.holdout_metrics import evaluate_forecaster
from propense.activity.inputs import check_history, first_scoring_day, with_model
from propense.activity.sampling import count_labels, draw
from propense.activity.splits import SplitPart
from propense.activity.state import ActivityState
from propense.activity.summary import describe_grades
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import step
from propense.io.sources import Source
from propense.io.values.days import to_date
from propense.metrics.evaluation import Metrics, RegressionMetrics

_MAX_ROWS = 500_000


@dataclass(frozen=True)
class Evaluation(Metrics):
    """Grades on the scoring days from `first_day` to `last_day`."""

    first_day: dt.date
    last_day: dt.date
    question: str
    totals: RegressionMetrics | None
    """For a numeric target."""

    @classmethod
    def of(
        cls, grades: Metrics, totals: RegressionMetrics | None, part: SplitPart, question: TargetSpec
    ) -> "Evaluation":
        """The grades of one part's rows."""
        first_day, last_day = to_date(part.first_day), to_date(part.last_day)
        return cls(**vars(grades), first_day=first_day, last_day=last_day, question=question.describe(), totals=totals)

    def summary(self) -> str:
        """The figures in plain words."""
        return (
            f"Scoring days: {self.first_day} to {self.last_day}.\n{describe_grades(self, self.totals, self.question)}"
        )

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values, ready for JSON."""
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
    """Grade on every scoring day whose horizon lies wholly after the events of training, or on those `since` a day."""
    horizon, trained_to = model.target_spec.horizon, since or model.training.last_day
    seed = model.learner.seed if seed is None else seed
    last = log.last_day - horizon
    if last < trained_to:
        raise InputError(
            f"The model was trained on events up to {to_date(trained_to)}, so grading it needs a log that runs to "
            f"{to_date(trained_to + horizon)} or later. This one ends on {to_date(log.last_day)}. "
            "To hold days back, train with an earlier --as-of."
        )
    check_history(log, model, last)
    part = SplitPart(max(trained_to, first_scoring_day(log, model)), last)
    snapshots = with_model(log, model, users, executor)
    step("Grading")
    census = count_labels(snapshots, part.first_day, part.last_day, executor)
    (drawn,) = draw(snapshots, [census.evaluation_plan(part, _MAX_ROWS)], seed, executor)
    if not len(drawn.dataset):
        raise InputError(f"The log has no user to grade from {to_date(part.first_day)} to {to_date(last)}.")
    judged = evaluate_forecaster(model.forecaster, model.rule, model.training.rate, drawn, seed, executor)
    return Evaluation.of(judged.grades, judged.totals, part, model.target_spec)
