"""Tables in pieces that workers read and write by themselves."""

import io
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.hashing import stable_hash
from propense.io.readers.partitioned import PartitionedPart
from propense.io.readers.typed import TypedTable
from propense.io.table import Table, TablePart
from propense.io.values.ids import id_text
from propense.io.writers.atomic import sync_folder

_PIECE_ROWS, _PART_ROWS = 500_000, 2_000_000


def split_table(table: Table) -> list[Table]:
    """A file each, or a run of a Parquet file's rows. They keep the table's order."""
    return [Table(table.name, [run]) for part in table.parts for run in _runs_of(part)]


def _runs_of(part: TablePart) -> Sequence[TablePart]:
    if isinstance(part, PartitionedPart):
        return [PartitionedPart(run, part.keys) for run in _runs_of(part.part)]
    return part.split(_PIECE_ROWS) if isinstance(part, TypedTable) else [part]


def shard_of(ids: pl.Series, n_parts: int) -> Ints:
    """Each ID's part. The parts stand in the order of the IDs' hashes."""
    hashes = stable_hash(id_text(ids).fill_null(""))
    return ((hashes >> np.uint64(32)) * np.uint64(n_parts) >> np.uint64(32)).astype(np.int64)


def shuffle_by_id(
    held: Sequence[Sequence[pl.DataFrame]], rows: int, column: str, executor: Executor
) -> list[list[list[pl.DataFrame]]]:
    """From the frames of each piece to, for each of `shard_of` a column, its share of every piece."""
    n_parts = max(2 * executor.workers, rows // _PART_ROWS)

    def deal(frames: Sequence[pl.DataFrame]) -> list[list[pl.DataFrame]]:
        marked = (frame.with_columns(pl.Series("\0", shard_of(frame[column], n_parts))) for frame in frames)
        by_frame = [frame.partition_by("\0", as_dict=True, include_key=False) for frame in marked]
        return [[own[part,] for own in by_frame if (part,) in own] for part in range(n_parts)]

    return executor.shuffle(executor.persist(deal, held), n_parts)


@dataclass(frozen=True)
class ShardedFrame:
    """A result whose parts are held where they were computed."""

    parts: Sequence[pl.DataFrame]
    executor: Executor
    finish: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame
    """Makes one part, or all of them together, into what users get."""

    def joined(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Of the parts themselves."""
        return self.finish(pl.concat([part for part in parts if part.height] or parts[:1], how="vertical_relaxed"))

    def whole(self) -> pl.DataFrame:
        """Brought here."""
        return self.joined(self.executor.fetch(self.parts))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        yield self.whole()


def check_folder(path: Path) -> None:
    """Refuse a folder that holds anything but numbered Parquet parts."""
    if path.is_file() or (path.is_dir() and not all(own.match("part-?????.parquet") for own in path.iterdir())):
        raise InputError(f"--out {path}{os.sep} holds something other than an earlier result. Name another folder.")
    if not (parent := path.resolve().parent).is_dir():
        raise InputError(f"{path} cannot be written: the folder {parent} does not exist.")


def write_folder(write: Callable[[Callable[[int, pl.DataFrame], int]], Sequence[int]], path: Path) -> int:
    """`write` is given a function that writes one numbered part. The folder takes its place once all are on disk."""
    path = path.resolve()  # A link stays, and the folder that it leads to is replaced.
    draft, old = (path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.{end}") for end in ("part", "old"))

    def write_part(number: int, frame: pl.DataFrame) -> int:
        frame.write_parquet(buffer := io.BytesIO())
        with (draft / f"part-{number:05}.parquet").open("wb") as file:
            file.write(buffer.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        return frame.height

    draft.mkdir()
    try:
        rows = sum(write(write_part))
        sync_folder(draft)
        check_folder(path)
        if path.exists():
            shutil.copymode(path, draft)
            path.rename(old)
        draft.rename(path)
        sync_folder(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in draft, old:
            shutil.rmtree(leftover, ignore_errors=True)
    return rows
