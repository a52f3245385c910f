"""The direction in which a feature is known to move the chance of a return over a long window."""

import re
from collections.abc import Iterable

import numpy as np

from propense.core.arrays import Floats

_RAISING = re.compile(r"(target_)?(days|rate)(_h\d+)?|active_(days|rate|weeks|week_share)|gap_survival|trend")
_LOWERING = re.compile(r"(target_)?(recency.*|never)")


def known_signs(features: Iterable[str]) -> Floats:
    """Return 1 for each feature that cannot lower the chance, -1 for each that cannot raise it, and else 0."""
    return np.array([bool(_RAISING.fullmatch(name)) - bool(_LOWERING.fullmatch(name)) for name in features], np.float64)
