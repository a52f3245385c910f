"""Counters: how often each ID, or combination of IDs, was shown and clicked. Trees read them in place of the IDs.

An ID that was shown ``n`` times and clicked ``c`` times, in a table whose overall click rate is ``r``, has::

    rate   logit((c + prior * r) / (n + prior)) - logit(r)      its target encoding
    count  log(1 + n)

so a rare or unseen ID stays near 0. ``prior`` is a number of imagined rows at the overall rate. For a table with times
the sums decay, at a long and at a short half-life. `propense.encoding.counting` fills the counters, and gives training
rows their statistics without their own labels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.sparse import CsrMatrix
from propense.encoding.index import FeatureIndex

_PRIOR_ROWS = 1.0
_PRIOR_ROWS_IN_TIME = 4.0
"""Earlier days say less of an ID than other rows of the same days do."""
_RARE_RATE = 0.1
"""Below this rate of clicks or of misses, the prior grows in proportion, since more rows are needed to say anything."""
_MAX_COUNT_IN_TIME = 50.0
"""Larger counts only grow from day to day. Trees would tell the days apart by them, and learn each one's level."""
_BLOCK_ROWS = 256
NOTHING_LEFT_OUT = np.empty((0, 0), np.float32)


class Occurrences(NamedTuple):
    """The IDs of some rows, as fingerprints or as the counters' numbers. The number -1 stands for an unknown ID."""

    ids: Ints
    """``(n_rows, n_columns)``."""
    lists: tuple[CsrMatrix, ...] = ()

    def take(self, rows: Ints) -> "Occurrences":
        """Return the given rows."""
        return Occurrences(self.ids.take(rows, axis=0), tuple(items.take(rows) for items in self.lists))


class Statistics(NamedTuple):
    """What counters say of some rows, in Float32."""

    of_ids: Floats
    """``(2 * n_half_lives, n_columns, n_rows)``: the rates and then the counts, at each half-life."""
    of_lists: tuple[Floats, ...]
    """For each list, the mean rate of the items of each of its rows."""

    @property
    def rates(self) -> Floats:
        """The rates over all time or at the long half-life, ``(n_columns, n_rows)``."""
        return self.of_ids[0]  # type: ignore[no-any-return]

    @property
    def counts(self) -> Floats:
        """The counts that go with `rates`."""
        return self.of_ids[1]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Counters:
    """The sums of each ID, by its number in `index`."""

    index: FeatureIndex
    sums: Floats
    """A row for each ID with its impressions and clicks at each half-life, and a row of zeros for the number -1."""
    rate: float
    """The overall click rate."""
    period: int | None = None
    """For point-in-time counters, the minutes for which they stayed as they were in training. The half-lives follow."""
    minute: int | None = None
    """The time up to which those have counted."""

    def __post_init__(self) -> None:
        # Counters that are being filled have no index yet.
        has_shape = self.sums.ndim == 2 and len(self.sums) > 0 and len(self.index) in (0, len(self.sums) - 1)
        if not (has_shape and self.sums.shape[1] == (4 if self.period else 2) and 0 < self.rate < 1):
            raise ValueError("the counters do not fit together")

    def numbered(self, fingerprints: Occurrences) -> Occurrences:
        """Return the IDs' numbers."""
        lists = tuple(items._replace(columns=self.index.find(items.columns)) for items in fingerprints.lists)
        return Occurrences(self.index.find(fingerprints.ids), lists)

    def statistics(self, numbers: Occurrences, left_out: Floats = NOTHING_LEFT_OUT) -> Statistics:
        """Return the rates and the counts. `left_out`, shaped like the IDs, is taken from the counts alone."""
        prior = (_PRIOR_ROWS_IN_TIME if self.period else _PRIOR_ROWS) * max(
            1, _RARE_RATE / min(self.rate, 1 - self.rate)
        )
        max_count = _MAX_COUNT_IN_TIME if self.period else np.inf
        ratios = _ratios(numbers.ids, self.sums, self.rate, prior, left_out, max_count)
        of_lists = (_mean_rates(items.starts, items.columns, self.sums, self.rate, prior) for items in numbers.lists)
        return Statistics(np.log(ratios, out=ratios), tuple(of_lists))

    def shown(self, fingerprints: Ints) -> Floats:
        """Return how many impressions each ID had."""
        return self.sums[:, 0].take(self.index.find(fingerprints))


@kernel
def _ratios(ids: Ints, sums: Floats, rate: float, prior: float, left_out: Floats, max_count: float) -> Floats:
    """Return `Statistics.of_ids` before its logarithm, which NumPy takes faster."""
    n_rows, n_columns = ids.shape
    out = np.empty((sums.shape[1], n_columns, n_rows), np.float32)
    inverse_odds = (1 - rate) / rate
    for first in range(0, n_rows, _BLOCK_ROWS):
        for column in range(n_columns):
            for row in range(first, min(first + _BLOCK_ROWS, n_rows)):
                own = left_out[row, column] if len(left_out) else 0.0
                for pair in range(0, sums.shape[1], 2):
                    shown = sums[ids[row, column], pair]
                    clicked = sums[ids[row, column], pair + 1]
                    odds = (clicked + prior * rate) / (shown - clicked + prior * (1 - rate))
                    out[pair, column, row] = odds * inverse_odds
                    out[pair + 1, column, row] = 1 + min(max(shown - own, 0.0), max_count)
    return out


@kernel
def _mean_rates(starts: Ints, items: Ints, sums: Floats, rate: float, prior: float) -> Floats:
    """Return the mean rate of each row's items, or 0 if it has none."""
    out = np.zeros(len(starts) - 1, np.float32)
    for row in range(len(out)):
        total = 0.0
        for item in items[starts[row] : starts[row + 1]]:
            odds = (sums[item, 1] + prior * rate) / (sums[item, 0] - sums[item, 1] + prior * (1 - rate))
            total += np.log(odds * (1 - rate) / rate)
        out[row] = total / max(starts[row + 1] - starts[row], 1)
    return out
