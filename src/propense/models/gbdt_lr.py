"""GBDT+LR."""

from typing import Any, ClassVar

import numpy as np

from propense.learners.dataset import Dataset
from propense.learners.gbdt_lr import GBDTLRModel, grow_leaves
from propense.learners.mlr.fit import MLRSettings, Structure, fit_mlr
from propense.learners.mlr.model import MLRModel
from propense.learners.mlr.objective import LR
from propense.models.base import SparseClassifier
from propense.models.matrices import merge_equal_rows


class GBDTLRClassifier(SparseClassifier):
    """Boosted trees as features for logistic regression (He et al. 2014).

    Each tree's leaf is a category, and LR learns on those and on the raw features. Two sets of `n_trees` trees
    are grown, each on half of the rows, so that LR sees only leaves of trees that never saw the row. The trees
    read the 300 commonest features. After the first fit, `partial_fit` leaves them fixed.

    Args:
        n_trees: The trees of each half.
        n_leaves: The most leaves of a tree.
        learning_rate: The trees' shrinkage.
        l1: Makes single weights of the linear layer zero.
        l2: The ridge on the linear layer.
        max_iter: The most iterations of the linear layer's solver.
        random_state: Fixes the halves and the trees.
        n_jobs: Threads; by default all cores. The model does not depend on it.

    Attributes:
        classes_: The two classes. The model gives the probability of the second.
        n_iter_: The batch solver's iterations, or the online solver's passes.

    Example:
        >>> X = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
        >>> GBDTLRClassifier(random_state=0).fit(X, X[:, 0] * X[:, 1] > 0).predict([[0.5, 0.5], [0.5, -0.5]])
        array([ True, False])
    """

    _at_least: ClassVar = {"n_trees": 1, "n_leaves": 2, "learning_rate": 1e-12, "l1": 0.0, "l2": 0.0, "max_iter": 0}
    solver = "lbfgs"

    def __init__(
        self,
        n_trees: int = 50,
        *,
        n_leaves: int = 12,
        learning_rate: float = 0.2,
        l1: float = 0.0,
        l2: float = 3.0,
        max_iter: int = 200,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_trees = n_trees
        self.n_leaves = n_leaves
        self.learning_rate = learning_rate
        self.l1 = l1
        self.l2 = l2
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit_batch(self, dataset: Dataset, dtype: type[np.floating]) -> GBDTLRModel:
        dataset = merge_equal_rows(dataset, self._executor)
        leaves, extended = grow_leaves(dataset, self.n_trees, self._tree_parameters, self._seed, self._executor)
        linear, result = fit_mlr(extended, self._linear_settings, Structure(), self._seed, self._executor, dtype=dtype)
        self.n_iter_ = result.iterations
        return GBDTLRModel(leaves, linear)

    def _untrained(self, dataset: Dataset) -> GBDTLRModel:
        """Grow the trees on the first rows, and start the linear layer from nothing."""
        leaves, extended = grow_leaves(
            merge_equal_rows(dataset, self._executor), self.n_trees, self._tree_parameters, self._seed, self._executor
        )
        return GBDTLRModel(
            leaves, MLRModel.untrained(LR, extended.design.n_features, self._linear_settings.steps, self._seed)
        )

    @property
    def _tree_parameters(self) -> dict[str, float]:
        return {"num_leaves": self.n_leaves, "learning_rate": self.learning_rate}

    @property
    def _linear_settings(self) -> MLRSettings:
        return MLRSettings(n_regions=0, l1=self.l1, l21=0.0, l2=self.l2, max_iter=self.max_iter)
