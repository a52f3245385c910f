"""Metrics of how well scores order the rows. Tied rows always count together."""

from typing import NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel

LIFT_SHARE = 0.1

_TINY = 1e-300
"""Keeps 0 / 0 out of the sums where a bootstrap draw gives rows no weight."""


class RankingMetrics(NamedTuple):
    """The metrics that depend only on the order of the scores. One that needs an absent class is NaN."""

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

    def __init__(self, y: Floats, scores: Floats, groups: Ints, weights: Floats | None = None) -> None:
        self.order = np.argsort(-scores)
        self._weights = np.ones(len(y)) if weights is None else weights[self.order].astype(np.float64)
        self._y = y[self.order].astype(np.float64)
        self._scores = scores[self.order].astype(np.float64)
        self._groups = groups[self.order].astype(np.uint32)

    def measure(self, group_weights: Floats, rows: float, positives: float) -> RankingMetrics:
        """Compute the metrics under `group_weights`, whose weighted totals are `rows` and `positives`."""
        return RankingMetrics(
            *_ranking_metrics(self._y, self._scores, self._weights, self._groups, group_weights, rows, positives)
        )

    def auc_by_user(self, users: Ints) -> tuple[Floats, Floats]:
        """Return the ROC-AUC and the number of rows of each user who has both labels."""
        users = users[self.order]
        order = np.argsort(users, kind="stable")
        aucs, rows = _auc_by_user(
            self._y[order], self._scores[order], self._weights[order], users[order].view(np.int64)
        )
        has_both_labels = ~np.isnan(aucs)
        return aucs[has_both_labels], rows[has_both_labels]


@kernel
def _ranking_metrics(
    y: Floats, scores: Floats, weights: Floats, groups: Ints, group_weights: Floats, rows: float, positives: float
) -> tuple[float, float, float, float, float]:
    """Return the fields of `RankingMetrics`, in one pass over rows sorted by falling score.

    `y`, `scores`, `weights` and `groups` are ``(n_rows,)``, and a row's weight is multiplied by its group's. A run of
    tied scores is one step: it counts half in the AUC, and is interpolated where the break-even point or the top share
    ends in it.
    """
    negatives = rows - positives
    top_rows = LIFT_SHARE * rows
    concordant_pairs = precision_sum = negative_precision_sum = hits_at_break_even = hits_in_top = 0.0
    rows_above = hits_above = tied_rows = tied_hits = 0.0
    for row in range(len(y)):
        weight = weights[row] * group_weights[groups[row]]
        tied_rows += weight
        tied_hits += weight * y[row]
        if row + 1 < len(y) and scores[row + 1] == scores[row]:
            continue
        tied_misses = tied_rows - tied_hits
        concordant_pairs += tied_misses * (hits_above + tied_hits / 2)
        precision_sum += tied_hits * (hits_above + tied_hits) / (rows_above + tied_rows + _TINY)
        negative_precision_sum += tied_misses * (negatives - rows_above + hits_above) / max(rows - rows_above, _TINY)
        # Precision equals recall where as many rows are predicted positive as are positive. 1e-9 allows for rounding.
        if rows_above < positives <= rows_above + tied_rows * (1 + 1e-9):
            hits_at_break_even = hits_above + tied_hits * (positives - rows_above) / tied_rows
        if rows_above < top_rows <= rows_above + tied_rows:
            hits_in_top = hits_above + tied_hits * (top_rows - rows_above) / tied_rows
        rows_above += tied_rows
        hits_above += tied_hits
        tied_rows = tied_hits = 0.0
    return (
        concordant_pairs / (positives * negatives),
        precision_sum / positives,
        negative_precision_sum / negatives,
        hits_at_break_even / positives,
        hits_in_top / (LIFT_SHARE * positives),
    )


@kernel
def _auc_by_user(y: Floats, scores: Floats, weights: Floats, users: Ints) -> tuple[Floats, Floats]:
    """Return each user's ROC-AUC and number of rows, for rows sorted by user and then by falling score."""
    aucs = np.empty(len(y))
    sizes = np.empty(len(y))
    one_group = np.zeros(len(y), np.uint32)
    unit_weight = np.ones(1)
    n_users = 0
    start = 0
    for end in range(1, len(y) + 1):
        if end == len(y) or users[end] != users[start]:
            labels = y[start:end]
            user_weights = weights[start:end]
            rows = user_weights.sum()
            positives = (user_weights * labels).sum()
            aucs[n_users] = np.nan
            if labels.min() < labels.max():
                aucs[n_users] = _ranking_metrics(
                    labels, scores[start:end], user_weights, one_group, unit_weight, rows, positives
                )[0]
            sizes[n_users] = rows
            n_users += 1
            start = end
    return aucs[:n_users], sizes[:n_users]
