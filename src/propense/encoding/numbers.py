"""Numbers as learners want them: on a log scale, standardised and bounded; and in bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats, Ints, signed_log
from propense.core.compilation import inlined, kernel
from propense.core.hashing import combine

_BINS = 24
_FARTHEST = 6.0


@dataclass(frozen=True)
class NumberScale:
    """Fitted to one column."""

    unit: float
    """Values far below it stay linear, and those far above it become logarithms."""
    centre: float
    spread: float
    edges: tuple[float, ...]

    @classmethod
    def fit(cls, values: Floats) -> "NumberScale":
        """From values in which NaN is missing."""
        x = values[~np.isnan(values)].astype(np.float64)
        if not x.any():
            return cls(1.0, 0.0, 1.0, ())
        unit = float(np.median(np.abs(x[x != 0])))
        logs, distinct = signed_log(x / unit), np.unique(x)
        # Quantiles of the distinct values too, or a column that is mostly 0 would get no bins for the rest.
        cuts = [np.quantile(of, np.linspace(0, 1, _BINS // 2 + 1)[1:-1], method="lower") for of in (x, distinct)]
        edges = np.unique(np.concatenate([distinct[:1], *cuts]))
        return cls(unit, float(logs.mean()), float(logs.std()) or 1.0, tuple(edges.tolist()))

    def unscaled(self, scaled: float) -> float:
        """The value that `scaled` stands for, within the bounds."""
        log = np.clip(scaled, -_FARTHEST, _FARTHEST) * self.spread + self.centre
        return float(np.copysign(np.expm1(abs(log)), log) * self.unit)


class NumberColumns:
    """The scales of one table's numbers, as arrays for a kernel."""

    def __init__(self, scales: Sequence[NumberScale], salts: Sequence[np.uint64]) -> None:
        most = max((len(scale.edges) for scale in scales), default=0)
        rows = [[own.unit, own.centre, own.spread, *own.edges, *[np.inf] * (most - len(own.edges))] for own in scales]
        self._table = np.array(rows, np.float64).reshape(len(scales), 3 + most)
        bins = np.arange(-1, most + 1)
        prints = [combine(bins, np.full(len(bins), salt).view(np.int64)) for salt in salts]
        self._prints = np.array(prints, np.int64).reshape(len(scales), len(bins))

    def __len__(self) -> int:
        return len(self._table)

    def convert(self, values: Floats, ids: Ints, first: int) -> Floats:
        """The scaled values, with 0 where missing. Their bins' fingerprints go to `ids`, from the column `first` on."""
        return _convert(values, self._table, self._prints, ids, first) if len(self._table) else values


@inlined
def _signed_log(value: float) -> float:
    return math.copysign(math.log(abs(value) + 1), value)


@kernel
def _convert(values: Floats, table: Floats, prints: Ints, ids: Ints, first: int) -> Floats:
    out = np.zeros(values.shape, np.float32)
    for row in range(len(values)):
        for column in range(len(table)):
            value, place = np.float64(values[row, column]), 0
            if not np.isnan(value):
                scaled = (_signed_log(value / table[column, 0]) - table[column, 1]) / table[column, 2]
                bounded = min(max(scaled, -_FARTHEST), _FARTHEST)
                # Past the bound values still rise, a little, so that trees can tell them apart.
                out[row, column], place = (
                    scaled if scaled == bounded else bounded + 0.1 * _signed_log(scaled - bounded),
                    1,
                )
                for edge in range(3, table.shape[1]):
                    place += table[column, edge] < value
            ids[row, first + column] = prints[column, place]
    return out
