"""Turns a log into the snapshots of each period. Training, checking and comparing all start here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from propense.activity.events.history import EventLog
from propense.activity.features.selection import select_features
from propense.activity.features.snapshots import Snapshots
from propense.activity.features.target import TargetSpec
from propense.activity.fitting.sampling import LabelCounts, SamplingPlan, SnapshotSample, count_labels, sample_snapshots
from propense.activity.fitting.splits import Split, SplitPart, time_splits
from propense.activity.scoring.guards import check_for_labels
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, step
from propense.io.sources import Source
from propense.io.values.days import to_date

_SHARE_OF_SNAPSHOTS = 0.02
"""The default sample, within the two limits below. Neighbouring days are nearly equal, so it loses little."""
_MIN_DEFAULT_ROWS = 150_000
_MAX_DEFAULT_ROWS = 400_000
_MAX_VALIDATION_ROWS = 50_000
_MAX_TEST_ROWS = 100_000
_LONGEST_TRAINING_HORIZONS = 104
"""Scoring days go back this many horizons or weeks, whichever is longer."""
_MIN_OF_A_LABEL = 5
"""A split by time is passed over if one of its periods would have fewer snapshots of a label."""
_MIN_USERS = 20
"""With fewer, a model describes those users and no others, and intervals from drawing users mean nothing."""


@dataclass(frozen=True)
class LabelledLog:
    """A log's labelled days, and how many rows to draw from them."""

    snapshots: Snapshots
    label_counts: LabelCounts
    all_days: SplitPart
    """All labelled scoring days, and all users."""
    max_rows: int

    @classmethod
    def of(
        cls,
        log: EventLog,
        target_spec: TargetSpec,
        users: Source,
        max_rows: int | None,
        executor: Executor,
        trusted: Sequence[str] = (),
    ) -> "LabelledLog":
        """Choose a log's features and count its labels. Refuse a log that has nothing to teach.

        Args:
            log: The events.
            target_spec: What is to be predicted.
            users: A table of user attributes, or None.
            max_rows: The size of the sample to learn from. By default it grows with the log.
            executor: Where to run.
            trusted: Columns of `users` that are not tested for leaks.
        """
        target_spec.check(log)
        if log.n_users < _MIN_USERS:
            raise InputError(
                f"The log has {counted(log.n_users, 'user')}, too few to learn from and to test on. It needs at least "
                f"{_MIN_USERS}, and a few hundred for firm figures. Export more users or, if {log.columns.user!r} "
                "is not the user column, name that with --user."
            )
        check_for_labels(log, target_spec, executor)
        whole = _labelled_days(log, target_spec.horizon)
        snapshots = select_features(log, target_spec, users, log.last_day, executor, trusted)
        step("Taking snapshots")
        counts = count_labels(snapshots, whole.first_day, whole.last_day, executor)
        _check_labels(counts, target_spec)
        rows = max_rows or int(np.clip(_SHARE_OF_SNAPSHOTS * counts.n_rows.sum(), _MIN_DEFAULT_ROWS, _MAX_DEFAULT_ROWS))
        return cls(snapshots=snapshots, label_counts=counts, all_days=whole, max_rows=rows)

    def return_rate(self, part: SplitPart) -> float:
        """Return the share of a part's snapshots that end in a return, smoothed away from 0 and 1."""
        stayed_away, came_back = self.label_counts.expected_rows(part).sum(axis=0)
        return float((came_back + 0.5) / (stayed_away + came_back + 1))

    def split_and_sample(
        self, last_day: int, seed: int, executor: Executor, *others: SamplingPlan
    ) -> tuple[Split, list[SnapshotSample]]:
        """Find the best split of the scoring days up to `last_day` whose periods all have both labels.

        Returns:
            The split, and the samples for training, validation and test, followed by those of the `others`.
        """
        counts = self.label_counts
        for split in time_splits(self.all_days.first_day, last_day, counts.horizon):
            parts = [split.train, split.valid, split.test]
            scarcest = min(counts.expected_rows(part).sum(axis=0).min() for part in parts)
            if split.n_periods > 1 and scarcest < _MIN_OF_A_LABEL:
                continue
            plans = [
                counts.training_plan(split.train, self.max_rows // 2),
                counts.evaluation_plan(split.valid, min(self.max_rows // 2, _MAX_VALIDATION_ROWS)),
                counts.evaluation_plan(split.test, min(self.max_rows, _MAX_TEST_ROWS)),
            ]
            samples = sample_snapshots(self.snapshots, [*plans, *others], seed, executor)
            if all(len(sample.dataset) for sample in samples):
                return split, samples
        raise InputError(
            f"The log has {counted(self.snapshots.log.n_users, 'user')}, too few to hold some out for testing. "
            "It needs about 30 or more."
        )


def _labelled_days(log: EventLog, horizon: int) -> SplitPart:
    """Return the scoring days whose label windows end within the log."""
    if log.last_day - log.last_event_day > horizon:
        raise InputError(
            f"--as-of {to_date(log.last_day)} lies {log.last_day - log.last_event_day:,} days after the last event, on "
            f"{to_date(log.last_event_day)}. The model would learn that everyone has left. Give an earlier day."
        )
    last_day = log.last_day - horizon
    if last_day < log.first_day:
        raise InputError(
            f"The log covers {counted(log.last_day + 1 - log.first_day, 'complete day')} ({to_date(log.first_day)} to "
            f"{to_date(log.last_day)}). A horizon of {counted(horizon, 'day')} needs at least {horizon + 1:,}, and "
            f"{4 * horizon:,} to be validated and tested on later days. Export more days, or shorten --horizon."
        )
    max_days = _LONGEST_TRAINING_HORIZONS * max(horizon, 7)
    return SplitPart(first_day=max(log.first_day, last_day + 1 - max_days), last_day=last_day)


def _check_labels(counts: LabelCounts, target_spec: TargetSpec) -> None:
    stayed_away, came_back = counts.n_rows.sum(axis=0)
    if not came_back:
        raise InputError(
            f"No user in the log is ever {target_spec.describe()}, so there is nothing to learn. "
            "It needs both users who return and users who do not: try a longer --horizon or a longer log."
        )
    if not stayed_away:
        raise InputError(
            f"Every user in the log is always {target_spec.describe()}, so there is nothing to learn. "
            "It needs both users who return and users who do not: try a shorter --horizon or a --target-action."
        )
