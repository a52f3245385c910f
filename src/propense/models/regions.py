"""Where MLR's regions start: soft clusters of the rows."""

import numpy as np

from propense.arrays import Bools, Floats
from propense.models.design import Design
from propense.models.sample import Sample
from propense.partitions import Executor

_COMMON_ROWS, _COMMON_SHARE = 200, 0.05
_CLUSTERED_ROWS = 10_000
_ROUNDS = 4
_SHARPNESS = 1.5
"""The spread of a row's gate scores at the start."""


def common_features(design: Design, weights: Floats, executor: Executor) -> Bools:
    """The features that enough rows have for each region to learn its own weight."""
    rows = design.present.column_sums(weights, executor)
    return rows >= min(_COMMON_ROWS, _COMMON_SHARE * weights.sum())


def cluster_gates(sample: Sample, used: Bools, n_regions: int, rng: np.random.Generator, executor: Executor) -> Floats:
    """Gate weights under which each row leans to its k-means cluster over the `used` features; intercepts first."""
    rows = rng.choice(len(sample), _CLUSTERED_ROWS, p=sample.weights / sample.weights.sum())
    design = sample.design.take(rows)
    ones = np.full(len(design), 1 / len(design))
    mean, square = design.column_sums(ones, executor), design.squared.column_sums(ones, executor)
    present = design.present.column_sums(ones, executor)
    # Numbers are standardised. Indicators are not, or the rarest would decide the clusters.
    spread = np.maximum(square - mean**2, square / present.clip(1e-12) * (1 - present) / 4)
    scale = np.where(used & (spread > 1e-9 * square), 1 / spread.clip(1e-300), 0)[:, None]

    members = np.eye(len(design), n_regions)
    for _ in range(_ROUNDS):
        centres = (design.backward(members, executor) + mean[:, None]) / (members.sum(axis=0) + 1) - mean[:, None]
        gates = centres * scale
        intercepts = -np.sum(gates * (mean[:, None] + centres / 2), axis=0)
        scores = design.times(gates, executor) + intercepts
        members = np.eye(n_regions)[scores.argmax(axis=1)]
    factor = _SHARPNESS / max(float(scores.std(axis=1).mean()), 1e-9)
    # Some noise in the intercepts parts the regions even where no feature is common.
    return np.vstack([intercepts * factor + rng.normal(0, 0.1, n_regions), gates * factor])
