"""The candidates of some users, with every source's score of each."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.sparse import CsrMatrix
from propense.match.catalog import ALS, MLR, NEIGHBOURS, POPULAR, Catalog, Users
from propense.match.sources.popular import LATELY, Popularity
from propense.match.sources.top_k import products

MOST_USERS, MOST_LISTED = 1024, 100_000
"""Within these, a sort key holds a user, a score and a place in 64 bits."""
_LONGEST_PAST = 200
_REACH = 4.0


class CandidatePool:
    """The union of the `k` best of each of the sources `names`, filled up with what is popular."""

    def __init__(self, offer: Catalog, users: Users, names: Sequence[str], k: int, *, keep_seen: bool = False) -> None:
        self.catalog, self.users, sources = offer, users, offer.sources
        self.histories = users.histories.where(offer.is_known[users.histories.items]).last(_LONGEST_PAST)
        self.now = self.histories.latest if sources.follows_user else np.ones(len(self.histories), np.float32)
        self.has_past, self.has_attributes = self.histories.lengths > 0, np.diff(users.attributes.rows.starts) > 0
        self._vectors = {POPULAR: Popularity.around(self.now, LATELY)}
        if sources.mlr and MLR in names:
            self._vectors[MLR] = (
                sources.mlr.user_vectors(self.histories, users.attributes.rows) * self.suits(MLR)[:, None]
            )
            # Gates know nothing of items that have only attributes. A past of only those goes by their regions.
            new = users.histories.where(
                ~self.has_past[users.histories.users] & offer.is_described[users.histories.items]
            )
            if len(new.items):
                np.add.at(self._vectors[MLR], new.users, offer.regions[new.items] / new.lengths[new.users, None])
                self.has_attributes |= new.lengths > 0
        if sources.als and ALS in names:
            self._vectors[ALS] = sources.als.user_vectors(self.histories)

        left_out = users.never_offered(keep_seen=keep_seen)
        tops = [self._top(name, k, left_out) for name in names]
        if POPULAR not in names:
            short = np.flatnonzero((tops[0] < 0).any(axis=1))
            tops.append(np.full_like(tops[0], -1))
            tops[-1][short] = offer.shelves[POPULAR].top(self._vectors[POPULAR][short], k, left_out.take(short))
        union = np.sort(np.hstack(tops), axis=1)
        self.candidates = CsrMatrix.of_fields(union).where(((union >= 0) & (np.diff(union, prepend=-1) > 0)).ravel())
        # The popular stand first, and so win ties.
        self.candidates = self.candidates._replace(columns=self.candidates.columns[self.order(self.scores(POPULAR))])

    def suits(self, name: str) -> Bools:
        """Which users a source can say anything about."""
        return self.has_past | (self.has_attributes & (name == MLR)) | (name == POPULAR)

    def _top(self, name: str, k: int, left_out: CsrMatrix) -> Ints:
        if name == NEIGHBOURS:
            assert self.catalog.sources.neighbours
            return self.catalog.sources.neighbours.top(self._weighted, k, self.catalog.allowed, left_out)
        return np.where(self.suits(name)[:, None], self.catalog.shelves[name].top(self._vectors[name], k, left_out), -1)

    def scores(self, name: str) -> Floats:
        """A source's score of every candidate."""
        if name == NEIGHBOURS:
            assert self.catalog.sources.neighbours
            return self.catalog.sources.neighbours.scores(self._weighted, self.candidates, self.catalog.n_items)
        return products(self._vectors[name], self.catalog.vectors[name], self.candidates)

    def alone(self, name: str) -> Floats:
        """`scores`, or what is popular for users whom the source does not suit."""
        suited = self.suits(name)
        return (
            self.scores(name)
            if suited.all()
            else np.where(suited[self.owners], self.scores(name), self.scores(POPULAR))
        )

    @cached_property
    def _weighted(self) -> CsrMatrix:
        return self.histories.weighted(_REACH)

    @cached_property
    def owners(self) -> Ints:
        """The user of each candidate."""
        return self.candidates.entry_rows

    @cached_property
    def places(self) -> Ints:
        """Each candidate's place among its user's, from 0."""
        return np.arange(len(self.owners)) - self.candidates.starts[self.owners]

    def order(self, scores: Floats) -> Ints:
        """The candidates by user, the best first. One sort of whole numbers is far faster than one a user."""
        bits = (scores.astype(np.float32) + np.float32(0)).view(np.int32).astype(np.int64)
        falling = 2**31 - 1 - np.where(bits < 0, bits ^ 0x7FFF_FFFF, bits)
        keys = np.sort(self.owners.astype(np.int64) << 52 | falling << 20 | self.places)
        return self.candidates.starts[self.owners] + (keys & 0xF_FFFF)  # type: ignore[no-any-return]

    def best(self, scores: Floats, k: int) -> CsrMatrix:
        """Each user's `k` best, in order, with their scores."""
        order = self.order(scores)
        return CsrMatrix(self.candidates.starts, self.candidates.columns[order], scores[order]).where(self.places < k)
