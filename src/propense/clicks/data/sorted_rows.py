"""A table of any size in the order in which it is learned: by time if it has times, and else shuffled.

The rows are sorted a run at a time. One run stays in memory, and several go to a temporary file in small pieces, so
that any stretch of the order is a few pieces of each run. The rows that a group has at one time share a place.
"""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, Any

import numpy as np

from propense.clicks.data.holdout import group_duplicates, group_uniforms, sample_groups
from propense.clicks.data.reading import Impressions
from propense.core.arrays import Ints
from propense.io.values.days import NO_TIME

_PIECE_ROWS = 2048
_SAMPLE_ROWS = 300_000
_MAX_EXACT_ROWS = 1_000_000
_ROWS_A_SKETCHED_PLACE = 64
"""Past so many rows, only one place in so many is kept in memory to find quantiles by."""


class SpillBuffer:
    """Keeps values in memory or, if it is given a `file`, there. Only this process can reach a temporary file."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file = file
        self._entries: list[Any] = []

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, value: Any) -> None:
        """Keep one more value."""
        if self._file is None:
            self._entries.append(value)
            return
        self._entries.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, index: int) -> Any:
        if self._file is None:
            return self._entries[index]
        self._file.seek(self._entries[index])
        return pickle.load(self._file)


@contextmanager
def spill_buffer(*, on_disk: bool) -> Iterator[SpillBuffer]:
    """Yield an empty buffer. Its file has no name, so nothing is left behind however the process ends."""
    if not on_disk:
        yield SpillBuffer(None)
        return
    with tempfile.TemporaryFile() as file:
        yield SpillBuffer(file)


class SortedRows:
    """The rows of a table, each with a place. Stretches of the order are given as shares of the rows, from 0 to 1.

    Args:
        runs: The rows, in as large parts as memory allows.
        store: Where to keep them.
        seed: Fixes the shuffle.

    Attributes:
        n_rows: The number of rows.
        clicks_and_misses: The weight of the clicks, and of the misses.
        sample: Some groups of rows from all over the table, for the health check.
        by_time: Whether the order is that of time.
        validation: The user's validation rows. They stay in memory, and are no part of the order or the counts.
    """

    def __init__(self, runs: Iterable[Impressions], store: SpillBuffer, seed: int) -> None:
        self._store = store
        self.n_rows = 0
        self.clicks_and_misses = np.zeros(2)
        bounds = []
        sketch = []
        samples: list[Impressions] = []
        self.validation: list[Impressions] = []
        for run in self._without_validation(runs):
            if not self.n_rows:
                self.by_time = bool((run.minutes != NO_TIME).any())
                self._sides = run.raw.sides
            rows = group_duplicates(run).with_sides(())
            # Ties in time are broken at random, since a whole day may have one time.
            places = -group_uniforms(rows.groups, seed)
            if self.by_time:
                places += rows.minutes
            order = np.argsort(places, kind="stable")
            for first in range(0, len(order), _PIECE_ROWS):
                piece = order[first : first + _PIECE_ROWS]
                store.append((rows.take(piece), places[piece]))
                bounds.append((places[piece[0]], places[piece[-1]]))
            self.n_rows += len(rows)
            self.clicks_and_misses += np.bincount(rows.y == 0, rows.weights, 2)
            samples = [sample_groups(part, _SAMPLE_ROWS / self.n_rows, seed) for part in (*samples, run)]
            stride = 1 if self.n_rows <= _MAX_EXACT_ROWS else _ROWS_A_SKETCHED_PLACE
            sketch.append(
                (places[order[::stride]], rows.minutes[order[::stride]], np.full(len(order[::stride]), stride))
            )
        self.sample = Impressions.concatenate(samples)
        self._first_places, self._last_places = np.array(bounds).T
        places, minutes, strides = map(np.concatenate, zip(*sketch, strict=True))
        order = np.argsort(places, kind="stable")
        self._places = places[order]
        self._shares = (strides[order].cumsum() - strides[order]) / strides.sum()
        self._minutes = minutes[order]

    def minutes_until(self, share: float) -> Ints:
        """Return the times of an even sample of the rows before `share`."""
        shares = np.linspace(0, share, min(self.n_rows, _MAX_EXACT_ROWS // _ROWS_A_SKETCHED_PLACE), endpoint=False)
        return self._minutes[np.searchsorted(self._shares, shares, "right") - 1]

    def between(self, start: float, end: float) -> Impressions:
        """Return a stretch of the rows, in their order."""
        low, high = self._place_at(start), self._place_at(end)
        overlapping = np.flatnonzero((self._first_places < high) & (self._last_places >= low))
        pieces, places_by_piece = zip(*(self._store[index] for index in overlapping.tolist() or [0]), strict=True)
        places = np.concatenate(places_by_piece)
        inside = np.flatnonzero((places >= low) & (places < high))
        rows = Impressions.concatenate(pieces).take(inside[np.argsort(places[inside], kind="stable")])
        return rows.with_sides(self._sides)

    def blocks(self, end: float, max_rows: int) -> Iterator[Impressions]:
        """Yield the rows before the share `end` in even blocks of about `max_rows` at most."""
        n_blocks = int(np.ceil(end * self.n_rows / max_rows))
        return filter(len, (self.between(*shares) for shares in pairwise(np.linspace(0, end, n_blocks + 1))))

    def _without_validation(self, runs: Iterable[Impressions]) -> Iterator[Impressions]:
        for run in runs:
            if not run.is_validation.any():
                yield run
                continue
            self.validation.append(run.take(np.flatnonzero(run.is_validation)))
            if not run.is_validation.all():
                yield run.take(np.flatnonzero(~run.is_validation))

    def _place_at(self, share: float) -> float:
        index = np.searchsorted(self._shares, share)
        if not 0 < index < len(self._places):
            return np.inf if index else -np.inf
        return float(self._places[index])
