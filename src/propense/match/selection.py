"""Drops the sources that add nothing to the others on this log, so that later stages and scoring do not pay for them.

A logistic regression is fitted once to all the ranker's features. Wald's statistic then tells how far its loss would
rise without a source's features, if the others' weights were fitted anew.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from propense.core.arrays import Bools
from propense.core.executor import Executor, one_blas_thread
from propense.learners.dataset import Dataset
from propense.learners.linear import fit_linear
from propense.metrics.losses import sigmoid

_L2 = 1.0
_MIN_SHARE_OF_GAIN = 0.003
"""A source stays if, without it, this share would be lost of what the regression gains over a constant."""
_MIN_SHARE_OF_HITS = 0.03
"""A source retrieves if it alone finds this share of the hits. What only one source finds seldom tops a list."""


def useful_retrievers(found_by: Mapping[str, Bools], needed: Collection[str]) -> list[str]:
    """Return the sources whose candidates are worth their search, given which of the pool's hits each has found."""
    kept = dict(found_by)
    while len(kept) > 1:
        n_finders = np.sum(list(kept.values()), axis=0)
        shares = {name: np.mean(found & (n_finders == 1)) for name, found in kept.items() if name not in needed}
        if not shares or min(shares.values()) >= _MIN_SHARE_OF_HITS:
            break
        del kept[min(shares, key=shares.__getitem__)]
    return list(kept)


def useful_sources(
    examples: Dataset, feature_names: Sequence[str], sources: Sequence[str], needed: Collection[str], executor: Executor
) -> list[str]:
    """Return the `sources` that are left once the least useful has been dropped, for as long as that costs little.

    A feature's name starts with its source and a colon. Those that are `needed` stay, and so does one other.
    """
    linear = fit_linear(examples, _L2, executor)
    z = linear.log_odds(examples.x)
    gain = examples.total_weight * (examples.loss(np.full(len(z), examples.base_log_odds)) - examples.loss(z))
    p = sigmoid(z)
    curvatures = examples.weights * p * (1 - p)
    groups = np.array([name.partition(":")[0] for name in feature_names])
    with one_blas_thread():
        centred = examples.x - np.average(examples.x, axis=1, weights=curvatures)[:, None]
        covariance = np.linalg.inv((centred * curvatures) @ centred.T + _L2 * np.eye(len(groups)))

    def cost_without(dropped: Collection[str]) -> float:
        rows = np.flatnonzero(np.isin(groups, list(dropped)))
        weights = linear.coef[rows]
        return float(weights @ np.linalg.solve(covariance[np.ix_(rows, rows)], weights)) / 2

    optional = [name for name in sources if name not in needed]
    dropped: list[str] = []
    while len(optional) > 1:
        weakest = min(optional, key=lambda name: cost_without([*dropped, name]))
        if cost_without([*dropped, weakest]) - cost_without(dropped) > _MIN_SHARE_OF_GAIN * gain:
            break
        optional.remove(weakest)
        dropped.append(weakest)
    return [name for name in sources if name not in dropped]
