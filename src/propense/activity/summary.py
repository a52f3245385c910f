"""A model and its grades in plain words."""

from propense.activity.features.target import TargetSpec
from propense.activity.gaps import longer_horizon
from propense.activity.splits import SplitPart
from propense.activity.state import ActivityState
from propense.core.progress import counted
from propense.io.values.days import to_date
from propense.metrics.evaluation import LIKE_A_COIN_TOSS, Metrics, RegressionMetrics
from propense.metrics.intervals import ANY_SIZE, formatted, shown
from propense.training.insights import rules_in_words, tuning_in_words

_FEW_OUTCOMES = 30


def summarise(model: ActivityState) -> str:
    """What was read, the periods used, the test figures and the verdict."""
    training = model.training
    used = f"{training.snapshots_used:,} of " if training.snapshots_used < training.snapshots else "all "
    return "\n".join(
        [
            f"Read {counted(training.events, 'row')} of {counted(training.users, 'user')}, "
            f"from {to_date(training.first_day)} to {to_date(training.last_day)}.",
            f"The model gives each user's {answer(model.target_spec)}.",
            gap_in_words(model),
            "",
            *_periods(model),
            "",
            describe_grades(training.test, training.test_totals, model.target_spec.describe()),
            "",
            f"The saved model ({model.forecaster.ensemble.describe()}) was then refitted through "
            f"{to_date(training.split.test.last_day)}, on {used}{training.snapshots:,} snapshots.",
            *[rules_in_words(model.tables["rules"], "back")] * (model.learner.model == "tree"),
            *tuning_in_words(model.tables),
            "",
            _segments(model),
            model.health.brief(),
        ]
    )


def answer(question: TargetSpec) -> str:
    """As in "each user's ..."."""
    return f"expected {question.describe_total()}" if question.is_numeric else f"chance of being {question.describe()}"


def _segments(model: ActivityState) -> str:
    rows = model.tables["segments"].select("segment", "share", "probability", "slipping").rows()
    width = max([7, *(len(row[0]) for row in rows)])
    lines = [f"  {name:<{width}}  {share:5.0%}  {p:11.0%}  {slipping:8.0%}" for name, share, p, slipping in rows]
    return "\n".join([f"{'Segments:':<{width + 2}}  users  probability  slipping", *lines])


def gap_in_words(model: ActivityState) -> str:
    """The typical gap between visits, and a longer horizon if that is needed."""
    gap, horizon = model.training.typical_gap, model.target_spec.horizon
    if gap is None:
        return "No user has been back on more than one day."
    text = f"Users who come back typically do so every {counted(gap, 'day')}."
    longer = longer_horizon(model.training, horizon)
    if longer is None:
        return text
    purpose = ", which covers their cycle" if model.training.cycle else ""
    return f"{text} Being away for {counted(horizon, 'day')} is normal here: consider --horizon {longer}{purpose}."


def _periods(model: ActivityState) -> list[str]:
    split = model.training.split

    def line(name: str, part: SplitPart) -> str:
        share = f", {part.high - part.low:.0%} of the users" if part.high - part.low < 1 else ""
        return f"  {name:<11} {to_date(part.first_day)} to {to_date(part.last_day)}{share}"

    lines = ["Scoring days:", line("training", split.train), line("validation", split.valid), line("test", split.test)]
    if split.periods == 1:
        lines.append("The log has too few days or returns to test on a later period, so the figures are optimistic.")
    return lines


def describe_grades(grades: Metrics, totals: RegressionMetrics | None, question: str) -> str:
    """The figures beside the recency rule's, and what they come to."""
    lines = [
        f"Tested on {counted(grades.rows, 'snapshot')} of {counted(grades.users, 'user')}, with 95% intervals:",
        f"  {'':<11} {'model':<27} recency rule",
        f"  {'ROC-AUC':<11} {shown(grades.auc, '.3f'):<27} {shown(grades.rule_auc, '.3f')}",
        f"  {'log loss':<11} {shown(grades.log_loss, '.4f'):<27} {shown(grades.rule_log_loss, '.4f')}",
        f"It expected {grades.predicted.value:.1%} to be {question}; {shown(grades.observed, '.1%')} were.",
    ]
    if totals:
        lines[-1:-1] = [
            f"  {'the total':<11} {'model':<27} each user's own pace",
            f"  {'MSE':<11} {shown(totals.mse, ANY_SIZE):<27} {shown(totals.rule_mse, ANY_SIZE)}",
            f"  {'MAE':<11} {shown(totals.mae, ANY_SIZE):<27} {shown(totals.rule_mae, ANY_SIZE)}",
            f"It expected a mean total of {formatted(totals.mean_expected.value, ANY_SIZE)}; "
            f"it was {shown(totals.mean_value, ANY_SIZE)}.",
        ]
    if not grades.auc:
        return "\n".join([*lines[:-1], "Every one of these snapshots has the same outcome, so they tell little."])
    gain, interval = grades.gain, f"{grades.gain.low:.1%} to {grades.gain.high:.1%}"
    if grades.ranks_by_chance:
        lines.append(f"It cannot tell users apart: on any one day, {LIKE_A_COIN_TOSS}.")
    elif gain.low > 0:
        lines.append(f"It beats going by recency alone: log loss is {gain.value:.1%} lower ({interval}).")
    elif gain.high < 0:
        lines.append(f"It does worse than going by recency alone: log loss is {-gain.value:.1%} higher.")
    else:
        lines.append(f"It is within noise of going by recency alone: a gain in log loss of {interval}.")
    if (fewest := min(grades.positives, grades.rows - grades.positives)) < _FEW_OUTCOMES:
        outcome = "a return" if fewest == grades.positives else "no return"
        lines.append(f"Only {counted(fewest, 'snapshot')} ended in {outcome}, so these figures are rough.")
    return "\n".join(lines)
