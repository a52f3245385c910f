"""The MLR matcher. Gates read a user's past and attributes, and experts an item's ID and attributes.

The chance of a pair is then the inner product of the user's gates and the item's experts.
"""

from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Bools, Floats
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix, side_by_side
from propense.match.histories import UserHistories
from propense.metrics.losses import sigmoid

_REACH = 5.0


@dataclass(frozen=True)
class Matcher:
    """Each table has a row for every item, one more, and then one for every feature of the attributes.

    That one is the gates' intercept, and stands in the experts for the ID of an item that was never touched.
    """

    gates: Floats
    experts: Floats
    n_items: int

    def __post_init__(self) -> None:
        tables = self.gates, self.experts
        if self.gates.shape[1:] != self.experts.shape[1:] or not all(
            table.ndim == 2 and table.dtype == np.float32 and len(table) > self.n_items >= 0 for table in tables
        ):
            raise ValueError("the matcher's arrays do not fit together")

    def user_vectors(self, pasts: UserHistories, attributes: CsrMatrix) -> Floats:
        """Each user's shares in the regions."""
        sums = DesignMatrix(gate_rows(pasts, attributes, self.n_items), len(self.gates)).times(self.gates, Executor(1))
        shares = np.exp(sums - sums.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def item_vectors(self, attributes: CsrMatrix, is_known: Bools) -> Floats:
        """Each item's chance in each region."""
        rows = expert_rows(attributes, is_known, self.n_items)
        return sigmoid(DesignMatrix(rows, len(self.experts)).times(self.experts, Executor(1)))


def gate_rows(pasts: UserHistories, attributes: CsrMatrix, n_items: int) -> CsrMatrix:
    """The features of users."""
    intercept = CsrMatrix.of_fields(np.full((len(pasts), 1), n_items), np.ones(len(pasts), np.float32))
    return side_by_side([pasts.weighted(_REACH), intercept, attributes.moved(n_items + 1)])


def expert_rows(attributes: CsrMatrix, is_known: Bools, n_items: int) -> CsrMatrix:
    """The features of items."""
    ids = np.where(is_known, np.arange(len(is_known)), n_items)[:, None]
    return side_by_side([CsrMatrix.of_fields(ids, np.ones(len(ids), np.float32)), attributes.moved(n_items + 1)])
