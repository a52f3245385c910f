"""Training: split by time, check, fit, grade on the test period, then refit through the latest labelled day."""

from dataclasses import replace

import numpy as np

from propense.events.history import EventLog
from propense.features.actions import rows_by_action
from propense.partitions import Executor
from propense.progress import step
from propense.tasks.activity import learning as learn
from propense.tasks.activity.fitted import Fitted, Training
from propense.tasks.activity.gaps import measure_gaps
from propense.tasks.activity.health import check
from propense.tasks.activity.judging import judge
from propense.tasks.activity.portrait import portray
from propense.tasks.activity.prepare import Labelled
from propense.tasks.activity.rule import RecencyRule
from propense.tasks.activity.sampling import Drawn
from propense.tasks.activity.segments import Wanted
from propense.tasks.activity.topics import Reader
from propense.tasks.activity.vocabulary import accounts_of
from propense.training import insights
from propense.training.settings import Learner

_MOST_KNOWN_ACTIONS = 1000


def train(
    labelled: Labelled, learner: Learner, segments: Wanted, trusted: tuple[str, ...], executor: Executor
) -> tuple[Fitted, Fitted]:
    """A model, described for the report; and the same before its refit, with the last day whose events it has used."""
    snapshots, census, seed = labelled.snapshots, labelled.census, learner.seed
    log, question = snapshots.log, snapshots.question
    assert snapshots.vocabulary
    all_rows = census.for_learning(labelled.whole, labelled.max_rows)
    split, (learning, valid, test, everything) = labelled.periods(labelled.whole.last_day, seed, executor, all_rows)
    health = check(labelled, learning, test, trusted, executor).enforce()

    first = learn.fit(learner, question, learning, valid, executor)
    step("Grading on the test period")
    z, grades, totals = judge(
        first.forecaster, RecencyRule.fit(learning), labelled.rate(split.train), test, seed, executor
    )
    forecaster = learn.refit(first, everything, question.horizon)

    step("Describing the users")
    gaps = measure_gaps(snapshots, executor)
    training = Training(
        events=log.n_events,
        users=log.n_users,
        first_day=log.first_day,
        last_day=log.last_day,
        typical_gap=gaps.typical,
        split=split,
        snapshots=int(census.rows.sum()),
        snapshots_used=len(everything.sample),
        rate=labelled.rate(labelled.whole),
        test=grades,
        test_totals=totals,
        cycle=gaps.cycle,
        longest_absence=gaps.longest_absence,
    )
    portrait = portray(snapshots, training, first.forecaster, forecaster, segments, seed, executor)
    tree, reader = insights.own_tree(learner, forecaster.predictor), Reader(everything.scales)
    studied = everything.sample.evened(insights.STUDIED_ROWS) if tree is None else everything.sample
    tables = portrait.tables | insights.of_test(test.sample.y, z) | learn.curves(first, learning, valid)
    tables["rules"] = insights.rules(tree, studied, reader.readable, reader.conditions)
    tables |= learn.regions(forecaster, everything, executor)
    fitted = Fitted(
        log.layout, question, snapshots.vocabulary, everything.features, _known_actions(log, executor),
        _days_needed(log, everything), learner, forecaster, RecencyRule.fit(everything), portrait.segments,
        portrait.usual_parts, training, health, tables,
        tuple(account.without_later_rows() for account in accounts_of(snapshots)),
    )  # fmt: skip
    earlier = replace(training, last_day=split.valid.last_day + question.horizon)
    return fitted, replace(fitted, forecaster=first.forecaster, training=earlier)


def _known_actions(log: EventLog, executor: Executor) -> tuple[str, ...] | None:
    codes = np.flatnonzero(rows_by_action(log, log.last_day, executor))
    return tuple(log.actions[code] for code in codes) if len(codes) <= _MOST_KNOWN_ACTIONS else None


def _days_needed(log: EventLog, drawn: Drawn) -> int:
    """As much history as the typical training row had, up to a year."""
    typical = np.quantile(drawn.days, 0.5, weights=drawn.sample.weights, method="inverted_cdf")
    return min(int(typical) + 1 - log.first_day, 365)
