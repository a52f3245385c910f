"""What is popular around a moment, as an inner product: each item's counts by period, times a weight a period."""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Floats
from propense.match.histories import UserHistories

_PERIODS = 32
LATELY = 0.06
"""The half-life of the source, as a share of all interactions."""


@dataclass(frozen=True)
class Popularity:
    """Each period holds as many interactions."""

    shares: Floats
    """``(n_items, n_periods)``: the item's share of all contacts, counting each user once."""

    def __post_init__(self) -> None:
        if self.shares.shape[1:] != (_PERIODS,) or self.shares.dtype != np.float32:
            raise ValueError("the popularity table is malformed")

    @classmethod
    def fit(cls, pasts: UserHistories, n_items: int) -> "Popularity":
        """Count."""
        periods = np.minimum(pasts.moments * _PERIODS, _PERIODS - 1).astype(np.int64)
        counts = np.bincount(pasts.items.astype(np.int64) * _PERIODS + periods, minlength=n_items * _PERIODS)
        return cls((counts / max(len(periods), 1)).astype(np.float32).reshape(n_items, _PERIODS))

    @staticmethod
    def around(moments: Floats, half_life: float) -> Floats:
        """The weights of the periods, ``(n_moments, n_periods)``. They average 1."""
        weights = 0.5 ** (np.abs(moments[:, None] - (np.arange(_PERIODS) + 0.5) / _PERIODS) / half_life)
        return (weights / weights.mean(axis=1, keepdims=True)).astype(np.float32)  # type: ignore[no-any-return]
