"""Where MLR's regions start: soft clusters of the rows."""

import numpy as np

from propense.core.arrays import Bools, Floats
from propense.core.design_matrix import DesignMatrix, presence
from propense.core.executor import Executor
from propense.learners.dataset import Dataset

_COMMON_ROWS, _COMMON_SHARE = 200, 0.05
_CLUSTERED_ROWS = 10_000
_ROUNDS = 4
_SHARPNESS = 1.5
"""The spread of a row's gate scores at the start."""


def common_features(design: DesignMatrix, weights: Floats, executor: Executor) -> Bools:
    """The features that enough rows have for each region to learn its own weight."""
    rows = design.column_sums(weights, executor, presence)
    return rows >= min(_COMMON_ROWS, _COMMON_SHARE * design.communicator.allreduce(weights.sum()))


def cluster_gates(sample: Dataset, used: Bools, n_regions: int, rng: np.random.Generator, executor: Executor) -> Floats:
    """Gate weights under which each row leans to its k-means cluster over the `used` features; intercepts first."""
    team, seed = sample.communicator, int(rng.integers(2**31))
    draws = np.floor(sample.weights * _CLUSTERED_ROWS / sample.total_weight + sample.hash_uniform(2 * seed))
    rows = np.flatnonzero(draws)
    design, draws = sample.design.take(rows), draws[rows, None]
    ones = draws[:, 0] / team.allreduce(draws.sum())
    mean, square = design.column_sums(ones, executor), design.column_sums(ones, executor, np.square)
    present = design.column_sums(ones, executor, presence)
    # Numbers are standardised. Indicators are not, or the rarest would decide the clusters.
    spread = np.maximum(square - mean**2, square / present.clip(1e-12) * (1 - present) / 4)
    scale = np.where(used & (spread > 1e-9 * square), 1 / spread.clip(1e-300), 0)[:, None]

    # The rows with the lowest lots are the first centres.
    lots, last = sample.hash_uniform(2 * seed + 1)[rows], team.allreduce(len(rows)) - 1
    lowest = np.sort(np.concatenate(team.allgather(np.sort(lots)[:n_regions])))
    members = (lots[:, None] == lowest[np.arange(n_regions).clip(max=last)]).astype(np.float64)
    for _ in range(_ROUNDS):
        sizes = team.allreduce(members.sum(axis=0))
        centres = (design.backward(members, executor) + mean[:, None]) / (sizes + 1) - mean[:, None]
        gates = centres * scale
        intercepts = -team.allreduce(np.sum(gates * (mean[:, None] + centres / 2), axis=0))
        scores = design.times(gates, executor) + intercepts
        members = np.eye(n_regions)[scores.argmax(axis=1)] * draws
    factor = _SHARPNESS / max(float(team.allreduce(np.sum(scores.std(axis=1) * ones))), 1e-9)
    # Some noise in the intercepts parts the regions even where no feature is common.
    return np.vstack([intercepts * factor + rng.normal(0, 0.1, n_regions), gates * factor])
