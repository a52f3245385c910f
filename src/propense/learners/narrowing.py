"""FM and MLR start from LR, and most features can stay as LR left them: rare IDs, and combinations of columns.

Those features' part of each row becomes a fixed offset, and the solver carries only the rest.
"""

from dataclasses import dataclass, replace

import numpy as np

from propense.core.arrays import Bools, Floats
from propense.core.design_matrix import presence
from propense.learners.dataset import Dataset
from propense.learners.lr import FittedLR
from propense.learners.mlr.fit import Structure
from propense.learners.runtime import Runtime

_MIN_ROWS = 3
"""A feature that fewer rows have keeps LR's weight."""


@dataclass(frozen=True, kw_only=True)
class Narrowed:
    """The rows and the start of a fit, over the `kept` features."""

    train: Dataset
    valid: Dataset | None
    structure: Structure
    start: Floats
    """The solver's rows of the LR."""
    kept: Bools

    @classmethod
    def whole(cls, train: Dataset, valid: Dataset | None, lr: FittedLR, runtime: Runtime) -> "Narrowed":
        """Keep every feature."""
        kept = np.ones(train.design.n_features, bool)
        return cls(train=train, valid=valid, structure=runtime.structure, start=lr.weights, kept=kept)

    @classmethod
    def of(cls, train: Dataset, valid: Dataset | None, lr: FittedLR, runtime: Runtime) -> "Narrowed":
        """Leave out rare and crossed features. Positions are always kept, since their weight is of another kind."""
        rows = train.design.column_sums(train.weights, runtime.executor, presence)
        kept = (rows >= _MIN_ROWS) | (rows == 0)
        if runtime.crossed is not None:
            kept &= ~runtime.crossed
        if runtime.structure.bias is not None:
            kept |= runtime.structure.bias
        if not train.communicator.allreduce(np.count_nonzero(~kept)):
            return cls.whole(train, valid, lr, runtime)
        fixed_weights = lr.model.table[:, :1] * ~kept[:, None]

        def narrow(data: Dataset) -> Dataset:
            offsets = data.design.matmul(fixed_weights, runtime.executor)[:, 0]
            return replace(data, sparse=data.design.select_features(kept), offsets=offsets)

        return cls(
            train=narrow(train),
            valid=None if valid is None else narrow(valid),
            structure=Structure(*(None if mask is None else mask[kept] for mask in vars(runtime.structure).values())),
            start=lr.weights[np.append([True, True], kept)],
            kept=kept,
        )

    def widen(self, table: Floats, lr: FittedLR, *, weight_column: int, n_state_columns: int) -> Floats:
        """Return a table over all features again, in which those that were left out have LR's weight and state.

        Args:
            table: A row for each kept feature.
            lr: The LR that the others were fixed at.
            weight_column: The column of a feature's linear weight.
            n_state_columns: How many of the last columns are the online solver's summed squared gradients.
        """
        if self.kept.all():
            return table
        wide = np.zeros((len(self.kept), table.shape[1]), table.dtype)
        wide[:, weight_column] = lr.model.table[:, 0]
        wide[:, -n_state_columns:] = lr.model.table[:, -1:]
        wide[self.kept] = table
        return wide
