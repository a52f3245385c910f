"""What a learner and its fitted model provide. Training, scoring and the model file know them only through this.

A class inherits from the protocols that it implements. That is how the model file finds a fitted model by its `KIND`.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.learners import params
from propense.learners.attributions import Attributions, FeatureGroups
from propense.learners.dataset import Dataset, ModelInputs
from propense.optim.early_stopping import ValidationPoint

if TYPE_CHECKING:
    from propense.learners.mlr.fit import Structure
    from propense.learners.runtime import Runtime

InputForm: TypeAlias = Literal["dense", "sparse"]


class FittedModel(Protocol):
    """A frozen dataclass of numbers, arrays and other such records, which the model file stores field by field."""

    KIND: ClassVar[str]
    """Its name in model files, which must never change."""
    INPUTS: ClassVar[InputForm]
    """The form of `ModelInputs` that it reads."""

    def decision_function(self, inputs: ModelInputs, executor: Executor) -> Floats:
        """Return each row's log-odds."""

    def attributions(self, inputs: ModelInputs, groups: FeatureGroups) -> Attributions:
        """Split each row's log-odds into a base and what each group of features adds to it."""

    def describe(self) -> str:
        """Return a few words for summaries, such as ``a forest of 100 trees``."""


@runtime_checkable
class StagedModel(FittedModel, Protocol):
    """A model that is built up tree by tree."""

    def staged(self, x: Floats) -> Floats:
        """Return the log-odds with 0, 1, 2, ... trees, ``(n_rows, n_trees + 1)``, from dense features."""


@runtime_checkable
class OnlineModel(FittedModel, Protocol):
    """A model of sparse features that can go on learning from new rows."""

    @property
    def is_open(self) -> bool:
        """Whether `partial_fit` can go on without `reopened`."""

    def reopened(self, n_features: int) -> Self:
        """Return a copy that `partial_fit` may change, with room for `n_features`."""

    def feature_roles(self, structure: "Structure") -> Ints:
        """Return the `roles` to give `partial_fit` under `structure`. Empty roles give each feature every weight."""

    def partial_fit(self, data: Dataset, roles: Ints, seed: int) -> Self:
        """Take one pass over the rows in their order. This model's arrays are changed, so use only the result."""

    def decayed(self, share: float) -> Self:
        """Return the model after a `share` of one pass's weight decay, if it needs any to bear several passes."""
        return self

    def learned_features(self) -> Bools:
        """Return for each feature whether training has met it."""

    def without_state(self) -> Self:
        """Return the model without its optimiser's state, which scoring does not need."""


class FitResult(NamedTuple):
    """A fitted model, and what its refit needs to know."""

    model: FittedModel
    choices: Mapping[str, float] = MappingProxyType({})
    """What validation chose, such as the number of trees."""
    validation_curve: tuple[ValidationPoint, ...] = ()
    """The validation loss at some of the solver's iterations."""
    tuned: Mapping[str, float] = MappingProxyType({})
    """The parameters that ``--tune`` moved from their defaults."""


class Learner(Protocol):
    """A way to fit a model. Its methods are given `params` as an instance of its `Params`."""

    Params: ClassVar[type[params.Params]]
    INPUTS: ClassVar[InputForm]
    """The form of the rows that it learns from."""
    IS_DISTRIBUTED: ClassVar[bool] = False
    """Whether it can learn from rows and weights that are sharded over a cluster."""
    GIVES_RULES: ClassVar[bool] = False
    """Whether its model is one tree, whose rules are shown to people."""

    def fit(self, train: Dataset, valid: Dataset, params: Any, runtime: "Runtime") -> FitResult:
        """Learn from `train`, and make every choice, such as when to stop, on `valid`."""

    def refit(self, data: Dataset, previous: FitResult, params: Any, runtime: "Runtime") -> FittedModel:
        """Learn from all of `data`, with the choices of `previous`."""


@runtime_checkable
class OnlineLearner(Learner, Protocol):
    """A learner that can also learn from nothing in one pass over a stream."""

    HASH_BITS: ClassVar[int] = 21
    """By default, a stream's IDs are hashed into 2 to this power of features."""

    def untrained(self, n_features: int, params: Any, runtime: "Runtime") -> OnlineModel:
        """Return the model that the online solver starts from."""
