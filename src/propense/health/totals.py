"""Finds the attributes of users or items that were computed from the very labels that they are to predict.

Each ID's rows are dealt into two halves. Of two IDs with the same honest value, the one that has the higher click rate
in one half has it in the other half at least as often as not. Given a total or a rate of these rows, more in one half
leaves less for the other. Only the order of a column's values is used, so its name, unit and scale do not matter.
"""

from collections.abc import Mapping

import numpy as np

from propense.core.arrays import Floats, Ints

LEAK = "a leak: it was computed from the clicks of these very rows"

_NEIGHBOURS = 3
"""How many of the most similar IDs each ID is compared with."""
_SIGNIFICANT = 4.0
"""In standard errors, so that chance accuses no column even of a wide table."""
_LEAST_DISCORDANCE = 0.15
"""Goodman and Kruskal's gamma. An honest column reaches a little where all IDs have the same mix of positions."""
_SMALLEST_TIER = 20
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
    blind_gammas = [discordances(values)[0] for values in (np.arange(len(sizes), dtype=np.float64), sizes)]
    baseline = np.max(blind_gammas, axis=0).clip(0)

    def is_discordant(values: Floats) -> bool:
        gammas, errors = discordances(values)
        return bool((gammas - baseline > np.maximum(_LEAST_DISCORDANCE, _SIGNIFICANT * errors)).any())

    # A total becomes a rate when it is divided by the ID's rows.
    found = [name for name, column in columns.items() if any(map(is_discordant, (column[kept], column[kept] / sizes)))]
    orders = [np.argsort(columns[name], kind="stable") for name in found]
    return [name for name, column in columns.items() if name in found or any(_is_tiers(column[at]) for at in orders)]


def _is_tiers(values: Floats) -> bool:
    """Tell whether values, in the order of another column, are that column cut into tiers: each forms one run."""
    _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return bool(np.count_nonzero(np.diff(codes)) == len(sizes) - 1 and np.count_nonzero(sizes >= _SMALLEST_TIER) > 1)


def _discordances(order: Ints, rows: Floats, clicks: Floats) -> tuple[Floats, Floats]:
    """Return how far the halves disagree on which of two neighbours in `order` clicks more, and the standard errors.

    The first gamma compares click rates. The second compares having any click, which is all that a flag such as
    "has ever clicked" tells. That depends on the number of rows, so it takes only neighbours with as many in each half.
    """
    one = np.concatenate([order[:-lag] for lag in range(1, _NEIGHBOURS + 1)])
    other = np.concatenate([order[lag:] for lag in range(1, _NEIGHBOURS + 1)])
    by_rate = np.sign(clicks[one] * rows[other] - clicks[other] * rows[one]).prod(axis=1)
    by_any = (np.sign(clicks[one]) - np.sign(clicks[other])).prod(axis=1)
    agreements = np.array([by_rate, np.where((rows[one] == rows[other]).all(axis=1), by_any, 0)])
    compared = np.count_nonzero(agreements, axis=1).clip(1)
    errors = np.sqrt(2 / compared)  # Pairs share IDs, which about doubles the variance.
    return -agreements.sum(axis=1) / compared, errors
