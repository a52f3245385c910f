"""What a learner is given besides its rows and its parameters."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from propense.core.arrays import Bools, Ints
from propense.core.executor import Executor
from propense.learners.mlr.fit import Structure


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The seed, the threads, and what the task knows about the features of one training set."""

    seed: int
    executor: Executor
    structure: Structure = field(default_factory=Structure)
    """The sparse features that have a special role, such as positions."""
    readable: Ints | None = None
    """The dense features that rules may use, if not all."""
    crossed: Bools | None = None
    """The sparse features that stand for combinations of columns."""
    row_length: float | None = None
    """The mean number of sparse features in a row, where the online solver has had a pass to count them."""
    cache: dict[Hashable, Any] = field(default_factory=dict)
    """Fits to this training set that several learners start from."""
