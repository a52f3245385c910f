"""Fills counters, and gives training rows their statistics without their own labels.

A learner that saw a row's own label in a rate would trust the rate far more than new rows deserve. So:

- Without times, a row's rates come from the rows of other folds, and its counts from those of other groups.
- With times, both come from earlier periods alone. A period is usually a day, so the counters are as stale in training
  as they are when they are brought up to date each night.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator, ShardRouter
from propense.core.compilation import kernel
from propense.core.hashing import Vocabulary
from propense.encoding.counters import Counters, Occurrences, Statistics
from propense.encoding.index import FeatureIndex
from propense.io.values.days import MINUTES_PER_DAY

FOLDS = 10
_HALF_LIVES = np.array([60.0, 2.0])
"""In periods."""
_MIN_PERIODS = 4
_MAX_PERIODS = 64
_MAX_IDS = 6_000_000
_MAX_IDS_FOR_CROSSES = 4_000_000
"""Past these, new IDs and new combinations are no longer counted, which bounds the memory and the model file."""
_FORGOTTEN = 0.2
"""An ID whose impressions have decayed below this is dropped."""


class Timeline(NamedTuple):
    """Cuts time into periods of so many minutes, one of which ends with `last_minute`."""

    period: int
    last_minute: int

    @classmethod
    def spanning(cls, first_minute: int, last_minute: int) -> "Timeline":
        """Return periods of a day, or other ones if a table would have too few or too many of those."""
        span = last_minute + 1 - first_minute
        if span < _MIN_PERIODS * MINUTES_PER_DAY:
            return cls(period=max(span // _MIN_PERIODS // 2, 1), last_minute=last_minute)
        return cls(period=-(-span // (_MAX_PERIODS * MINUTES_PER_DAY)) * MINUTES_PER_DAY, last_minute=last_minute)

    def ends(self, minutes: Ints) -> Ints:
        """Return the last minute of each time's period. Stray and missing times fall in the outermost periods."""
        n_back = ((self.last_minute - minutes.astype(np.int64)) // self.period).clip(0, _MAX_PERIODS)
        return self.last_minute - n_back * self.period  # type: ignore[no-any-return]


class Labels(NamedTuple):
    """What counting needs to know of some rows, besides their IDs."""

    y: Floats
    weights: Floats
    groups: Ints
    parts: Ints
    """Each row's fold or, with times, the last minute of its period. A group has one part."""

    def take(self, rows: Ints) -> "Labels":
        """Return the given rows."""
        return Labels._make(column[rows] for column in self)


class Counting:
    """Counters while they are being filled. On a cluster, each worker keeps the IDs that it uses.

    Args:
        communicator: The workers over whose rows everything is counted.
    """

    def __init__(self, communicator: Communicator = SINGLE_PROCESS) -> None:
        self._communicator = communicator
        self._vocabulary = Vocabulary()
        self._fingerprints: list[Ints] = [np.empty(0, np.int64)]
        self._sources = [np.empty(0, np.int32)]
        self._n_ids = 0
        # The last row of the sums serves the number -1, and the totals are those of all rows.
        self._sums = np.zeros((1, 2))
        self._totals = np.zeros(2)
        self._pending = np.zeros((1, 2))
        self._pending_totals = np.zeros(2)
        self._period: int | None = None
        self._minute: int | None = None
        self._pending_minute: int | None = None
        self._router: ShardRouter | None = None

    @classmethod
    def resuming(cls, counters: Counters) -> "Counting":
        """Go on from finished counters."""
        counting = cls()
        counting._admit(counters.index.fingerprints[:, None], first_source=0, limit=np.inf)
        counting._sums = counters.sums.astype(np.float64)
        counting._pending = np.zeros_like(counting._sums)
        # The overall rate keeps the weight of the commonest ID, which is about that of all rows.
        counting._totals = float(counters.sums[:, 0].max()) * np.array([1, counters.rate])
        counting._period = counters.period
        counting._minute = counting._pending_minute = counters.minute
        return counting

    @property
    def fingerprints(self) -> Ints:
        """The fingerprint of each number."""
        self._fingerprints = [np.concatenate(self._fingerprints)]
        return self._fingerprints[0]

    @property
    def sources(self) -> Ints:
        """For each number, the column or list that it was first met in. The lists follow the columns."""
        return np.concatenate(self._sources)

    @property
    def shown(self) -> Floats:
        """The committed impressions of each number."""
        return self._sums[: self._n_ids, 0]

    def numbered(self, fingerprints: Occurrences, crosses: slice = slice(0)) -> Occurrences:
        """Return the IDs' numbers, and give new ones theirs while there is room. `crosses` are columns of the IDs."""
        ids = fingerprints.ids
        max_ids = _MAX_IDS if self._communicator.size == 1 else np.inf
        if self._n_ids < _MAX_IDS_FOR_CROSSES or max_ids == np.inf:
            numbers = self._admit(ids, 0, max_ids)
        else:
            start, stop, _ = crosses.indices(ids.shape[1])
            parts = [(0, start, max_ids), (start, stop, 0), (stop, ids.shape[1], max_ids)]
            numbers = np.hstack([self._admit(ids[:, first:end], first, limit) for first, end, limit in parts])
        lists = tuple(
            items._replace(columns=self._admit(items.columns[:, None], source, max_ids).ravel())
            for source, items in enumerate(fingerprints.lists, ids.shape[1])
        )
        if self._n_ids >= len(self._sums):
            padding = ((0, self._n_ids + self._n_ids // 2 + 1 - len(self._sums)), (0, 0))
            self._sums = np.pad(self._sums, padding)
            self._pending = np.pad(self._pending, padding)
        return Occurrences(numbers, lists)

    def add(self, numbers: Occurrences, y: Floats, weights: Floats, minute: int | None = None) -> None:
        """Count rows, which lie in the period that ends with `minute` if there are times. They show after `commit`."""
        if minute is not None:
            last = minute if self._pending_minute is None else max(minute, self._pending_minute)
            self._decay(self._pending, self._pending_totals, self._pending_minute, last)
            self._pending_minute = last
        _add(numbers, y, weights, self._pending, self._pending_totals)

    def commit(self) -> None:
        """Let the rows that have been added show. On a cluster, all workers must call this together."""
        self._decay(self._sums, self._totals, self._minute, self._pending_minute)
        self._minute = self._pending_minute
        if self._communicator.size == 1:
            self._sums += self._pending
        else:
            self._sums[: self._n_ids] += self.router.allreduce(self._pending[: self._n_ids])
        self._totals += self._communicator.allreduce(self._pending_totals)
        self._pending[:] = self._pending_totals[:] = 0

    @property
    def router(self) -> ShardRouter:
        """Carries sums between the workers. No ID may be new once it has been asked for."""
        self._router = self._router or ShardRouter(self._communicator, self.fingerprints)
        return self._router

    def restart_in_time(self, period: int) -> None:
        """Keep the numbers, forget the sums, and from now on count with times."""
        self._sums = np.zeros((len(self._sums), 2 * len(_HALF_LIVES)))
        self._pending = np.zeros_like(self._sums)
        self._totals = np.zeros(2)
        self._period = period

    def without_own_group(self, numbers: Occurrences, labels: Labels) -> Statistics:
        """Return the counts of committed rows without times. The rates still hold the rows' own labels."""
        return self._view().statistics(numbers, _weight_in_own_group(numbers.ids, labels))

    def training_statistics(self, numbers: Occurrences, labels: Labels) -> Statistics:
        """Return the statistics of training rows.

        Without times, the rows must have been committed. With times, they are counted here: give each row once, and
        give periods in their order.
        """
        n_rows, n_columns = numbers.ids.shape
        if self._period:
            of_ids = np.empty((self._sums.shape[1], n_columns, n_rows), np.float32)
        else:
            of_ids = self.without_own_group(numbers, labels).of_ids
        of_lists = tuple(np.empty(n_rows, np.float32) for _ in numbers.lists)
        parts = np.unique(labels.parts)
        if self._period:
            parts = np.unique(np.concatenate(self._communicator.allgather(parts)))
        for part in parts.tolist():
            rows = np.flatnonzero(labels.parts == part)
            if self._period:
                statistics = self._before_period(numbers.take(rows), labels.take(rows), part)
                of_ids[:, :, rows] = statistics.of_ids
            else:
                statistics = self._without_fold(numbers.take(rows), labels.take(rows))
                of_ids[0][:, rows] = statistics.rates
            for means, part_means in zip(of_lists, statistics.of_lists, strict=True):
                means[rows] = part_means
        return Statistics(of_ids, of_lists)

    def finished(self, is_kept: Bools | None = None) -> Counters:
        """Commit, and return the counters of the IDs that are marked, or of all. With times, forgotten ones go too."""
        self.commit()
        is_kept = np.ones(self._n_ids, bool) if is_kept is None else is_kept
        kept = np.flatnonzero(is_kept & (self.shown > (_FORGOTTEN if self._period else 0)))
        sums = self._sums[np.append(kept, -1)].astype(np.float32)
        return replace(self._view(), index=FeatureIndex(self.fingerprints[kept]), sums=sums)

    def _before_period(self, numbers: Occurrences, labels: Labels, last_minute: int) -> Statistics:
        if self._pending_minute is not None and last_minute > self._pending_minute:
            self.commit()
        statistics = self._view().statistics(numbers)
        self.add(numbers, labels.y, labels.weights, last_minute)
        return statistics

    def _without_fold(self, numbers: Occurrences, labels: Labels) -> Statistics:
        _add(numbers, labels.y, -labels.weights, self._sums, self._totals)
        statistics = self._view().statistics(numbers)
        _add(numbers, labels.y, labels.weights, self._sums, self._totals)
        return statistics

    def _view(self) -> Counters:
        """Return counters that share the sums and have no index. Half a row a class keeps the rate off 0 and 1."""
        shown, clicked = self._totals
        rate = float((clicked + 0.5) / (shown + 1))
        return Counters(FeatureIndex(np.empty(0, np.int64)), self._sums, rate, self._period, self._minute)

    def _decay(self, sums: Floats, totals: Floats, since: int | None, until: int | None) -> None:
        if self._period and since is not None and until is not None and until > since:
            factors = 0.5 ** ((until - since) / self._period / _HALF_LIVES)
            sums *= factors.repeat(2)
            totals *= factors[0]

    def _admit(self, fingerprints: Ints, first_source: int, limit: float) -> Ints:
        """Return the numbers of some columns of IDs. New IDs get one unless there are `limit` already."""
        fingerprints = np.ascontiguousarray(fingerprints)
        if self._n_ids >= limit or not fingerprints.size:
            return self._vocabulary.find(fingerprints)
        numbers, firsts = self._vocabulary.add(fingerprints.ravel())
        self._fingerprints.append(fingerprints.ravel()[firsts])
        self._sources.append(first_source + firsts % fingerprints.shape[1])
        self._n_ids += len(firsts)
        return numbers.reshape(fingerprints.shape)


def _weight_in_own_group(ids: Ints, labels: Labels) -> Floats:
    """Return, for each of `ids` of shape ``(n_rows, n_columns)``, the weight of the rows of its group with that ID.

    A group is a set of rows that stay together in a split, such as a session. A count must leave those out: a session
    that ends at its first click tells the label by its length.
    """
    group_numbers, firsts = Vocabulary().add(labels.groups)
    weights = labels.weights.astype(np.float32)
    if len(firsts) == len(weights):
        return np.repeat(weights[:, None], ids.shape[1], axis=1)
    order = np.argsort(group_numbers, kind="stable")
    starts = np.append(0, np.bincount(group_numbers).cumsum())
    return _sums_by_group(ids, weights, order, starts, np.zeros(ids.max(initial=0) + 2))


def _add(numbers: Occurrences, y: Floats, weights: Floats, sums: Floats, totals: Floats) -> None:
    n_rows, n_columns = numbers.ids.shape
    _add_rows(np.arange(n_rows + 1) * n_columns, numbers.ids.ravel(), y, weights, sums)
    for items in numbers.lists:
        _add_rows(items.starts.astype(np.int64), items.columns, y, weights, sums)
    sums[-1] = 0
    totals += weights.sum(), (weights * y).sum()


@kernel
def _add_rows(starts: Ints, ids: Ints, y: Floats, weights: Floats, sums: Floats) -> None:
    """Add each row's weight and clicks to the `sums` of its IDs, at every half-life."""
    for row in range(len(y)):
        for number in ids[starts[row] : starts[row + 1]]:
            for pair in range(0, sums.shape[1], 2):
                sums[number, pair] += weights[row]
                sums[number, pair + 1] += weights[row] * y[row]


@kernel
def _sums_by_group(ids: Ints, weights: Floats, order: Ints, starts: Ints, scratch: Floats) -> Floats:
    """Return `_weight_in_own_group`. Group ``g`` has the rows ``order[starts[g]:starts[g + 1]]``; `scratch` is 0."""
    out = np.empty(ids.shape, np.float32)
    for group in range(len(starts) - 1):
        rows = order[starts[group] : starts[group + 1]]
        for row in rows:
            for number in ids[row]:
                scratch[number] += weights[row]
        for row in rows:
            for column in range(ids.shape[1]):
                out[row, column] = scratch[ids[row, column]]
        for row in rows:
            for number in ids[row]:
                scratch[number] = 0
    return out
