"""MLR, also called LS-PLM (Gai et al. 2017), and LR as its simplest case: the fitted model and its online solver.

``p = sum over k of softmax(U x)[k] * sigmoid(W x)[k]``, times ``sigmoid(b . x)`` if there is a bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntFlag
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.simd import lanes
from propense.core.sparse import aligned_zeros, grown
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.mlr.kernels import Head, Steps, finish_rows, learn_online, predict_rows, rates_of
from propense.optim.penalty import Penalty

Result = TypeVar("Result")

NO_ROLES = np.empty(0, np.uint8)
"""As roles: every feature has every weight."""

_GATE_GAIN = 2.0
_NOISE, _NOISE_ROWS = 0.05, 1024


class Role(IntFlag):
    """Which weights a feature has. Roles are given as one byte a feature."""

    GATE = 1
    EXPERT = 2
    CASCADE = 4
    BIAS = 8


def lane_roles(head: Head) -> Ints:
    """The role of each of a row's weights."""
    counts = [head.regions, head.regions, head.cascade, head.bias]
    return np.repeat(np.array([Role.GATE, Role.EXPERT, Role.CASCADE, Role.BIAS], np.uint8), counts)


def penalised_width(head: Head) -> int:
    """L1 and L2,1 cover gates and experts, or in LR the one weight."""
    return 2 * head.regions or 1


def finish(sums: Floats, y: Floats, weights: Floats, top: Floats, head: Head) -> tuple[float, Floats]:
    """The rows' weighted log loss, and the gradient of `intercepts`. `sums` becomes its own gradient."""
    gradient = np.zeros((2, head.width), sums.dtype)
    return finish_rows(sums, y, weights, top, head, lanes(head.regions or 1), lanes(head.width), gradient), gradient


def log_odds_of_sums(sums: Floats, top: Floats, head: Head) -> Floats:
    """It spoils `sums`."""
    return predict_rows(sums, top, *head, lanes(head.regions or 1))


def forward(
    inputs: ModelInputs, table: Floats, head: Head, executor: Executor, then: Callable[[slice, Floats], Result]
) -> tuple[Floats, list[Result]]:
    """`DesignMatrix.forward`, with any offsets in the cascade."""

    def with_offsets(rows: slice, sums: Floats) -> Result:
        if inputs.offsets is not None:
            sums[:, 2 * head.regions] += inputs.offsets[rows]
        return then(rows, sums)

    return inputs.design.forward(table, head.width, executor, with_offsets)


def log_odds(inputs: ModelInputs, table: Floats, top: Floats, head: Head, executor: Executor) -> Floats:
    """Each row's log-odds of a click."""
    parts = forward(inputs, table, head, executor, lambda _, sums: log_odds_of_sums(sums, top, head))[1]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0), *parts])


