"""Whether the two groups of a contact list can be compared: drawn at random, or at least alike beforehand."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from propense.core.arrays import Array, Bools, Floats
from propense.core.hashing import hash_uniform, stable_hash
from propense.metrics.differences import rank_sum_p_value

_HOLDOUT_SALT = 1 << 40
"""Keeps the control group independent of every draw of training."""
_SEEDS_TRIED = 100
_FALSE_ALARMS = 0.005
"""The share of random control groups that are taken for chosen ones."""
_MOST_STANDARD_ERRORS = 3.5


def holdout_lots(hashes: Array, seed: int) -> Floats:
    """Return a number from 0 to 1 for each user's hash. The users with the lowest are the control group."""
    return hash_uniform(hashes, _HOLDOUT_SALT + seed)


def is_drawn_by_score(users: pl.Series, is_control: Bools) -> bool:
    """Tell whether ``score --holdout`` drew these groups, with one of the first seeds, and neither was thinned since.

    Such groups are random even if they differ before the list's day, as they do once earlier lists have had an effect.
    """
    hashes = stable_hash(users)
    for seed in range(_SEEDS_TRIED):
        drawn = holdout_lots(hashes, seed)
        share = drawn[is_control].max()
        if share < drawn[~is_control].min():
            error = np.sqrt(share * (1 - share) / len(drawn))
            return bool(abs(is_control.mean() - share) <= _MOST_STANDARD_ERRORS * error)
    return False


def imbalance(covariates: Mapping[str, Floats], is_control: Bools) -> str | None:
    """Return the covariate in which the groups differ most, if chance does not explain it. NaN is no value."""
    p_values = {}
    for name, values in covariates.items():
        known = ~np.isnan(values)
        p_values[name] = rank_sum_p_value(values[known & ~is_control], values[known & is_control])
    if not p_values or min(p_values.values()) > _FALSE_ALARMS / len(p_values):
        return None
    return min(p_values, key=p_values.__getitem__)
