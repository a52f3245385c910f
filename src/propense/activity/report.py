"""What the report says of a model of the activity task."""

from propense.activity import state as activity
from propense.activity.profile import movement_days
from propense.activity.summary import answer, gap_in_words
from propense.core.progress import counted
from propense.io.values.days import to_date
from propense.report.content import Content, Figure, Users, measure_table, ranking_figures, verdict_of


def report_content(model: activity.ActivityState) -> Content:
    """For a model of returns."""
    training, question, grades = model.training, model.target_spec, model.training.test
    unit, horizon = "in spend" if model.feature_spec.has_amounts else "active days", counted(question.horizon, "day")
    verdict = verdict_of(grades, model.health, "users", question.describe(), "going by recency alone")
    figures = [
        Figure(f"{training.users:,}", "users"),
        *ranking_figures(grades, "a user who came back", "one who did not"),
    ]
    slipping = model.tables["statuses"].filter(status="slipping")
    if slipping.height:
        users, share, at_risk = slipping.select("users", "share", "at_risk").row(0)
        verdict.sentences.append(
            f"On {to_date(training.last_day)}, {counted(users, 'user')} ({share:.0%}) were slipping: overdue by their "
            f"own rhythm, but not yet gone. They put {at_risk:,.0f} {unit} at risk every {horizon}."
        )
        figures += [Figure(f"{users:,}", "are slipping"), Figure(f"{at_risk:,.0f}", f"{unit} at risk every {horizon}")]
    if totals := training.test_totals:
        verdict.sentences.append(
            f"It expected a mean total of {totals.mean_expected.value:,.2f}, and it was "
            f"{totals.mean_value.value:,.2f}. The mean absolute error is {totals.mae.value:,.2f}, against "
            f"{totals.rule_mae.value:,.2f} for each user's own pace."
        )
    if "--horizon" in (gap := gap_in_words(model)):
        verdict.sentences.append(gap)
    if training.split.periods == 1:
        verdict.sentences.append("The log was too short to test on later days, so these figures are optimistic.")
    test = training.split.test
    return Content(
        "Who will be back" if not question.is_numeric else "What users will do",
        f"Each user's {answer(question)}, learned from {counted(training.events, 'row')} dated "
        f"{to_date(training.first_day)} to {to_date(training.last_day)}.",
        verdict, figures, "back",
        f"{counted(grades.rows, 'snapshot')} of {counted(grades.users, 'user')}, "
        f"from {to_date(test.first_day)} to {to_date(test.last_day)}",
        grades, model.health, {**model.tables, "measures": measure_table(grades, totals)},
        model.forecaster.ensemble.describe(), model.learner.model == "tree",
        Users(to_date(training.last_day), to_date(test.last_day), horizon, unit, movement_days(training)),
    )  # fmt: skip
