"""What candidate sources are given: users, the items of a catalogue, and a batch of users to find items for."""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.sparse import CsrMatrix
from propense.match.data.histories import UserHistories
from propense.match.sources.top_k import TopKIndex

Value = TypeVar("Value")

MAX_HISTORY = 200
"""Sources read only so many of a user's latest items, which bounds the cost of a user."""


class AttributeMatrix(NamedTuple):
    """The attributes of users or of items, as one sparse row each."""

    rows: CsrMatrix
    n_features: int


class Users(NamedTuple):
    """Everything that is known of some users."""

    histories: UserHistories
    attributes: AttributeMatrix
    rejected: CsrMatrix | None = None
    """The items that each user has turned down, which are never listed for them."""

    def take(self, users: Ints) -> "Users":
        """Return the users with the given numbers."""
        return Users(
            histories=self.histories.take(users),
            attributes=self.attributes._replace(rows=self.attributes.rows.take(users)),
            rejected=None if self.rejected is None else self.rejected.take(users),
        )

    def excluded_items(self, *, keep_seen: bool) -> CsrMatrix:
        """Return the items to leave out of each user's list."""
        seen = CsrMatrix.empty(len(self.histories)) if keep_seen else self.histories.rows()
        if self.rejected is None:
            return seen
        order = np.argsort(np.concatenate([seen.entry_rows, self.rejected.entry_rows]), kind="stable")
        items = np.concatenate([seen.columns, self.rejected.columns])[order]
        return seen._replace(starts=seen.starts + self.rejected.starts, columns=items)


class _Cache:
    """Keeps what sources derive from an object for as long as that object lives."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def cached(self, key: str, compute: Callable[[Self], Value]) -> Value:
        """Return ``compute(self)``, which is called only the first time that `key` is used."""
        if key not in self._values:
            self._values[key] = compute(self)
        value: Value = self._values[key]
        return value


class Items(_Cache):
    """The items of training, followed by any newer ones that have only attributes.

    Attributes:
        attributes: One row for each item.
        popularity: Each item's share of the interactions of training.
        is_known: Which items had an interaction in training.
        has_attributes: Which items have any attribute.
        allowed: Which items may be listed.
    """

    def __init__(self, attributes: AttributeMatrix, popularity: Floats) -> None:
        super().__init__()
        self.attributes = attributes
        self.n_items = attributes.rows.n_rows
        self.popularity = np.pad(popularity, (0, self.n_items - len(popularity)))
        self.is_known = self.popularity > 0
        self.has_attributes = np.diff(attributes.rows.starts) > 0
        self.allowed = self.is_known | self.has_attributes
        self._indexes: dict[str, TopKIndex] = {}

    def restricted_to(self, items: Ints) -> Self:
        """Return a copy that allows only `items`. It shares the cached values, so none may depend on `allowed`."""
        restricted = copy(self)
        restricted.allowed = np.bincount(items, minlength=self.n_items) > 0
        restricted._indexes = {}
        return restricted

    def index(self, key: str, vectors: Floats) -> TopKIndex:
        """Return the search index over the allowed rows of `vectors`, which is built once for each `key`."""
        if key not in self._indexes:
            self._indexes[key] = TopKIndex.of(vectors, self.allowed)
        return self._indexes[key]

    def padded(self, table: Floats) -> Floats:
        """Extend a table with a row for each item of training by a row of zeros for each newer item."""
        if len(table) == self.n_items:
            return table
        return np.pad(table, ((0, self.n_items - len(table)), (0, 0)))


class UserBatch(_Cache):
    """Some users for whom candidates are sought among `items`.

    Attributes:
        histories: Each user's latest `MAX_HISTORY` items among those that training knew.
        full_histories: All their items, including those that have only attributes.
        attributes: One row for each user.
        has_history: Which users have any item in `histories`.
        now: The moment for which each user's list is made, on the scale of `UserHistories.moments`.
    """

    def __init__(self, users: Users, items: Items, *, at_last_interaction: bool) -> None:
        super().__init__()
        self.items = items
        self.attributes = users.attributes.rows
        self.full_histories = users.histories
        self.histories = users.histories.where(items.is_known[users.histories.items]).last(MAX_HISTORY)
        self.has_history = self.histories.lengths > 0
        self.now = self.histories.latest if at_last_interaction else np.ones(len(self), np.float32)

    def __len__(self) -> int:
        return len(self.histories)
