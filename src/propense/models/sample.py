"""Rows to learn from."""

from dataclasses import dataclass

import numpy as np

from propense.arrays import Floats, Ints


@dataclass(frozen=True)
class Sample:
    """A weight of 1 stands for one independent observation, and penalties are set against that."""

    x: Floats
    """Float32 ``(n_features, n_rows)``, every value finite."""
    y: Floats
    weights: Floats

    def __len__(self) -> int:
        return len(self.y)

    @property
    def base_log_odds(self) -> float:
        """Of the weighted rate. Half an observation of each class keeps it finite."""
        positive = float(np.sum(self.weights * self.y))
        return float(np.log((positive + 0.5) / (np.sum(self.weights) - positive + 0.5)))

    def take(self, rows: Ints) -> "Sample":
        """The given rows."""
        return Sample(self.x.take(rows, axis=1), self.y[rows], self.weights[rows])


def sampling_rates(wanted: Floats, rows: Floats | float, most_rows: int) -> Floats:
    """Rates in proportion to `wanted` and at most 1, that draw `most_rows` from groups of `rows` each."""
    rates = np.zeros_like(wanted)
    while (sure := rates >= 1).sum() < rates.size:
        spare, open_weight = most_rows - np.sum(sure * rows), np.sum(~sure * wanted * rows)
        rates = np.where(sure | (open_weight == 0), 1.0, np.minimum(wanted * spare / max(open_weight, 1e-300), 1))
        if (rates >= 1).sum() == sure.sum():
            break
    return rates
