"""Samples the snapshots to learn from and to test on. A log has far more than a model needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from propense.activity.events.history import Histories
from propense.activity.features.past import Past, total_of_last
from propense.activity.features.scales import Scale, to_matrix
from propense.activity.features.snapshots import PartitionSnapshots, Snapshots
from propense.activity.features.visits import SnapshotRows
from propense.activity.fitting.splits import SplitPart
from propense.activity.forecaster import Observed
from propense.activity.future.seasons import Seasons, fit_seasons
from propense.core.arrays import Array, Bools, Floats, Ints
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.learners.dataset import Dataset, sampling_rates
from propense.metrics.scorecard import Outcomes

_HALF_LIFE = 0.5
"""The half-life of a day's weight, as a share of the days trained on."""
UNUSUAL_DAY_WEIGHT = 1e-3
"""The weight of a scoring day with an outage or a peak in its label window."""
_MIN_ORDINARY_SHARE = 0.6
"""Where fewer scoring days are ordinary, unusual days are the usual thing, and all days count."""


@dataclass(frozen=True)
class SamplingPlan:
    """The chance of sampling a row of a part, and the weight that it then gets: ``(n_days, 2)``, by label."""

    part: SplitPart
    days: Ints
    rates: Floats
    weights: Floats


@dataclass(frozen=True)
class SnapshotSample:
    """Labelled snapshots."""

    dataset: Dataset
    scales: Mapping[str, Scale]
    """The scale of each feature under its name, in order."""
    days: Ints
    user_hashes: Array
    """The hash of each row's user."""
    totals: Floats
    """The numeric target, or else the label again."""
    last_totals: Floats
    """The same of the horizon before, which is a baseline."""
    pasts: Mapping[str, Past]
    """For a numeric target, the users' past in its measure."""

    @property
    def observed(self) -> Observed:
        """What a forecaster reads."""
        return Observed(x=self.dataset.x, scales=self.scales, days=self.days, pasts=self.pasts)

    @property
    def features(self) -> tuple[str, ...]:
        """The features' names."""
        return tuple(self.scales)

    def feature(self, name: str) -> Floats:
        """Return one feature's values, on the scale on which learners read it."""
        return self.dataset.x[self.features.index(name)].astype(np.float64)  # type: ignore[no-any-return]

    def take(self, rows: Ints) -> "SnapshotSample":
        """Return the given rows."""
        return SnapshotSample(
            dataset=self.dataset.take(rows),
            scales=self.scales,
            days=self.days[rows],
            user_hashes=self.user_hashes[rows],
            totals=self.totals[rows],
            last_totals=self.last_totals[rows],
            pasts={measure: past.take(rows) for measure, past in self.pasts.items()},
        )

    def outcomes(self, training_rate: float) -> Outcomes:
        """Return what predictions for these rows are evaluated against."""
        return Outcomes(self.dataset.y, self.user_hashes, self.user_hashes, training_rate)


@dataclass(frozen=True)
class LabelCounts:
    """How many rows the labelled days have, by day and label: ``(n_days, 2)``."""

    days: Ints
    n_rows: Ints
    horizon: int
    is_ordinary: Bools
    """Whether a day's labels are free of outages and peaks, which say nothing of the days to come."""
    first_day: int
    returns_by_day: Ints
    """The number of users with a return on each day of the log, from its `first_day`."""

    def returns_until(self, day: int) -> Ints:
        """Return the `returns_by_day` up to and including `day`."""
        return self.returns_by_day[: max(day + 1 - self.first_day, 0)]

    def seasons(self, as_of: int) -> Seasons:
        """Return the seasons as they were known at the end of the day `as_of`."""
        return fit_seasons(self.returns_until(as_of), as_of)

    def expected_rows(self, part: SplitPart) -> Floats:
        """Return the rows that a part can be expected to have, by day and label."""
        return self.n_rows[part.covers(self.days)] * (part.high - part.low)

    def training_plan(self, part: SplitPart, max_rows: int) -> SamplingPlan:
        """Plan a sample in which recent days count more, and the rarer label is taken more often.

        A row's rate is in proportion to its day's weight over the root of its label's share. Its weight undoes the
        latter.
        """
        rows = self.expected_rows(part)
        in_part = part.covers(self.days)
        days = self.days[in_part]
        is_ordinary = self.is_ordinary[in_part]
        reliability = np.where(is_ordinary, 1.0, UNUSUAL_DAY_WEIGHT) if is_ordinary.any() else np.ones(len(days))
        day_weights = reliability * recency_weights(days)
        label_shares = (rows.sum(axis=0) + 1) / (rows.sum() + 2)
        rates = sampling_rates(day_weights[:, None] / np.sqrt(label_shares), rows, max_rows)
        weights = day_weights[:, None] / rates
        weights = weights / self._weight_of_one_observation(rows, rates, weights)
        return SamplingPlan(part=part, days=days, rates=rates, weights=weights)

    def evaluation_plan(self, part: SplitPart, max_rows: int) -> SamplingPlan:
        """Plan a sample in which every row has the same chance and the same weight."""
        rows = self.expected_rows(part)
        rates = np.full(rows.shape, min(max_rows / max(rows.sum(), 1), 1.0))
        weights = np.ones(rows.shape)
        weights = weights / self._weight_of_one_observation(rows, rates, weights)
        return SamplingPlan(part=part, days=self.days[part.covers(self.days)], rates=rates, weights=weights)

    def _weight_of_one_observation(self, rows: Floats, rates: Floats, weights: Floats) -> float:
        """Return the weight that makes one independent observation of the rarer label.

        A user's rows within one horizon share most of their label window, and so are nearly one.
        """
        rarer = int(np.argmin(rows.sum(axis=0)))
        n_sampled = rows[:, rarer] * rates[:, rarer] + 1e-9
        overlap = np.maximum(rates[:, rarer] * min(self.horizon, len(rows)), 1)
        return float(np.average(weights[:, rarer] * overlap, weights=n_sampled))


