"""Finds the attributes of users or items that were computed from the very labels that they are to predict.

Each ID's rows are split into two halves. Of two IDs with the same leak-free value, the one with the higher click rate
in one half has it in the other half at least as often as not. Given a total or a rate of these rows, more in one half
leaves less for the other. Only the order of a column's values is used, so its name, unit and scale do not matter.
"""

from collections.abc import Mapping

import numpy as np

from propense.core.arrays import Floats, Ints

LEAK = "a leak: it was computed from the clicks of these very rows"

_NEIGHBOURS = 3
"""How many of the most similar IDs each ID is compared with."""
_MIN_STANDARD_ERRORS = 4.0
"""This is high so that no column is flagged by chance, even in a wide table."""
_MIN_DISCORDANCE = 0.15
"""Goodman and Kruskal's gamma. A leak-free column reaches a little where all IDs have the same mix of positions."""
_MIN_TIER_SIZE = 20
"""So many IDs with one value do not stand in a row by chance."""


def computed_from_labels(columns: Mapping[str, Floats], rows: Floats, clicks: Floats) -> list[str]:
    """Return the names of the `columns`, with a value for each ID, that trade one half's clicks for the other's.

    Tiers that were cut from such a column are returned too. `rows` and `clicks` are ``(n_ids, 2)``. The IDs stand in
    a random order, and each has rows in both halves.
    """
    kept = np.ones(len(rows), bool)
    if clicks.any(axis=1).all():
        # The table may have been cut down to those who clicked. A click in one half frees the other of that condition.
        kept = clicks[:, 0] > 0
    rows, clicks = rows[kept], clicks[kept]
    sizes = rows.sum(axis=1)

    def discordances(values: Floats) -> tuple[Floats, Floats]:
        return _discordances(np.lexsort((rows[:, 0], sizes, values)), rows, clicks)

    # Labels may exclude each other whatever the column, as where a user converts once at most.
    null_gammas = [discordances(values)[0] for values in (np.arange(len(sizes), dtype=np.float64), sizes)]
    baseline = np.max(null_gammas, axis=0).clip(0)

    def is_discordant(values: Floats) -> bool:
        gammas, errors = discordances(values)
        return bool((gammas - baseline > np.maximum(_MIN_DISCORDANCE, _MIN_STANDARD_ERRORS * errors)).any())

    # A total becomes a rate when it is divided by the ID's rows.
    found = [name for name, column in columns.items() if any(map(is_discordant, (column[kept], column[kept] / sizes)))]
    orders = [np.argsort(columns[name], kind="stable") for name in found]
    return [
        name for name, column in columns.items() if name in found or any(_is_tiers(column[order]) for order in orders)
    ]


def _is_tiers(values: Floats) -> bool:
    """Tell whether values, in the order of another column, are that column cut into tiers: each forms one run."""
    _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return bool(np.count_nonzero(np.diff(codes)) == len(sizes) - 1 and np.count_nonzero(sizes >= _MIN_TIER_SIZE) > 1)


def _discordances(order: Ints, rows: Floats, clicks: Floats) -> tuple[Floats, Floats]:
    """Return how far the halves disagree on which of two neighbours in `order` clicks more, and the standard errors.

    The first gamma compares click rates. The second compares having any click, which is all that a flag such as
    "has ever clicked" tells. That depends on the number of rows, so it takes only neighbours with as many in each half.
    """
    left = np.concatenate([order[:-lag] for lag in range(1, _NEIGHBOURS + 1)])
    right = np.concatenate([order[lag:] for lag in range(1, _NEIGHBOURS + 1)])
    by_rate = np.sign(clicks[left] * rows[right] - clicks[right] * rows[left]).prod(axis=1)
    by_any = (np.sign(clicks[left]) - np.sign(clicks[right])).prod(axis=1)
    agreements = np.array([by_rate, np.where((rows[left] == rows[right]).all(axis=1), by_any, 0)])
    compared = np.count_nonzero(agreements, axis=1).clip(1)
    errors = np.sqrt(2 / compared)  # Pairs share IDs, which about doubles the variance.
    return -agreements.sum(axis=1) / compared, errors
