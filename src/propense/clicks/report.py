"""What the report says of a model of the clicks task."""

from propense.clicks import state as clicks
from propense.clicks.summary import SPLITS
from propense.core.progress import counted
from propense.report.content import Content, Figure, Verdict, measure_table, ranking_figures, verdict_of


def report_content(model: clicks.ClickState) -> Content:
    """For a model of clicks."""
    training, grades = model.training, model.training.test
    figures = [Figure(f"{training.rows:,}", "rows"), Figure(f"{training.clicks / training.rows:.2%}", "are clicks")]
    verdict, tables = (
        Verdict("mixed", "The model is untested.", ["There were too few rows to hold some out."]),
        dict(model.tables),
    )
    if grades:
        verdict = verdict_of(grades, model.health, "rows", "clicked", "giving every row the average rate")
        figures += ranking_figures(grades, "a clicked row", "one that was not")
        tables["measures"] = measure_table(grades)
        if grades.lift:
            figures.append(
                Figure(f"{grades.lift.value:.1f} times", "the average click rate, in the best tenth of the rows")
            )
    return Content(
        "What will be clicked", f"Each row's chance that {model.schema.label!r} is positive.",
        verdict, figures, "clicked",
        f"{counted(grades.rows if grades else 0, 'row')}: {SPLITS[training.split]}", grades, model.health, tables,
        model.ensemble.describe(), model.learner.model == "tree", None,
    )  # fmt: skip
