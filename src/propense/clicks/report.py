"""What the report says of a click model. Its sections are in ``templates/``."""

from propense.clicks.state import ClickState
from propense.clicks.summary import SPLIT_DESCRIPTIONS
from propense.clicks.wording import LabelWords
from propense.core.progress import counted
from propense.report.content import Content, Figure, measure_table, ranking_figures, untested_verdict, verdict_of


def report_content(state: ClickState) -> Content:
    """Return everything on the model's page."""
    training = state.training
    metrics = training.test
    words = LabelWords.of(state.schema.label)
    tables = dict(state.tables)
    noun = "impressions, by weight" if state.schema.weighting.is_weighted else "rows"
    figures = [Figure(f"{training.rows:,}", noun), Figure(f"{training.clicks / training.rows:.2%}", words.are_positive)]
    verdict = untested_verdict("rows")
    if metrics:
        baseline = "giving every row the average rate"
        verdict = verdict_of(metrics, state.health, rows="rows", outcome=words.outcome, baseline=baseline)
        tables["measures"] = measure_table(metrics)
        figures += ranking_figures(metrics, positive=words.positive_row, negative=words.negative_row)
        if metrics.lift:
            meaning = f"the average {words.rate}, in the best tenth of the rows"
            figures.append(Figure(f"{metrics.lift.value:.1f} times", meaning))
    return Content(
        title=words.title,
        subtitle=f"Each row's chance that {state.schema.label!r} is positive.",
        verdict=verdict,
        figures=figures,
        outcome=words.outcome,
        test_description=f"{counted(metrics.rows if metrics else 0, 'row')}: {SPLIT_DESCRIPTIONS[training.split]}",
        model_description=state.ensemble.describe(),
        health=state.health,
        tables=tables,
        metrics=metrics,
        is_tree=state.learner.gives_rules,
        template="propense.clicks:report.html",
        template_values=lambda: {"label_words": words},
    )
