"""Which rows validate and test: the latest if there are times, and else a random share. Groups stay whole."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from propense.clicks.reading import Impressions
from propense.core.arrays import Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.errors import InputError
from propense.core.hashing import Vocabulary, combine, hash_uniform
from propense.core.progress import counted
from propense.io.values.days import NO_TIME

TEST_SHARE, HELD_SHARE = 0.1, 0.25
_FEWEST_OF_A_LABEL = 3


def group_uniforms(groups: Ints, seed: int, purpose: int = 0) -> Floats:
    """A random number for each row that is the same within a group."""
    return hash_uniform(groups.view(np.uint64), 4 * seed + purpose % 4 + (purpose // 4 << 36))


def with_copies_grouped(rows: Impressions) -> Impressions:
    """Where rows were exported more than once, each row's copies become a group, or one would give away another.

    Equal rows are usual in a table of few columns. Copies are known by never differing in their label.
    """
    if not np.array_equal(rows.groups, rows.numbers):
        return rows
    own = rows.raw.main
    lists = (np.diff(np.append(0, block.columns.cumsum())[block.starts]) for block in own.lists)
    columns = [*own.ids.T, *own.numbers.view(np.int32).T, *lists, *rows.raw.links.T]
    contents: Ints = rows.minutes.astype(np.int64)
    for column in columns:
        contents = combine(column, contents)
    codes, rate = Vocabulary().add(contents)[0], rows.y.mean()
    sizes, clicks = np.bincount(codes), np.bincount(codes, rows.y)
    by_chance, mixed = np.sum(1 - rate**sizes - (1 - rate) ** sizes), np.count_nonzero(clicks % sizes)
    are_copies = 8 * len(sizes) > len(rows) and by_chance > 10 + 3 * mixed
    return replace(rows, groups=contents) if are_copies else rows


def ranks(rows: Impressions, seed: int, *, by_time: bool) -> Floats:
    """The lower a row's rank, the sooner it is held out. A group counts from its first row's time."""
    if not by_time:
        return group_uniforms(rows.groups, seed)
    groups, index = np.unique(rows.groups, return_inverse=True)
    firsts = np.full(len(groups), np.iinfo(np.int32).max)
    np.minimum.at(firsts, index, rows.minutes)
    return -firsts[index].astype(np.float64)


@dataclass(frozen=True)
class HoldoutSplit:
    """Row numbers, and how they were chosen."""

    how: str
    train: Ints
    valid: Ints
    test: Ints


def split(rows: Impressions, seed: int, *, grouped: bool, team: Communicator = SINGLE_PROCESS) -> HoldoutSplit:
    """The first way of splitting that gives every part both labels."""
    for how, part in _ways(rows, seed, team, grouped=grouped):
        sizes = team.allreduce(np.bincount(2 * part + rows.y.astype(np.int64), minlength=6)).reshape(3, 2)
        if 2 * sizes[2].sum() >= sizes.sum() and sizes.min() >= (_FEWEST_OF_A_LABEL if how == "time" else 1):
            return HoldoutSplit(how, *(np.flatnonzero(part == own) for own in (2, 1, 0)))
    raise InputError(
        f"The table has {counted(sizes[:, 1].sum(), 'click')} in {counted(sizes.sum(), 'row')}. Training, "
        f"validating and testing need about 20 rows of each label or more{', in as many groups' * grouped}."
    )


def _ways(rows: Impressions, seed: int, team: Communicator, *, grouped: bool) -> Iterator[tuple[str, Ints]]:
    """Each with 0 for a test row, 1 for a validation row and 2 for the others."""

    def parted(rank: Floats) -> Ints:
        return np.searchsorted(team.quantiles(rank, [TEST_SHARE, HELD_SHARE]), rank)

    if team.allreduce(np.count_nonzero(rows.minutes != NO_TIME)):
        yield "time", parted(ranks(rows, seed, by_time=True))
    rank, part = ranks(rows, seed, by_time=False), np.zeros(len(rows), np.int64)
    for own in [slice(None)] if grouped else [rows.y == 0, rows.y == 1]:
        part[own] = parted(rank[own])
    yield "group" if grouped else "row", part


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
        return group_uniforms(rows.groups, self._seed) + (ranks(rows, self._seed, by_time=True) if self._by_time else 0)

    def _keep(self, size: int) -> tuple[Impressions, Ints]:
        rows = Impressions.join(self._held)
        rank = self._ranks(rows)
        if len(rows) > size:
            self._limit = np.nextafter(np.partition(rank, size)[size], -np.inf)
        self._held = [rows.take(np.flatnonzero(rank <= self._limit))]
        return rows, np.flatnonzero(rank > self._limit)
