"""Training: split by time, check, fit, evaluate on the test period, then refit through the latest labelled day."""

from dataclasses import replace

import numpy as np
import polars as pl

from propense.activity.evaluation.baselines import RecencyRule
from propense.activity.evaluation.holdout_metrics import evaluate_forecaster
from propense.activity.evaluation.newcomers import retention_table, tenure_table
from propense.activity.events.history import EventLog
from propense.activity.features.actions import rows_by_action
from propense.activity.features.groups import RuleWriter
from propense.activity.features.selection import accounts_of
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.gaps import measure_gaps
from propense.activity.fitting.health import check_health
from propense.activity.fitting.horizons import has_two_parts
from propense.activity.fitting.learning import describe_regions, fit_forecaster, learning_curves, refit_forecaster
from propense.activity.fitting.outlook import Outlook
from propense.activity.fitting.prepare import LabelledLog
from propense.activity.fitting.profile import profile_users
from propense.activity.fitting.sampling import SnapshotSample
from propense.activity.forecaster import Forecaster
from propense.activity.segments import SegmentConfig
from propense.activity.state import ActivityState, ActivityTrainingInfo, StateBeforeRefit
from propense.core.executor import Executor
from propense.core.progress import step
from propense.training import insights
from propense.training.config import LearnerConfig

_MAX_KNOWN_ACTIONS = 1000
"""More kinds of action than this are IDs or free text, which a model file should not hold."""


def train(
    labelled: LabelledLog,
    target: TargetSpec,
    lapse_window: int | None,
    learner: LearnerConfig,
    segments: SegmentConfig,
    trusted: tuple[str, ...],
    executor: Executor,
) -> tuple[ActivityState, ActivityState]:
    """Train an activity model.

    Args:
        labelled: The log, with its snapshots and the counts of their labels over the headline's horizon.
        target: What was asked for. Its horizon may be longer than the headline's: see `learned_horizon`.
        lapse_window: The days without a return that make a lapse, or None to choose them.
        learner: The learner, its parameters and the seed.
        segments: How to find behaviour segments.
        trusted: The user columns that the leak checks leave alone.
        executor: Where the work runs.

    Returns:
        The final model, and the same before its refit. The second has not seen the test period, so its
        ``training.last_day`` is the last day that it has learned from.
    """
    snapshots = labelled.snapshots
    log = snapshots.log
    counts = labelled.label_counts
    seed = learner.seed
    assert snapshots.feature_spec

    refit_plan = counts.training_plan(labelled.all_days, labelled.max_rows)
    split, (train_rows, valid, test, all_rows) = labelled.split_and_sample(
        labelled.all_days.last_day, seed, executor, refit_plan
    )
    health = check_health(labelled, train_rows, test, trusted, executor).enforce()
    gaps = measure_gaps(snapshots, executor)
    outlook = Outlook(labelled, target, lapse_window, gaps.cycle, seed, executor)

    seasons_before_test = counts.seasons(split.test.first_day)
    in_two_parts = has_two_parts(target, counts.horizon, gaps.cycle)
    first = fit_forecaster(
        learner, counts.horizon, train_rows, valid, seasons_before_test, executor, in_two_parts=in_two_parts
    )
    step("Grading on the test period")
    tested_forecaster = outlook.before_test(first.forecaster, split)
    rule = RecencyRule.fit(train_rows)
    tested = evaluate_forecaster(
        tested_forecaster, snapshots.target_spec, rule, labelled.return_rate(split.train), test, seed, executor
    )
    refitted = refit_forecaster(first, all_rows, counts.seasons(log.last_day))
    step("Fitting the curve of return and the value")
    forecaster = outlook.complete(refitted, all_rows)

    step("Describing the users")
    training = ActivityTrainingInfo(
        events=log.n_events,
        users=log.n_users,
        first_day=log.first_day,
        last_day=log.last_day,
        typical_gap=gaps.typical,
        split=split,
        snapshots=int(counts.n_rows.sum()),
        snapshots_used=len(all_rows.dataset),
        return_rate=labelled.return_rate(labelled.all_days),
        test=tested.metrics,
        test_totals=tested.totals,
        cycle=gaps.cycle,
        longest_absence=gaps.longest_absence,
    )
    profile = profile_users(snapshots, target, training, forecaster, outlook.lapse, segments, seed, executor)
    tables = {
        **profile.tables,
        **insights.evaluation_tables(test.dataset.y, tested.log_odds),
        **learning_curves(first),
        "rules": _rules(learner, forecaster, all_rows),
        **describe_regions(forecaster, all_rows, executor),
        **outlook.backtest(),
        "retention": retention_table(snapshots, executor),
        "tenure": tenure_table(test, tested.log_odds),
    }
    final = ActivityState(
        columns=log.columns,
        target_spec=target,
        feature_spec=snapshots.feature_spec,
        features=all_rows.features,
        known_actions=_known_actions(log, executor),
        days_needed=_days_needed(log, all_rows),
        learner=learner,
        forecaster=forecaster,
        recency_rule=RecencyRule.fit(all_rows),
        segments=profile.segments,
        mean_attributions=profile.mean_attributions,
        training=training,
        health=health,
        tables=tables,
        accounts=tuple(account.without_later_rows() for account in accounts_of(snapshots)),
        lapse=outlook.lapse,
        usual_risk=profile.usual_risk,
    )
    stand_in, known_until = outlook.for_trial(tested_forecaster, split)
    before_refit = StateBeforeRefit(**vars(final))
    return final, replace(before_refit, forecaster=stand_in, training=replace(training, last_day=known_until))


def _rules(learner: LearnerConfig, forecaster: Forecaster, sample: SnapshotSample) -> pl.DataFrame:
    """Return the model's rules if it is one tree, and otherwise those of a small tree grown for the report."""
    tree = insights.lone_tree(learner, forecaster.ensemble)
    rows = sample.dataset.resampled_evenly(insights.REPORT_ROWS) if tree is None else sample.dataset
    writer = RuleWriter(sample.scales)
    return insights.rules(tree, rows, writer.readable, writer.conditions)


def _known_actions(log: EventLog, executor: Executor) -> tuple[str, ...] | None:
    codes = np.flatnonzero(rows_by_action(log, log.last_day, executor))
    if len(codes) > _MAX_KNOWN_ACTIONS:
        return None
    return tuple(log.actions[code] for code in codes)


def _days_needed(log: EventLog, sample: SnapshotSample) -> int:
    """Return the days of history that the median training row had, up to a year."""
    median_day = np.quantile(sample.days, 0.5, weights=sample.dataset.weights, method="inverted_cdf")
    return min(int(median_day) + 1 - log.first_day, 365)
