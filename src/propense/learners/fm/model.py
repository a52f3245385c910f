"""Second-order factorisation machines (Rendle 2010): the fitted model and its online solver.

``log-odds = b + w . x + sum over pairs i < j of (v_i . v_j) x_i x_j``, in time linear in the non-zeros.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.compilation import kernel, prefetch
from propense.core.executor import Executor
from propense.core.simd import Lanes, lanes, load, store, total, zeros
from propense.core.sparse import CsrMatrix, aligned_zeros, grown
from propense.learners.dataset import Dataset, ModelInputs

_NOISE, _NOISE_ROWS = 0.01, 1024
_FLOOR = np.float32(1.0)
_AHEAD = 40


def squared_lengths(table: Floats, n_factors: int) -> Floats:
    """Of each feature's factors, as a column."""
    return np.einsum("fk,fk->f", table[:, :n_factors], table[:, :n_factors])[:, None]  # type: ignore[no-any-return]


def forward(
    inputs: ModelInputs, table: Floats, n_factors: int, executor: Executor, lengths: Floats | None = None
) -> tuple[Floats, Floats]:
    """The log-odds without the intercept, and each row's sums of ``[factors | weight]``."""
    design, lengths = inputs.design, squared_lengths(table, n_factors) if lengths is None else lengths
    with_itself = design.squared.times(lengths, executor)[:, 0]

    def of_rows(rows: slice, sums: Floats) -> Floats:
        pairs = np.einsum("rk,rk->r", sums[:, :-1], sums[:, :-1]) - with_itself[rows]
        return sums[:, -1] + pairs / 2  # type: ignore[no-any-return]

    sums, z = design.forward(table, n_factors + 1, executor, of_rows)
    return np.concatenate([np.empty(0), *z]) + (0 if inputs.offsets is None else inputs.offsets), sums


@dataclass(frozen=True)
class FMModel:
    """A row of `table` is ``[factors | weight | summed squared gradients of the weight, and of the factors]``."""

    KIND: ClassVar = "factors"
    n_factors: int
    table: Floats
    intercept_state: Floats
    """The intercept, and its summed squared gradients."""
    rate: float

    def __post_init__(self) -> None:
        if not (
            self.table.ndim == 2
            and self.table.shape[1] - 3 >= self.n_factors >= 1
            and self.intercept_state.shape == (2,)
        ):
            raise ValueError("the factors' arrays do not fit together")

    @classmethod
    def untrained(cls, n_factors: int, n_features: int, rate: float) -> "FMModel":
        """Where the online solver starts."""
        return cls(n_factors, aligned_zeros(n_features, (n_factors + 6) // 4 * 4), np.zeros(2), rate)

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Each row's log-odds of a click."""
        return forward(inputs, self.table, self.n_factors, executor, self._lengths)[0] + float(self.intercept_state[0])

    @cached_property
    def _lengths(self) -> Floats:
        return squared_lengths(self.table, self.n_factors)

    @property
    def is_open(self) -> bool:
        """Whether the online solver can go on without `reopened`."""
        return self.table.dtype == np.float32 and self.table.flags.writeable

    def reopened(self, n_features: int) -> "FMModel":
        """A copy for the online solver to change, with room for new features."""
        return replace(self, table=grown(self.table, n_features), intercept_state=self.intercept_state.copy())

    def without_state(self) -> "FMModel":
        """Only what scoring needs."""
        return replace(self, table=self.table * (np.arange(self.table.shape[1]) <= self.n_factors))

    def partial_fit(self, sample: Dataset, _roles: Ints, seed: int) -> "FMModel":
        """One pass of AdaGrad over the rows in their order. It changes this model's arrays, so use the result."""
        if sample.design.n_features != len(self.table) or not self.is_open:
            raise ValueError("the model must be reopened for these features")
        noise = np.random.default_rng(seed).normal(0, _NOISE, (_NOISE_ROWS, self.n_factors)).astype(np.float32)
        block, rate = sample.design.joined(), np.float32(self.rate)
        _learn(block, sample.y, sample.weights, self.table, self.intercept_state, lanes(self.n_factors), rate, noise)
        return replace(self)


@kernel
def _learn(
    block: CsrMatrix,
    y: Floats,
    weights: Floats,
    table: Floats,
    top: Floats,
    width: Lanes,
    rate: np.float32,
    noise: Floats,
) -> None:
    starts, columns, values = block
    k, stride, last = len(width), table.shape[1], np.uint64(len(columns) - 1)
    for row in range(len(y)):
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        linear, sums, squares = np.float32(top[0]), zeros(table, width), zeros(table, width)
        for entry in range(first, end):
            coming = columns[min(entry + np.uint64(_AHEAD), last)] * stride
            prefetch(table, coming)
            prefetch(table, coming + k + 2)
            feature, x = np.uint32(columns[entry]), np.float32(values[entry]) if len(values) else np.float32(1)
            own = load(table, feature, 0, width) * x
            linear, sums, squares = linear + table[feature, k] * x, sums + own, squares + own * own
        z = min(max(linear + total(sums * sums - squares) / 2, -40.0), 40.0)
        slope = np.float32(weights[row] * (1 / (1 + np.exp(-z)) - y[row]))
        top[1] += slope * slope
        top[0] -= rate * slope / (_FLOOR + np.sqrt(top[1]))
        # Each feature's gradient is the sums less its own small part, so one length serves for the row.
        length = total(sums * sums)
        for entry in range(first, end):
            feature, x = np.uint32(columns[entry]), np.float32(values[entry]) if len(values) else np.float32(1)
            own, pull = load(table, feature, 0, width), slope * x
            if table[feature, k + 1] == 0:  # Factors of zero have no gradient.
                own = own + load(noise, feature % _NOISE_ROWS, 0, width)
            of_weight = table[feature, k + 1] + pull * pull + np.float32(1e-20)
            of_factors = table[feature, k + 2] + pull * pull * length
            table[feature, k] -= rate * pull / (_FLOOR + np.sqrt(of_weight))
            table[feature, k + 1], table[feature, k + 2] = of_weight, of_factors
            store(table, feature, 0, own - (sums - own * x) * (rate * pull / (_FLOOR + np.sqrt(of_factors))))
