"""Measures of how well scores order the rows. Tied rows always count together."""

from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel

LIFT_SHARE = 0.1


class Ranked(NamedTuple):
    """NaN where a class is absent."""

    auc: float
    pr_auc: float
    """Average precision."""
    pr_auc_negative: float
    """The same for the negative class, from the other end."""
    break_even: float
    """The precision where it equals the recall."""
    lift: float
    """The rate among the top `LIFT_SHARE` of the rows, over the overall rate."""


class Ranking:
    """Rows sorted once, best first, to be measured under many weightings of their groups."""

    def __init__(self, y: Floats, scores: Floats, groups: Ints) -> None:
        self.order = np.argsort(-scores)
        self._y, self._scores = y[self.order].astype(np.float64), scores[self.order].astype(np.float64)
        self._groups = groups[self.order].astype(np.uint32)

    def measure(self, group_weights: Floats, rows: float, positives: float) -> Ranked:
        """`rows` and `positives` are the totals under these weights."""
        return Ranked(*_measure(self._y, self._scores, self._groups, group_weights, rows, positives))

    def by_user(self, users: Ints) -> tuple[Floats, Floats]:
        """The ROC-AUC and the number of rows of each user who has both labels."""
        users = users[self.order]
        order = np.argsort(users, kind="stable")
        aucs, rows = _by_user(self._y[order], self._scores[order], users[order].view(np.int64))
        return aucs[~np.isnan(aucs)], rows[~np.isnan(aucs)]


@kernel
def _measure(
    y: Floats, scores: Floats, groups: Ints, weights: Floats, rows: float, positives: float
) -> tuple[float, float, float, float, float]:
    negatives, top = rows - positives, LIFT_SHARE * rows
    area = precisions = other_precisions = even = lifted = 0.0
    above = hits = tied = tied_hits = 0.0
    for row in range(len(y)):
        tied, tied_hits = tied + weights[groups[row]], tied_hits + weights[groups[row]] * y[row]
        if row + 1 < len(y) and scores[row + 1] == scores[row]:
            continue
        tied_misses = tied - tied_hits
        area += tied_misses * (hits + tied_hits / 2)
        precisions += tied_hits * (hits + tied_hits) / (above + tied + 1e-300)
        other_precisions += tied_misses * (negatives - above + hits) / max(rows - above, 1e-300)
        if above < positives <= above + tied * (1 + 1e-9):
            even = hits + tied_hits * (positives - above) / tied
        if above < top <= above + tied:
            lifted = hits + tied_hits * (top - above) / tied
        above, hits, tied, tied_hits = above + tied, hits + tied_hits, 0.0, 0.0
    return (
        area / (positives * negatives), precisions / positives, other_precisions / negatives, even / positives,
        lifted / (LIFT_SHARE * positives),
    )  # fmt: skip


@kernel
def _by_user(y: Floats, scores: Floats, users: Ints) -> tuple[Floats, Floats]:
    aucs, sizes, n_users = np.empty(len(y)), np.empty(len(y)), 0
    zeros, one, first = np.zeros(len(y), np.uint32), np.ones(1), 0
    for end in range(1, len(y) + 1):
        if end == len(y) or users[end] != users[first]:
            rows = float(end - first)
            aucs[n_users] = _measure(y[first:end], scores[first:end], zeros, one, rows, y[first:end].sum())[0]
            sizes[n_users], n_users, first = rows, n_users + 1, end
    return aucs[:n_users], sizes[:n_users]
