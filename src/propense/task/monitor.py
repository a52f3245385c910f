"""Counts the scores that a live model gives, and the values in its requests that training never had."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from propense.core.arrays import Ints

SCORE_BOUNDS = (0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 3, 10, 100)
"""The upper ends of the histogram's buckets. They suit rare clicks, common ones, and scores that are no probability."""
_BUFFERED_ROWS = 256
"""Counting has a fixed cost, which so many rows share. More would make the request that counts them slow."""


@dataclass(frozen=True)
class LiveCounts:
    """What a `Monitor` has counted since it started."""

    scores_by_bucket: list[int]
    """The number of scores in each bucket of `SCORE_BOUNDS`, and last the number above them all."""
    score_sum: float
    checked_rows: int
    """The rows that were searched for unseen values."""
    unseen: Mapping[str, int]
    """For each column of IDs, the rows with a value that training never had."""


class Monitor:
    """Buffers what requests bring, and counts it in batches. Any number of threads may use it at once.

    Args:
        id_columns: The columns in which unseen values are counted.
        count_unseen: Takes the rows that `add_ids` was given, and returns a count for each of `id_columns`.
    """

    def __init__(self, id_columns: Sequence[str] = (), count_unseen: Callable[[Ints], Ints] | None = None) -> None:
        self._id_columns = id_columns
        self._count_unseen = count_unseen
        self._lock = threading.Lock()
        self._buffered_scores: list[float] = []
        self._buffered_ids: list[Ints] = []
        self._n_buffered_rows = 0
        self._scores_by_bucket = np.zeros(len(SCORE_BOUNDS) + 1, np.int64)
        self._score_sum = 0.0
        self._checked_rows = 0
        self._unseen = np.zeros(len(id_columns), np.int64)

    def add_scores(self, scores: Iterable[float]) -> None:
        """Record the scores of one answer."""
        with self._lock:
            self._buffered_scores += scores
            if len(self._buffered_scores) >= _BUFFERED_ROWS:
                self._flush_scores()

    def add_ids(self, ids: Ints) -> None:
        """Record the fingerprints ``(n_rows, n_fields)`` of one request's IDs."""
        with self._lock:
            self._buffered_ids.append(ids)
            self._n_buffered_rows += len(ids)
            if self._n_buffered_rows >= _BUFFERED_ROWS:
                self._flush_ids()

    def counts(self) -> LiveCounts:
        """Return the counts, with every request so far in them."""
        with self._lock:
            self._flush_scores()
            self._flush_ids()
            return LiveCounts(
                scores_by_bucket=self._scores_by_bucket.tolist(),
                score_sum=self._score_sum,
                checked_rows=self._checked_rows,
                unseen=dict(zip(self._id_columns, self._unseen.tolist(), strict=True)),
            )

    def _flush_scores(self) -> None:
        scores = np.array(self._buffered_scores, np.float64)
        scores = scores[np.isfinite(scores)]  # One empty score would spoil the sum for good.
        self._scores_by_bucket += np.bincount(np.searchsorted(SCORE_BOUNDS, scores), minlength=len(SCORE_BOUNDS) + 1)
        self._score_sum += float(scores.sum())
        self._buffered_scores = []

    def _flush_ids(self) -> None:
        if self._buffered_ids and self._count_unseen:
            self._unseen += self._count_unseen(np.concatenate(self._buffered_ids))
            self._checked_rows += self._n_buffered_rows
        self._buffered_ids = []
        self._n_buffered_rows = 0
