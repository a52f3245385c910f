"""A model's fitted sources, and the catalogue of items that they retrieve from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from propense.core.arrays import Floats
from propense.core.executor import Executor, one_blas_thread
from propense.core.sparse import CsrMatrix
from propense.match.sources.base import CandidateSource
from propense.match.sources.inputs import MAX_HISTORY, AttributeMatrix, Items, UserBatch, Users
from propense.match.sources.neighbours import content_similarities
from propense.match.sources.popular import PopularSource
from propense.match.sources.registry import SOURCES

_CONTENT_RECENCY_SCALE = 10.0
"""An item's weight in a user's attribute profile has halved so many items back."""


@dataclass(frozen=True)
class Sources:
    """The fitted sources of one model. Popularity is always among them, for users of whom nothing is known."""

    members: tuple[CandidateSource, ...]
    """The ranker's features follow this order."""
    at_last_interaction: bool
    """Whether a list is made for the moment of its user's last interaction, rather than for the end of the log."""
    scorers: tuple[str, ...] = ()
    """The sources that, in fusion, only score the candidates of the others."""

    def __post_init__(self) -> None:
        if PopularSource.KIND not in self.names or len(set(self.names)) < len(self.names):
            raise ValueError("a source is missing or repeated")
        if not self.retrievers:
            raise ValueError("no source retrieves")
        if any(source.n_items != self.n_items for source in self):
            raise ValueError("the sources differ in their number of items")

    @classmethod
    def fit(
        cls,
        params: Mapping[str, Any],
        users: Users,
        items: AttributeMatrix,
        *,
        at_last_interaction: bool,
        seed: int,
        executor: Executor,
        previous: "Sources | None" = None,
    ) -> "Sources":
        """Fit, side by side, the sources that `params` has parameters for. Each goes on from the `previous` one."""

        def fit_source(name: str, threads: Executor) -> CandidateSource:
            fit = previous[name].refit if previous else SOURCES[name].fit
            return fit(users, items, params[name], seed, threads)

        together = [name for name in params if not SOURCES[name].FITS_ON_ALL_THREADS]
        n_single_threaded = sum(SOURCES[name].FITS_ON_ONE_THREAD for name in together)
        other_threads = Executor(max(executor.threads - n_single_threaded, 1))
        with one_blas_thread():
            fitted = dict(
                zip(together, executor.map(lambda name: fit_source(name, other_threads), together), strict=True)
            )
            members = [fitted.get(name) or fit_source(name, executor) for name in params]
        scorers = previous.scorers if previous else ()
        return cls(members=tuple(members), at_last_interaction=at_last_interaction, scorers=scorers)

    def only(self, names: Sequence[str], retrievers: Sequence[str]) -> "Sources":
        """Return the named sources, of which only the `retrievers` offer candidates for fusion."""
        scorers = tuple(name for name in names if name not in retrievers)
        return replace(self, members=tuple(self[name] for name in names), scorers=scorers)

    def __iter__(self) -> Iterator[CandidateSource]:
        return iter(self.members)

    def __getitem__(self, name: str) -> CandidateSource:
        return self.members[self.names.index(name)]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each source."""
        return tuple(source.KIND for source in self)

    @cached_property
    def retrievers(self) -> tuple[str, ...]:
        """The names of the sources that offer candidates for fusion."""
        return tuple(name for name in self.names if name not in self.scorers)

    @property
    def popular(self) -> PopularSource:
        """The fallback."""
        return next(source for source in self if isinstance(source, PopularSource))

    @property
    def cold_start(self) -> CandidateSource:
        """The source for users without a history: the first that reads attributes, or else popularity."""
        return next((source for source in self if source.READS_ATTRIBUTES), self.popular)

    @property
    def n_items(self) -> int:
        """The number of items of training."""
        return self.popular.n_items


class Catalog(Items):
    """The items that can be listed, with the sources that retrieve them."""

    def __init__(self, sources: Sources, attributes: AttributeMatrix) -> None:
        super().__init__(attributes, popularity=sources.popular.shares.sum(axis=1))
        self.sources = sources

    def attribute_similarity(self, users: UserBatch, candidates: CsrMatrix) -> Floats:
        """Return how alike each candidate's attributes are to those of its user's items."""
        histories = users.full_histories.last(MAX_HISTORY).weighted(_CONTENT_RECENCY_SCALE)
        return content_similarities(histories, self.cached("tf-idf", _tf_idf), candidates)


def _tf_idf(items: Items) -> AttributeMatrix:
    """Return the items' attributes as rows of norm 1, in which rare values count more. Numbers enter by their bins."""
    rows, n_features = items.attributes
    counts = np.bincount(rows.columns[items.is_known[rows.entry_rows]], minlength=n_features)
    values = rows.values.clip(0) * np.log((items.is_known.sum() + 2) / (counts[rows.columns] + 1))
    norms = np.sqrt(np.bincount(rows.entry_rows, values**2, rows.n_rows)) + 1e-9
    normalised = rows._replace(values=(values / norms[rows.entry_rows]).astype(np.float32))
    return AttributeMatrix(rows=normalised, n_features=n_features)
