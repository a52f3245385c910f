"""Numbers as learners want them: on a log scale, standardised and bounded; and in bins."""

from dataclasses import dataclass

import numpy as np

from propense.arrays import Floats, Ints
from propense.features.scales import signed_log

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

    def scaled(self, values: Floats) -> Floats:
        """Float32, with 0 where missing."""
        scaled = (signed_log(values.astype(np.float64) / self.unit) - self.centre) / self.spread
        # Past the bound values still rise, a little, so that trees can tell them apart.
        bounded = scaled.clip(-_FARTHEST, _FARTHEST)
        return np.nan_to_num(bounded + 0.1 * signed_log(scaled - bounded)).astype(np.float32)  # type: ignore[no-any-return]

    def unscaled(self, scaled: float) -> float:
        """The value that `scaled` stands for, within the bounds."""
        log = np.clip(scaled, -_FARTHEST, _FARTHEST) * self.spread + self.centre
        return float(np.copysign(np.expm1(abs(log)), log) * self.unit)

    def bins(self, values: Floats) -> Ints:
        """-1 where missing."""
        return np.where(np.isnan(values), -1, np.searchsorted(self.edges, values))
