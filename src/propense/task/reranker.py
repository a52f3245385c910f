"""How one task's model scores the candidates that another task's model has listed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import polars as pl

from propense.core.executor import Executor
from propense.io.sources import Source


@dataclass(frozen=True)
class CandidatePairs:
    """User-item pairs, and what is known of them. A side is ``USERS`` or ``ITEMS`` of `propense.encoding.fields`."""

    ids: Mapping[int, pl.Series]
    """For each side, every pair's ID, under the column name of the log."""
    time: int | None
    """The moment of ranking, in milliseconds in the reranker's time zone. None if the log has no times."""
    side_tables: Mapping[int, Source]
    """For each side, the table that the caller gave, or None."""
    read_attributes: Callable[[int], list[pl.Series]]
    """Returns the columns of one side's table as text, with a value for every pair. Empty without a table."""
    context: Mapping[str, Any]
    """The columns that have one value for all pairs. They count before the side tables."""
    read_context: Callable[[list[str]], list[pl.Series]]
    """Returns those of the named columns that the log has, with the value of each pair's user. It is asked last."""


class Reranker(Protocol):
    """What ``--rank-with`` needs of a model."""

    @property
    def timezone(self) -> str:
        """The time zone in which it reads times."""

    def for_requests(self, side_tables: Mapping[int, Source]) -> "Reranker":
        """Return a warm copy that has read the side tables once, and scores at the first position."""

    def check_context(self, names: Collection[str]) -> None:
        """Refuse a name in ``--context`` that is no column of its impressions."""

    def score(self, pairs: CandidatePairs, position: str | None, executor: Executor) -> pl.Series:
        """Return each pair's score if shown at `position`, or by default at the first position."""
