"""Features keep their natural units for people. Learners get them on a scale that is nearer to linear."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Array, Floats, signed_log


class Scale(Enum):
    """How a feature's values are spread."""

    PLAIN = "plain"
    LOG = "log"
    """Counts and amounts with a long tail, of either sign."""
    RATE = "rate"
    """Positive, and ratios matter."""
    CHANCE = "chance"
    """Strictly between 0 and 1."""
    SHARE = "share"
    """From 0 to 1, and often 0."""


class Column(NamedTuple):
    """One feature's value in each row."""

    values: Array
    scale: Scale


Columns = dict[str, Column]


def named(features: Mapping[str, Scale], values: Floats, prefix: str = "") -> Columns:
    """A kernel's output, ``(n_features, n_rows)``, under the names of its features."""
    return {prefix + name: Column(row, scale) for (name, scale), row in zip(features.items(), values, strict=True)}


def unscaled(value: float, scale: Scale) -> float:
    """A value of `to_matrix`, in its natural unit."""
    if scale is Scale.LOG:
        return float(np.copysign(np.expm1(abs(value)), value))
    if scale is Scale.RATE:
        return float(np.exp(value))
    if scale is Scale.CHANCE:
        return float(1 / (1 + np.exp(-value)))
    return value**2 if scale is Scale.SHARE else value


def to_matrix(columns: Columns) -> Floats:
    """What learners read: Float32 ``(n_features, n_rows)``, every value finite."""
    matrix = np.empty((len(columns), len(next(iter(columns.values())).values)), np.float32)
    for out, (values, scale) in zip(matrix, columns.values(), strict=True):
        np.clip(values, -1e37, 1e37, out=out)
        if scale is Scale.LOG:
            out[:] = signed_log(out)
        elif scale is Scale.RATE:
            np.log(out, out=out)
        elif scale is Scale.CHANCE:
            np.log(out / (1 - out), out=out)
        elif scale is Scale.SHARE:
            np.sqrt(out, out=out)
    return matrix
