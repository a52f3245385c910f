"""Training: split by time, fit, grade on the test period, then refit through the latest labelled day."""

import numpy as np

from propense.arrays import Floats
from propense.errors import InputError
from propense.events.history import EventLog, Histories
from propense.features.actions import rows_by_action
from propense.features.labels import rows_on
from propense.features.question import Question
from propense.features.rhythm import history_of
from propense.features.snapshots import Snapshots
from propense.io.dates import to_date
from propense.io.sources import Source
from propense.metrics.grades import grade
from propense.models.scaling import Scaler
from propense.partitions import Executor
from propense.progress import counted, inform, step
from propense.splits import Part, Split, time_splits
from propense.tasks.activity.fitted import Fitted, Training
from propense.tasks.activity.inputs import with_own_vocabulary
from propense.tasks.activity.rule import RecencyRule
from propense.tasks.activity.sampling import Census, Drawn, draw, take_census
from propense.training.context import Context
from propense.training.drift import recent_shift
from propense.training.learner import DENSE_RECIPES, fit, refit
from propense.training.settings import Learner

_SHARE_OF_SNAPSHOTS, _ROWS_AT_LEAST, _ROWS_AT_MOST = 0.02, 150_000, 400_000
_VALIDATION_ROWS, _TEST_ROWS = 50_000, 100_000
_RECIPES = {"auto": "linear and trees", "gbdt": "trees", "lr": "linear"}
_LONGEST_TRAINING_HORIZONS = 104
_MOST_KNOWN_ACTIONS = 1000
_FEWEST_OF_A_LABEL = 5


def train(
    log: EventLog, question: Question, users: Source, learner: Learner, max_rows: int | None, executor: Executor
) -> Fitted:
    """Fit a model on at most `max_rows` of the log's snapshots."""
    question.check(log)
    if learner.solver == "online":
        raise InputError("The online solver is for click models. An activity model learns from a sample in memory.")
    whole = _labelled_days(log, question.horizon)
    snapshots = with_own_vocabulary(log, question, users, log.last_day, executor)
    assert snapshots.vocabulary

    step("Taking snapshots")
    census = take_census(snapshots, whole.first_day, whole.last_day, executor)
    _check_labels(census, question)
    if unusual := np.count_nonzero(~census.ordinary):
        inform(f"Scoring days that hardly count, since an outage or a sudden peak follows them: {unusual:,}.")
    max_rows = max_rows or int(np.clip(_SHARE_OF_SNAPSHOTS * census.rows.sum(), _ROWS_AT_LEAST, _ROWS_AT_MOST))
    split, (learning, valid, test, everything) = _draw_parts(snapshots, census, whole, max_rows, learner.seed, executor)

    recipe, context = _RECIPES.get(learner.model, learner.model), Context(learner, executor)
    scaler = None if recipe in DENSE_RECIPES else Scaler.fit(learning.sample.x)
    samples = [
        scaler.with_sparse(part.sample) if scaler else part.sample for part in (learning, valid, test, everything)
    ]
    chosen = fit(context, [recipe], samples[0], samples[1])
    step("Grading on the test period")
    rule_z = RecencyRule.fit(learning).log_odds(test)
    grades = grade(
        test.sample.y, chosen.predictor.log_odds(samples[2], executor), rule_z, test.users, learner.seed, executor
    )

    sample = samples[3]
    predictor, z = refit(Context(learner, executor), chosen, sample)
    predictor = predictor.shifted(recent_shift(everything.days, sample.y, z, sample.weights, question.horizon))

    events, n_users, gap = _describe_log(snapshots, executor)
    training = Training(
        events, n_users, log.first_day, log.last_day, gap, split, int(census.rows.sum()), len(sample), grades
    )
    return Fitted(
        log.layout, question, snapshots.vocabulary, everything.features, _known_actions(log, executor),
        _days_needed(log, everything), learner, scaler, predictor, RecencyRule.fit(everything), training,
    )  # fmt: skip


