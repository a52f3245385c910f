"""One member's rows, multiplied by a table of which that member owns only some rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import ALONE, Routes, Team
from propense.core.design_matrix import Change, Design
from propense.core.executor import Executor

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Sharded(Design):
    """To a solver it is a `Design` of the owned features alone. Forward it pulls weights, and backward it pushes."""

    local: Design
    """Over the features that these rows use."""
    routes: Routes

    @classmethod
    def of(cls, local: Design, routes: Routes) -> Design:
        """Off a cluster, `local` itself. On one, even a single member needs its team for checkpoints."""
        return local if routes.team is ALONE else cls(local.own, len(routes.owned), local=local, routes=routes)

    @property
    def team(self) -> Team:
        """See `Design`."""
        return self.routes.team

    def take(self, rows: Ints) -> Design:
        """See `Design`."""
        return self.of(self.local.take(rows), self.routes)

    def only(self, kept: Bools) -> Design:
        """See `Design`."""
        used = self.routes.pull(kept.astype(np.float32)) > 0
        return self.of(self.local.only(used), Routes(self.team, self.routes.used[used]))

    def forward(
        self, table: Floats, width: int, executor: Executor, then: Callable[[slice, Floats], Result]
    ) -> tuple[Floats, list[Result]]:
        """See `Design`."""
        return self.local.forward(self.routes.pull(table), width, executor, then)

    def backward(
        self, by_row: Floats, executor: Executor, out: Floats | None = None, change: Change | None = None
    ) -> Floats:
        """See `Design`."""
        sums = self.routes.push(self.local.backward(by_row, executor, change=change))
        if out is not None:
            out[:] = sums
        return sums
