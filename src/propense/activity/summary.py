"""An activity model and its metrics in plain words."""

from propense.activity.features.target import TargetSpec
from propense.activity.fitting.gaps import longer_horizon
from propense.activity.fitting.splits import SplitPart
from propense.activity.state import ActivityState
from propense.core.progress import counted
from propense.io.values.days import to_date
from propense.metrics.evaluation import LIKE_A_COIN_TOSS, Metrics, RegressionMetrics
from propense.metrics.intervals import ANY_SIZE, format_estimate, format_number
from propense.report.content import FEW_OUTCOMES
from propense.training.insights import rules_in_words, tuning_in_words


def summarise(state: ActivityState) -> str:
    """Say what was read, which periods were used, how the model did in its test, and what it is."""
    training = state.training
    used = f"{training.snapshots_used:,} of " if training.snapshots_used < training.snapshots else "all "
    lines = [
        f"Read {counted(training.events, 'row')} of {counted(training.users, 'user')}, "
        f"from {to_date(training.first_day)} to {to_date(training.last_day)}.",
        f"The model gives each user's {describe_prediction(state.target_spec)}.",
        describe_gap(state),
        "",
        *_period_lines(state),
        "",
        describe_metrics(training.test, training.test_totals, state.target_spec.describe()),
        "",
        f"The saved model ({state.forecaster.ensemble.describe()}) was then refitted through "
        f"{to_date(training.split.test.last_day)}, on {used}{training.snapshots:,} snapshots.",
    ]
    if state.learner.gives_rules:
        lines.append(rules_in_words(state.tables["rules"], "back"))
    lines += [*tuning_in_words(state.tables), "", *_segment_lines(state), state.health.brief()]
    return "\n".join(lines)


def describe_prediction(target_spec: TargetSpec) -> str:
    """Say what is predicted, in words that can follow "each user's"."""
    if target_spec.is_numeric:
        return f"expected {target_spec.describe_total()}"
    return f"chance of being {target_spec.describe()}"


def advised_horizon(state: ActivityState) -> int | None:
    """Return a longer horizon to advise, if users are normally away for the whole of the model's."""
    if state.training.typical_gap is None:
        return None
    return longer_horizon(state.training, state.target_spec.horizon)


def describe_gap(state: ActivityState) -> str:
    """Say how long users typically stay away, and advise a longer horizon if one is needed."""
    gap = state.training.typical_gap
    if gap is None:
        return "No user has been back on more than one day."
    text = f"Users who come back typically do so every {counted(gap, 'day')}."
    longer = advised_horizon(state)
    if longer is None:
        return text
    horizon = counted(state.target_spec.horizon, "day")
    purpose = ", which covers their cycle" if state.training.cycle else ""
    return f"{text} Being away for {horizon} is normal here: consider --horizon {longer}{purpose}."


def _segment_lines(state: ActivityState) -> list[str]:
    segments = state.tables["segments"]
    width = max(len(name) for name in ["Segment", *segments["segment"]])
    lines = [f"{'Segments:':<{width + 2}}  users  probability  slipping"]
    for name, share, probability, slipping in segments.select("segment", "share", "probability", "slipping").rows():
        lines.append(f"  {name:<{width}}  {share:5.0%}  {probability:11.0%}  {slipping:8.0%}")
    return lines


def _period_lines(state: ActivityState) -> list[str]:
    split = state.training.split

    def line(name: str, period: SplitPart) -> str:
        user_share = period.high - period.low
        users = f", {user_share:.0%} of the users" if user_share < 1 else ""
        return f"  {name:<11} {to_date(period.first_day)} to {to_date(period.last_day)}{users}"

    lines = ["Scoring days:", line("training", split.train), line("validation", split.valid), line("test", split.test)]
    if split.n_periods == 1:
        lines.append("The log has too few days or returns to test on a later period, so the figures are optimistic.")
    return lines


def describe_metrics(metrics: Metrics, totals: RegressionMetrics | None, outcome: str) -> str:
    """Set the metrics beside the recency rule's, and say what they come to. `outcome` follows "to be"."""
    lines = [
        f"Tested on {counted(metrics.rows, 'snapshot')} of {counted(metrics.users, 'user')}, with 95% intervals:",
        _table_row("", "model", "recency rule"),
        _table_row("ROC-AUC", format_estimate(metrics.auc, ".3f"), format_estimate(metrics.rule_auc, ".3f")),
        _table_row("log loss", format_estimate(metrics.log_loss, ".4f"), format_estimate(metrics.rule_log_loss, ".4f")),
    ]
    if totals:
        lines += [
            _table_row("the total", "model", "each user's own pace"),
            _table_row("MSE", format_estimate(totals.mse, ANY_SIZE), format_estimate(totals.rule_mse, ANY_SIZE)),
            _table_row("MAE", format_estimate(totals.mae, ANY_SIZE), format_estimate(totals.rule_mae, ANY_SIZE)),
            f"It expected a mean total of {format_number(totals.mean_expected.value, ANY_SIZE)}; "
            f"it was {format_estimate(totals.mean_value, ANY_SIZE)}.",
        ]
    if not metrics.auc:
        return "\n".join([*lines, "Every one of these snapshots has the same outcome, so they tell little."])
    lines.append(
        f"It expected {metrics.predicted.value:.1%} to be {outcome}; {format_estimate(metrics.observed, '.1%')} were."
    )
    lines.append(_describe_gain(metrics))
    n_rarer = min(metrics.positives, metrics.rows - metrics.positives)
    if n_rarer < FEW_OUTCOMES:
        rarer = "a return" if n_rarer == metrics.positives else "no return"
        lines.append(f"Only {counted(n_rarer, 'snapshot')} ended in {rarer}, so these figures are rough.")
    return "\n".join(lines)


def _table_row(measure: str, of_model: str, of_rule: str) -> str:
    return f"  {measure:<11} {of_model:<27} {of_rule}"


def _describe_gain(metrics: Metrics) -> str:
    gain = metrics.gain
    interval = f"{gain.low:.1%} to {gain.high:.1%}"
    if metrics.ranks_by_chance:
        return f"It cannot tell users apart: on any one day, {LIKE_A_COIN_TOSS}."
    if gain.low > 0:
        return f"It beats going by recency alone: log loss is {gain.value:.1%} lower ({interval})."
    if gain.high < 0:
        return f"It does worse than going by recency alone: log loss is {-gain.value:.1%} higher."
    return f"It is within noise of going by recency alone: a gain in log loss of {interval}."
