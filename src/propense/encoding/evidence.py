"""Tests whether a column of IDs predicts what a model has left unexplained, judging each row by the other rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.executor import Executor
from propense.encoding.counting import Labels
from propense.metrics.losses import sigmoid

Candidate = TypeVar("Candidate")

_SHRINKAGE = 1.0
_ABSORBED_SHARE = 0.25
"""Of the Newton step along a rate's prediction, which is taken so that its near copies are not chosen too."""
_COUNT_BANDS = np.searchsorted([0, 1, 2, 4, 8, 16, 63], np.arange(65)).astype(np.uint8)
"""The band of each number of other rows, up to 64."""
_N_BANDS = 8
_SLOTS_A_ROW = 8
"""At least, so that few IDs collide."""


class Evidence(NamedTuple):
    """What a column says, in standard deviations beyond chance."""

    rate_z: float
    """By the clicks of the other rows with the same ID."""
    count_z: float
    """By how many such rows there are."""
    coverage: float
    """The share of the rows that have any."""


class ResidualTest:
    """Holds the rows' predictions so far.

    Args:
        labels: The rows' labels.
        log_odds: The model's predictions, which `absorb` improves.
        in_time: Whether a row is judged only by the rows of earlier periods, which are the labels' parts.
    """

    def __init__(self, labels: Labels, log_odds: Floats, *, in_time: bool) -> None:
        self._order = np.argsort(labels.parts, kind="stable") if in_time else None
        self._period_starts = np.empty(0, np.int64)
        if self._order is not None:
            labels = labels.take(self._order)
            log_odds = log_odds[self._order]
            self._period_starts = np.append(np.unique(labels.parts, return_index=True)[1], len(labels.y))
        self._y = labels.y
        self._weights = labels.weights
        self._log_odds = log_odds.copy()
        self._p = sigmoid(log_odds)
        self._table, self._predictions = self._scratch()

    def test(self, fingerprints: Ints) -> Evidence:
        """Test one column, and remember its predictions."""
        return self._test(fingerprints, self._table, self._predictions)

    def screen(
        self, column_of: Callable[[Candidate], Ints], candidates: Sequence[Candidate], executor: Executor
    ) -> list[Evidence]:
        """Test the column of each of many candidates, on all threads."""

        def test_some(indices: Ints) -> list[Evidence]:
            scratch = self._scratch()
            return [self._test(column_of(candidates[index]), *scratch) for index in indices]

        shares = np.array_split(np.arange(len(candidates)), executor.threads)
        return [evidence for share in executor.map(test_some, shares) for evidence in share]

    def absorb(self, *, counts: bool) -> None:
        """Add to the predictions what the last column of `test` says by its rates, and with `counts` by those too."""
        shares = [_ABSORBED_SHARE, _ABSORBED_SHARE, 1.0] if counts else [_ABSORBED_SHARE] * 2
        for share, prediction in zip(shares, self._predictions, strict=False):
            p = self._p
            gain = share * np.sum(self._weights * (self._y - p) * prediction)
            self._log_odds += (
                np.clip(gain / (np.sum(self._weights * p * (1 - p) * prediction**2) + 1), 0, 1) * prediction
            )
            self._p = sigmoid(self._log_odds)

    def _scratch(self) -> tuple[Floats, Floats]:
        n_slots = 1 << int(np.ceil(np.log2(_SLOTS_A_ROW * len(self._y))))
        return np.zeros((n_slots, 4), np.float32), np.empty((3, len(self._y)))

    def _test(self, fingerprints: Ints, table: Floats, predictions: Floats) -> Evidence:
        if self._order is not None:
            fingerprints = fingerprints[self._order]
        _others(fingerprints, self._y, self._weights, self._p, self._period_starts, table, predictions)
        return Evidence(*_z_scores(self._y, self._weights, self._p, _COUNT_BANDS, predictions))


@kernel
def _others(
    fingerprints: Ints, y: Floats, weights: Floats, p: Floats, period_starts: Ints, table: Floats, out: Floats
) -> None:
    """Write the impressions, clicks and expected clicks of the other rows with each row's ID to `out`, ``(3, n_rows)``.

    With `period_starts`, the other rows are those of earlier periods. `table` is a hash table of zeros, with a power of
    2 of rows, and is left so.
    """
    slots = (fingerprints >> 2) & (len(table) - 1)
    in_time = len(period_starts) > 0
    for period in range(max(len(period_starts) - 1, 1)):
        first, end = (period_starts[period], period_starts[period + 1]) if in_time else (0, len(y))
        if in_time:
            for row in range(first, end):
                for kind in range(3):
                    out[kind, row] = table[slots[row], kind]
        for row in range(first, end):
            table[slots[row], 0] += weights[row]
            table[slots[row], 1] += weights[row] * y[row]
            table[slots[row], 2] += weights[row] * p[row]
    if not in_time:
        for row, slot in enumerate(slots):
            out[0, row] = max(table[slot, 0] - weights[row], 0.0)
            out[1, row] = table[slot, 1] - weights[row] * y[row]
            out[2, row] = table[slot, 2] - weights[row] * p[row]
    for slot in slots:
        table[slot, 0] = table[slot, 1] = table[slot, 2] = 0


@kernel
def _z_scores(y: Floats, weights: Floats, p: Floats, count_bands: Ints, others: Floats) -> tuple[float, float, float]:
    """Return the fields of `Evidence`, and overwrite the result of `_others` with three predictions of the residual.

    Each is a shrunk Newton step. The first comes from the other rows' residuals, which tell most where an ID is common,
    and the second from their labels, where it is rare. The third is the mean residual of the rows in the same band of
    counts, which is judged by its chi-square less twice what chance gives.
    """
    residual_gain = label_gain = 0.0
    residual_variance = label_variance = 1e-3
    band_gradients = np.zeros(_N_BANDS)
    band_curvatures = np.zeros(_N_BANDS)
    n_covered = 0
    for row in range(len(y)):
        shown, clicks, expected = others[0, row], others[1, row], others[2, row]
        gradient = weights[row] * (y[row] - p[row])
        curvature = p[row] * (1 - p[row])
        step = 1 / (shown * curvature + _SHRINKAGE)
        from_residuals = (clicks - expected) * step
        from_labels = (clicks - shown * p[row]) * step
        residual_gain += gradient * from_residuals
        label_gain += gradient * from_labels
        residual_variance += 2 * weights[row] * curvature * from_residuals**2
        label_variance += 2 * weights[row] * curvature * from_labels**2
        band = count_bands[min(int(shown + 0.5), len(count_bands) - 1)]
        band_gradients[band] += gradient
        band_curvatures[band] += weights[row] * curvature
        n_covered += band > 0
        others[0, row], others[1, row], others[2, row] = from_residuals, from_labels, band
    band_steps = band_gradients / (band_curvatures + _SHRINKAGE)
    for row in range(len(y)):
        others[2, row] = band_steps[int(others[2, row])]
    chi_square = (band_gradients * band_steps).sum() - 2 * np.count_nonzero(band_curvatures)
    rate_z = max(residual_gain / np.sqrt(residual_variance), label_gain / np.sqrt(label_variance))
    return rate_z, np.sqrt(max(chi_square, 0.0)), n_covered / len(y)
