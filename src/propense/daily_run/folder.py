"""The folder of a daily run. Each file is replaced whole, and the journal last, so a killed day is done again."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet
from filelock import FileLock, Timeout

from propense.core.errors import InputError
from propense.core.progress import inform
from propense.daily_run.journal import FORMAT_VERSION, Journal
from propense.io.writers.atomic import replacing

_JOURNAL, _LOCK, _KEPT = "daily.json", ".lock", ".kept"


class Folder:
    """Made by `locked`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, *names: str) -> Path:
        """With its folder made."""
        path = self.path.joinpath(*names)
        path.parent.mkdir(exist_ok=True)
        return path

    def model(self, day: str) -> Path:
        """The one that has learned through a day."""
        return self.file("models", f"{day}.propense")

    @property
    def has_journal(self) -> bool:
        """Whether a day has been done here."""
        return (self.path / _JOURNAL).exists()

    def journal(self) -> Journal | None:
        """None before the first day is done."""
        path = self.path / _JOURNAL
        if not self.has_journal:
            return None
        try:
            plain = json.loads(path.read_bytes())
            if plain["format_version"] <= FORMAT_VERSION:
                return Journal.of_plain(plain)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it, or start in a new --dir.") from None
        raise InputError(f"{path} has format version {plain['format_version']}, which is newer. Upgrade Propense.")

    def save(self, journal: Journal) -> None:
        """Write the journal."""
        self.put(_JOURNAL, json.dumps(journal.to_plain(), indent=1, ensure_ascii=False).encode())

    def put(self, name: str, content: bytes) -> None:
        """A file that would not change is not touched."""
        path = self.file(name)
        if not path.exists() or path.stat().st_size != len(content) or path.read_bytes() != content:
            with replacing(path) as file:
                file.write(content)

    def keep(self, name: str, table: pl.DataFrame) -> None:
        """A table for later runs alone, so that users may move or edit theirs."""
        pyarrow.parquet.write_table(
            table.to_arrow(), buffer := io.BytesIO(), compression="zstd", write_page_checksum=True
        )
        self.put(f"{_KEPT}/{name}.parquet", buffer.getvalue())

    def kept(self, name: str, columns: Sequence[str] = ()) -> pl.DataFrame | None:
        """Return what `keep` wrote, if it is still there. It must have the `columns`."""
        path = self.path / _KEPT / f"{name}.parquet"
        if not path.exists():
            return None
        content = pa.BufferReader(path.read_bytes())
        with suppress(pa.ArrowException, OSError, ValueError):
            table = pl.DataFrame(pyarrow.parquet.ParquetFile(content, page_checksum_verification=True).read())
            if {*columns} <= {*table.columns}:
                return table
        raise InputError(
            f"{path} is damaged. Restore it, or delete it to go on without the grade or drift that needs it."
        )


@contextmanager
def locked(path: Path) -> Iterator[Folder]:
    """One run at a time; another waits. The system frees the lock of a run that is killed."""
    if path.is_file():
        raise InputError(f"--dir {path} is a file. Give a folder.")
    ours = "models", "scores", "slipping", "model.propense", "report.html", "history.csv", _JOURNAL
    taken = [name for name in ours if (path / name).exists()]
    if taken and not any((path / name).exists() for name in (_KEPT, _LOCK)) and _JOURNAL not in taken:
        raise InputError(f"{path / taken[0]} exists and is not from a daily run. Give a new --dir.")
    (path / _KEPT).mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        inform(f"Waiting for another run in {path} to end.")
        lock.acquire()
    try:
        for folder in ".", _KEPT, *ours[:3]:
            for draft in (path / folder).glob(".*.????????.part"):
                draft.unlink()
        yield Folder(path)
    finally:
        lock.release()
