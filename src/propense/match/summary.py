"""A match model in plain words."""

from propense.core.progress import counted
from propense.match.data.holdout import TIME
from propense.match.fusion import FUSED
from propense.match.state import MatchState

_MANY_REPEATS = 0.2


def describe_model(state: MatchState) -> str:
    """Say where the model's candidates come from, and what orders them."""
    if state.source != FUSED:
        return f"the source {state.source} alone"
    if state.ranker:
        order = state.ranker.ensemble.describe()
    else:
        order = "their ranks, since the log is too small to teach a ranker"
    scorers = f", also scored by {', '.join(state.sources.scorers)}" if state.sources.scorers else ""
    return f"the candidates of {', '.join(state.sources.retrievers)}{scorers}, ordered by {order}"


def describe_holdout(state: MatchState) -> str:
    """Say which interactions were held out for the test."""
    if state.training.split == TIME:
        return "the latest interactions"
    return f"{'the last' if state.columns.time or state.columns.order else 'some'} interactions of each user"


def summarise(state: MatchState) -> str:
    """Say what was read, how the model did in its test, and what it is."""
    training = state.training
    lines = [
        f"Read {counted(training.rows, 'distinct interaction')} of {counted(training.users, 'user')}, "
        f"with a catalogue of {counted(state.catalog.allowed.sum(), 'item')}."
    ]
    if training.repeat_share >= _MANY_REPEATS and not training.target.keep_seen:
        lines.append(
            f"{training.repeat_share:.0%} of them repeat an item of an earlier day, which these lists never hold. "
            "For lists with repeats, train with --keep-seen."
        )
    if training.test:
        lines += [f"Held out {describe_holdout(state)}.", "", training.test.summary()]
    else:
        lines.append("There were too few to test on.")
    lines += ["", f"The saved model ({describe_model(state)}) has learned from all rows.", state.health.brief()]
    return "\n".join(lines)
