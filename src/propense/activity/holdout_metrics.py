"""A forecaster's grades on labelled snapshots, beside the simple rules'."""

from dataclasses import replace
from typing import NamedTuple

from propense.activity.baselines import RecencyRule, own_pace
from propense.activity.forecaster import Forecaster
from propense.activity.sampling import Drawn
from propense.core.arrays import Floats
from propense.core.executor import Executor
from propense.metrics.evaluation import Grades, ValueGrades, grade, grade_values
from propense.metrics.separation import stratified_rank_z


class Judged(NamedTuple):
    """The log-odds, their grades, and those of a numeric target."""

    z: Floats
    grades: Grades
    totals: ValueGrades | None


def judge(
    forecaster: Forecaster, rule: RecencyRule, rate: float, drawn: Drawn, seed: int, executor: Executor
) -> Judged:
    """`rate` is the return rate of training."""
    z = forecaster.log_odds(drawn.sample.x, executor)
    grades = grade(drawn.outcomes(rate), z, rule.log_odds(drawn), seed, executor)
    # Over many days, a model that only follows the season has a ROC-AUC above 0.5.
    grades = replace(grades, same_day_z=stratified_rank_z(drawn.sample.y, z, drawn.days, drawn.users))
    if not forecaster.size:
        return Judged(z, grades, None)
    expected = forecaster.expected(drawn.sample.x, z, executor)
    return Judged(z, grades, grade_values(drawn.totals, drawn.users, expected, own_pace(drawn), seed, executor))
