"""One member's rows, multiplied by a table of which that member owns only some rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator, ShardRouter
from propense.core.design_matrix import Change, DesignMatrix
from propense.core.executor import Executor

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class ShardedDesignMatrix(DesignMatrix):
    """To a solver it is a `DesignMatrix` of the owned features alone. Forward it pulls weights, and backward it pushes."""

    local: DesignMatrix
    """Over the features that these rows use."""
    router: ShardRouter

    @classmethod
    def of(cls, local: DesignMatrix, routes: ShardRouter) -> DesignMatrix:
        """Off a cluster, `local` itself. On one, even a single member needs its team for checkpoints."""
        return (
            local
            if routes.communicator is SINGLE_PROCESS
            else cls(local.per_row, len(routes.owned), local=local, router=routes)
        )

    @property
    def communicator(self) -> Communicator:
        """See `DesignMatrix`."""
        return self.router.communicator

    def take(self, rows: Ints) -> DesignMatrix:
        """See `DesignMatrix`."""
        return self.of(self.local.take(rows), self.router)

    def only(self, kept: Bools) -> DesignMatrix:
        """See `DesignMatrix`."""
        used = self.router.pull(kept.astype(np.float32)) > 0
        return self.of(self.local.only(used), ShardRouter(self.communicator, self.router.used[used]))

    def forward(
        self, table: Floats, width: int, executor: Executor, then: Callable[[slice, Floats], Result]
    ) -> tuple[Floats, list[Result]]:
        """See `DesignMatrix`."""
        return self.local.forward(self.router.pull(table), width, executor, then)

    def backward(
        self, by_row: Floats, executor: Executor, out: Floats | None = None, change: Change | None = None
    ) -> Floats:
        """See `DesignMatrix`."""
        sums = self.router.push(self.local.backward(by_row, executor, change=change))
        if out is not None:
            out[:] = sums
        return sums
