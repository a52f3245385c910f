"""Rows to learn from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from propense.arrays import Floats, Ints
from propense.metrics.measures import losses
from propense.models.design import Design
from propense.partitions import Executor

_CHUNK_ROWS = 16_384


@dataclass(frozen=True)
class Inputs:
    """The same rows in the two forms that learners read. A form that no learner in use needs is absent."""

    dense: Floats | None = None
    """Float32 ``(n_features, n_rows)``, every value finite."""
    sparse: Design | None = None

    @property
    def x(self) -> Floats:
        """The dense form."""
        assert self.dense is not None
        return self.dense

    @property
    def design(self) -> Design:
        """The sparse form."""
        assert self.sparse is not None
        return self.sparse

    def by_chunks(self, predict: Callable[[Floats], Floats], n_features: int, executor: Executor) -> Floats:
        """`predict` of the dense form, on runs of rows that fit the cache."""
        if len(self.x) != n_features:
            raise ValueError(f"expected {n_features} features, not {len(self.x)}")
        runs = (self.x[:, first : first + _CHUNK_ROWS] for first in range(0, max(self.x.shape[1], 1), _CHUNK_ROWS))
        return np.concatenate(executor.map(lambda x: predict(np.ascontiguousarray(x)), runs))


@dataclass(frozen=True, kw_only=True)
class Sample(Inputs):
    """Labelled rows. A weight of 1 stands for one independent observation, and penalties are set against that."""

    y: Floats
    weights: Floats

    def __len__(self) -> int:
        return len(self.y)

    @property
    def base_log_odds(self) -> float:
        """Of the weighted rate. Half an observation of each class keeps it finite."""
        positive = float(np.sum(self.weights * self.y))
        return float(np.log((positive + 0.5) / (np.sum(self.weights) - positive + 0.5)))

    def loss(self, z: Floats) -> float:
        """The weighted mean log loss of the log-odds `z`."""
        return float(np.average(losses(self.y, z), weights=self.weights))

    def take(self, rows: Ints) -> "Sample":
        """The given rows."""
        dense = None if self.dense is None else self.dense.take(rows, axis=1)
        sparse = None if self.sparse is None else self.sparse.take(rows)
        return Sample(dense, sparse, y=self.y[rows], weights=self.weights[rows])

    def evened(self, most_rows: int) -> "Sample":
        """At most `most_rows` rows that stand for all and weigh the same. Heavy rows may repeat."""
        if not len(self):
            return self
        size, ends = min(most_rows, len(self)), np.cumsum(self.weights)
        taken = self.take(np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size))
        return replace(taken, weights=np.full(size, min(ends[-1] / size, 1.0)))


def sampling_rates(wanted: Floats, rows: Floats | float, most_rows: int) -> Floats:
    """Rates in proportion to `wanted` and at most 1, that draw `most_rows` from groups of `rows` each."""
    rates = np.zeros_like(wanted)
    while (sure := rates >= 1).sum() < rates.size:
        spare, open_weight = most_rows - np.sum(sure * rows), np.sum(~sure * wanted * rows)
        rates = np.where(sure | (open_weight == 0), 1.0, np.minimum(wanted * spare / max(open_weight, 1e-300), 1))
        if (rates >= 1).sum() == sure.sum():
            break
    return rates
