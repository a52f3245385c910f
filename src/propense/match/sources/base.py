"""The protocol of a candidate source, and a base class for sources whose score is an inner product."""

from abc import abstractmethod
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.executor import Executor
from propense.core.sparse import CsrMatrix
from propense.learners.params import Params as BaseParams
from propense.match.sources.inputs import AttributeMatrix, Items, UserBatch, Users
from propense.match.sources.top_k import TopKIndex, inner_products


class CandidateSource(Protocol):
    """A fitted model that retrieves and scores items for users.

    A source is a frozen dataclass that inherits from this class and is listed in `registry.SOURCES`. Its fields are
    what the model file holds, so they hold nothing of any user, and `__post_init__` raises ValueError if they do not
    fit together. Wherever `candidates` appear they are one sparse row of items for each user of the batch, and the
    result has one value for each entry.
    """

    KIND: ClassVar[str]
    """The name in ``--model``, ``--source``, reports and model files."""
    Params: ClassVar[type[BaseParams]] = BaseParams
    """A frozen dataclass, which is the only home of the source's ``--set`` names, defaults and bounds."""
    READS_ATTRIBUTES: ClassVar[bool] = False
    """Whether it uses ``--users`` and ``--items``. In fusion, the first that does serves users without a history."""
    FITS_ON_ONE_THREAD: ClassVar[bool] = False
    """If so, the sources that are fitted at the same time get one thread fewer."""
    FITS_ON_ALL_THREADS: ClassVar[bool] = False
    """If so, it is fitted after the others, and not beside them."""
    FUSION_WEIGHT: ClassVar[float] = 1.0
    """Its weight in reciprocal rank fusion, which stands in where a log is too small to train a ranker."""

    @classmethod
    @abstractmethod
    def fit(cls, users: Users, items: AttributeMatrix, params: Any, seed: int, executor: Executor) -> Self:
        """Learn from the users' histories. `items` has a row for every item, which is empty without attributes."""

    def refit(self, users: Users, items: AttributeMatrix, params: Any, seed: int, executor: Executor) -> Self:
        """Learn from the same users and items with more of the log. It may start from what this source has learned."""
        return self.fit(users, items, params, seed, executor)

    @classmethod
    def suits(cls, users: Users, *, keep_seen: bool) -> bool:
        """Return whether fusion should try it on this log. `keep_seen` says if lists may hold a user's own items."""
        return True

    @classmethod
    def title(cls) -> str:
        """Return the source's name as a sentence has it."""
        return cls.KIND

    @property
    @abstractmethod
    def n_items(self) -> int:
        """The number of items that it was fitted to. A batch's catalogue may have more."""

    @abstractmethod
    def top_k(self, users: UserBatch, k: int, exclude: CsrMatrix) -> Ints:
        """Return ``(n_users, k)``: each user's best items, in any order, with -1 in spare places.

        They are among ``users.items.allowed``, and not in the user's row of `exclude`.
        """

    @abstractmethod
    def score(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        """Return the score of each candidate. Higher is better, and the ranker reads 0 or less as no evidence."""

    def fits_attributes(self, n_user_features: int, n_item_features: int) -> bool:
        """Return whether it can read attributes of these widths. A model file in which it cannot is refused."""
        return True

    def covers(self, users: UserBatch) -> Bools:
        """Return which users the source can say anything about. The others get what is popular."""
        return users.has_history

    def extra_scores(self, users: UserBatch, candidates: CsrMatrix) -> dict[str, Floats]:
        """Return further scores by name. The ranker reads them like `score`, relative to the user's other ones."""
        return {}

    def features(self, users: UserBatch, candidates: CsrMatrix) -> dict[str, Floats]:
        """Return features by name that the ranker reads as they are, so a refit must not change their scale."""
        return {}


class InnerProductSource(CandidateSource):
    """A source that gives only vectors of users and of items, and gets exact search and scoring from here."""

    @abstractmethod
    def user_vectors(self, users: UserBatch) -> Floats:
        """Return ``(n_users, width)``."""

    @abstractmethod
    def item_vectors(self, items: Items) -> Floats:
        """Return ``(items.n_items, width)`` in float32."""

    def top_k(self, users: UserBatch, k: int, exclude: CsrMatrix) -> Ints:
        """Return the items with the largest inner products, for the users that the source covers."""
        best = self._index(users.items).top(self._cached_user_vectors(users), k, exclude)
        return np.where(self.covers(users)[:, None], best, -1)

    def score(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        """Return the inner product of each candidate and its user."""
        return inner_products(self._cached_user_vectors(users), self._cached_item_vectors(users.items), candidates)

    def _cached_user_vectors(self, users: UserBatch) -> Floats:
        return users.cached(self.KIND, self.user_vectors)

    def _cached_item_vectors(self, items: Items) -> Floats:
        return items.cached(self.KIND, self.item_vectors)

    def _index(self, items: Items) -> TopKIndex:
        return items.index(self.KIND, self._cached_item_vectors(items))
