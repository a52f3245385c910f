"""Features keep their natural units for people. Learners get them on a scale that is nearer to linear."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Array, Floats, signed_log

LARGEST_VALUE = 1e37
"""Values are clipped to this, so that they stay finite in Float32."""


class Scale(Enum):
    """How a feature's values are spread, and so how `to_matrix` transforms them."""

    PLAIN = "plain"
    LOG = "log"
    """Counts and amounts with a long tail, of either sign: ``sign(x) log(1 + |x|)``."""
    RATE = "rate"
    """Positive values whose ratios matter: ``log(x)``."""
    PROBABILITY = "probability"
    """Values strictly between 0 and 1: ``log(x / (1 - x))``."""
    SHARE = "share"
    """Values from 0 to 1 that are often 0: ``sqrt(x)``."""


class Column(NamedTuple):
    """One feature's value in each row."""

    values: Array
    scale: Scale


Columns = dict[str, Column]


def named_columns(features: Mapping[str, Scale], values: Floats, prefix: str = "") -> Columns:
    """Return a kernel's output, ``(n_features, n_rows)``, under the names of its features."""
    return {prefix + name: Column(row, scale) for (name, scale), row in zip(features.items(), values, strict=True)}


def unscaled(value: float, scale: Scale) -> float:
    """Turn a value of `to_matrix` back into its natural unit."""
    if scale is Scale.LOG:
        return float(np.copysign(np.expm1(abs(value)), value))
    if scale is Scale.RATE:
        return float(np.exp(value))
    if scale is Scale.PROBABILITY:
        return float(1 / (1 + np.exp(-value)))
    return value**2 if scale is Scale.SHARE else value


def to_matrix(columns: Columns) -> Floats:
    """Return what learners read: Float32 ``(n_features, n_rows)``, every value finite."""
    n_rows = len(next(iter(columns.values())).values)
    matrix = np.empty((len(columns), n_rows), np.float32)
    for out, (values, scale) in zip(matrix, columns.values(), strict=True):
        np.clip(values, -LARGEST_VALUE, LARGEST_VALUE, out=out)
        if scale is Scale.LOG:
            out[:] = signed_log(out)
        elif scale is Scale.RATE:
            np.log(out, out=out)
        elif scale is Scale.PROBABILITY:
            np.log(out / (1 - out), out=out)
        elif scale is Scale.SHARE:
            np.sqrt(out, out=out)
    return matrix
