"""The inputs of a model, and the labelled rows that it learns from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from propense.core.arrays import Array, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.hashing import hash_uniform
from propense.metrics.losses import log_losses

_CHUNK_ROWS = 16_384
_GATHERED_ROWS, _GATHERING_SEED = 1_000_000, 1 << 42


@dataclass(frozen=True)
class ModelInputs:
    """The same rows in the two forms that learners read. A form that no learner in use needs is absent."""

    dense: Floats | None = None
    """Float32 ``(n_features, n_rows)``, every value finite."""
    sparse: DesignMatrix | None = None
    offsets: Floats | None = None
    """What features that are left out of the sparse form add to each row's linear part."""

    @property
    def x(self) -> Floats:
        """The dense form."""
        assert self.dense is not None
        return self.dense

    @property
    def design(self) -> DesignMatrix:
        """The sparse form."""
        assert self.sparse is not None
        return self.sparse

    def by_chunks(self, predict: Callable[[Floats], Floats], n_features: int, executor: Executor) -> Floats:
        """Apply `predict` to the dense form, in runs of rows that fit the cache."""
        if len(self.x) != n_features:
            raise ValueError(f"expected {n_features} features, not {len(self.x)}")
        runs = (self.x[:, first : first + _CHUNK_ROWS] for first in range(0, max(self.x.shape[1], 1), _CHUNK_ROWS))
        return np.concatenate(executor.map(lambda x: predict(np.ascontiguousarray(x)), runs))


@dataclass(frozen=True, kw_only=True)
class Dataset(ModelInputs):
    """Labelled rows. A weight of 1 stands for one independent observation, and penalties are set against that."""

    y: Floats
    weights: Floats
    keys: Ints | None = None
    """A number for each row that random draws go by, so that they do not depend on which worker holds it."""

    @property
    def communicator(self) -> Communicator:
        """The workers whose rows together are the whole dataset."""
        return SINGLE_PROCESS if self.sparse is None else self.sparse.communicator

    @property
    def total_weight(self) -> float:
        """The summed weight over all workers. `base_log_odds` and `loss` span them too."""
        return float(self.communicator.allreduce(self.weights.sum()))

    def moments(self, executor: Executor) -> tuple[Floats, Floats]:
        """Return each sparse feature's weighted sum, and that of its squares."""
        # Python 3.11's `cached_property` holds one lock for all instances, so two ranks in a process would deadlock.
        if "_moments" not in vars(self):
            sums = partial(self.design.column_sums, self.weights, executor)
            vars(self)["_moments"] = sums(), sums(np.square)
        return vars(self)["_moments"]  # type: ignore[no-any-return]

    def hash_uniform(self, seed: int) -> Floats:
        """Return a random number from 0 up to 1 for each row."""
        return hash_uniform((np.arange(len(self)) if self.keys is None else self.keys).view(np.uint64), seed)

    def allgather(self, *columns: Array) -> tuple[Array, ...]:
        """Return the values that all workers have for their rows, or for a sample of a million of those."""
        if self.communicator.size == 1:
            return columns
        is_sampled = self.hash_uniform(_GATHERING_SEED) < _GATHERED_ROWS / self.communicator.allreduce(len(self))
        return tuple(
            np.concatenate(self.communicator.allgather(column[..., is_sampled]), axis=-1) for column in columns
        )

    def __len__(self) -> int:
        return len(self.y)

    @property
    def base_log_odds(self) -> float:
        """The log-odds of the weighted rate. Half an observation of each class keeps it finite."""
        positive = float(self.communicator.allreduce(np.sum(self.weights * self.y)))
        return float(np.log((positive + 0.5) / (self.total_weight - positive + 0.5)))

    def loss(self, log_odds: Floats) -> float:
        """Return the weighted mean log loss of some predictions."""
        summed = self.communicator.allreduce(np.sum(log_losses(self.y, log_odds) * self.weights))
        return float(summed) / self.total_weight

    def take(self, rows: Ints) -> "Dataset":
        """Return the given rows."""
        return Dataset(
            dense=None if self.dense is None else self.dense.take(rows, axis=1),
            sparse=None if self.sparse is None else self.sparse.take(rows),
            offsets=None if self.offsets is None else self.offsets[rows],
            y=self.y[rows],
            weights=self.weights[rows],
            keys=None if self.keys is None else self.keys[rows],
        )

    def resampled_evenly(self, max_rows: int) -> "Dataset":
        """Return at most `max_rows` rows that stand for all and weigh the same. Heavy rows may repeat."""
        if not len(self):
            return self
        taken = self.take(self.even_rows(max_rows))
        return replace(taken, weights=np.full(len(taken), min(np.cumsum(self.weights)[-1] / len(taken), 1.0)))

    def even_rows(self, max_rows: int) -> Ints:
        """Return the rows that `resampled_evenly` takes."""
        size, ends = min(max_rows, len(self)), np.cumsum(self.weights)
        return np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1:] / size)


def sampling_rates(importance: Floats, rows: Floats | float, max_rows: int) -> Floats:
    """Return rates, in proportion to `importance` and at most 1, that draw `max_rows` from groups of `rows` each.

    Whatever a group cannot take, because its rate has reached 1, is shared among the others.
    """
    rates = np.zeros_like(importance)
    is_full = rates >= 1
    while not is_full.all():
        spare_rows = max_rows - np.sum(np.where(is_full, rows, 0))
        open_importance = np.sum(np.where(is_full, 0, importance * rows))
        shared_out = np.minimum(importance * spare_rows / max(open_importance, 1e-300), 1)
        rates = np.where(is_full | (open_importance == 0), 1.0, shared_out)
        if (rates >= 1).sum() == is_full.sum():
            break
        is_full = rates >= 1
    return rates