def recency_weights(days: Ints) -> Floats:
    """Return the weight of each of some consecutive scoring days. The last has 1."""
    return 0.5 ** ((days[-1] - days) / (_HALF_LIFE * len(days)))  # type: ignore[no-any-return]


def count_labels(snapshots: Snapshots, first_day: int, last_day: int, executor: Executor) -> LabelCounts:
    """Count the rows of each scoring day from `first_day` to `last_day`, by label."""
    days = np.arange(first_day, last_day + 1)
    log = snapshots.log
    n_days = log.last_day + 1 - log.first_day

    def count(histories: Histories) -> tuple[Ints, Ints]:
        partition = snapshots.for_partition(histories, detailed=False)
        _, counts = partition.sample_rows(days, rates=np.zeros((len(days), 2)), phases=np.zeros(len(histories.users)))
        # The first and the last bin take the days outside the log's period.
        bins = (partition.returns.days - (log.first_day - 1)).clip(0, n_days + 1)
        return counts, np.bincount(bins, minlength=n_days + 2)[1:-1]

    horizon = snapshots.target_spec.horizon
    unusual = log.unusual_days
    is_ordinary = np.searchsorted(unusual, days, "right") == np.searchsorted(unusual, days + horizon, "right")
    if is_ordinary.mean() < _MIN_ORDINARY_SHARE:
        is_ordinary[:] = True
    rows, returns = zip(*executor.map(count, log.partitions), strict=True)
    return LabelCounts(
        days=days,
        n_rows=np.sum(rows, axis=0),
        horizon=horizon,
        is_ordinary=is_ordinary,
        first_day=log.first_day,
        returns_by_day=np.sum(returns, axis=0),
    )


def sample_snapshots(
    snapshots: Snapshots, plans: Sequence[SamplingPlan], seed: int, executor: Executor
) -> list[SnapshotSample]:
    """Return a sample for each of `plans`. They may share rows, whose features are computed once."""
    by_partition = executor.map(
        lambda histories: _sample_partition(snapshots, histories, plans, seed), snapshots.log.partitions
    )
    return executor.map(_concatenate, zip(*by_partition, strict=True))


def split_uniforms(hashes: Array, seed: int) -> Floats:
    """Return each user's random number in [0, 1), which decides their part where a split is by user."""
    return hash_uniform(hashes, 2 * seed + 1)


def _sample_partition(
    snapshots: Snapshots, histories: Histories, plans: Sequence[SamplingPlan], seed: int
) -> list[SnapshotSample]:
    partition = snapshots.for_partition(histories)
    keys_by_plan = [_sample_keys(partition, plan, seed) for plan in plans]
    keys = np.unique(np.concatenate(keys_by_plan))
    users = (keys >> 32).astype(np.int32)
    days = ((keys & 0xFFFF_FFFF) - 2**31).astype(np.int32)
    rows = SnapshotRows(starts=np.searchsorted(users, np.arange(len(histories.users) + 1)), days=days)

    columns = partition.features(rows)
    x = to_matrix(columns)
    y = partition.labels(rows)
    scales = {name: column.scale for name, column in columns.items()}
    target = snapshots.target_spec
    totals: Floats = y.astype(np.float64)
    last_totals = totals
    pasts = {}
    if target.is_numeric:
        totals = partition.totals(rows)
        days_of_log = (days + 1 - snapshots.log.first_day).clip(1, target.horizon)
        last_totals = total_of_last(partition, rows, target.target, target.horizon) * target.horizon / days_of_log
        pasts = {target.target: Past.of(partition, rows, target.target)}

    samples = []
    for plan, plan_keys in zip(plans, keys_by_plan, strict=True):
        taken = np.searchsorted(keys, plan_keys)
        weights = plan.weights[days[taken] - plan.days[0], y[taken]]
        sample = SnapshotSample(
            dataset=Dataset(x.take(taken, axis=1), y=y[taken].astype(np.float64), weights=weights),
            scales=scales,
            days=days[taken],
            user_hashes=histories.hashes[users[taken]],
            totals=totals[taken],
            last_totals=last_totals[taken],
            pasts={measure: past.take(taken) for measure, past in pasts.items()},
        )
        samples.append(sample)
    return samples


def _sample_keys(partition: PartitionSnapshots, plan: SamplingPlan, seed: int) -> Ints:
    """Return a plan's rows as rising keys, with the user in the high 32 bits and ``day + 2**31`` in the low."""
    hashes = partition.histories.hashes
    rows, _ = partition.sample_rows(plan.days, plan.rates, phases=hash_uniform(hashes, 2 * seed))
    users = rows.users
    keys = (users.astype(np.int64) << 32) + rows.days + 2**31
    return keys[plan.part.holds(rows.days, split_uniforms(hashes, seed)[users])]


def _concatenate(samples: Sequence[SnapshotSample]) -> SnapshotSample:
    observed = Observed.concatenate([sample.observed for sample in samples])
    dataset = Dataset(
        observed.x,
        y=np.concatenate([sample.dataset.y for sample in samples]),
        weights=np.concatenate([sample.dataset.weights for sample in samples]),
    )
    return SnapshotSample(
        dataset=dataset,
        scales=observed.scales,
        days=observed.days,
        user_hashes=np.concatenate([sample.user_hashes for sample in samples]),
        totals=np.concatenate([sample.totals for sample in samples]),
        last_totals=np.concatenate([sample.last_totals for sample in samples]),
        pasts=observed.pasts,
    )
