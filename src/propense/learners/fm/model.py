"""Second-order factorisation machines (Rendle 2010): the fitted model and its online solver.

``log-odds = b + w . x + sum over pairs i < j of (v_i . v_j) x_i x_j``. The pairs' sum equals
``(|sum of v_i x_i|^2 - sum of |v_i|^2 x_i^2) / 2``, which takes time linear in the non-zeros.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.compilation import kernel, prefetch
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.core.simd import Lanes, lanes, load, reduce_sum, store, zeros
from propense.core.sparse import CsrMatrix, aligned_zeros, pad_rows
from propense.learners.attributions import Attributions, FeatureGroups, sparse_contributions
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.mlr.fit import Structure
from propense.learners.mlr.model import NO_ROLES
from propense.learners.protocol import InputForm, OnlineModel

_NOISE_A_RATE = 0.2
_NOISE_ROWS = 1024
"""Factors of zero have no gradient, so a feature starts from one of so many random rows when it is first met. Their
spread is that multiple of the learning rate."""
_WEIGHT_L2 = 3.0
_FACTOR_L2 = 6.0
"""The ridges of a fit in several passes."""
_ADAGRAD_FLOOR = np.float32(1.0)
_NO_FACTORS = np.float32(-1.0)
"""In place of the factors' summed squared gradients, it marks a feature that has only a weight."""
_PREFETCH_ENTRIES = 40


def squared_lengths(table: Floats, n_factors: int) -> Floats:
    """Return ``|v_i|^2`` of each feature's factors, ``(n_features, 1)``."""
    factors = table[:, :n_factors]
    return np.einsum("fk,fk->f", factors, factors)[:, None]  # type: ignore[no-any-return]


