"""GBDT+LR."""

from typing import Any, ClassVar

import numpy as np

from propense.learners.dataset import Dataset
from propense.learners.gbdt_lr import GBDTLRModel, grow_leaves
from propense.learners.mlr.fit import MLRSettings, Structure, fit_mlr
from propense.learners.mlr.model import MLRModel
from propense.learners.mlr.objective import LR
from propense.models.base import SparseClassifier
from propense.models.matrices import merged


class GBDTLRClassifier(SparseClassifier):
    """Boosted trees as features for logistic regression (He et al. 2014).

    Each tree's leaf is a category, and LR learns on those and on the raw features. Two sets of `n_trees` trees
    are grown, each on half of the rows, so that LR sees only leaves of trees that never saw the row. The trees
    read the 300 commonest features. After the first fit, `partial_fit` leaves them fixed.

    >>> X = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    >>> GBDTLRClassifier(random_state=0).fit(X, X[:, 0] * X[:, 1] > 0).predict([[0.5, 0.5], [0.5, -0.5]])
    array([ True, False])
    """

    _at_least: ClassVar = {"n_trees": 1, "n_leaves": 2, "learning_rate": 1e-12, "l1": 0.0, "l2": 0.0, "max_iter": 0}
    solver = "lbfgs"

    def __init__(
        self, n_trees: int = 50, *, n_leaves: int = 12, learning_rate: float = 0.2, l1: float = 0.0, l2: float = 3.0,
        max_iter: int = 200, random_state: Any = None, n_jobs: int | None = None,
    ) -> None:  # fmt: skip
        self.n_trees, self.n_leaves, self.learning_rate, self.l1, self.l2 = n_trees, n_leaves, learning_rate, l1, l2
        self.max_iter, self.random_state, self.n_jobs = max_iter, random_state, n_jobs

    def _fit_batch(self, sample: Dataset, dtype: type[np.floating]) -> GBDTLRModel:
        sample = merged(sample, self._executor)
        leaves, extended = grow_leaves(sample, self.n_trees, self._trees, self._seed, self._executor)
        linear, descent = fit_mlr(extended, self._linear, Structure(), self._seed, self._executor, dtype=dtype)
        self.n_iter_ = descent.iterations
        return GBDTLRModel(leaves, linear)

    def _untrained(self, sample: Dataset) -> GBDTLRModel:
        """The first rows grow the trees. The linear layer then starts from nothing."""
        leaves, extended = grow_leaves(
            merged(sample, self._executor), self.n_trees, self._trees, self._seed, self._executor
        )
        return GBDTLRModel(leaves, MLRModel.untrained(LR, extended.design.n_features, self._linear.steps, self._seed))

    @property
    def _trees(self) -> dict[str, float]:
        return {"num_leaves": self.n_leaves, "learning_rate": self.learning_rate}

    @property
    def _linear(self) -> MLRSettings:
        return MLRSettings(0, self.l1, 0.0, self.l2, max_iter=self.max_iter)
