"""Log-odds, probabilities and the log loss."""

import numpy as np

from propense.core.arrays import Floats
from propense.core.compilation import kernel


def sigmoid(z: Floats) -> Floats:
    """Probabilities from log-odds."""
    return np.reciprocal(1 + np.exp(-np.maximum(z, -80)))  # type: ignore[no-any-return]


def logit(p: Floats) -> Floats:
    """Log-odds from probabilities."""
    return np.log(p / (1 - p))


def probabilities(z: Floats) -> Floats:
    """What users are given: never quite 0 or 1."""
    return _probabilities(np.asarray(z, np.float64).ravel()).reshape(z.shape)


@kernel
def _probabilities(z: Floats) -> Floats:
    return np.minimum(np.maximum(1 / (1 + np.exp(-z)), 1e-6), 1 - 1e-6)  # type: ignore[no-any-return]


def log_losses(y: Floats, z: Floats) -> Floats:
    """Each row's log loss, from its log-odds."""
    return np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - y * z  # type: ignore[no-any-return]
