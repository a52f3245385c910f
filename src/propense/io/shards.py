"""Tables split among workers: into splits for reading, and into shards by the hash of an ID."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.core.arrays import Ints
from propense.core.executor import Executor
from propense.core.hashing import stable_hash
from propense.io.readers.partitioned import PartitionedPart
from propense.io.readers.typed import TypedTable
from propense.io.table import Table, TablePart
from propense.io.values.ids import id_text

# These bound the rows that one task holds in memory.
_SPLIT_ROWS = 500_000
_SHARD_ROWS = 2_000_000
_SHARD = "\0"  # No file names a column like this.


def split_table(table: Table) -> list[Table]:
    """Split a table into tables that workers read by themselves, in the table's order.

    Each is a text file, or a range of the rows of a Parquet file or a frame.
    """
    return [Table(table.name, [split]) for part in table.parts for split in _split_part(part)]


def _split_part(part: TablePart) -> Sequence[TablePart]:
    if isinstance(part, PartitionedPart):
        return [PartitionedPart(split, part.keys) for split in _split_part(part.part)]
    if isinstance(part, TypedTable):
        return part.split(_SPLIT_ROWS)
    return [part]


def shard_of(ids: pl.Series, n_parts: int) -> Ints:
    """Return each ID's shard, ``floor(hash / 2**64 * n_parts)``. The shards are thus in the order of the hashes."""
    high_bits = stable_hash(id_text(ids).fill_null("")) >> np.uint64(32)
    return ((high_bits * np.uint64(n_parts)) >> np.uint64(32)).astype(np.int64)


def shuffle_by_id(
    held: Sequence[Sequence[pl.DataFrame]], rows: int, column: str, executor: Executor
) -> list[list[list[pl.DataFrame]]]:
    """Regroup rows among the workers, so that all rows of an ID end up in one shard.

    Args:
        held: The frames of each split of a table, as the executor has persisted them.
        rows: The total number of rows, which decides the number of shards.
        column: The column of IDs.
        executor: The executor that holds the frames.

    Returns:
        The persisted frames, indexed by shard and then by the split that they came from.
    """
    n_shards = max(2 * executor.workers, rows // _SHARD_ROWS)

    def partition(frames: Sequence[pl.DataFrame]) -> list[list[pl.DataFrame]]:
        shards: list[list[pl.DataFrame]] = [[] for _ in range(n_shards)]
        for frame in frames:
            marked = frame.with_columns(pl.Series(_SHARD, shard_of(frame[column], n_shards)))
            for (shard,), shard_rows in marked.partition_by(_SHARD, as_dict=True, include_key=False).items():
                shards[shard].append(shard_rows)
        return shards

    return executor.shuffle(executor.persist(partition, held), n_shards)


@dataclass(frozen=True)
class ShardedFrame:
    """A result whose shards stay on the workers that computed them. Iterating over it yields the whole result."""

    shards: Sequence[pl.DataFrame]
    """The shards, as the executor has persisted them."""
    executor: Executor
    finalize: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame
    """Turns one shard, or all of them concatenated, into the table that users get."""

    def concat(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Concatenate and finish shards that are already in this process."""
        nonempty = [shard for shard in parts if shard.height]
        return self.finalize(pl.concat(nonempty or parts[:1], how="vertical_relaxed"))

    def collect(self) -> pl.DataFrame:
        """Fetch the shards from the workers, and return them as one table."""
        return self.concat(self.executor.fetch(self.shards))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        yield self.collect()
