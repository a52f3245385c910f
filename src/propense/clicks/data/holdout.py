"""Holds out validation and test rows: the latest if there are times, else a random share. Groups stay whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from propense.clicks.data.reading import Impressions
from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.errors import InputError
from propense.core.hashing import Vocabulary, hash_uniform
from propense.core.progress import counted
from propense.io.values.days import NO_TIME

TEST_SHARE = 0.1
HOLDOUT_SHARE = 0.25
"""The share of the validation and test rows together."""
_TEST, _VALID, _TRAIN = range(3)
_MIN_PER_LABEL_BY_TIME = 3
"""A split by time gives way to a random one unless each subset has so many rows of each label."""

SAMPLE_STREAM = 2
"""The stream of `group_uniforms` that samples a long table."""
HEALTH_STREAM = 3
"""The stream of `group_uniforms` that samples the rows of the health check."""

_MAX_MEAN_COPIES = 8
"""Rows that repeat more often than this on average are taken for a table of few columns, not for copies."""


def group_uniforms(groups: Ints, seed: int, stream: int = 0) -> Floats:
    """Return a uniform random number for each row, the same within a group and on every machine.

    Each `stream` gives independent numbers, so that a sample has no bearing on the split, which takes stream 0.
    """
    return hash_uniform(groups.view(np.uint64), 4 * seed + stream % 4 + (stream // 4 << 36))


def sample_groups(rows: Impressions, share: float, seed: int) -> Impressions:
    """Return the rows of a random `share` of the groups. A smaller share gives a subset of a larger one's rows."""
    return rows.take(np.flatnonzero(group_uniforms(rows.groups, seed, SAMPLE_STREAM) < share))


def group_duplicates(rows: Impressions) -> Impressions:
    """Make each row's copies a group, if rows were exported more than once. Otherwise one would give away another.

    Equal rows are usual in a table of few columns. Copies are known by never differing in their label.
    """
    has_groups = not np.array_equal(rows.groups, rows.row_numbers)
    if has_groups:
        return rows
    row_hashes = rows.feature_hashes()
    codes = Vocabulary().add(row_hashes)[0]
    sizes = np.bincount(codes)
    clicks = np.bincount(codes, rows.y)
    rate = rows.y.mean()
    # A set of equal rows is mixed if it has both labels. Independent labels would mix far more sets than copies do.
    n_mixed = np.count_nonzero(clicks % sizes)
    n_mixed_by_chance = np.sum(1 - rate**sizes - (1 - rate) ** sizes)
    are_copies = _MAX_MEAN_COPIES * len(sizes) > len(rows) and n_mixed_by_chance > 10 + 3 * n_mixed
    return replace(rows, groups=row_hashes) if are_copies else rows


def holdout_ranks(rows: Impressions, seed: int, *, by_time: bool) -> Floats:
    """Return a rank for each row: the lower, the sooner it is held out. A group counts from its first row's time."""
    if not by_time:
        return group_uniforms(rows.groups, seed)
    groups, group_index = np.unique(rows.groups, return_inverse=True)
    first_minutes = np.full(len(groups), np.iinfo(np.int32).max)
    np.minimum.at(first_minutes, group_index, rows.minutes)
    return -first_minutes[group_index].astype(np.float64)


@dataclass(frozen=True)
class HoldoutSplit:
    """The indices of the training, validation and test rows."""

    method: str
    """``"time"``, ``"group"`` or ``"row"``."""
    train: Ints
    valid: Ints
    test: Ints


def holdout_split(
    rows: Impressions, seed: int, *, grouped: bool, communicator: Communicator = SINGLE_PROCESS
) -> HoldoutSplit:
    """Split by time if that leaves half the rows to train on and both labels in each subset, and else at random.

    Where the user has given the validation rows, only the test rows are held out from the others.
    """
    given = rows.y[rows.is_validation]
    check_validation_labels(given)
    for method, subsets in _candidate_splits(rows, seed, communicator, grouped=grouped):
        # The rows are counted by subset and label.
        counts = communicator.allreduce(np.bincount(2 * subsets + rows.y.astype(np.int64), minlength=6)).reshape(3, 2)
        min_per_label = _MIN_PER_LABEL_BY_TIME if method == "time" else 1
        drawn = counts[[_TEST, _TRAIN]] if len(given) else counts
        if 2 * counts[_TRAIN].sum() >= drawn.sum() and drawn.min() >= min_per_label:
            return HoldoutSplit(
                method=method,
                train=np.flatnonzero(subsets == _TRAIN),
                valid=np.flatnonzero(subsets == _VALID),
                test=np.flatnonzero(subsets == _TEST),
            )
    raise too_few_labels(counts[:, 1].sum(), counts.sum(), grouped=grouped)


def check_validation_labels(y: Floats) -> None:
    """Refuse the user's validation rows, if there are any, unless they have both labels."""
    if len(y) and y.min() == y.max():
        raise InputError("The rows of --valid all have the same label. Validation needs rows of both labels.")


