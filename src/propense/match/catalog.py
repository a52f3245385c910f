"""The sources of candidates: fitted, and then set to offer the items of one catalogue."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.executor import Executor, one_blas_thread
from propense.core.sparse import CsrMatrix
from propense.match.histories import UserHistories
from propense.match.sources.als import Als
from propense.match.sources.mlr import Matcher
from propense.match.sources.mlr_fit import AttributeMatrix, fit_matcher
from propense.match.sources.neighbours import Neighbours
from propense.match.sources.popular import Popularity
from propense.match.sources.top_k import TopKIndex
from propense.training.config import LearnerConfig

MLR, ALS, NEIGHBOURS, POPULAR = SOURCES = "mlr", "als", "neighbours", "popular"


class Users(NamedTuple):
    """What is known of some users."""

    histories: UserHistories
    attributes: AttributeMatrix
    rejected: CsrMatrix | None = None
    """The items that each user has turned down, and is never offered."""

    def take(self, users: Ints) -> "Users":
        """The given users."""
        return Users(
            histories=self.histories.take(users),
            attributes=self.attributes._replace(rows=self.attributes.rows.take(users)),
            rejected=None if self.rejected is None else self.rejected.take(users),
        )

    def never_offered(self, *, keep_seen: bool) -> CsrMatrix:
        """Return the items to leave out of each user's list."""
        seen = CsrMatrix.empty(len(self.histories)) if keep_seen else self.histories.rows()
        if self.rejected is None:
            return seen
        order = np.argsort(np.concatenate([seen.entry_rows, self.rejected.entry_rows]), kind="stable")
        items = np.concatenate([seen.columns, self.rejected.columns])[order]
        return seen._replace(starts=seen.starts + self.rejected.starts, columns=items)


@dataclass(frozen=True)
class Sources:
    """What is popular is always there, for users of whom nothing is known."""

    popular: Popularity
    mlr: Matcher | None
    als: Als | None
    neighbours: Neighbours | None
    follows_user: bool
    """Whether "lately" is around each user's last contact, and not the end of the log."""

    def __post_init__(self) -> None:
        sizes = self.mlr and self.mlr.n_items, self.als and len(self.als.item_vectors)
        if {*sizes, self.neighbours and self.neighbours.similar.n_rows} - {None, self.n_items}:
            raise ValueError("the sources differ in their number of items")

    @classmethod
    def fit(
        cls, names: Sequence[str], users: Users, items: AttributeMatrix, learner: LearnerConfig, executor: Executor, *,
        follows_user: bool,
    ) -> "Sources":  # fmt: skip
        """MLR learns on one thread, and the others beside it."""
        pasts, n_items, get = users.histories, items.rows.n_rows, learner.parameters.get
        rest = Executor(max(executor.threads - (MLR in names), 1))
        fits: dict[str, Callable[[], Any]] = {
            MLR: lambda: fit_matcher(pasts, users.attributes, items, int(get("n_regions", 64)), learner.seed),
            ALS: lambda: Als.fit(pasts, n_items, int(get("n_factors", 64)), learner.seed, rest.threads),
            NEIGHBOURS: lambda: Neighbours.fit(pasts, n_items, rest),
        }
        with one_blas_thread():
            mlr, als, neighbours = executor.map(lambda name: fits[name]() if name in names else None, fits)
        return cls(Popularity.fit(pasts, n_items), mlr, als, neighbours, follows_user)

    @property
    def names(self) -> tuple[str, ...]:
        """Of those that were fitted."""
        return tuple(name for name in SOURCES if getattr(self, name))

    @property
    def n_items(self) -> int:
        """In the catalogue of training."""
        return len(self.popular.shares)


class Catalog:
    """A catalogue starts with the items of training, and may go on with others that have only attributes."""

    def __init__(self, sources: Sources, items: AttributeMatrix) -> None:
        self.sources, self.items, self.n_items = sources, items, items.rows.n_rows
        self.shares = self._padded(sources.popular.shares)
        self.overall = self.shares.sum(axis=1)
        self.is_known = self.overall > 0
        self.is_described = np.diff(items.rows.starts) > 0
        self.allowed = self.is_known | self.is_described
        self.vectors = {POPULAR: self.shares}
        if sources.mlr:
            self.vectors[MLR] = sources.mlr.item_vectors(items.rows, self.is_known)
        if sources.als:
            self.vectors[ALS] = self._padded(sources.als.item_vectors)
        self.shelves = self._shelved()

    def allowing(self, items: Ints) -> "Catalog":
        """The same, of only these."""
        narrowed = copy(self)
        narrowed.allowed = np.bincount(items, minlength=self.n_items) > 0
        narrowed.shelves = narrowed._shelved()
        return narrowed

    def _shelved(self) -> Mapping[str, TopKIndex]:
        return {name: TopKIndex.of(own, self.allowed) for name, own in self.vectors.items()}

    @cached_property
    def regions(self) -> Floats:
        """For each item, the regions in which it is liked more than other items are."""
        lifts = (self.vectors[MLR] / self.vectors[MLR][self.is_known].mean(axis=0)) ** 2
        return lifts / lifts.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]

    def _padded(self, table: Floats) -> Floats:
        return table if len(table) == self.n_items else np.pad(table, ((0, self.n_items - len(table)), (0, 0)))

    @cached_property
    def spans(self) -> Floats:
        """``(2, n_items)``: the moment of each item's first and last period with a contact."""
        had, periods = self.shares > 0, self.shares.shape[1]
        return np.array([had.argmax(axis=1), periods - had[:, ::-1].argmax(axis=1)], np.float32) / np.float32(periods)

    @cached_property
    def traits(self) -> CsrMatrix:
        """The items' attributes as rows of length 1, in which rare values count more. Numbers enter by their bins."""
        rows, known = self.items.rows, self.is_known[self.items.rows.entry_rows]
        counts = np.bincount(rows.columns[known], minlength=self.items.n_features)
        values = rows.values.clip(0) * np.log((self.is_known.sum() + 2) / (counts[rows.columns] + 1))
        lengths = np.sqrt(np.bincount(rows.entry_rows, values**2, rows.n_rows)) + 1e-9
        return rows._replace(values=(values / lengths[rows.entry_rows]).astype(np.float32))