def _labelled_days(log: EventLog, horizon: int) -> Part:
    if log.last_day - log.last_event_day > horizon:
        raise InputError(
            f"--as-of {to_date(log.last_day)} lies {log.last_day - log.last_event_day:,} days after the last event, on "
            f"{to_date(log.last_event_day)}. The model would learn that everyone has left. Give an earlier day."
        )
    last = log.last_day - horizon
    if last < log.first_day:
        raise InputError(
            f"The log covers {counted(log.last_day + 1 - log.first_day, 'complete day')} ({to_date(log.first_day)} to "
            f"{to_date(log.last_day)}). A horizon of {counted(horizon, 'day')} needs at least {horizon + 1:,}, and "
            f"{4 * horizon:,} to be validated and tested on later days. Export more days, or shorten --horizon."
        )
    return Part(max(log.first_day, last + 1 - _LONGEST_TRAINING_HORIZONS * max(horizon, 7)), last)


def _check_labels(census: Census, question: Question) -> None:
    stayed_away, came_back = census.rows.sum(axis=0)
    if not came_back:
        raise InputError(
            f"No user in the log is ever {question.describe()}, so there is nothing to learn. "
            "It needs both users who return and users who do not: try a longer --horizon or a longer log."
        )
    if not stayed_away:
        raise InputError(
            f"Every user in the log is always {question.describe()}, so there is nothing to learn. "
            "It needs both users who return and users who do not: try a shorter --horizon or a --target-action."
        )


def _draw_parts(
    snapshots: Snapshots, census: Census, whole: Part, max_rows: int, seed: int, executor: Executor
) -> tuple[Split, list[Drawn]]:
    """The best split whose periods all have both labels; its parts; and all rows."""
    for split in time_splits(whole.first_day, whole.last_day, census.horizon):
        scarcest = min(census.of(part).sum(axis=0).min() for part in (split.train, split.valid, split.test))
        if split.periods > 1 and scarcest < _FEWEST_OF_A_LABEL:
            continue
        draws = [
            census.for_learning(split.train, max_rows // 2),
            census.for_judging(split.valid, min(max_rows // 2, _VALIDATION_ROWS)),
            census.for_judging(split.test, min(max_rows, _TEST_ROWS)),
            census.for_learning(whole, max_rows),
        ]
        parts = draw(snapshots, draws, seed, executor)
        if all(len(part.sample) for part in parts):
            return split, parts
    raise InputError(
        f"The log has {counted(snapshots.log.n_users, 'user')}, too few to hold some out for testing. "
        "It needs about 30 or more."
    )


def _describe_log(snapshots: Snapshots, executor: Executor) -> tuple[int, int, float | None]:
    """The number of rows and of users, and the typical gap between the days that count as being back."""
    log = snapshots.log

    def mean_gaps(histories: Histories) -> Floats:
        partition = snapshots.of(histories, detailed=False)
        rows = rows_on(partition.returns, np.array([log.last_day]), None)
        age, recency, count = history_of(partition.returns, rows)
        return np.divide((age - recency)[count > 1], count[count > 1] - 1)  # type: ignore[no-any-return]

    gaps = np.concatenate(executor.map(mean_gaps, log.partitions))
    return log.n_events, log.n_users, float(np.median(gaps)) if len(gaps) else None


def _known_actions(log: EventLog, executor: Executor) -> tuple[str, ...] | None:
    codes = np.flatnonzero(rows_by_action(log, log.last_day, executor))
    return tuple(log.actions[code] for code in codes) if len(codes) <= _MOST_KNOWN_ACTIONS else None


def _days_needed(log: EventLog, drawn: Drawn) -> int:
    """As much history as the typical training row had, up to a year."""
    typical = np.quantile(drawn.days, 0.5, weights=drawn.sample.weights, method="inverted_cdf")
    return min(int(typical) + 1 - log.first_day, 365)
