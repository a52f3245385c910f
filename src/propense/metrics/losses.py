"""Log-odds, probabilities and the log loss."""

import numpy as np

from propense.core.arrays import Floats
from propense.core.compilation import kernel

_MIN_LOG_ODDS = -80
"""Much below this, ``exp(-z)`` overflows in Float32."""
_MIN_PROBABILITY = 1e-6


def sigmoid(z: Floats) -> Floats:
    """Return ``1 / (1 + exp(-z))``, the probabilities of the log-odds `z`."""
    return np.reciprocal(1 + np.exp(-np.maximum(z, _MIN_LOG_ODDS)))  # type: ignore[no-any-return]


def logit(p: Floats) -> Floats:
    """Return ``log(p / (1 - p))``, the log-odds of the probabilities `p`."""
    return np.log(p / (1 - p))


def probabilities(z: Floats) -> Floats:
    """Return the probabilities that users are given for the log-odds `z`: in Float64, and never quite 0 or 1."""
    return _clipped_sigmoid(np.asarray(z, np.float64).ravel()).reshape(z.shape)


@kernel
def _clipped_sigmoid(z: Floats) -> Floats:
    return np.minimum(np.maximum(1 / (1 + np.exp(-z)), _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)  # type: ignore[no-any-return]


def log_losses(y: Floats, z: Floats) -> Floats:
    """Return each row's log loss, ``log(1 + exp(z)) - y * z``, from its log-odds and without overflow."""
    return np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - y * z  # type: ignore[no-any-return]
