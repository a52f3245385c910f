"""Dense features, standardised for the learners that need it."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from propense.core.arrays import Floats
from propense.core.design_matrix import DesignMatrix
from propense.core.sparse import CsrMatrix
from propense.learners.dataset import ModelInputs

Inputs = TypeVar("Inputs", bound=ModelInputs)

_MAX_Z_SCORE = 6.0
_MIN_SPREAD = 0.01
_SPARSE_SPREAD = 0.3
"""The spread of each feature in sparse form. A row has many, and they say much the same."""


@dataclass(frozen=True)
class Scaler:
    """Standardises and bounds each feature."""

    centre: Floats
    spread: Floats

    @classmethod
    def fit(cls, x: Floats) -> "Scaler":
        """Measure the features of `x`, of shape ``(n_features, n_rows)``."""
        return cls(centre=x.mean(axis=1), spread=x.std(axis=1).clip(_MIN_SPREAD))

    def standardised(self, x: Floats) -> Floats:
        """Return bounded z-scores, as Float32 ``(n_features, n_rows)``."""
        scaled = (x - self.centre[:, None]) / self.spread[:, None]
        return np.ascontiguousarray(scaled.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE, out=scaled), np.float32)

    def with_sparse(self, inputs: Inputs) -> Inputs:
        """Return `inputs` with its dense features, standardised, in sparse form too."""
        values = np.multiply(self.standardised(inputs.x).T, np.float32(_SPARSE_SPREAD), order="C")
        columns = np.broadcast_to(np.arange(len(self.centre)), values.shape)
        return replace(inputs, sparse=DesignMatrix(CsrMatrix.from_fields(columns, values), len(self.centre)))
