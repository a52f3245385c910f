"""Draws the snapshots to learn from and to test on. A log has far more than a model needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from propense.activity.events.history import Histories
from propense.activity.features.scales import Scale, to_matrix
from propense.activity.features.snapshots import PartitionSnapshots, Snapshots
from propense.activity.features.visits import SnapshotRows
from propense.activity.splits import SplitPart
from propense.core.arrays import Array, Bools, Floats, Ints
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.learners.dataset import Dataset, sampling_rates
from propense.metrics.scorecard import Outcomes

_HALF_LIFE = 0.5
"""Of a day's weight, as a share of the days trained on."""


@dataclass(frozen=True)
class SamplingPlan:
    """Which rows to draw from a part, and what each then weighs. Arrays are ``(n_days, 2)``, by label."""

    part: SplitPart
    days: Ints
    rates: Floats
    weights: Floats


@dataclass(frozen=True)
class SnapshotSample:
    """Labelled snapshots."""

    dataset: Dataset
    scales: Mapping[str, Scale]
    """Under the name of each feature, in order."""
    days: Ints
    users: Array
    """The hash of each row's user."""
    totals: Floats
    """The numeric target, or else the label again."""

    @property
    def features(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(self.scales)

    def feature(self, name: str) -> Floats:
        """As learners read it."""
        return self.dataset.x[self.features.index(name)].astype(np.float64)  # type: ignore[no-any-return]

    def take(self, rows: Ints) -> "SnapshotSample":
        """The given rows."""
        return SnapshotSample(
            self.dataset.take(rows), self.scales, self.days[rows], self.users[rows], self.totals[rows]
        )

    def outcomes(self, training_rate: float) -> Outcomes:
        """What predictions of these rows are judged against."""
        return Outcomes(self.dataset.y, self.users, self.users, training_rate)


@dataclass(frozen=True)
class LabelCounts:
    """How many rows the labelled days have, by day and label: ``(n_days, 2)``."""

    days: Ints
    rows: Ints
    horizon: int
    ordinary: Bools
    """Whether a day's labels are free of outages and peaks, which say nothing of the days to come."""

    def _trust(self, part: SplitPart) -> Floats:
        ordinary = self.ordinary[part.covers(self.days)]
        return np.where(ordinary | (not ordinary.any()), 1.0, 1e-3)

    def of(self, part: SplitPart) -> Floats:
        """The rows that a part can be expected to have, by day and label."""
        return self.rows[part.covers(self.days)] * (part.high - part.low)

    def training_plan(self, part: SplitPart, most_rows: int) -> SamplingPlan:
        """Recent days count more, and the rarer label is drawn more often. The weights undo the latter."""
        rows, days = self.of(part), self.days[part.covers(self.days)]
        importance = self._trust(part) * 0.5 ** ((days[-1] - days) / (_HALF_LIFE * len(days)))
        shares = (rows.sum(axis=0) + 1) / (rows.sum() + 2)
        wanted = importance[:, None] / np.sqrt(shares)
        rates = sampling_rates(wanted, rows, most_rows)
        weights = importance[:, None] / rates
        return SamplingPlan(part, days, rates, weights / self._rows_an_observation(rows, rates, weights))

    def evaluation_plan(self, part: SplitPart, most_rows: int) -> SamplingPlan:
        """Every row has the same chance and the same weight."""
        rows, days = self.of(part), self.days[part.covers(self.days)]
        rates = np.full(rows.shape, min(most_rows / max(rows.sum(), 1), 1.0))
        return SamplingPlan(
            part, days, rates, np.full(rows.shape, 1 / self._rows_an_observation(rows, rates, rates**0))
        )

    def _rows_an_observation(self, rows: Floats, rates: Floats, weights: Floats) -> float:
        """The weight that makes one independent observation: a user's rows within one horizon are nearly one."""
        rarer = int(np.argmin(rows.sum(axis=0)))
        drawn = rows[:, rarer] * rates[:, rarer] + 1e-9
        overlap = np.maximum(rates[:, rarer] * min(self.horizon, len(rows)), 1)
        return float(np.average(weights[:, rarer] * overlap, weights=drawn))


def count_labels(snapshots: Snapshots, first_day: int, last_day: int, executor: Executor) -> LabelCounts:
    """Count the rows of each scoring day from `first_day` to `last_day`."""
    days = np.arange(first_day, last_day + 1)

    def count(histories: Histories) -> Ints:
        never = np.zeros((len(days), 2))
        return snapshots.of(histories, detailed=False).draw_rows(days, never, np.zeros(len(histories.users)))[1]

    horizon, unusual = snapshots.target_spec.horizon, snapshots.log.unusual_days
    ordinary = np.searchsorted(unusual, days, "right") == np.searchsorted(unusual, days + horizon, "right")
    ordinary |= ordinary.mean() < 0.6  # Where many days are unusual, that is the usual thing.
    return LabelCounts(days, np.sum(executor.map(count, snapshots.log.partitions), axis=0), horizon, ordinary)


def draw(snapshots: Snapshots, draws: Sequence[SamplingPlan], seed: int, executor: Executor) -> list[SnapshotSample]:
    """Take the snapshots of all `draws` in one sweep. They may share rows."""

    def of_partition(histories: Histories) -> list[SnapshotSample]:
        partition = snapshots.of(histories)
        chosen = [_choose(partition, one, seed) for one in draws]
        keys = np.unique(np.concatenate(chosen))
        users, days = (keys >> 32).astype(np.int32), ((keys & 0xFFFF_FFFF) - 2**31).astype(np.int32)
        rows = SnapshotRows(np.searchsorted(users, np.arange(len(histories.users) + 1)), days)
        columns, y = partition.features(rows), partition.labels(rows)
        x, scales = to_matrix(columns), {name: column.scale for name, column in columns.items()}
        totals = partition.totals(rows) if snapshots.target_spec.is_numeric else y.astype(np.float64)
        pieces = []
        for one, own in zip(draws, chosen, strict=True):
            at = np.searchsorted(keys, own)
            weights = one.weights[days[at] - one.days[0], y[at]]
            sample = Dataset(x.take(at, axis=1), y=y[at].astype(np.float64), weights=weights)
            pieces.append(SnapshotSample(sample, scales, days[at], histories.hashes[users[at]], totals[at]))
        return pieces

    return executor.map(_join, zip(*executor.map(of_partition, snapshots.log.partitions), strict=True))


def _choose(partition: PartitionSnapshots, one: SamplingPlan, seed: int) -> Ints:
    """The drawn rows, as user and day in one rising number."""
    hashes = partition.histories.hashes
    rows, _ = partition.draw_rows(one.days, one.rates, hash_uniform(hashes, 2 * seed))
    users = rows.users
    keys = (users.astype(np.int64) << 32) + rows.days + 2**31
    return keys[one.part.holds(rows.days, user_lots(hashes, seed)[users])]


def user_lots(hashes: Array, seed: int) -> Floats:
    """What decides a user's part, where a split is by user."""
    return hash_uniform(hashes, 2 * seed + 1)


def _join(pieces: Sequence[SnapshotSample]) -> SnapshotSample:
    columns = zip(
        *((p.dataset.x, p.dataset.y, p.dataset.weights, p.days, p.users, p.totals) for p in pieces), strict=True
    )
    x, y, weights, *others = (np.concatenate(column, axis=-1) for column in columns)
    return SnapshotSample(Dataset(x, y=y, weights=weights), pieces[0].scales, *others)
