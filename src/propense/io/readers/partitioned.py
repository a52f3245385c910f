"""Folders named ``key=value``, in which Hive, Spark and Arrow keep a column that the files leave out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import polars as pl

from propense.io.table import Batch, SampledPart, TablePart, normalise_name

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_keys(path: Path, root: Path | None, member: str | None) -> dict[str, str | None]:
    """Return the columns that the folders of a file stand for.

    Those folders count that lie below `root`, or inside the zip archive at `path`, or in an unbroken line of
    ``key=value`` folders from `root` upwards. Without a `root`, only those in the archive do.
    """
    folders: list[str] = []
    if root is not None:
        for folder in reversed(root.absolute().parts):
            if "=" not in folder:
                break
            folders.insert(0, folder)
        folders += path.relative_to(root).parts[:-1]
    if member:
        folders += PurePosixPath(member).parts[:-1]
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): None if value == _NULL else unquote(value) for key, sign, value in pairs if key and sign}


def with_keys(part: TablePart, keys: Mapping[str, str | None]) -> TablePart:
    """Add the keys to a part as columns of text. Where the file has the column too, its own values are used."""
    present = set(map(normalise_name, part.columns))
    added = {key: value for key, value in keys.items() if normalise_name(key) not in present}
    return PartitionedPart(part, added) if added else part


class PartitionedPart:
    """A file's columns, and those that its folders stand for."""

    def __init__(self, part: TablePart, keys: Mapping[str, str | None]) -> None:
        self.name = part.name
        self.part = part
        self.keys = keys
        self.columns = [*part.columns, *keys]

    @property
    def encoding(self) -> str | None:
        """The file's encoding, if it is text in another than UTF-8."""
        return self.part.encoding

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given columns of every row."""
        for batch in self.part.batches(self._file_columns(columns)):
            yield replace(batch, frame=self._add_keys(batch.frame, columns))

    def estimate_rows(self) -> int:
        """Estimate the number of rows, as `SampledPart` describes."""
        return self.part.estimate_rows() if isinstance(self.part, SampledPart) else 0

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        if isinstance(self.part, SampledPart):
            for frame in self.part.runs(self._file_columns(columns), places, n_rows):
                yield self._add_keys(frame, columns)

    def _file_columns(self, columns: Sequence[str]) -> list[str]:
        """Return the columns to read from the file: at least one, which tells the number of rows."""
        return [name for name in columns if name not in self.keys] or self.part.columns[:1]

    def _add_keys(self, frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        return pl.DataFrame(
            {
                name: pl.repeat(self.keys[name], frame.height, dtype=pl.String, eager=True)
                if name in self.keys
                else frame[name]
                for name in columns
            }
        )
