"""Popularity around a moment, as an inner product of each item's counts by period and a weight for each period."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.params import Params
from propense.match.sources.base import InnerProductSource
from propense.match.sources.inputs import AttributeMatrix, Items, UserBatch, Users
from propense.match.sources.top_k import inner_products

_N_PERIODS = 32
_HALF_LIFE = 0.06
"""Like every span of time here, it is a share of all the interactions of training."""
_SHARE_FLOOR = 1e-6
"""Keeps the logarithm finite for an item without interactions."""


@dataclass(frozen=True)
class PopularSource(InnerProductSource):
    """Recent popularity. Every model has this source, as the fallback for users of whom nothing is known."""

    KIND: ClassVar[str] = "popular"
    FUSION_WEIGHT: ClassVar[float] = 0.5

    shares: Floats
    """``(n_items, n_periods)``: shares of all distinct user-item pairs. Periods hold equally many interactions."""

    def __post_init__(self) -> None:
        if self.shares.shape[1:] != (_N_PERIODS,) or self.shares.dtype != np.float32 or (self.shares < 0).any():
            raise ValueError("the popularity table is malformed")

    @classmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: Params, seed: int, executor: Executor) -> Self:
        """Count each item's users in each period."""
        histories = users.histories
        n_items = items.rows.n_rows
        periods = np.minimum(histories.moments * _N_PERIODS, _N_PERIODS - 1).astype(np.int64)
        counts = np.bincount(histories.items.astype(np.int64) * _N_PERIODS + periods, minlength=n_items * _N_PERIODS)
        return cls(shares=(counts / max(len(periods), 1)).astype(np.float32).reshape(n_items, _N_PERIODS))

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return len(self.shares)

    def covers(self, users: UserBatch) -> Bools:
        """Return True for every user."""
        return np.ones(len(users), bool)

    def user_vectors(self, users: UserBatch) -> Floats:
        """Return the weights of the periods around each user's present."""
        return _period_weights(users.now, _HALF_LIFE)

    def item_vectors(self, items: Items) -> Floats:
        """Return each item's shares by period."""
        return items.padded(self.shares)

    def fill_up(self, users: UserBatch, is_short: Bools, k: int, exclude: CsrMatrix) -> Ints:
        """Return `top_k` for the users whose list `is_short`, and rows of -1 for the others, who cost no search."""
        rows = np.flatnonzero(is_short)
        best = np.full((len(users), k), -1, np.int32)
        best[rows] = self._index(users.items).top(self._cached_user_vectors(users)[rows], k, exclude.take(rows))
        return best

    def features(self, users: UserBatch, candidates: CsrMatrix) -> dict[str, Floats]:
        """Return each candidate's popularity over several spans, and the time since its first and last interaction."""
        shares = self._cached_item_vectors(users.items)
        features = {}
        for name, moments, half_life in (
            ("ever", users.now, 100.0),
            ("of late", users.now, 0.2),
            ("just now", users.now, 0.015),
            ("at the user's last interaction", users.histories.latest, 0.04),
        ):
            features[name] = log_share(inner_products(_period_weights(moments, half_life), shares, candidates))
        first, last = users.items.cached("popular spans", self._active_spans)[:, candidates.columns]
        now = users.now[candidates.entry_rows]
        features["since the first interaction"] = (now - first).clip(-0.25, 0.5)
        features["since the last interaction"] = (now - last).clip(-0.25, 0.25)
        return features

    def _active_spans(self, items: Items) -> Floats:
        """Return ``(2, n_items)``: the start of each item's first period with an interaction, and its last's end."""
        is_active = self._cached_item_vectors(items) > 0
        first = is_active.argmax(axis=1)
        end = _N_PERIODS - is_active[:, ::-1].argmax(axis=1)
        return np.array([first, end], np.float32) / np.float32(_N_PERIODS)


def log_share(shares: Floats) -> Floats:
    """Return the logarithm of shares of the interactions, which may be 0."""
    return np.log(shares + _SHARE_FLOOR)  # type: ignore[no-any-return]


def _period_weights(moments: Floats, half_life: float) -> Floats:
    """Return ``(n_moments, n_periods)``: weights that halve with each `half_life` from the moment, and average 1."""
    midpoints = (np.arange(_N_PERIODS) + 0.5) / _N_PERIODS
    weights = 0.5 ** (np.abs(moments[:, None] - midpoints) / half_life)
    return (weights / weights.mean(axis=1, keepdims=True)).astype(np.float32)  # type: ignore[no-any-return]
