"""Feature crosses: combinations of ID columns, such as site and app together, that say more than each does alone."""

from itertools import combinations

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel
from propense.core.executor import Executor
from propense.core.hashing import Vocabulary, combine
from propense.encoding.target_encoding import FOLDS, TargetEncoder
from propense.learners.dataset import Dataset
from propense.learners.linear import fit_linear
from propense.metrics.losses import sigmoid

Cross = tuple[int, ...]
"""The numbers of the columns that are combined."""

_MAX_ROWS, _MAX_COLUMNS = 100_000, 40
"""The search looks at no more than these, since the pairs grow with the square of the columns."""
_MIN_Z_SCORE = 2.5
_EXTENDED_PAIRS = 8
"""Triples are made from so many of the best pairs."""
_RETESTED_A_PLACE = 3
"""For each cross that may be kept, so many of the best candidates are tested again, given those kept before them."""
_ABSORBED_SHARE = 0.25
"""Of the Newton step along a kept cross's prediction, which is taken so that its near copies are not kept too."""
_SHRINKAGE = 1.0
_SINGLE_COLUMN_L2 = 10.0


def crossed(ids: Ints, columns: Cross) -> Ints:
    """Return one fingerprint a row for the combination of some columns of `ids`."""
    result = ids[:, columns[0]]
    for column in columns[1:]:
        result = combine(result, ids[:, column])
    return result


def choose_crosses(
    ids: Ints, usable: list[int], y: Floats, folds: Ints, max_crosses: int, executor: Executor
) -> tuple[Cross, ...]:
    """Choose, greedily, the crosses within which the residuals of a model of single columns agree beyond chance.

    Two thirds of the places go to pairs, and the rest to triples that extend the best pairs.

    Args:
        ids: Fingerprints, ``(n_rows, n_columns)``.
        usable: The columns that may be combined.
        y: The labels.
        folds: Each row's fold, for the target encoding of the single columns.
        max_crosses: The most to choose.
        executor: Where to run.
    """
    usable = usable[:_MAX_COLUMNS]
    if len(usable) < 2 or not max_crosses:
        return ()
    rows = slice(None, None, len(y) // _MAX_ROWS + 1)
    ids, y = np.asfortranarray(ids[rows]), y[rows]
    log_odds = _single_column_log_odds(ids[:, usable], y, folds[rows] % FOLDS, executor)
    counts = np.zeros((1 << int(np.log2(len(y)) + 5), 3), np.float32)  # Some 16 slots a row, so that few collide.
    chosen: list[Cross] = []

    def add_best(candidates: list[Cross], n_places: int) -> None:
        p, predictions = sigmoid(log_odds), np.empty((2, len(y)))
        z_scores = [_residual_z_score(crossed(ids, cross), y, p, counts, predictions) for cross in candidates]
        for index in np.argsort(z_scores)[::-1][: _RETESTED_A_PLACE * n_places]:
            if len(chosen) >= n_places:
                break
            if _residual_z_score(crossed(ids, candidates[index]), y, p, counts, predictions) > _MIN_Z_SCORE:
                chosen.append(candidates[index])
                for prediction in predictions:
                    gain = _ABSORBED_SHARE * np.sum((y - p) * prediction)
                    log_odds[:] += np.clip(gain / (np.sum(p * (1 - p) * prediction**2) + 1), 0, 1) * prediction
                    p = sigmoid(log_odds)

    add_best(list(combinations(usable, 2)), (2 * max_crosses + 2) // 3)
    best_pairs = chosen[:_EXTENDED_PAIRS]
    triples = {tuple(sorted({*pair, column})) for pair in best_pairs for column in usable if column not in pair}
    add_best(sorted(triples), max_crosses)
    return tuple(chosen)


def _single_column_log_odds(fingerprints: Ints, y: Floats, folds: Ints, executor: Executor) -> Floats:
    """Return the log-odds of a logistic regression on each column's out-of-fold target encoding."""
    ids, first_occurrences = Vocabulary().add(fingerprints.T.ravel())
    rows = np.tile(np.arange(len(y)), fingerprints.shape[1])
    encoder = TargetEncoder.count(ids, rows, y, len(first_occurrences))
    encoded = encoder.encode_out_of_fold(ids, rows, y, folds).reshape(-1, len(y))
    return fit_linear(Dataset(encoded, y=y, weights=np.ones(len(y))), _SINGLE_COLUMN_L2, executor).log_odds(encoded)


@kernel
def _residual_z_score(fingerprints: Ints, y: Floats, p: Floats, counts: Floats, predictions: Floats) -> float:
    """Return how far beyond chance the other rows with a row's fingerprint predict its residual ``y - p``.

    There are two predictions, each a shrunk Newton step: from the other rows' residuals, which tell most where a
    combination is common, and from their labels, where it is rare. Both are written to `predictions`, ``(2, n_rows)``,
    and the larger z-score is returned. `counts` is a hash table of zeros, ``(a power of 2, 3)``, and is left so.
    """
    slots = (fingerprints >> 2) & (len(counts) - 1)
    for row, slot in enumerate(slots):
        counts[slot, 0] += 1
        counts[slot, 1] += y[row]
        counts[slot, 2] += p[row]
    gains, variances = np.zeros(2), np.full(2, 1e-3)
    for row, slot in enumerate(slots):
        others = counts[slot, 0] - 1
        clicks = counts[slot, 1] - y[row]
        expected = counts[slot, 2] - p[row]
        curvature = p[row] * (1 - p[row])
        for kind, surplus in enumerate((clicks - expected, clicks - others * p[row])):
            prediction = surplus / (others * curvature + _SHRINKAGE)
            predictions[kind, row] = prediction
            gains[kind] += (y[row] - p[row]) * prediction
            variances[kind] += 2 * curvature * prediction**2
    for slot in slots:
        counts[slot, 0] = counts[slot, 1] = counts[slot, 2] = 0
    return (gains / np.sqrt(variances)).max()  # type: ignore[no-any-return]
