"""A click model and its metrics in plain words."""

from dataclasses import asdict, dataclass, field
from typing import Any

from propense.clicks.state import ClickState
from propense.clicks.wording import LabelWords
from propense.core.progress import counted
from propense.learners.mlr.model import MLRModel, with_regions
from propense.metrics.evaluation import Metrics
from propense.metrics.intervals import format_estimate
from propense.training.insights import regions_in_words, rules_in_words, tuning_in_words

SPLIT_DESCRIPTIONS = {
    "time": "the latest rows",
    "group": "whole groups, drawn at random",
    "row": "rows drawn at random",
}
"""The words for the held-out rows of each kind of split."""


@dataclass(frozen=True)
class ClickEvaluation(Metrics):
    """The metrics of a click model. Its baseline rule is the click rate of training, and `users` counts groups."""

    label: str = field(default="label", kw_only=True)
    """The name of the label column, which the summary speaks of."""

    def summary(self) -> str:
        """Return the metrics in plain words."""
        words = LabelWords.of(self.label)
        groups = f" in {counted(self.users, 'group')}" if self.users < self.rows else ""
        lines = [
            f"Tested on {counted(self.rows, 'row')}{groups}, with 95% intervals:",
            f"  ROC-AUC             {format_estimate(self.auc, '.3f')}",
            f"  log loss            {format_estimate(self.log_loss, '.4f')}",
            f"  normalised entropy  {format_estimate(self.normalised_entropy, '.3f')}",
            f"It expected {self.predicted.value:.2%} to be {words.outcome}; "
            f"{format_estimate(self.observed, '.2%')} were.",
        ]
        if self.gain.low <= 0:
            lines.append(f"It is no better, beyond noise, than giving every row the average {words.rate}.")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics as plain values, ready for JSON."""
        return {name: value for name, value in asdict(self).items() if name != "label"}


def summarise(state: ClickState) -> str:
    """Say what was read, how the model did in its test, and what it is."""
    training = state.training
    words = LabelWords.of(state.schema.label)
    read = counted(training.rows, "row")
    if state.schema.weighting.is_weighted:
        read = f"rows that weigh as much as {counted(training.rows, 'impression')}"
    lines = [f"Read {read}, of which {training.clicks / training.rows:.2%} {words.are_positive}."]
    if training.test:
        held_out = "Validation and test were"
        if training.validation_rows:
            held_out = f"Validation was the {counted(training.validation_rows, 'row')} of --valid, and the test was"
        lines += [
            f"{held_out} {SPLIT_DESCRIPTIONS[training.split]}.",
            "",
            ClickEvaluation(**vars(training.test), label=state.schema.label).summary(),
        ]
    else:
        lines.append("There were too few rows to test on.")
    how = "in one pass over" if training.is_streamed else "on"
    used = f"{training.rows_used:,} of the" if training.rows_used < training.rows else "all"
    lines += ["", f"The saved model ({state.ensemble.describe()}) has learned {how} {used} rows."]
    if state.encoder.crosses:
        lines.append(f"It also reads {counted(len(state.encoder.crosses), 'combination')} of columns.")
    if not training.is_streamed:
        for member in with_regions(state.ensemble.members):
            lines.append(_describe_sparsity(member, training.collapsed_regions))
    if state.learner.model == "mlr":
        lines += regions_in_words(state.tables, words.outcome)
    if state.learner.gives_rules:
        lines.append(rules_in_words(state.tables["rules"], words.outcome))
    return "\n".join([*lines, *tuning_in_words(state.tables), state.health.brief()])


def _describe_sparsity(mlr: MLRModel, n_collapsed: int) -> str:
    # Each region has one column of weights for its gate and one for its expert.
    is_nonzero = mlr.weights[:, : 2 * mlr.head.regions] != 0
    return (
        f"MLR's gates and experts keep {is_nonzero.any(axis=1).mean():.1%} of the features and "
        f"{is_nonzero.mean():.1%} of the weights; {counted(n_collapsed, 'region')} collapsed."
    )
