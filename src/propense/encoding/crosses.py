"""Combinations of ID columns, such as site and app together, that say more than each does alone."""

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

_MOST_ROWS, _MOST_COLUMNS = 100_000, 40
_LEAST_SURPRISE = 2.5
_SHRINKAGE, _ABSORBED = 1.0, 0.25


def crossed(ids: Ints, columns: tuple[int, ...]) -> Ints:
    """One fingerprint a row for the combination of some columns of `ids`."""
    result = ids[:, columns[0]]
    for column in columns[1:]:
        result = combine(result, ids[:, column])
    return result


def choose_crosses(
    ids: Ints, usable: list[int], y: Floats, folds: Ints, most: int, executor: Executor
) -> tuple[tuple[int, ...], ...]:
    """Greedily, those within which the errors of a model of single columns agree more than chance allows."""
    usable = usable[:_MOST_COLUMNS]
    if len(usable) < 2 or not most:
        return ()
    every = slice(None, None, len(y) // _MOST_ROWS + 1)
    ids, y = np.asfortranarray(ids[every]), y[every]
    z = _single_column_log_odds(ids[:, usable], y, folds[every] % FOLDS, executor)
    cells = np.zeros((1 << int(np.log2(len(y)) + 5), 3), np.float32)
    chosen: list[tuple[int, ...]] = []

    def add_best(candidates: list[tuple[int, ...]], room: int) -> None:
        p, steps = sigmoid(z), np.empty((2, len(y)))
        surprises = [_surprise(crossed(ids, cross), y, p, cells, steps) for cross in candidates]
        for at in np.argsort(surprises)[::-1][: 3 * room]:
            if len(chosen) < room and _surprise(crossed(ids, candidates[at]), y, p, cells, steps) > _LEAST_SURPRISE:
                chosen.append(candidates[at])
                for step in steps:
                    z[:] += (
                        np.clip(_ABSORBED * np.sum((y - p) * step) / (np.sum(p * (1 - p) * step**2) + 1), 0, 1) * step
                    )
                    p = sigmoid(z)

    add_best(list(combinations(usable, 2)), (2 * most + 2) // 3)
    triples = {tuple(sorted({*pair, column})) for pair in chosen[:8] for column in usable if column not in pair}
    add_best(sorted(triples), most)
    return tuple(chosen)


def _single_column_log_odds(ids: Ints, y: Floats, folds: Ints, executor: Executor) -> Floats:
    numbers, firsts = Vocabulary().add(ids.T.ravel())
    rows = np.tile(np.arange(len(y)), ids.shape[1])
    leans = (
        TargetEncoder.count(numbers, rows, y, len(firsts))
        .encode_out_of_fold(numbers, rows, y, folds)
        .reshape(-1, len(y))
    )
    return fit_linear(Dataset(leans, y=y, weights=np.ones(len(y))), 10.0, executor).log_odds(leans)


@kernel
def _surprise(fingerprints: Ints, y: Floats, p: Floats, cells: Floats, steps: Floats) -> float:
    """How far beyond chance the other rows of its combination predict each row's error, in standard deviations.

    Their errors tell most where a combination is common, and their labels where it is rare. `steps` gets both guesses.
    """
    places = (fingerprints >> 2) & (len(cells) - 1)
    for row, place in enumerate(places):
        cells[place, 0] += 1
        cells[place, 1] += y[row]
        cells[place, 2] += p[row]
    gains, squares = np.zeros(2), np.full(2, 1e-3)
    for row, place in enumerate(places):
        others, clicks, expected = cells[place, 0] - 1, cells[place, 1] - y[row], cells[place, 2] - p[row]
        curvature = p[row] * (1 - p[row])
        for guess, surplus in enumerate((clicks - expected, clicks - others * p[row])):
            steps[guess, row] = step = surplus / (others * curvature + _SHRINKAGE)
            gains[guess] += (y[row] - p[row]) * step
            squares[guess] += 2 * curvature * step**2
    for place in places:
        cells[place, 0] = cells[place, 1] = cells[place, 2] = 0
    return (gains / np.sqrt(squares)).max()  # type: ignore[no-any-return]
