"""Where MLR's batch solver starts: every expert as one LR, and the gates as soft clusters of the rows.

From zero, MLR would stay LR for ever, and L1 would erase a small random start.
"""

from dataclasses import replace

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.design_matrix import DesignMatrix, presence
from propense.core.executor import Executor
from propense.learners.dataset import Dataset
from propense.learners.mlr.model import Role
from propense.learners.mlr.objective import INTERCEPT_ROWS, LR, MLRObjective

_EVERY_ROLE = Role.GATE | Role.EXPERT | Role.CASCADE | Role.BIAS
_LR_ITERATIONS = 30
_COMMON_ROWS, _COMMON_SHARE = 200, 0.05
"""A feature is common with so many rows or, in a small table, with that share of them."""
_WARM_RIDGE_SHARE = 0.01
"""Of a common feature's typical squared value: just enough to keep separable rows from running away."""
_CLUSTERED_ROWS = 10_000
_KMEANS_ROUNDS = 4
_GATE_SPREAD = 1.5
"""The standard deviation of a row's gate scores at the start."""
_INTERCEPT_NOISE = 0.1
"""It parts the regions even where no feature is common."""


def initial_weights(
    objective: MLRObjective, l2: float, n_starts: int, warm_up: int, seed: int, linear: Floats | None = None
) -> Floats:
    """Return the best of several starts.

    Args:
        objective: What will be minimised.
        l2: The ridge of the LR that the experts start as.
        n_starts: How many clusterings to try.
        warm_up: The iterations that each gets before they are compared. The warm-up has no L1, and moves only common
            features, since rare ones would be learned by heart. With none, the first clustering is returned.
        seed: Fixes the clusterings.
        linear: The solver's weights of that LR, if it has been fitted already.
    """
    dataset, m = objective.dataset, objective.head.regions
    if not m:
        return objective.flat_start()
    roles = objective.roles if len(objective.roles) else np.full(dataset.design.n_features, _EVERY_ROLE, np.uint8)
    start = _experts_from_lr(objective, roles, l2, linear)
    if m == 1:
        return start
    is_common = _common_features(dataset.design, dataset.weights, objective.executor)
    free_roles = np.where(is_common, roles, roles & np.uint8(Role.BIAS))
    warming = replace(objective, roles=free_roles, ridge=np.maximum(objective.ridge, _warm_ridge(is_common, objective)))
    results = []
    for attempt in range(n_starts):
        rng = np.random.default_rng([seed, attempt])
        gates = _cluster_gates(dataset, free_roles & Role.GATE > 0, m, rng, objective.executor)
        start[0, :m] = gates[0]
        start[INTERCEPT_ROWS:, :m] = gates[1:]
        if not warm_up:
            return start
        results.append(warming.solve(start, warm_up))
    return min(results, key=lambda result: result.objectives[-1]).weights


def _experts_from_lr(objective: MLRObjective, roles: Ints, l2: float, weights: Floats | None) -> Floats:
    """Return a start that predicts like an LR, whose weights go to the cascade where it reads them, else to experts."""
    head, m = objective.head, objective.head.regions
    in_cascade = (roles & Role.CASCADE > 0) & head.cascade
    if weights is None:
        lr_roles = np.where(in_cascade | (roles & Role.EXPERT > 0), np.uint8(Role.CASCADE), np.uint8(0))
        lr_head = LR._replace(bias=head.bias)
        lr = replace(
            objective, head=lr_head, roles=lr_roles | roles & np.uint8(Role.BIAS), ridge=np.full(lr_head.width, l2)
        )
        weights = lr.solve(lr.flat_start(), _LR_ITERATIONS).weights
    in_cascade = np.concatenate([np.zeros(INTERCEPT_ROWS, bool), in_cascade])
    start = objective.flat_start()
    start[:, m : 2 * m] = np.where(in_cascade, 0, weights[:, 0])[:, None]
    if head.cascade:
        start[:, 2 * m] = np.where(in_cascade, weights[:, 0], 0)
    if head.bias:
        start[:, -1] = weights[:, 1]
    return start


def _common_features(design: DesignMatrix, weights: Floats, executor: Executor) -> Bools:
    """Return which features enough rows have for each region to learn its own weight."""
    rows = design.column_sums(weights, executor, presence)
    return rows >= min(_COMMON_ROWS, _COMMON_SHARE * design.communicator.allreduce(weights.sum()))


def _warm_ridge(is_common: Bools, objective: MLRObjective) -> float:
    dataset = objective.dataset
    mean_squares = dataset.moments(objective.executor)[1][is_common] / dataset.total_weight
    return _WARM_RIDGE_SHARE * float(dataset.communicator.quantiles(mean_squares, [0.5])[0])


def _cluster_gates(
    dataset: Dataset, is_used: Bools, n_regions: int, rng: np.random.Generator, executor: Executor
) -> Floats:
    """Return gate weights, intercepts first, under which each row leans to its k-means cluster.

    A squared distance to a centre is linear in the row but for a term that all centres share, so it is a gate. The
    clustering runs on sparse rows that may be spread over workers, which scikit-learn's does not.
    """
    communicator, seed = dataset.communicator, int(rng.integers(2**31))
    copies = np.floor(dataset.weights * _CLUSTERED_ROWS / dataset.total_weight + dataset.hash_uniform(2 * seed))
    rows = np.flatnonzero(copies)
    design, copies = dataset.design.take(rows), copies[rows, None]
    row_shares = copies[:, 0] / communicator.allreduce(copies.sum())
    mean = design.column_sums(row_shares, executor)
    mean_square = design.column_sums(row_shares, executor, np.square)
    share_present = design.column_sums(row_shares, executor, presence)
    # Numbers are standardised. Indicators are not, or the rarest would decide the clusters.
    variance = np.maximum(mean_square - mean**2, mean_square / share_present.clip(1e-12) * (1 - share_present) / 4)
    precision = np.where(is_used & (variance > 1e-9 * mean_square), 1 / variance.clip(1e-300), 0)[:, None]

    # The rows with the lowest random numbers are the first centres, whichever worker has them.
    uniforms = dataset.hash_uniform(2 * seed + 1)[rows]
    last_row = communicator.allreduce(len(rows)) - 1
    lowest = np.sort(np.concatenate(communicator.allgather(np.sort(uniforms)[:n_regions])))
    membership = (uniforms[:, None] == lowest[np.arange(n_regions).clip(max=last_row)]).astype(np.float64)
    for _ in range(_KMEANS_ROUNDS):
        sizes = communicator.allreduce(membership.sum(axis=0))
        centres = (design.backward(membership, executor) + mean[:, None]) / (sizes + 1) - mean[:, None]
        gates = centres * precision
        intercepts = -communicator.allreduce(np.sum(gates * (mean[:, None] + centres / 2), axis=0))
        scores = design.matmul(gates, executor) + intercepts
        membership = np.eye(n_regions)[scores.argmax(axis=1)] * copies
    factor = _GATE_SPREAD / max(float(communicator.allreduce(np.sum(scores.std(axis=1) * row_shares))), 1e-9)
    return np.vstack([intercepts * factor + rng.normal(0, _INTERCEPT_NOISE, n_regions), gates * factor])