def too_few_labels(n_clicks: float, n_rows: float, *, grouped: bool) -> InputError:
    """Return the error for a table that cannot be split."""
    in_groups = ", in as many groups" if grouped else ""
    return InputError(
        f"The table has {counted(n_clicks, 'positive label')} in {counted(n_rows, 'row')}. Training, "
        f"validating and testing need about 20 rows of each label or more{in_groups}."
    )


def _candidate_splits(
    rows: Impressions, seed: int, communicator: Communicator, *, grouped: bool
) -> Iterator[tuple[str, Ints]]:
    """Yield each method's name, the best first, with `_TEST`, `_VALID` or `_TRAIN` for each row."""
    is_drawn = ~rows.is_validation
    shares = [TEST_SHARE, HOLDOUT_SHARE if is_drawn.all() else TEST_SHARE]

    def subsets_by(rank: Floats, strata: Sequence[Bools]) -> Ints:
        subsets = np.full(len(rows), _VALID)
        for stratum in strata:
            subsets[stratum] = np.searchsorted(communicator.quantiles(rank[stratum], shares), rank[stratum])
        return subsets

    if communicator.allreduce(np.count_nonzero(rows.minutes != NO_TIME)):
        yield "time", subsets_by(holdout_ranks(rows, seed, by_time=True), [is_drawn])
    rank = holdout_ranks(rows, seed, by_time=False)
    # Strata by label give each subset the table's click rate only if the rows of a label all weigh the same.
    if grouped or _have_unequal_weights(rows, communicator):
        yield "group", subsets_by(rank, [is_drawn])
    else:
        yield "row", subsets_by(rank, [is_drawn & (rows.y == 0), is_drawn & (rows.y == 1)])


def _have_unequal_weights(rows: Impressions, communicator: Communicator) -> bool:
    """Return whether two rows with the same label differ in weight."""
    by_label = [rows.weights[rows.y == label] for label in (0, 1)]
    extremes = [(weights.min(initial=np.inf), weights.max(initial=0)) for weights in by_label]
    of_all_workers = np.array(communicator.allgather(extremes))
    return bool((of_all_workers[..., 0].min(axis=0) < of_all_workers[..., 1].max(axis=0)).any())


def is_test_row(held: Impressions, ranks: Floats) -> Bools:
    """Return which of the rows that a `Reservoir` has held are for the test. The others are for validation."""
    if held.is_validation.any() or not len(held):
        return ~held.is_validation
    is_test: Bools = ranks <= np.quantile(ranks, TEST_SHARE / HOLDOUT_SHARE, method="lower")
    return is_test


class Reservoir:
    """Holds back the rows of lowest rank from a stream, at most about twice `size`, and passes on the others.

    Rows are passed on as a chunk and indices into it, which spares a copy. The user's validation rows are all held,
    and the others that are held are then for the test alone.
    """

    def __init__(self, size: int, seed: int, *, by_time: bool) -> None:
        self._size = size
        self._seed = seed
        self._by_time = by_time
        self._held: list[Impressions] = []
        self._validation: list[Impressions] = []
        self._max_rank = np.inf if by_time else HOLDOUT_SHARE
        self.n_seen = 0

    def add(self, chunk: Impressions) -> Iterator[tuple[Impressions, Ints]]:
        """Take in a chunk, and yield the rows that are not held back, of this chunk or of earlier ones."""
        if chunk.is_validation.any():
            self._validation.append(chunk.take(np.flatnonzero(chunk.is_validation)))
            chunk = chunk.take(np.flatnonzero(~chunk.is_validation))
        self.n_seen += len(chunk)
        is_held = self._ranks(chunk) <= self._max_rank
        self._held.append(chunk.take(np.flatnonzero(is_held)))
        yield chunk, np.flatnonzero(~is_held)
        if sum(map(len, self._held)) > 2 * self._size:
            yield self._shrink(self._size)

    def close(self) -> tuple[tuple[Impressions, Ints], Impressions, Floats]:
        """Return the last rows to pass on, the rows that stay held, and the ranks of those."""
        share = TEST_SHARE if self._validation else HOLDOUT_SHARE
        released = self._shrink(min(self._size, int(share * self.n_seen)))
        held = Impressions.concatenate([*self._held, *self._validation])
        return released, held, self._ranks(held)

    def _ranks(self, rows: Impressions) -> Floats:
        at_random = group_uniforms(rows.groups, self._seed)
        if not self._by_time:
            return at_random
        # Ties in time are broken at random, since a whole day may be more than there is room for.
        return at_random + holdout_ranks(rows, self._seed, by_time=True)

    def _shrink(self, size: int) -> tuple[Impressions, Ints]:
        """Keep at most `size` rows, in whole groups, and return the others."""
        rows = Impressions.concatenate(self._held)
        rank = self._ranks(rows)
        if len(rows) > size:
            self._max_rank = np.nextafter(np.partition(rank, size)[size], -np.inf)
        self._held = [rows.take(np.flatnonzero(rank <= self._max_rank))]
        return rows, np.flatnonzero(rank > self._max_rank)
