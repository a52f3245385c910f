"""Numbers as learners want them: on a log scale, standardised and bounded; and in bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats, Ints, signed_log
from propense.core.compilation import inlined, kernel
from propense.core.hashing import combine

_BINS = 24
_MAX_Z_SCORE = 6.0
_SLOPE_BEYOND = 0.1
"""Past that bound values still rise, a little, so that trees can tell them apart."""


@dataclass(frozen=True)
class NumberScale:
    """One column's scale, ``(signed_log(x / unit) - centre) / spread``, and the edges of its bins."""

    unit: float
    """Values far below it stay linear, and those far above it become logarithms."""
    centre: float
    spread: float
    edges: tuple[float, ...]

    @classmethod
    def fit(cls, values: Floats) -> "NumberScale":
        """Fit the scale to values in which NaN is missing."""
        x = values[~np.isnan(values)].astype(np.float64)
        if not x.any():
            return cls(unit=1.0, centre=0.0, spread=1.0, edges=())
        unit = float(np.median(np.abs(x[x != 0])))
        logs, distinct = signed_log(x / unit), np.unique(x)
        # Quantiles of the distinct values too, or a column that is mostly 0 would get no bins for the rest.
        cuts = [
            np.quantile(population, np.linspace(0, 1, _BINS // 2 + 1)[1:-1], method="lower")
            for population in (x, distinct)
        ]
        edges = np.unique(np.concatenate([distinct[:1], *cuts]))
        return cls(unit=unit, centre=float(logs.mean()), spread=float(logs.std()) or 1.0, edges=tuple(edges.tolist()))

    def unscaled(self, scaled: float) -> float:
        """Return the value that `scaled` stands for, within the bounds."""
        log = np.clip(scaled, -_MAX_Z_SCORE, _MAX_Z_SCORE) * self.spread + self.centre
        return float(np.copysign(np.expm1(abs(log)), log) * self.unit)


class NumberColumns:
    """The scales of one table's numbers, as arrays for a kernel."""

    def __init__(self, scales: Sequence[NumberScale], salts: Sequence[np.uint64]) -> None:
        n_edges = max((len(scale.edges) for scale in scales), default=0)
        rows = [
            [scale.unit, scale.centre, scale.spread, *scale.edges, *[np.inf] * (n_edges - len(scale.edges))]
            for scale in scales
        ]
        self._table = np.array(rows, np.float64).reshape(len(scales), 3 + n_edges)
        bins = np.arange(-1, n_edges + 1)
        bin_fingerprints = [combine(bins, np.full(len(bins), salt).view(np.int64)) for salt in salts]
        self._bin_fingerprints = np.array(bin_fingerprints, np.int64).reshape(len(scales), len(bins))

    def __len__(self) -> int:
        return len(self._table)

    def convert(self, values: Floats, ids: Ints, first: int) -> Floats:
        """Return the scaled values, with 0 where missing, and write their bins to `ids`, from column `first` on."""
        return _convert(values, self._table, self._bin_fingerprints, ids, first) if len(self._table) else values


@inlined
def _signed_log(value: float) -> float:
    return math.copysign(math.log(abs(value) + 1), value)


@kernel
def _convert(values: Floats, table: Floats, bin_fingerprints: Ints, ids: Ints, first: int) -> Floats:
    """Scale `values`, ``(n_rows, n_columns)``, and write their bins' fingerprints into `ids`.

    A row of `table` is a column's unit, centre and spread, and then its edges. Bin 0 is for missing values.
    """
    out = np.zeros(values.shape, np.float32)
    for row in range(len(values)):
        for column in range(len(table)):
            value, bin_number = np.float64(values[row, column]), 0
            if not np.isnan(value):
                scaled = (_signed_log(value / table[column, 0]) - table[column, 1]) / table[column, 2]
                bounded = min(max(scaled, -_MAX_Z_SCORE), _MAX_Z_SCORE)
                if scaled != bounded:
                    scaled = bounded + _SLOPE_BEYOND * _signed_log(scaled - bounded)
                out[row, column] = scaled
                bin_number = 1
                for edge in range(3, table.shape[1]):  # Counting has no branch to mispredict, unlike a search.
                    bin_number += table[column, edge] < value
            ids[row, first + column] = bin_fingerprints[column, bin_number]
    return out