@dataclass(frozen=True)
class MLRModel:
    """A row of `table` or `intercepts` is the weights that `Head` describes, and then their summed squared gradients."""

    KIND: ClassVar = "mixture"
    head: Head
    table: Floats
    intercepts: Floats
    steps: Steps
    lazy: bool
    """Whether `table` holds FTRL's lazy weights, to which the penalties have yet to be applied."""

    def __post_init__(self) -> None:
        if not (
            self.head.regions >= 0
            and (self.head.regions or self.head.cascade)
            and self.table.ndim == 2
            and self.table.shape[1] > self.head.width
            and self.intercepts.shape == (2, self.table.shape[1])
            and self.intercepts.dtype == self.table.dtype
        ):
            raise ValueError("the mixture's arrays do not fit together")

    @classmethod
    def untrained(cls, head: Head, n_features: int, steps: Steps, seed: int) -> "MLRModel":
        """Where the online solver starts. It owes nothing to the data, so a stream may be cut anywhere."""
        stride = head.width + 1 if head.width < 4 else (head.width + 16) // 16 * 16
        top, roles = np.zeros((2, stride), np.float32), lane_roles(head)
        top[0, : head.width] = roles == Role.BIAS
        top[0, head.regions : 2 * head.regions] = np.random.default_rng(seed).normal(0, 0.3, head.regions)
        return cls(head, aligned_zeros(n_features, stride), top, steps, lazy=True)

    @classmethod
    def of_weights(cls, head: Head, weights: Floats, squares: Floats, steps: Steps) -> "MLRModel":
        """From the batch solver's rows, of which the first two are `intercepts`."""
        table = np.ascontiguousarray(np.column_stack([weights, squares.astype(weights.dtype)]))
        return cls(head, table[2:], table[:2], steps, lazy=False)

    @cached_property
    def weights(self) -> Floats:
        """`table` with the penalties applied."""
        return self._penalty.shrunk(self.table, self._rates) if self.lazy and self._penalty else self.table

    @property
    def _penalty(self) -> Penalty:
        return Penalty(self.steps.l1, self.steps.l21, 0, penalised_width(self.head))

    @property
    def _rates(self) -> Floats:
        return rates_of(self.table[:, self.head.width], self.steps)

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Each row's log-odds of a click."""
        return log_odds(inputs, self.weights, self.intercepts, self.head, executor)

    def region_shares(self, design: DesignMatrix, executor: Executor) -> Floats:
        """How much of each row belongs to each region, ``(n_rows, n_regions)``."""
        m = self.head.regions
        sums = design.times(self.weights, executor, self.head.width) + self.intercepts[0, : self.head.width]
        gates = sums[:, :m] + (sums[:, [2 * m]] * self.intercepts[1, :m] if self.head.cascade else 0)
        shares = np.exp(gates - gates.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def collapsed_regions(self, mean_shares: Floats) -> int:
        """How many regions hold next to no rows, or have an expert that an earlier region has too."""
        m = self.head.regions
        experts = np.vstack([self.intercepts[:, m : 2 * m], self.weights[:, m : 2 * m]])
        twins = [any(np.abs(experts[:, k] - experts[:, j]).max() < 0.01 for j in range(k)) for k in range(m)]
        return int(np.count_nonzero((mean_shares < 0.01 / m) | twins))

    @property
    def is_open(self) -> bool:
        """Whether the online solver can go on without `reopened`."""
        return self.lazy and self.table.flags.writeable

    def reopened(self, n_features: int) -> "MLRModel":
        """A copy for the online solver to change, with room for new features."""
        table = self.table if self.lazy else self._penalty.unshrunk(self.table, self._rates)
        return replace(self, table=grown(table, n_features), intercepts=self.intercepts.astype(np.float32), lazy=True)

    def without_state(self) -> "MLRModel":
        """Only what scoring needs."""
        table = self.weights.copy()
        table[:, self.head.width] = 0
        return replace(self, table=table, lazy=False)

    def partial_fit(self, sample: Dataset, roles: Ints, seed: int) -> "MLRModel":
        """One online pass over the rows in their order. It changes this model's arrays, so use the result."""
        head, lane = self.head, lane_roles(self.head)
        if not self.is_open or sample.design.n_features != len(self.table) or len(roles) not in (0, len(self.table)):
            raise ValueError("the model must be reopened for these features")
        block, covered = sample.design.joined(), np.arange(head.width)[None] < penalised_width(head)
        gains = ((np.arange(16)[:, None] & lane > 0) * np.where(lane == Role.GATE, _GATE_GAIN, 1.0)).astype(np.float32)
        noise = np.random.default_rng(seed).normal(0, _NOISE, (_NOISE_ROWS, head.width)) * (lane == Role.GATE)
        learn_online(
            block, sample.y, sample.weights, self.table.reshape(1, -1), self.intercepts, head, lanes(head.regions or 1),
            lanes(head.width), lanes(self.table.shape[1]), self.steps,
            gains, np.empty((1, head.width), np.float32),
            block.values if len(block.values) else None, roles if len(roles) else None,
            covered.astype(np.float32) if self._penalty else None,
            noise.astype(np.float32) if head.regions > 1 else None,
        )  # fmt: skip
        return replace(self)
