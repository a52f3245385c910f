"""Measures of binary predictions. Each takes row weights, so that a bootstrap is a change of weights."""

import numpy as np

from propense.arrays import Floats, Ints
from propense.compiled import kernel


def sigmoid(z: Floats) -> Floats:
    """Probabilities from log-odds."""
    return np.reciprocal(1 + np.exp(-np.maximum(z, -80)))  # type: ignore[no-any-return]


def probabilities(z: Floats) -> Floats:
    """What users are given: never quite 0 or 1."""
    return sigmoid(z).clip(1e-6, 1 - 1e-6)


def losses(y: Floats, z: Floats) -> Floats:
    """Each row's log loss, from its log-odds."""
    return np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - y * z  # type: ignore[no-any-return]


class Ranking:
    """Rows sorted by score once, for the ROC-AUC under many weightings of their groups."""

    def __init__(self, y: Floats, scores: Floats, groups: Ints) -> None:
        order = np.argsort(scores)
        self._y, self._scores = y[order].astype(np.float64), scores[order].astype(np.float64)
        self._groups = groups[order].astype(np.uint32)

    def auc(self, group_weights: Floats) -> float:
        """The chance that a positive row outranks a negative one, ties counting half. NaN with one class."""
        return _auc(self._y, self._scores, self._groups, group_weights)


@kernel
def _auc(y: Floats, scores: Floats, groups: Ints, weights: Floats) -> float:
    area = positives = negatives = tied_positives = tied_negatives = 0.0
    for row in range(len(y)):
        tied_positives += weights[groups[row]] * y[row]
        tied_negatives += weights[groups[row]] * (1 - y[row])
        if row + 1 == len(y) or scores[row + 1] != scores[row]:
            area += tied_positives * (negatives + tied_negatives / 2)
            positives, negatives = positives + tied_positives, negatives + tied_negatives
            tied_positives = tied_negatives = 0.0
    return area / (positives * negatives)
