"""MLR, also called LS-PLM (Gai et al. 2017), and LR as its simplest case: the fitted model and its online solver.

``p = sum over k of softmax(U x)[k] * sigmoid(W x)[k]``, times ``sigmoid(b . x)`` if there is a bias. ``U`` are the
gates and ``W`` the experts. A row's `sums` are its products with all the weights that `Head` describes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntFlag
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.progress import counted
from propense.core.simd import lanes
from propense.core.sparse import aligned_zeros, pad_rows
from propense.learners.attributions import QUADRATURE, Attributions, FeatureGroups, sparse_contributions
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.mlr.kernels import Head, Steps, finish_rows, learn_online, predict_rows, rates_of
from propense.learners.protocol import FittedModel, InputForm, OnlineModel
from propense.optim.penalty import Penalty

if TYPE_CHECKING:
    from propense.learners.mlr.fit import Structure

Result = TypeVar("Result")

NO_ROLES = np.empty(0, np.uint8)
"""The roles under which every feature has every weight."""

_GATE_GAIN = 2.0
"""The online solver's steps are so much longer for gates than for other weights."""
_NOISE_SPREAD = 0.05
_NOISE_ROWS = 1024
"""The online solver starts a feature's gates from one of so many random rows."""
_EMPTY_REGION = 0.01
"""A region has collapsed if it holds less than this part of an equal share of the rows."""
_SAME_EXPERT = 0.01
"""Two experts are the same if none of their weights differ by this much."""
_COMPARED_FEATURES = 4096
"""Experts are compared so many weights at a time, since most differ early and a hashed table has millions."""


class Role(IntFlag):
    """Which weights a feature has. Roles are given as one byte a feature."""

    GATE = 1
    EXPERT = 2
    CASCADE = 4
    BIAS = 8


def weight_roles(head: Head) -> Ints:
    """Return the role of each of a row's weights."""
    counts = [head.regions, head.regions, head.cascade, head.bias]
    return np.repeat(np.array([Role.GATE, Role.EXPERT, Role.CASCADE, Role.BIAS], np.uint8), counts)


def penalised_width(head: Head) -> int:
    """Return how many of a row's weights L1 and L2,1 cover: gates and experts, or in LR the one weight."""
    return 2 * head.regions or 1


def loss_and_gradient(sums: Floats, y: Floats, weights: Floats, intercepts: Floats, head: Head) -> tuple[float, Floats]:
    """Return the rows' weighted log loss and the gradient of `intercepts`, and overwrite `sums` with its gradient."""
    gradient = np.zeros((2, head.width), sums.dtype)
    loss = finish_rows(sums, y, weights, intercepts, head, lanes(head.regions or 1), lanes(head.width), gradient)
    return loss, gradient


def log_odds_of_sums(sums: Floats, intercepts: Floats, head: Head) -> Floats:
    """Return each row's log-odds from `sums`, ``(n_rows, head.width)``, which is overwritten."""
    return predict_rows(sums, intercepts, *head, lanes(head.regions or 1))


def forward(
    inputs: ModelInputs, table: Floats, head: Head, executor: Executor, then: Callable[[slice, Floats], Result]
) -> tuple[Floats, list[Result]]:
    """Return the rows' sums, with any offsets added to the cascade, and `then` of each chunk of them."""

    def with_offsets(rows: slice, sums: Floats) -> Result:
        if inputs.offsets is not None:
            sums[:, 2 * head.regions] += inputs.offsets[rows]
        return then(rows, sums)

    return inputs.design.forward(table, head.width, executor, with_offsets)


def log_odds(inputs: ModelInputs, table: Floats, intercepts: Floats, head: Head, executor: Executor) -> Floats:
    """Return each row's log-odds under the given weights."""
    chunks = forward(inputs, table, head, executor, lambda _, sums: log_odds_of_sums(sums, intercepts, head))[1]
    return chunks[0] if len(chunks) == 1 else np.concatenate([np.empty(0), *chunks])


