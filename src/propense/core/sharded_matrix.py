"""One rank's shard of the design matrix, for weights that are themselves sharded over the ranks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator, ShardRouter
from propense.core.design_matrix import DesignMatrix, ValueTransform
from propense.core.executor import Executor

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class ShardedDesignMatrix(DesignMatrix):
    """A matrix that looks to a solver like a `DesignMatrix` over the features that this rank owns.

    The forward pass pulls the weights of the features that the rows use, and the backward pass pushes their gradients
    to the owners. Both are collectives.
    """

    local: DesignMatrix
    """The same rows, with a column for each feature that they use."""
    router: ShardRouter

    @classmethod
    def of(cls, local: DesignMatrix, router: ShardRouter) -> DesignMatrix:
        """Wrap `local` on a cluster, where even a single rank needs its communicator for checkpoints."""
        if router.communicator is SINGLE_PROCESS:
            return local
        return cls(per_row=local.per_row, n_features=len(router.owned), local=local, router=router)

    @property
    def communicator(self) -> Communicator:
        """The ranks that the rows and the features are sharded over."""
        return self.router.communicator

    def take(self, rows: Ints) -> DesignMatrix:
        """Select some of this rank's rows."""
        return self.of(self.local.take(rows), self.router)

    def select_features(self, kept: Bools) -> DesignMatrix:
        """Select features by a mask over those that this rank owns. This is a collective."""
        used = self.router.pull(kept.astype(np.float32)) > 0
        return self.of(self.local.select_features(used), ShardRouter(self.communicator, self.router.used[used]))

    def forward(
        self, table: Floats, width: int, executor: Executor, on_chunk: Callable[[slice, Floats], Result]
    ) -> tuple[Floats, list[Result]]:
        """Pull the used rows of `table` from their owners, and multiply this rank's rows by them."""
        return self.local.forward(self.router.pull(table), width, executor, on_chunk)

    def backward(
        self, by_row: Floats, executor: Executor, out: Floats | None = None, transform: ValueTransform | None = None
    ) -> Floats:
        """Return, for each owned feature, the sum of all ranks' backward passes."""
        sums = self.router.push(self.local.backward(by_row, executor, transform=transform))
        if out is not None:
            out[:] = sums
        return sums
