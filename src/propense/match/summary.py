"""A match model in plain words."""

from propense.core.progress import counted
from propense.match.holdout import TIME
from propense.match.metrics import FUSED
from propense.match.state import MatchState


def described(model: MatchState) -> str:
    """What orders the items."""
    if model.source != FUSED:
        return f"the source {model.source} alone"
    how = (
        model.ranker.ensemble.describe()
        if model.ranker
        else "their ranks, since the log is too small to teach a ranker"
    )
    return f"the candidates of {', '.join(model.sources.names)}, ordered by {how}"


def held_out(model: MatchState) -> str:
    """What the test was."""
    if model.training.split == TIME:
        return "the latest interactions"
    return f"{'the last' if model.columns.time else 'some'} interactions of each user"


def summarise(model: MatchState) -> str:
    """What was read, the test figures, and what the model is."""
    training = model.training
    items = counted(model.catalog.allowed.sum(), "item")
    sizes = counted(training.rows, "distinct interaction"), counted(training.users, "user"), items
    tested = (
        [f"Held out {held_out(model)}.", "", training.test.summary()]
        if training.test
        else ["There were too few to test on."]
    )
    saved = f"The saved model ({described(model)}) has learned from all rows."
    return "\n".join(
        ["Read {} of {}, with a catalogue of {}.".format(*sizes), *tested, "", saved, model.health.brief()]
    )
