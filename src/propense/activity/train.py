"""Training: split by time, check, fit, grade on the test period, then refit through the latest labelled day."""

from dataclasses import replace

import numpy as np

from propense.activity import learning as learn
from propense.activity.baselines import RecencyRule
from propense.activity.events.history import EventLog
from propense.activity.feature_groups import RuleWriter
from propense.activity.feature_selection import accounts_of
from propense.activity.features.actions import rows_by_action
from propense.activity.gaps import measure_gaps
from propense.activity.health import check
from propense.activity.holdout_metrics import evaluate_forecaster
from propense.activity.prepare import LabelledLog
from propense.activity.profile import profile_users
from propense.activity.sampling import SnapshotSample
from propense.activity.segments import SegmentConfig
from propense.activity.state import ActivityState, ActivityTrainingInfo
from propense.core.executor import Executor
from propense.core.progress import step
from propense.training import insights
from propense.training.config import LearnerConfig

_MOST_KNOWN_ACTIONS = 1000


def train(
    labelled: LabelledLog, learner: LearnerConfig, segments: SegmentConfig, trusted: tuple[str, ...], executor: Executor
) -> tuple[ActivityState, ActivityState]:
    """A model, described for the report; and the same before its refit, with the last day whose events it has used."""
    snapshots, census, seed = labelled.snapshots, labelled.label_counts, learner.seed
    log, question = snapshots.log, snapshots.target_spec
    assert snapshots.feature_spec
    all_rows = census.training_plan(labelled.whole, labelled.max_rows)
    split, (learning, valid, test, everything) = labelled.periods(labelled.whole.last_day, seed, executor, all_rows)
    health = check(labelled, learning, test, trusted, executor).enforce()

    first = learn.fit(learner, question, learning, valid, executor)
    step("Grading on the test period")
    z, grades, totals = evaluate_forecaster(
        first.forecaster, RecencyRule.fit(learning), labelled.rate(split.train), test, seed, executor
    )
    forecaster = learn.refit(first, everything, question.horizon)

    step("Describing the users")
    gaps = measure_gaps(snapshots, executor)
    training = ActivityTrainingInfo(
        events=log.n_events,
        users=log.n_users,
        first_day=log.first_day,
        last_day=log.last_day,
        typical_gap=gaps.typical,
        split=split,
        snapshots=int(census.rows.sum()),
        snapshots_used=len(everything.dataset),
        rate=labelled.rate(labelled.whole),
        test=grades,
        test_totals=totals,
        cycle=gaps.cycle,
        longest_absence=gaps.longest_absence,
    )
    portrait = profile_users(snapshots, training, first.forecaster, forecaster, segments, seed, executor)
    tree, reader = insights.lone_tree(learner, forecaster.ensemble), RuleWriter(everything.scales)
    studied = everything.dataset.resampled_evenly(insights.STUDIED_ROWS) if tree is None else everything.dataset
    tables = portrait.tables | insights.evaluation_tables(test.dataset.y, z) | learn.curves(first, learning, valid)
    tables["rules"] = insights.rules(tree, studied, reader.readable, reader.conditions)
    tables |= learn.regions(forecaster, everything, executor)
    fitted = ActivityState(
        log.columns, question, snapshots.feature_spec, everything.features, _known_actions(log, executor),
        _days_needed(log, everything), learner, forecaster, RecencyRule.fit(everything), portrait.segments,
        portrait.mean_attributions, training, health, tables,
        tuple(account.without_later_rows() for account in accounts_of(snapshots)),
    )  # fmt: skip
    earlier = replace(training, last_day=split.valid.last_day + question.horizon)
    return fitted, replace(fitted, forecaster=first.forecaster, training=earlier)


def _known_actions(log: EventLog, executor: Executor) -> tuple[str, ...] | None:
    codes = np.flatnonzero(rows_by_action(log, log.last_day, executor))
    return tuple(log.actions[code] for code in codes) if len(codes) <= _MOST_KNOWN_ACTIONS else None


def _days_needed(log: EventLog, drawn: SnapshotSample) -> int:
    """As much history as the typical training row had, up to a year."""
    typical = np.quantile(drawn.days, 0.5, weights=drawn.dataset.weights, method="inverted_cdf")
    return min(int(typical) + 1 - log.first_day, 365)
