"""Snapshots with what followed them over several windows. Unlike the headline's, they run up to the log's last day.

A recent snapshot's long windows are still open. It is censored, and teaches through the longest window that has closed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from propense.activity.events.history import Histories
from propense.activity.features.labels import window_totals
from propense.activity.features.past import Past
from propense.activity.features.scales import to_matrix
from propense.activity.fitting.prepare import LabelledLog
from propense.activity.fitting.sampling import UNUSUAL_DAY_WEIGHT, recency_weights, split_uniforms
from propense.activity.forecaster import Observed
from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.learners.dataset import sampling_rates

_MAX_ROWS = 50_000
"""The models of the future are linear, and gain next to nothing from more."""
_SHORTER_WINDOWS = (1 / 4, 1 / 3, 1 / 2, 2 / 3, 5 / 6)
"""The shares of a window that stand in for it while it is open."""
_MAX_UNUSUAL_SHARE = 0.2
"""A window with more outage or peak days than this hardly counts."""


class ClosedWindows(NamedTuple):
    """The rows that can teach about a window, each with the window that stands in for it."""

    rows: Ints
    n_days: Ints
    weights: Floats
    """A weight of 1 stands for one independent observation."""
    totals: Mapping[str, Floats]

    def take(self, indices: Ints) -> "ClosedWindows":
        """Return those at the given positions."""
        return ClosedWindows(
            rows=self.rows[indices],
            n_days=self.n_days[indices],
            weights=self.weights[indices],
            totals={measure: totals[indices] for measure, totals in self.totals.items()},
        )


@dataclass(frozen=True)
class FutureSample:
    """Snapshots, and the totals after them."""

    observed: Observed
    rates: Floats
    """The chance with which each row was sampled."""
    user_uniforms: Floats
    """The random number of each row's user, which decides their part where a split is by user."""
    windows: Ints
    totals: Mapping[str, Floats]
    """By measure, ``(n_windows, n_rows)``. A window that passes the log's last day is not to be read."""
    unusual_days: tuple[int, ...]
    cycle: int | None
    """The days that cover a cycle of renewals. A part of one says nothing of the whole, and does not stand in."""

    def closed(self, n_days: int, as_of: int, is_usable: Bools) -> ClosedWindows:
        """Return what the usable rows knew of a window of `n_days` on the day `as_of`."""
        days = self.observed.days
        longest = np.searchsorted(self.windows, np.minimum(as_of - days, n_days), "right") - 1
        fewest_days = max(_stand_ins(n_days)[0], min(self.cycle or 0, n_days))
        shortest = min(np.searchsorted(self.windows, fewest_days), longest[is_usable].max(initial=0))
        rows = np.flatnonzero(is_usable & (longest >= shortest))
        lengths = self.windows[longest[rows]]
        n_unusual = np.diff(np.searchsorted(self.unusual_days, [days[rows], days[rows] + lengths], "right"), axis=0)[0]
        reliability = np.where(n_unusual > _MAX_UNUSUAL_SHARE * lengths, UNUSUAL_DAY_WEIGHT, 1.0)
        # A user's rows within half a window are nearly one observation.
        overlap = np.maximum(self.rates[rows] * lengths / 2, 1)
        return ClosedWindows(
            rows=rows,
            n_days=lengths,
            weights=reliability / reliability.max(initial=UNUSUAL_DAY_WEIGHT) / overlap,
            totals={measure: totals[longest[rows], rows] for measure, totals in self.totals.items()},
        )


def sample_future(
    labelled: LabelledLog,
    users: Sequence[Histories],
    windows: Collection[int],
    measures: Collection[str],
    cycle: int | None,
    seed: int,
    executor: Executor,
) -> FutureSample:
    """Sample the snapshots of some `users`, more of the recent days than of the old.

    Args:
        labelled: The log.
        users: Partitions with a random sample of its users.
        windows: The lengths of the windows that are to be learned.
        measures: Those whose totals are needed, besides the days with a return.
        cycle: The days that cover a cycle of renewals, if the log has one.
        seed: Fixes the sample.
        executor: Where to run.
    """
    snapshots = labelled.snapshots
    log = snapshots.log
    counts = labelled.label_counts
    days = np.arange(counts.days[0], log.last_day)
    share_of_users = sum(len(histories.users) for histories in users) / sum(size.ids for size in log.sizes)
    rows_by_day = share_of_users * np.interp(days, counts.days, counts.n_rows.sum(axis=1))
    rates = sampling_rates(recency_weights(days), rows_by_day, min(_MAX_ROWS, labelled.max_rows))
    lengths = np.unique([1, *(length for window in windows for length in _stand_ins(window))])

    def of_partition(histories: Histories) -> FutureSample:
        partition = snapshots.for_partition(histories)
        phases = hash_uniform(histories.hashes, 2 * seed)
        rows, _ = partition.sample_rows(days, np.column_stack([rates, rates]), phases)
        columns = partition.features(rows)

        def totals(measure: str) -> Floats:
            all_series = partition.series(measure)
            steps = [
                np.sum([window_totals(*series, rows, end, after=start) for series in all_series], axis=0)
                for start, end in pairwise([0, *lengths.tolist()])
            ]
            return np.cumsum(steps, axis=0)

        observed = Observed(
            x=to_matrix(columns),
            scales={name: column.scale for name, column in columns.items()},
            days=rows.days,
            pasts={measure: Past.of(partition, rows, measure) for measure in measures},
        )
        return FutureSample(
            observed=observed,
            rates=rates[rows.days - days[0]],
            user_uniforms=split_uniforms(histories.hashes, seed)[rows.users],
            windows=lengths,
            totals={measure: totals(measure) for measure in {"days", *measures}},
            unusual_days=log.unusual_days,
            cycle=cycle,
        )

    return _concatenate(executor.map(of_partition, users))


def _stand_ins(n_days: int) -> list[int]:
    """Return the rising lengths of the windows that teach about one of `n_days`."""
    return [max(round(share * n_days), 1) for share in (*_SHORTER_WINDOWS, 1)]


def _concatenate(samples: Sequence[FutureSample]) -> FutureSample:
    first = samples[0]
    return FutureSample(
        observed=Observed.concatenate([sample.observed for sample in samples]),
        rates=np.concatenate([sample.rates for sample in samples]),
        user_uniforms=np.concatenate([sample.user_uniforms for sample in samples]),
        windows=first.windows,
        totals={measure: np.hstack([sample.totals[measure] for sample in samples]) for measure in first.totals},
        unusual_days=first.unusual_days,
        cycle=first.cycle,
    )
