"""The candidates of some users, with every source's score of each."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.sparse import Block
from propense.match.catalog import ALS, MLR, NEIGHBOURS, POPULAR, Offer, Users
from propense.match.sources.popular import LATELY, Popularity
from propense.match.sources.top_k import products

MOST_USERS, MOST_LISTED = 1024, 100_000
"""Within these, a sort key holds a user, a score and a place in 64 bits."""
_LONGEST_PAST = 200
_REACH = 4.0


class Pool:
    """The union of the `k` best of each of the sources `names`, filled up with what is popular."""

    def __init__(self, offer: Offer, users: Users, names: Sequence[str], k: int, *, keep_seen: bool = False) -> None:
        self.offer, self.users, sources = offer, users, offer.sources
        self.pasts = users.pasts.where(offer.is_known[users.pasts.items]).last(_LONGEST_PAST)
        self.now = self.pasts.latest if sources.follows_user else np.ones(len(self.pasts), np.float32)
        self.has_past, self.has_attributes = self.pasts.lengths > 0, np.diff(users.attributes.rows.starts) > 0
        self._vectors = {POPULAR: Popularity.around(self.now, LATELY)}
        if sources.mlr and MLR in names:
            self._vectors[MLR] = sources.mlr.user_vectors(self.pasts, users.attributes.rows) * self.suits(MLR)[:, None]
            # Gates know nothing of items that have only attributes. A past of only those goes by their regions.
            new = users.pasts.where(~self.has_past[users.pasts.users] & offer.is_described[users.pasts.items])
            if len(new.items):
                np.add.at(self._vectors[MLR], new.users, offer.regions[new.items] / new.lengths[new.users, None])
                self.has_attributes |= new.lengths > 0
        if sources.als and ALS in names:
            self._vectors[ALS] = sources.als.user_vectors(self.pasts)

        left_out = users.never_offered(keep_seen=keep_seen)
        tops = [self._top(name, k, left_out) for name in names]
        if POPULAR not in names:
            short = np.flatnonzero((tops[0] < 0).any(axis=1))
            tops.append(np.full_like(tops[0], -1))
            tops[-1][short] = offer.shelves[POPULAR].top(self._vectors[POPULAR][short], k, left_out.take(short))
        union = np.sort(np.hstack(tops), axis=1)
        self.candidates = Block.of_fields(union).where(((union >= 0) & (np.diff(union, prepend=-1) > 0)).ravel())
        # The popular stand first, and so win ties.
        self.candidates = self.candidates._replace(columns=self.candidates.columns[self.order(self.scores(POPULAR))])

    def suits(self, name: str) -> Bools:
        """Which users a source can say anything about."""
        return self.has_past | (self.has_attributes & (name == MLR)) | (name == POPULAR)

    def _top(self, name: str, k: int, left_out: Block) -> Ints:
        if name == NEIGHBOURS:
            assert self.offer.sources.neighbours
            return self.offer.sources.neighbours.top(self._weighted, k, self.offer.allowed, left_out)
        return np.where(self.suits(name)[:, None], self.offer.shelves[name].top(self._vectors[name], k, left_out), -1)

    def scores(self, name: str) -> Floats:
        """A source's score of every candidate."""
        if name == NEIGHBOURS:
            assert self.offer.sources.neighbours
            return self.offer.sources.neighbours.scores(self._weighted, self.candidates, self.offer.n_items)
        return products(self._vectors[name], self.offer.vectors[name], self.candidates)

    def alone(self, name: str) -> Floats:
        """`scores`, or what is popular for users whom the source does not suit."""
        suited = self.suits(name)
        return (
            self.scores(name)
            if suited.all()
            else np.where(suited[self.owners], self.scores(name), self.scores(POPULAR))
        )

    @cached_property
    def _weighted(self) -> Block:
        return self.pasts.weighted(_REACH)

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

    def best(self, scores: Floats, k: int) -> Block:
        """Each user's `k` best, in order, with their scores."""
        order = self.order(scores)
        return Block(self.candidates.starts, self.candidates.columns[order], scores[order]).where(self.places < k)
