"""What the report says of a model of the match task."""

from propense.core.progress import counted
from propense.match import state as match
from propense.match.summary import described, held_out
from propense.report.content import Content, Figure, Verdict


def report_content(model: match.MatchState) -> Content:
    """For a model of candidates."""
    training, test, tables = model.training, model.training.test, dict(model.tables)
    figures = [Figure(f"{training.users:,}", "users"), Figure(f"{len(model.items):,}", "items")]
    verdict = Verdict("mixed", "The model is untested.", ["There were too few interactions to hold some out."])
    if test:
        tables["sources"], recall, gain = test.table, test.recall, test.gain
        sentence = (
            f"A list of {counted(test.k, 'item')} held {recall.value:.1%} of what its user went on to touch (95% "
            f"interval: {recall.low:.1%} to {recall.high:.1%}). What was popular held {recall.value - gain.value:.1%}."
        )
        verdict = Verdict("good", "The model beats listing what is popular.", [sentence])
        if test.source == "popular":
            verdict = Verdict("mixed", "The model lists what is popular.", [sentence])
        elif not gain.is_clearly_above(0):
            verdict = Verdict(
                "mixed", "The model is no better, beyond noise, than listing what is popular.", [sentence]
            )
        figures += [
            Figure(f"{recall.value:.0%}", f"of a user's next new items were in their top {test.k}"),
            Figure(f"{test.coverage:.0%}", "of the catalogue was in somebody's list"),
        ]
    return Content(
        "Which items suit each user", f"Candidates, learned from {counted(training.rows, 'interaction')}.", verdict,
        figures, "touched", f"{held_out(model)}, for {counted(test.users if test else 0, 'user')}", None, model.health,
        tables, described(model), False, None, test.k if test else None,
    )  # fmt: skip
