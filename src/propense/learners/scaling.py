"""Dense features, standardised for the learners that need it."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from propense.core.arrays import Floats
from propense.core.design_matrix import DesignMatrix
from propense.core.sparse import CsrMatrix
from propense.learners.dataset import ModelInputs

Rows = TypeVar("Rows", bound=ModelInputs)

_FARTHEST = 6.0
_SIZE = 0.3
"""The spread of each feature. A row has many, and they say much the same."""


@dataclass(frozen=True)
class Scaler:
    """Standardises and bounds each feature."""

    centre: Floats
    spread: Floats

    @classmethod
    def fit(cls, x: Floats) -> "Scaler":
        """From ``(n_features, n_rows)``."""
        return cls(x.mean(axis=1), x.std(axis=1).clip(0.01))

    def standardised(self, x: Floats) -> Floats:
        """Float32 ``(n_features, n_rows)``."""
        scaled = (x - self.centre[:, None]) / self.spread[:, None]
        return np.ascontiguousarray(scaled.clip(-_FARTHEST, _FARTHEST, out=scaled), np.float32)

    def with_sparse(self, inputs: Rows) -> Rows:
        """`inputs` with its dense features in sparse form too."""
        values = np.multiply(self.standardised(inputs.x).T, np.float32(_SIZE), order="C")
        columns = np.broadcast_to(np.arange(len(self.centre)), values.shape)
        return replace(inputs, sparse=DesignMatrix(CsrMatrix.of_fields(columns, values), len(self.centre)))
