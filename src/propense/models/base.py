"""What the four estimators of matrices share: checking input, the two solvers' loops, and predicting."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from propense.core.arrays import Array, Floats, Ints
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.learners.dataset import Dataset, ModelInputs
from propense.learners.mlr.model import NO_ROLES
from propense.metrics.losses import sigmoid
from propense.models.matrices import to_csr

Shared: TypeAlias = Sequence[tuple[Any, Any]]
"""Side tables, each ``(matrix, index)``: row ``r`` of X goes on with the columns of ``matrix[index[r]]``."""

_ACCEPTED: dict[str, Any] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32], "ensure_all_finite": False}

_LARGEST_ONLINE = 1000
"""The online solver diverges on features of a larger size."""


class SparseClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A binary classifier for dense or sparse input."""

    _at_least: ClassVar[dict[str, float]]
    """The least value of each numeric parameter. An int means that the parameter is one too."""
    solver: str
    passes: int
    random_state: Any
    n_jobs: int | None

    @abstractmethod
    def _fit_batch(self, dataset: Dataset, dtype: type[np.floating]) -> Any:
        """Return the model that the batch solver finds for the rows as they were given, with equal ones unmerged."""

    @abstractmethod
    def _untrained(self, dataset: Dataset) -> Any:
        """Return the model that the online solver starts from."""

    def _roles(self, n_features: int) -> Ints:
        return NO_ROLES

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, shared: Shared = ()) -> Self:
        """Learn from the start, and return the estimator.

        Args:
            X: An array or a sparse matrix, ``(n_samples, n_features)``. Float32 is solved in Float32, which is faster.
            y: The labels, of two classes.
            sample_weight: Each row's weight. By default, 1.
            shared: Side tables, each ``(matrix, index)``. Row ``r`` goes on with the columns of ``matrix[index[r]]``.
        """
        dataset, dtype = self._to_dataset(X, y, sample_weight, shared, None, first=True)
        if self.solver == "lbfgs":
            self.model_ = self._fit_batch(dataset, dtype)
            return self
        self.model_ = self._untrained(dataset)
        self.n_iter_ = 0
        rng = np.random.default_rng(self._seed)
        for _ in range(self.passes):
            self._pass_over(dataset.take(rng.permutation(len(dataset))))
        return self

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, shared: Shared = ()
    ) -> Self:
        """Make one pass of the online solver over the rows in their order, from where the model stands.

        The arguments are as for `fit`. The first call also needs the two `classes`.
        """
        first = not hasattr(self, "model_")
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        dataset, _ = self._to_dataset(X, y, sample_weight, shared, classes, first=first)
        if first:
            self.model_, self.n_iter_ = self._untrained(dataset), 0
        elif not self.model_.is_open:
            self.model_ = self.model_.reopened(dataset.design.n_features)
        self._pass_over(dataset)
        return self

    def _pass_over(self, dataset: Dataset) -> None:
        values = [rows.values for rows in (dataset.design.per_row, dataset.design.shared) if len(rows.values)]
        largest = max((max(entries.max(), -entries.min()) for entries in values), default=0)
        if largest > _LARGEST_ONLINE:
            raise ValueError(
                f"X has a value of {largest:.3g}, and the online solver diverges beyond {_LARGEST_ONLINE}. "
                "Scale the features first, as with MaxAbsScaler."
            )
        self.model_ = self.model_.partial_fit(dataset, self._roles(dataset.design.n_features), self._seed)
        self.n_iter_ += 1

    def decision_function(self, X: Any, *, shared: Shared = ()) -> Floats:
        """Return each row's log-odds of the second class. The arguments are as for `fit`."""
        design = self._checked(X, shared)
        return self.model_.decision_function(ModelInputs(sparse=design), self._executor)  # type: ignore[no-any-return]

    def predict_proba(self, X: Any, *, shared: Shared = ()) -> Floats:
        """Return the probability of each class, ``(n_samples, 2)``. The arguments are as for `fit`."""
        log_odds = self.decision_function(X, shared=shared)
        return np.column_stack([sigmoid(-log_odds), sigmoid(log_odds)])

    def predict(self, X: Any, *, shared: Shared = ()) -> Array:
        """Return each row's likelier class. The arguments are as for `fit`."""
        is_second = self.decision_function(X, shared=shared) > 0
        return self.classes_[is_second.astype(int)]  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def _executor(self) -> Executor:
        return Executor.local(self.n_jobs if self.n_jobs and self.n_jobs > 0 else None)

    def _checked(self, X: Any, shared: Shared) -> DesignMatrix:
        check_is_fitted(self)
        return self._design(validate_data(self, X, reset=False, **_ACCEPTED), shared)

    def _design(self, x: Any, shared: Shared) -> DesignMatrix:
        n_features, sides = x.shape[1], []
        for matrix, rows in shared:
            side, index = check_array(matrix, **_ACCEPTED), np.asarray(rows)
            if (
                index.shape != x.shape[:1]
                or index.dtype.kind not in "iu"
                or index.min() < 0
                or index.max() >= side.shape[0]
            ):
                raise ValueError("Each index in shared must give, for every row of X, a row number of its matrix.")
            sides.append((to_csr(side, self._executor, n_features), index.astype(np.int64)))
            n_features += side.shape[1]
        return DesignMatrix.with_shared_rows(to_csr(x, self._executor), n_features, sides)

    def _to_dataset(
        self, X: Any, y: Any, sample_weight: Any, shared: Shared, classes: Any, *, first: bool
    ) -> tuple[Dataset, type[np.floating]]:
        self._check_parameters()
        x, y = validate_data(self, X, y, reset=first, **_ACCEPTED)
        weights = np.ones(len(y))
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, copy=True, ensure_non_negative=True)
            if weights.shape != y.shape or not weights.any():
                raise ValueError("sample_weight needs one weight for each row, and they cannot all be zero.")
        design = self._design(x, shared)
        if first:
            self.classes_ = _two_classes(y if classes is None else classes)
            self._seed = int(check_random_state(self.random_state).randint(2**31))
        is_second = y == self.classes_[1]
        if not (is_second | (y == self.classes_[0])).all():
            raise ValueError(f"y has a label that is not one of the classes {self.classes_.tolist()}.")
        return Dataset(sparse=design, y=is_second.astype(np.float64), weights=weights), x.dtype.type

    def _check_parameters(self) -> None:
        if self.solver not in ("lbfgs", "online"):
            raise ValueError(f"solver must be 'lbfgs' or 'online', not {self.solver!r}.")
        for name, least in self._at_least.items():
            value, is_whole = getattr(self, name), isinstance(least, int)
            kinds = int | np.integer if is_whole else int | float | np.number
            if value is not None and not (isinstance(value, kinds) and least <= value < np.inf):
                noun = "whole number" if is_whole else "number"
                raise ValueError(f"{name} must be a {noun} of {least} or more, not {value!r}.")


def _two_classes(labels: Any) -> Array:
    kind, classes = type_of_target(labels, input_name="y", raise_unknown=True), np.unique(labels)
    if kind != "binary":
        raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
    if len(classes) < 2:
        raise ValueError("Two classes are needed, and y has only one class.")
    return classes
