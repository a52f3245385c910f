"""Which rows validate and test: the latest if there are times, and else a random share. Groups stay whole."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from propense.arrays import Floats, Ints
from propense.errors import InputError
from propense.io.dates import MINUTES_A_DAY, to_date
from propense.io.vocabulary import lots
from propense.progress import counted, note
from propense.tasks.clicks.reading import NO_TIME, Impressions

TEST_SHARE, HELD_SHARE = 0.1, 0.25
_FEWEST_OF_A_LABEL = 3


def lots_of(groups: Ints, seed: int, purpose: int = 0) -> Floats:
    """A random number for each row that is the same within a group."""
    return lots(groups.view(np.uint64), 4 * seed + purpose)


def ranks(rows: Impressions, seed: int, *, by_time: bool) -> Floats:
    """The lower a row's rank, the sooner it is held out. A group counts from its first row's time."""
    if not by_time:
        return lots_of(rows.groups, seed)
    groups, index = np.unique(rows.groups, return_inverse=True)
    firsts = np.full(len(groups), np.iinfo(np.int32).max)
    np.minimum.at(firsts, index, rows.minutes)
    return -firsts[index].astype(np.float64)


def latest_minute(minutes: Ints) -> int:
    """The last time, but for strays that lie further past the bulk of the rows than that is long."""
    minutes = minutes[minutes != NO_TIME]
    if not len(minutes):
        return NO_TIME
    first, last = np.quantile(minutes, [0.005, 0.995], method="nearest").tolist()
    is_stray = minutes > last + max(last - first, 28 * MINUTES_A_DAY)
    if is_stray.any():
        day = to_date(minutes[is_stray].min() // MINUTES_A_DAY)
        note(f"{counted(is_stray.sum(), 'row')} dated {day} or later, far from the rest, will not count as the latest.")
    return int(minutes[~is_stray].max())


@dataclass(frozen=True)
class Parts:
    """Row numbers, and how they were chosen."""

    how: str
    train: Ints
    valid: Ints
    test: Ints


def split(rows: Impressions, seed: int, *, grouped: bool) -> Parts:
    """The first way of splitting that gives every part both labels."""
    for how, rank in _ways(rows, seed, grouped=grouped):
        test_end, held_end = np.quantile(rank, [TEST_SHARE, HELD_SHARE], method="lower")
        parts = [
            np.flatnonzero(flags)
            for flags in (rank > held_end, (rank > test_end) & (rank <= held_end), rank <= test_end)
        ]
        scarcest = min(min(rows.y[part].sum(), len(part) - rows.y[part].sum()) for part in parts)
        if 2 * len(parts[0]) >= len(rows) and scarcest >= (_FEWEST_OF_A_LABEL if how == "time" else 1):
            return Parts(how, *parts)
    clicks = int(rows.y.sum())
    raise InputError(
        f"The table has {counted(clicks, 'click')} in {counted(len(rows), 'row')}. Training, validating and testing "
        f"need about 20 rows of each label or more{', in as many groups' * grouped}."
    )


def _ways(rows: Impressions, seed: int, *, grouped: bool) -> Iterator[tuple[str, Floats]]:
    if (rows.minutes != NO_TIME).any():
        yield "time", ranks(rows, seed, by_time=True)
    rank = ranks(rows, seed, by_time=False)
    if not grouped:
        for label in 0, 1:
            own = rows.y == label
            rank[own] = (rank[own].argsort().argsort() + 0.5) / max(own.sum(), 1)
    yield "group" if grouped else "row", rank


class Reservoir:
    """Holds back the rows of lowest rank from a stream, at most about twice `size`, and passes on the others."""

    def __init__(self, size: int, seed: int, *, by_time: bool) -> None:
        self._size, self._seed, self._by_time = size, seed, by_time
        self._held: list[Impressions] = []
        self._limit = np.inf if by_time else HELD_SHARE
        self.seen = 0

    def offer(self, chunk: Impressions) -> Iterator[tuple[Impressions, Ints]]:
        """The rows that are not held back, of this chunk or of earlier ones."""
        self.seen += len(chunk)
        held = self._ranks(chunk) <= self._limit
        self._held.append(chunk.take(np.flatnonzero(held)))
        yield chunk, np.flatnonzero(~held)
        if sum(map(len, self._held)) > 2 * self._size:
            yield self._keep(self._size)

    def close(self) -> tuple[tuple[Impressions, Ints], Impressions, Floats]:
        """The last rows to pass on; those that stay held; and their ranks."""
        passed = self._keep(min(self._size, int(HELD_SHARE * self.seen)))
        return passed, self._held[0], self._ranks(self._held[0])

    def _ranks(self, rows: Impressions) -> Floats:
        """Groups of one time are ranked at random, since a whole day may be more than there is room for."""
        return lots_of(rows.groups, self._seed) + (ranks(rows, self._seed, by_time=True) if self._by_time else 0)

    def _keep(self, size: int) -> tuple[Impressions, Ints]:
        rows = Impressions.join(self._held)
        rank = self._ranks(rows)
        if len(rows) > size:
            self._limit = np.nextafter(np.partition(rank, size)[size], -np.inf)
        self._held = [rows.take(np.flatnonzero(rank <= self._limit))]
        return rows, np.flatnonzero(rank > self._limit)
