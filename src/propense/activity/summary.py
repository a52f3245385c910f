"""An activity model and its metrics in plain words."""

from calendar import month_name
from dataclasses import astuple, replace

import numpy as np

from propense.activity.evaluation.newcomers import newcomer_lines
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.gaps import longer_horizon
from propense.activity.fitting.splits import SplitPart
from propense.activity.future.seasons import YEAR_DAYS
from propense.activity.state import ActivityState
from propense.core.progress import counted
from propense.io.values.days import to_date
from propense.metrics.evaluation import LIKE_A_COIN_TOSS, Metrics, RegressionMetrics
from propense.metrics.intervals import ANY_SIZE, Estimate, format_estimate, format_number
from propense.report.content import FEW_OUTCOMES
from propense.training.insights import rules_in_words, tuning_in_words

_SUMMARISED_TOP = 0.05
"""The length of the backtested list that is put into words, as a share of the users."""


def summarise(state: ActivityState) -> str:
    """Say what was read, which periods were used, how the model did in its test, and what it is."""
    training = state.training
    used = f"{training.snapshots_used:,} of " if training.snapshots_used < training.snapshots else "all "
    lines = [
        f"The log has {counted(training.users, 'user')}, from {to_date(training.first_day)} to "
        f"{to_date(training.last_day)}.",
        f"The model gives each user's {describe_prediction(state.target_spec)}.",
        describe_gap(state),
        *describe_seasons(state),
        "",
        *_period_lines(state),
        "",
        describe_metrics(
            training.test,
            training.test_totals,
            state.tested_target.describe(),
            is_known_small=any(alarm.check == "size" for alarm in state.health.alarms),
        ),
        *describe_extrapolation(state),
        *newcomer_lines(state.tables),
        "",
        *_describe_backtest(state),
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


def describe_unit(state: ActivityState) -> str:
    """Return the words that follow a value, such as that at risk."""
    return "in spend" if state.lapse.measure == "amount" else "active days"


def describe_seasons(state: ActivityState) -> list[str]:
    """Say in one sentence what is known of the seasons. A model of format 1 never looked for them."""
    if state.forecaster.future is None:
        return []
    if state.training.last_day + 1 - state.training.first_day < YEAR_DAYS:
        return ["Under a year of history cannot show seasons, so the forecasts allow for none."]
    seasons = state.forecaster.seasons
    if not seasons:
        return ["The log shows no seasons that repeat from year to year."]
    levels = [float(month.mean()) for month in np.array_split(seasons.levels, 12)]
    busiest = int(np.argmax(levels))
    quietest = int(np.argmin(levels))
    return [
        f"The forecasts follow the seasons: {month_name[busiest + 1]} has {levels[busiest]:.1f} times the usual "
        f"returns, and {month_name[quietest + 1]} {levels[quietest]:.1f} times."
    ]


def describe_extrapolation(state: ActivityState) -> list[str]:
    """Say so if the test is of a shorter horizon than the model's."""
    if state.tested_target == state.target_spec:
        return []
    return [
        f"The log is too short to test {counted(state.target_spec.horizon, 'day')} on later ones, so these figures "
        f"are for {state.tested_target.horizon:,}. The forecast is less sure than they suggest."
    ]


def _describe_backtest(state: ActivityState) -> list[str]:
    """Say what a lapse is, and how the contact list did beside an RFM rule."""
    window = state.lapse.window
    definition = f"A lapse is not being {replace(state.target_spec, horizon=window).describe()}."
    if "backtest" not in state.tables:
        return [definition if state.forecaster.future is None else f"{definition} The log cannot backtest the list."]
    row = state.tables["backtest"].filter(top=_SUMMARISED_TOP).row(0, named=True)
    return [
        f"{definition} In a backtest of the contact list of {to_date(state.training.last_day - window)}, the first "
        f"{row['users']:,} of {counted(row['of_users'], 'user')} held {row['found']:,.0f} {describe_unit(state)} that "
        f"then lapsed, out of {row['lost']:,.0f}. An RFM rule's first {row['users']:,} held {row['found_by_rfm']:,.0f}."
    ]


def judge_list(state: ActivityState) -> list[str]:
    """Set the backtested contact list beside an RFM rule's, in one short sentence."""
    if "backtest" not in state.tables:
        return []
    row = state.tables["backtest"].filter(top=_SUMMARISED_TOP).row(0, named=True)
    return [
        f"In a backtest, the top {_SUMMARISED_TOP:.0%} of its contact list held {row['found']:,.0f} "
        f"{describe_unit(state)} that then lapsed, and an RFM rule's held {row['found_by_rfm']:,.0f}."
    ]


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


def describe_metrics(
    metrics: Metrics, totals: RegressionMetrics | None, outcome: str, *, is_known_small: bool = False
) -> str:
    """Set the metrics beside the recency rule's, and say what they come to. `outcome` follows "to be".

    With `is_known_small`, the health check already warns that the figures are rough.
    """
    lines = [
        f"Tested on {counted(metrics.rows, 'snapshot')} of {counted(metrics.users, 'user')}, with 95% intervals:",
        _table_row("", "model", "recency rule"),
        _table_row("ROC-AUC", format_estimate(metrics.auc, ".3f"), format_estimate(metrics.rule_auc, ".3f")),
        _table_row("log loss", format_estimate(metrics.log_loss, ".4f"), format_estimate(metrics.rule_log_loss, ".4f")),
    ]
    if metrics.auc:
        observed = format_estimate(metrics.observed, ".1%")
        lines.append(f"It expected {metrics.predicted.value:.1%} to be {outcome}; {observed} were.")
    if totals:
        lines += _total_lines(totals)
    if not metrics.auc:
        return "\n".join([*lines, "Every one of these snapshots has the same outcome, so they tell little."])
    lines.append(describe_total_gain(totals) if totals and totals.mse_gain else _describe_gain(metrics))
    n_rarer = min(metrics.positives, metrics.rows - metrics.positives)
    if n_rarer < FEW_OUTCOMES and not is_known_small:
        rarer = "a return" if n_rarer == metrics.positives else "no return"
        lines.append(f"Only {counted(n_rarer, 'snapshot')} ended in {rarer}, so these figures are rough.")
    return "\n".join(lines)


def _total_lines(totals: RegressionMetrics) -> list[str]:
    errors = {"the model": totals.mse, **_baseline_errors(totals)}
    return [
        "The total's root mean squared error (RMSE):",
        *(f"  {name:<21} {format_estimate(_root(mse), ANY_SIZE)}" for name, mse in errors.items()),
        f"It expected a mean total of {format_number(totals.mean_expected.value, ANY_SIZE)}; "
        f"it was {format_estimate(totals.mean_value, ANY_SIZE)}.",
    ]


def _baseline_errors(totals: RegressionMetrics) -> dict[str, Estimate]:
    errors = {
        "the last period": totals.last_period_mse,
        "BG/NBD": totals.bgnbd_mse,
        "each user's own pace": totals.rule_mse,
    }
    return {name: mse for name, mse in errors.items() if mse}


def _root(mse: Estimate) -> Estimate:
    return Estimate(value=mse.value**0.5, low=mse.low**0.5, high=mse.high**0.5)


def describe_total_gain(totals: RegressionMetrics) -> str:
    """Say how the expected totals compare with the best of their baselines."""
    assert totals.mse_gain
    errors = _baseline_errors(totals)
    best = f"{min(errors, key=lambda name: errors[name].value)}, the best of the simple forecasts"
    gain, low, high = (1 - (1 - share) ** 0.5 for share in astuple(totals.mse_gain))
    if low > 0:
        return f"Its totals beat {best}: RMSE is {gain:.1%} lower ({low:.1%} to {high:.1%})."
    if high < 0:
        return f"Its totals are worse than {best}: RMSE is {-gain:.1%} higher."
    return f"Its totals are within noise of {best}: a gain in RMSE of {low:.1%} to {high:.1%}."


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
