"""The click task as a scikit-learn estimator."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from propense.clicks.api import train_clicks
from propense.clicks.scoring.score import Scorer
from propense.core.arrays import Array, Floats
from propense.core.executor import Executor
from propense.core.progress import logger
from propense.encoding.fields import ITEMS, USERS
from propense.io.readers.records import to_series
from propense.io.sources import open_table
from propense.io.table import normalise_name
from propense.io.values.parse_options import ParseOptions
from propense.metrics.losses import probabilities
from propense.task.arguments import Names

_SET_BY_THE_ESTIMATOR = {
    "label": "y",
    "weight": "sample_weight",
    "impressions": "sample_weight",
    "seed": "random_state",
    "threads": "n_jobs",
}
"""The options of `train_clicks` that scikit-learn has other names for."""
_PASSED_ON = ("model", "set", "time", "group", "position", "ignore", "ids", "numbers", "lists")


class ClickClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A binary classifier for a pandas or Polars DataFrame of raw columns: IDs, numbers, lists and times.

    It runs `propense.train_clicks`, which encodes the columns, holds out rows to tune and calibrate on, and then learns
    from all. Cells may be empty, and values may be new when it predicts. An array's columns are named ``x0``, ``x1``
    and so on.

    Args:
        model: The learner, such as ``"auto"``, ``"lr"``, ``"fm"``, ``"mlr"`` or ``"gbdt"``.
        set: The learner's parameters, such as ``{"n_regions": 6}``.
        time: The column that says when. By default it is found by its name, and ``""`` means that there is none.
        group: The column of the page, request or session, which is never a feature. It is found likewise.
        position: The columns that say where the item was shown. They are found likewise.
        ignore: The columns to leave out.
        ids: The columns to read as IDs, whatever they look like.
        numbers: The columns to read as quantities.
        lists: The columns to read as lists.
        options: Further keywords of `propense.train_clicks`, such as ``{"timezone": "Asia/Tokyo"}``. The side tables
            ``users`` and ``items`` are also used to predict.
        random_state: Fixes every random choice.
        n_jobs: Threads; by default all cores. The model does not depend on it.
        verbose: Whether progress and notes about the data go to the ``propense`` logger.

    Attributes:
        model_: The `propense.ClickModel`, with its summary, report and file. It gives the chance of ``classes_[1]``.
        classes_: The two labels, sorted.
        feature_names_in_: The names of the columns, if they were all text.
        n_features_in_: The number of columns.

    Example:
        >>> import propense
        >>> from propense.models import ClickClassifier
        >>> table = propense.simulate_clicks(2000)
        >>> classifier = ClickClassifier(model="lr").fit(table.drop("click"), table["click"])
        >>> classifier.predict_proba(table.drop("click")).shape
        (2000, 2)
    """

    def __init__(
        self,
        model: str = "auto",
        *,
        set: Mapping[str, Any] | None = None,  # noqa: A002
        time: str | None = None,
        group: str | None = None,
        position: Names = None,
        ignore: Names = None,
        ids: Names = None,
        numbers: Names = None,
        lists: Names = None,
        options: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.set = set
        self.time = time
        self.group = group
        self.position = position
        self.ignore = ignore
        self.ids = ids
        self.numbers = numbers
        self.lists = lists
        self.options = options
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the start, and return the estimator.

        Args:
            X: The raw columns, without the label.
            y: The labels, of two classes. If it is a named series, the model's summary uses that name.
            sample_weight: Each row's weight. By default, 1.
        """
        keywords = self._keywords()
        frame = self._to_frame(X, reset=True)
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        check_consistent_length(frame, labels, sample_weight)
        classes, is_positive = np.unique(labels, return_inverse=True)
        if len(classes) != 2:
            raise ValueError(f"Only binary classification is supported. y has {len(classes)} class(es).")
        name = getattr(y, "name", None)
        label = _unused_name(name if name and isinstance(name, str) else "label", frame.columns)
        added = {label: is_positive}
        weight = ""  # No column of X is taken for weights or totals by its name.
        if sample_weight is not None:
            weight = _unused_name("sample_weight", [*frame.columns, label])
            added[weight] = column_or_1d(sample_weight, dtype=np.float64)
        with self._logging():
            self.model_ = train_clicks(
                _with_columns(frame, added), label=label, weight=weight, impressions="", **keywords
            )
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return each row's calibrated log-odds of ``classes_[1]``.

        Args:
            X: The columns of training, in their order.
        """
        check_is_fitted(self, "model_")
        options = self.options or {}
        sides = {USERS: options.get("users"), ITEMS: options.get("items")}
        table = open_table(self._to_frame(X, reset=False))
        with self._logging():
            return Scorer(self.model_.fitted, table, sides, ParseOptions(), None).log_odds(
                Executor.local(self._threads())
            )

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's chance of each of `classes_`, as ``(n_samples, 2)``.

        Args:
            X: The columns of training, in their order.
        """
        positive = probabilities(self.decision_function(X))
        return np.column_stack([1 - positive, positive])

    def predict(self, X: Any) -> Array:
        """Return each row's likelier class.

        Args:
            X: The columns of training, in their order.
        """
        is_positive = self.decision_function(X) > 0
        return np.take(self.classes_, is_positive.astype(np.intp))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _keywords(self) -> dict[str, Any]:
        """Return the keywords of `train_clicks`, but for those of the label and the weights."""
        options = self.options or {}
        for name in options:
            if name in _PASSED_ON or name in _SET_BY_THE_ESTIMATOR:
                raise ValueError(f"options cannot hold {name!r}. Give it as {_SET_BY_THE_ESTIMATOR.get(name, name)}.")
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(np.iinfo(np.int32).max)
        passed_on = {name: getattr(self, name) for name in _PASSED_ON}
        return {**options, **passed_on, "seed": int(seed), "threads": self._threads()}

    def _threads(self) -> int | None:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else None

    @contextmanager
    def _logging(self) -> Iterator[None]:
        """Drop the package's log records while the context is open, unless `verbose` is set."""

        def is_shown(_record: logging.LogRecord) -> bool:
            return self.verbose

        logger.addFilter(is_shown)
        try:
            yield
        finally:
            logger.removeFilter(is_shown)

    def _to_frame(self, features: Any, *, reset: bool) -> Any:
        """Record or check the columns of X, and return it as a frame with the names that the model knows."""
        if not hasattr(features, "columns"):
            features = check_array(
                features if hasattr(features, "dtype") else np.array(features, object),
                dtype=None,
                ensure_all_finite=False,
            )
        validate_data(self, features, reset=reset, skip_check_array=True)
        names = list(getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)]))
        if isinstance(features, np.ndarray):
            return pl.DataFrame(
                {name: to_series(column.tolist()) for name, column in zip(names, features.T, strict=True)}
            )
        if isinstance(features, pl.DataFrame):
            return features.rename(dict(zip(features.columns, names, strict=True)))
        if not hasattr(features, "set_axis"):
            raise TypeError(f"X must be a pandas or Polars DataFrame, or an array, not {type(features).__name__}.")
        return features.set_axis(names, axis="columns").reset_index(drop=True)  # pandas' index is no feature.


def _unused_name(name: str, columns: Collection[str]) -> str:
    """Return `name`, with a number after it if a column has it in any letter case and spacing."""
    taken = {normalise_name(column) for column in columns}
    candidates = [name, *(f"{name} {number}" for number in range(2, len(taken) + 2))]
    return next(candidate for candidate in candidates if normalise_name(candidate) not in taken)


def _with_columns(frame: Any, columns: Mapping[str, Array]) -> Any:
    """Return a copy of a Polars or pandas frame with more columns."""
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(pl.Series(name, values) for name, values in columns.items())
    return frame.assign(**columns)