@dataclass(frozen=True)
class MLRModel(OnlineModel):
    """A row of `table` or `intercepts` is the weights that `Head` describes, then their summed squared gradients."""

    KIND: ClassVar[str] = "mixture"
    INPUTS: ClassVar[InputForm] = "sparse"
    head: Head
    table: Floats
    intercepts: Floats
    """The first row holds the intercepts, and the second the weights on the cascade's output."""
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
        """Return where the online solver starts. It owes nothing to the data, so a stream may be cut anywhere."""
        stride = head.width + 1 if head.width < 4 else (head.width + 16) // 16 * 16
        intercepts = np.zeros((2, stride), np.float32)
        intercepts[0, : head.width] = weight_roles(head) == Role.BIAS
        intercepts[0, head.regions : 2 * head.regions] = np.random.default_rng(seed).normal(0, 0.3, head.regions)
        return cls(head=head, table=aligned_zeros(n_features, stride), intercepts=intercepts, steps=steps, lazy=True)

    @classmethod
    def of_weights(cls, head: Head, weights: Floats, squares: Floats, steps: Steps) -> "MLRModel":
        """Build the model from the batch solver's rows, of which the first two are `intercepts`."""
        rows = np.ascontiguousarray(np.column_stack([weights, squares.astype(weights.dtype)]))
        return cls(head=head, table=rows[2:], intercepts=rows[:2], steps=steps, lazy=False)

    @cached_property
    def weights(self) -> Floats:
        """The table with the penalties applied."""
        return self._penalty.proximal_step(self.table, self._rates) if self.lazy and self._penalty else self.table

    @property
    def _penalty(self) -> Penalty:
        return Penalty(self.steps.l1, self.steps.l21, 0, penalised_width(self.head))

    @property
    def _rates(self) -> Floats:
        return rates_of(self.table[:, self.head.width], self.steps)

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's log-odds."""
        return log_odds(inputs, self.weights, self.intercepts, self.head, executor)

    def attributions(self, inputs: ModelInputs, groups: FeatureGroups) -> Attributions:
        """Integrate the gradient from the row of zeros to each row."""
        head = self.head
        sums = inputs.design.matmul(self.weights, Executor(1), head.width)
        ones = np.ones(len(sums))

        def gradient_at(point: float) -> Floats:
            """Derive the gradient of the log-odds ``z`` from that of a click's loss, ``-log(sigmoid(z))``."""
            scaled = sums * sums.dtype.type(point)
            z = log_odds_of_sums(scaled.copy(), self.intercepts, head)
            loss_and_gradient(scaled, ones, ones, self.intercepts, head)
            return scaled * -(1 + np.exp(z))[:, None]  # type: ignore[no-any-return]

        mean_gradient = np.sum([weight * gradient_at(point) for point, weight in QUADRATURE], 0)
        values = sparse_contributions(inputs.design, self.weights, mean_gradient, groups)
        base = log_odds_of_sums(np.zeros((1, head.width), sums.dtype), self.intercepts, head).item()
        return Attributions(base, values).completed(log_odds_of_sums(sums, self.intercepts, head))

    def describe(self) -> str:
        """Give the number of regions."""
        return f"MLR with {counted(self.head.regions, 'region')}" if self.head.regions else "LR"

    def region_shares(self, design: DesignMatrix, executor: Executor) -> Floats:
        """Return how much of each row belongs to each region, ``(n_rows, n_regions)``."""
        n_regions = self.head.regions
        sums = design.matmul(self.weights, executor, self.head.width) + self.intercepts[0, : self.head.width]
        gates = sums[:, :n_regions]
        if self.head.cascade:
            gates = gates + sums[:, [2 * n_regions]] * self.intercepts[1, :n_regions]
        shares = np.exp(gates - gates.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def gate_attributions(self, region: int, design: DesignMatrix, groups: FeatureGroups) -> Floats:
        """Return what each group of features adds to a region's gate, over the mean gate: ``(n_rows, n_groups)``."""
        n_regions = self.head.regions
        slopes = np.zeros((len(design), self.head.width))
        slopes[:, :n_regions] = (np.arange(n_regions) == region) - 1 / n_regions
        if self.head.cascade:
            slopes[:, 2 * n_regions] = self.intercepts[1, region] - self.intercepts[1, :n_regions].mean()
        return sparse_contributions(design, self.weights, slopes, groups)

    def expert_attributions(self, region: int, design: DesignMatrix, groups: FeatureGroups) -> Floats:
        """Return what each group of features adds to an expert's log-odds, with the cascade: ``(n_rows, n_groups)``."""
        n_regions = self.head.regions
        slopes = np.zeros((len(design), self.head.width))
        slopes[:, n_regions + region] = 1
        if self.head.cascade:
            slopes[:, 2 * n_regions] = 1 + self.intercepts[1, n_regions + region]
        return sparse_contributions(design, self.weights, slopes, groups)

    def distinct_regions(self, mean_shares: Floats) -> list[list[int]]:
        """Group the regions that have the same expert, and leave out the groups that hold next to no rows."""
        groups: list[list[int]] = []
        for region in range(self.head.regions):
            group = next((group for group in groups if self._have_same_expert(group[0], region)), None)
            if group is None:
                groups.append([region])
            else:
                group.append(region)
        return [group for group in groups if mean_shares[group].sum() >= _EMPTY_REGION / self.head.regions]

    def collapsed_regions(self, mean_shares: Floats) -> int:
        """Count the regions that hold next to no rows, or have an expert that an earlier region has too."""
        return self.head.regions - len(self.distinct_regions(mean_shares))

    def _have_same_expert(self, region: int, other: int) -> bool:
        first, second = self.head.regions + region, self.head.regions + other
        starts = range(0, len(self.weights), _COMPARED_FEATURES)
        blocks = chain([self.intercepts], (self.weights[start : start + _COMPARED_FEATURES] for start in starts))
        return all(np.abs(block[:, first] - block[:, second]).max() < _SAME_EXPERT for block in blocks)

    @property
    def is_open(self) -> bool:
        """Whether `partial_fit` can go on without `reopened`."""
        return self.lazy and self.table.flags.writeable

    def reopened(self, n_features: int) -> "MLRModel":
        """Return a copy that `partial_fit` may change, with room for `n_features`."""
        table = self.table if self.lazy else self._penalty.inverse_proximal_step(self.table, self._rates)
        return replace(
            self, table=pad_rows(table, n_features), intercepts=self.intercepts.astype(np.float32), lazy=True
        )

    def feature_roles(self, structure: "Structure") -> Ints:
        """Return each feature's roles under those parts of `structure` that this model has weights for."""
        if not self.head.bias:
            structure = replace(structure, bias=None)
        if not self.head.cascade:
            structure = replace(structure, cascade=None)
        return structure.roles(self.head.regions)

    def partial_fit(self, data: Dataset, roles: Ints, seed: int) -> "MLRModel":
        """Take one online pass over the rows in their order. It changes this model's arrays, so use the result."""
        if not self.is_open or data.design.n_features != len(self.table) or len(roles) not in (0, len(self.table)):
            raise ValueError("the model must be reopened for these features")
        head = self.head
        matrix = data.design.to_csr()
        role_of_weight = weight_roles(head)
        is_gate = role_of_weight == Role.GATE
        is_penalised = np.arange(head.width)[None] < penalised_width(head)
        # For each of the 16 combinations of roles, which weights a feature has.
        has_weight = (np.arange(16)[:, None] & role_of_weight) > 0
        gains = (has_weight * np.where(is_gate, _GATE_GAIN, 1.0)).astype(np.float32)
        noise = np.random.default_rng(seed).normal(0, _NOISE_SPREAD, (_NOISE_ROWS, head.width)) * is_gate
        # An argument of None compiles its branch out of the kernel.
        learn_online(
            matrix,
            data.y,
            data.weights,
            self.table.reshape(1, -1),
            self.intercepts,
            head,
            lanes(head.regions or 1),
            lanes(head.width),
            lanes(self.table.shape[1]),
            self.steps,
            gains,
            np.empty((1, head.width), np.float32),
            matrix.values if len(matrix.values) else None,
            roles if len(roles) else None,
            is_penalised.astype(np.float32) if self._penalty else None,
            noise.astype(np.float32) if head.regions > 1 else None,
        )
        return replace(self)  # The copy has no cached weights.

    def learned_features(self) -> Bools:
        """Return for each feature whether training has met it."""
        return np.any(self.table, axis=1)  # type: ignore[no-any-return]

    def without_state(self) -> "MLRModel":
        """Return only what scoring needs."""
        table = self.weights.copy()
        table[:, self.head.width] = 0
        return replace(self, table=table, lazy=False)


def with_regions(models: Iterable[FittedModel]) -> list[MLRModel]:
    """Return those of `models` that are MLR, whose regions the reports describe."""
    return [model for model in models if isinstance(model, MLRModel) and model.head.regions]
