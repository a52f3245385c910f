"""The candidates of a batch of users, with every source's score of each."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor, one_blas_thread
from propense.core.sparse import CsrMatrix
from propense.match.catalog import Catalog
from propense.match.sources.inputs import UserBatch, Users

Result = TypeVar("Result")

# Within these two limits, a sort key holds a user, a score and a position in 64 bits.
_MAX_BATCH_USERS = 1024
_POSITION_BITS = 20
_SCORE_BITS = 32

_CANDIDATES_PER_BATCH = 50_000
"""About so many from each source, which bounds the memory of a batch."""


class CandidatePool:
    """The union of the `k` best items of each source in `names`. Short lists are filled up with popular items.

    Attributes:
        users: The batch, as the sources read it.
        retrieved: Each source's best items, ``(n_users, k)``, with -1 in spare places.
        candidates: One row of items for each user. The most popular stand first, and so win ties.
    """

    def __init__(
        self, catalog: Catalog, users: Users, names: Sequence[str], k: int, *, keep_seen: bool = False
    ) -> None:
        self.catalog = catalog
        self.sources = catalog.sources
        self.users = UserBatch(users, catalog, at_last_interaction=self.sources.at_last_interaction)
        exclude = users.excluded_items(keep_seen=keep_seen)
        self.retrieved = {name: self.sources[name].top_k(self.users, k, exclude) for name in names}
        self.candidates = self._union(k, exclude)

        popularity = self.sources.popular.score(self.users, self.candidates)
        order = self.argsort(popularity)
        self.candidates = self.candidates._replace(columns=self.candidates.columns[order])
        self._scores = {self.sources.popular.KIND: popularity[order]}

    def _union(self, k: int, exclude: CsrMatrix) -> CsrMatrix:
        lists = list(self.retrieved.values())
        if self.sources.popular.KIND not in self.retrieved:
            is_short = lists[0].min(axis=1) < 0
            lists.append(self.sources.popular.fill_up(self.users, is_short, k, exclude))
        items = np.sort(np.hstack(lists), axis=1)
        is_distinct = (items >= 0) & (np.diff(items, prepend=-1) > 0)
        return CsrMatrix.from_fields(items).select_entries(is_distinct.ravel())

    def scores(self, name: str) -> Floats:
        """Return one source's score of every candidate."""
        if name not in self._scores:
            self._scores[name] = self.sources[name].score(self.users, self.candidates)
        return self._scores[name]

    def scores_with_fallback(self, name: str) -> Floats:
        """Return one source's scores, with popularity in their place for users that it does not cover."""
        is_covered = self.sources[name].covers(self.users)
        if is_covered.all():
            return self.scores(name)
        return np.where(is_covered[self.user_rows], self.scores(name), self.scores(self.sources.popular.KIND))

    @cached_property
    def user_rows(self) -> Ints:
        """The user of each candidate."""
        return self.candidates.entry_rows

    @cached_property
    def positions(self) -> Ints:
        """Each candidate's position in its user's row, from 0."""
        return np.arange(len(self.user_rows)) - self.candidates.starts[self.user_rows]

    def argsort(self, scores: Floats) -> Ints:
        """Return the order of the candidates by user and then by falling score.

        One sort of integer keys, which pack the user, the score and the position, is far faster than a sort per user.
        """
        # Adding 0 turns -0.0 into 0.0. A float's bits sort like the float once those of a negative one are flipped.
        bits = (scores.astype(np.float32) + np.float32(0)).view(np.int32).astype(np.int64)
        falling = 2**31 - 1 - np.where(bits < 0, bits ^ 0x7FFF_FFFF, bits)
        user_bits = self.user_rows.astype(np.int64) << (_SCORE_BITS + _POSITION_BITS)
        keys = np.sort(user_bits | falling << _POSITION_BITS | self.positions)
        return self.candidates.starts[self.user_rows] + (keys & (2**_POSITION_BITS - 1))  # type: ignore[no-any-return]

    def best(self, scores: Floats, k: int) -> CsrMatrix:
        """Return each user's `k` best candidates in order, with their scores as values."""
        order = self.argsort(scores)
        ranked = CsrMatrix(self.candidates.starts, self.candidates.columns[order], scores[order])
        return ranked.select_entries(self.positions < k)


def map_batches(function: Callable[[Ints], Result], n_users: int, k: int, executor: Executor) -> Iterator[Result]:
    """Yield `function` of the numbers of a few users at a time, as many as suit a pool of `k` items a source."""
    size = int(np.clip(_CANDIDATES_PER_BATCH // k, 1, _MAX_BATCH_USERS))
    batches = (np.arange(first, min(first + size, n_users)) for first in range(0, max(n_users, 1), size))
    with one_blas_thread():
        yield from executor.stream(function, batches)