def forward(
    inputs: ModelInputs, table: Floats, n_factors: int, executor: Executor, lengths: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the log-odds without the intercept, and each row's sums of ``[factors | weight]``.

    `lengths` are the table's `squared_lengths`, if they are at hand.
    """
    if lengths is None:
        lengths = squared_lengths(table, n_factors)
    self_pairs = inputs.design.squared.matmul(lengths, executor)[:, 0]

    def to_log_odds(rows: slice, sums: Floats) -> Floats:
        pairs = np.einsum("rk,rk->r", sums[:, :-1], sums[:, :-1]) - self_pairs[rows]
        return sums[:, -1] + pairs / 2  # type: ignore[no-any-return]

    sums, chunks = inputs.design.forward(table, n_factors + 1, executor, to_log_odds)
    offsets = 0 if inputs.offsets is None else inputs.offsets
    return np.concatenate([np.empty(0), *chunks]) + offsets, sums


@dataclass(frozen=True)
class FMModel(OnlineModel):
    """A row of `table` is ``[factors | weight | summed squared gradients of the weight, and of the factors]``."""

    KIND: ClassVar[str] = "factors"
    INPUTS: ClassVar[InputForm] = "sparse"
    n_factors: int
    table: Floats
    intercept_state: Floats
    """The intercept, and its summed squared gradients."""
    rate: float
    """AdaGrad's learning rate."""

    def __post_init__(self) -> None:
        if not (
            self.table.ndim == 2
            and self.table.shape[1] - 3 >= self.n_factors >= 1
            and self.intercept_state.shape == (2,)
        ):
            raise ValueError("the factors' arrays do not fit together")

    @classmethod
    def untrained(cls, n_factors: int, n_features: int, rate: float, linear_only: Bools | None = None) -> "FMModel":
        """Return the model that the online solver starts from. The features of `linear_only` never get factors."""
        table = aligned_zeros(n_features, (n_factors + 6) // 4 * 4)  # Rows are padded to a multiple of four.
        if linear_only is not None:
            table[linear_only, n_factors + 2] = _NO_FACTORS
        return cls(n_factors, table, np.zeros(2), rate)

    @cached_property
    def _lengths(self) -> Floats:
        return squared_lengths(self.table, self.n_factors)

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's log-odds."""
        return forward(inputs, self.table, self.n_factors, executor, self._lengths)[0] + float(self.intercept_state[0])

    def attributions(self, inputs: ModelInputs, groups: FeatureGroups) -> Attributions:
        """Give each feature its weight and half of each of its pairs, which is the integrated gradient exactly."""
        k = self.n_factors
        slopes = forward(inputs, self.table, k, Executor(1))[1] / 2
        slopes[:, k] = 1
        values = sparse_contributions(inputs.design, self.table, slopes, groups)
        halved_lengths = squared_lengths(self.table, k) / 2
        self_pairs = sparse_contributions(inputs.design.squared, halved_lengths, slopes[:, k:], groups)
        return Attributions(float(self.intercept_state[0]), values - self_pairs)

    def describe(self) -> str:
        """Give the number of factors."""
        return f"FM with {counted(self.n_factors, 'factor')}"

    @property
    def is_open(self) -> bool:
        """Whether `partial_fit` can go on without `reopened`."""
        return self.table.dtype == np.float32 and self.table.flags.writeable

    def reopened(self, n_features: int) -> "FMModel":
        """Return a copy that `partial_fit` may change, with room for `n_features`."""
        return replace(self, table=pad_rows(self.table, n_features), intercept_state=self.intercept_state.copy())

    def feature_roles(self, structure: Structure) -> Ints:
        """Treat all features alike."""
        return NO_ROLES

    def partial_fit(self, data: Dataset, roles: Ints, seed: int) -> "FMModel":
        """Take one pass of AdaGrad over the rows in their order. It changes this model's arrays, so use the result."""
        if data.design.n_features != len(self.table) or not self.is_open:
            raise ValueError("the model must be reopened for these features")
        spread = _NOISE_A_RATE * self.rate
        noise = np.random.default_rng(seed).normal(0, spread, (_NOISE_ROWS, self.n_factors)).astype(np.float32)
        matrix = data.design.to_csr()
        rate = np.float32(self.rate)
        _adagrad(matrix, data.y, data.weights, self.table, self.intercept_state, lanes(self.n_factors), rate, noise)
        return replace(self)  # The copy has no cached lengths.

    def decayed(self, share: float) -> "FMModel":
        """Take a `share` of one pass's steps on the ridges, at each feature's own rates."""
        k = self.n_factors
        steps = share * self.rate / (_ADAGRAD_FLOOR + np.sqrt(np.abs(self.table[:, k + 1 : k + 3])))
        self.table[:, k] *= np.exp(-_WEIGHT_L2 * steps[:, 0])
        self.table[:, :k] *= np.exp(-_FACTOR_L2 * steps[:, 1:])
        return replace(self)

    def learned_features(self) -> Bools:
        """Return for each feature whether training has met it."""
        return np.any(self.table, axis=1)  # type: ignore[no-any-return]

    def without_state(self) -> "FMModel":
        """Return only what scoring needs."""
        return replace(self, table=self.table * (np.arange(self.table.shape[1]) <= self.n_factors))


@kernel
def _adagrad(
    matrix: CsrMatrix,
    y: Floats,
    weights: Floats,
    table: Floats,
    intercept_state: Floats,
    width: Lanes,
    rate: np.float32,
    noise: Floats,
) -> None:
    """Update `table` and `intercept_state`, laid out as in `FMModel`, in place after each row.

    With ``g = weight * (sigmoid(z) - y)``, the gradient is ``g x_i`` for ``w_i``, and ``g x_i (sums - v_i x_i)`` for
    ``v_i``, where ``sums`` is the sum of ``v_j x_j``. A step is ``rate * gradient / (1 + sqrt(summed squares))``.
    """
    starts, columns, values = matrix
    k = len(width)
    stride = table.shape[1]
    last = np.uint64(len(columns) - 1)
    for row in range(len(y)):
        first, end = np.uint64(starts[row]), np.uint64(starts[row + 1])
        linear = np.float32(intercept_state[0])
        sums = zeros(table, width)
        squares = zeros(table, width)
        for entry in range(first, end):
            upcoming = columns[min(entry + np.uint64(_PREFETCH_ENTRIES), last)] * stride
            prefetch(table, upcoming)
            prefetch(table, upcoming + k + 2)
            feature = np.uint32(columns[entry])
            x = np.float32(values[entry]) if len(values) else np.float32(1)
            scaled = load(table, feature, 0, width) * x
            linear = linear + table[feature, k] * x
            sums = sums + scaled
            squares = squares + scaled * scaled
        z = min(max(linear + reduce_sum(sums * sums - squares) / 2, -40.0), 40.0)
        g = np.float32(weights[row] * (1 / (1 + np.exp(-z)) - y[row]))
        intercept_state[1] += g * g
        intercept_state[0] -= rate * g / (_ADAGRAD_FLOOR + np.sqrt(intercept_state[1]))
        # Each feature's gradient is the sums less its own small part, so one length serves for the row.
        length = reduce_sum(sums * sums)
        for entry in range(first, end):
            feature = np.uint32(columns[entry])
            x = np.float32(values[entry]) if len(values) else np.float32(1)
            gradient = g * x
            is_new = table[feature, k + 1] == 0
            weight_squares = table[feature, k + 1] + gradient * gradient + np.float32(1e-20)
            table[feature, k] -= rate * gradient / (_ADAGRAD_FLOOR + np.sqrt(weight_squares))
            table[feature, k + 1] = weight_squares
            if table[feature, k + 2] == _NO_FACTORS:
                continue
            factors = load(table, feature, 0, width)
            if is_new:
                factors = factors + load(noise, feature % _NOISE_ROWS, 0, width)
            factor_squares = table[feature, k + 2] + gradient * gradient * length
            table[feature, k + 2] = factor_squares
            step = rate * gradient / (_ADAGRAD_FLOOR + np.sqrt(factor_squares))
            store(table, feature, 0, factors - (sums - factors * x) * step)
