"""From a log to the snapshots of each period. Training, checking and comparing all start here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from propense.activity.events.history import EventLog
from propense.activity.feature_selection import select_features
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec
from propense.activity.guards import check_for_labels
from propense.activity.sampling import LabelCounts, SamplingPlan, SnapshotSample, count_labels, draw
from propense.activity.splits import Split, SplitPart, time_splits
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, inform, step
from propense.io.sources import Source
from propense.io.values.days import to_date

_SHARE_OF_SNAPSHOTS, _ROWS_AT_LEAST, _ROWS_AT_MOST = 0.02, 150_000, 400_000
_VALIDATION_ROWS, _TEST_ROWS = 50_000, 100_000
_LONGEST_TRAINING_HORIZONS = 104
_FEWEST_OF_A_LABEL = 5
_FEWEST_USERS = 20
"""With fewer, a model describes those users and no others, and intervals from drawing users mean nothing."""


@dataclass(frozen=True)
class LabelledLog:
    """A log's labelled days, and how many rows to draw from them."""

    snapshots: Snapshots
    label_counts: LabelCounts
    whole: SplitPart
    max_rows: int

    @classmethod
    def of(
        cls,
        log: EventLog,
        question: TargetSpec,
        users: Source,
        max_rows: int | None,
        executor: Executor,
        trusted: Sequence[str] = (),
    ) -> "LabelledLog":
        """Refuses a log that has nothing to teach."""
        question.check(log)
        if log.n_users < _FEWEST_USERS:
            raise InputError(
                f"The log has {counted(log.n_users, 'user')}, too few to learn from and to test on. It needs at least "
                f"{_FEWEST_USERS}, and a few hundred for firm figures. Export more users or, if {log.columns.user!r} "
                "is not the user column, name that with --user."
            )
        check_for_labels(log, question, executor)
        whole = _labelled_days(log, question.horizon)
        snapshots = select_features(log, question, users, log.last_day, executor, trusted)
        step("Taking snapshots")
        census = count_labels(snapshots, whole.first_day, whole.last_day, executor)
        _check_labels(census, question)
        if unusual := np.count_nonzero(~census.ordinary):
            inform(f"Scoring days that hardly count, since an outage or a sudden peak follows them: {unusual:,}.")
        rows = max_rows or int(np.clip(_SHARE_OF_SNAPSHOTS * census.rows.sum(), _ROWS_AT_LEAST, _ROWS_AT_MOST))
        return cls(snapshots, census, whole, rows)

    def rate(self, part: SplitPart) -> float:
        """The share of a part's snapshots that end in a return."""
        stayed_away, came_back = self.label_counts.of(part).sum(axis=0)
        return float((came_back + 0.5) / (stayed_away + came_back + 1))

    def periods(
        self, last_day: int, seed: int, executor: Executor, *others: SamplingPlan
    ) -> tuple[Split, list[SnapshotSample]]:
        """The best split up to a day whose periods all have both labels. Its three parts, and then `others`."""
        census = self.label_counts
        for split in time_splits(self.whole.first_day, last_day, census.horizon):
            scarcest = min(census.of(part).sum(axis=0).min() for part in (split.train, split.valid, split.test))
            if split.periods > 1 and scarcest < _FEWEST_OF_A_LABEL:
                continue
            draws = [
                census.training_plan(split.train, self.max_rows // 2),
                census.evaluation_plan(split.valid, min(self.max_rows // 2, _VALIDATION_ROWS)),
                census.evaluation_plan(split.test, min(self.max_rows, _TEST_ROWS)),
            ]
            parts = draw(self.snapshots, [*draws, *others], seed, executor)
            if all(len(part.dataset) for part in parts):
                return split, parts
        raise InputError(
            f"The log has {counted(self.snapshots.log.n_users, 'user')}, too few to hold some out for testing. "
            "It needs about 30 or more."
        )


def _labelled_days(log: EventLog, horizon: int) -> SplitPart:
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
    return SplitPart(max(log.first_day, last + 1 - _LONGEST_TRAINING_HORIZONS * max(horizon, 7)), last)


def _check_labels(census: LabelCounts, question: TargetSpec) -> None:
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
