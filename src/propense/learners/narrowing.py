"""FM and MLR start from LR, and most features can stay as LR left them: rare IDs, and combinations of columns.

Those features' part of each row becomes a fixed offset, and the solver carries only the rest.
"""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from propense.core.arrays import Bools, Floats
from propense.core.design_matrix import presence
from propense.learners.dataset import Dataset
from propense.learners.fm.model import FMModel
from propense.learners.mlr.fit import Structure
from propense.learners.mlr.model import MLRModel
from propense.training.context import FitContext, Ridge

Model = TypeVar("Model", MLRModel, FMModel)

_FEWEST_ROWS = 3


@dataclass(frozen=True)
class Narrowed:
    """The rows and the start of a fit, over the `kept` features."""

    sample: Dataset
    valid: Dataset | None
    structure: Structure
    linear: Floats
    """The solver's rows of the LR."""
    kept: Bools
    _whole: MLRModel

    @classmethod
    def of(cls, context: FitContext, sample: Dataset, valid: Dataset | None, ridge: Ridge) -> "Narrowed":
        """Positions are always kept, since they have a weight of another kind."""
        rows = sample.design.column_sums(sample.weights, context.executor, presence)
        kept = (rows >= _FEWEST_ROWS) | (rows == 0)
        kept &= True if context.combined is None else ~context.combined
        kept |= False if context.structure.bias is None else context.structure.bias
        if not sample.communicator.allreduce(np.count_nonzero(~kept)):
            return cls(sample, valid, context.structure, ridge.weights, kept, ridge.model)
        settled = ridge.model.table[:, :1] * ~kept[:, None]

        def narrowed(own: Dataset) -> Dataset:
            offsets = own.design.times(settled, context.executor)[:, 0]
            return replace(own, sparse=own.design.only(kept), offsets=offsets)

        structure = Structure(*(None if mask is None else mask[kept] for mask in vars(context.structure).values()))
        linear = ridge.weights[np.append([True, True], kept)]
        return cls(narrowed(sample), None if valid is None else narrowed(valid), structure, linear, kept, ridge.model)

    def widened(self, model: Model) -> Model:
        """Over all features again. A row of its table ends in the optimiser's state."""
        weight, state = (model.n_factors, 2) if isinstance(model, FMModel) else (2 * model.head.regions, 1)
        table = np.zeros((len(self.kept), model.table.shape[1]), model.table.dtype)
        table[:, weight], table[:, -state:] = self._whole.table[:, 0], self._whole.table[:, -1:]
        table[self.kept] = model.table
        return replace(model, table=table)
