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
from propense.daily_run.journal import Journal
from propense.daily_run.journal_format import from_json, to_json
from propense.daily_run.migrations import FORMAT_VERSION, migrated_table
from propense.daily_run.tasks import step_classes
from propense.io.writers.atomic import replacing

CURRENT_MODEL = "model.propense"
HISTORY_TABLE = "history.csv"
HISTORY_PAGE = "report.html"
_JOURNAL = "daily.json"
_LOCK = ".lock"
_KEPT = ".kept"


class Folder:
    """The files of a daily run. Write only to one that `locked` has given."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def file(self, *names: str) -> Path:
        """Return the path of a file inside the folder, and make its parent."""
        path = self.path.joinpath(*names)
        path.parent.mkdir(exist_ok=True)
        return path

    def model_file(self, day: str) -> Path:
        """Return the path of the model that has learned through `day`."""
        return self.file("models", f"{day}.propense")

    @property
    def has_journal(self) -> bool:
        """Whether a day has been done here."""
        return (self.path / _JOURNAL).exists()

    def read_journal(self) -> Journal | None:
        """Return the saved journal, or None before the first day is done."""
        if not self.has_journal:
            return None
        path = self.path / _JOURNAL
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] <= FORMAT_VERSION:
                return from_json(stored)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it, or start in a new --dir.") from None
        raise InputError(f"{path} has format version {stored['format_version']}, which is newer. Upgrade Propense.")

    def write_journal(self, journal: Journal) -> None:
        """Save the journal, which makes its days count as done."""
        self.write(_JOURNAL, json.dumps(to_json(journal), indent=1, ensure_ascii=False).encode())

    def write(self, name: str, content: bytes) -> None:
        """Replace a file whole. One that would not change is not touched."""
        path = self.file(name)
        if not path.exists() or path.stat().st_size != len(content) or path.read_bytes() != content:
            with replacing(path) as file:
                file.write(content)

    def keep(self, name: str, table: pl.DataFrame) -> None:
        """Save a table for later runs alone, so that users may move or edit the files that are meant for them."""
        buffer = io.BytesIO()
        pyarrow.parquet.write_table(table.to_arrow(), buffer, compression="zstd", write_page_checksum=True)
        self.write(f"{_KEPT}/{name}.parquet", buffer.getvalue())

    def kept(self, name: str, columns: Sequence[str] = ()) -> pl.DataFrame | None:
        """Return the table that `keep` saved, or None if it is gone. One that lacks any of `columns` is damaged."""
        path = self.path / _KEPT / f"{name}.parquet"
        if not path.exists():
            return None
        content = pa.BufferReader(path.read_bytes())
        with suppress(pa.ArrowException, OSError, ValueError):
            stored = pl.DataFrame(pyarrow.parquet.ParquetFile(content, page_checksum_verification=True).read())
            table = migrated_table(name, stored)
            if set(columns) <= set(table.columns):
                return table
        raise InputError(
            f"{path} is damaged. Restore it, or delete it to go on without the grade or drift that needs it."
        )


@contextmanager
def locked(path: Path) -> Iterator[Folder]:
    """Open a folder for one run at a time; another waits. The system frees the lock of a run that is killed."""
    subfolders = ["models", "scores"]
    for step_class in step_classes().values():
        subfolders += step_class.output_folders
    _check_is_free(path, [*subfolders, CURRENT_MODEL, HISTORY_PAGE, HISTORY_TABLE])
    (path / _KEPT).mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        inform(f"Waiting for another run in {path} to end.")
        lock.acquire()
    try:
        # A killed run leaves the drafts of `replacing` behind.
        for subfolder in ".", _KEPT, *subfolders:
            for draft in (path / subfolder).glob(".*.????????.part"):
                draft.unlink()
        yield Folder(path)
    finally:
        lock.release()


def _check_is_free(path: Path, outputs: Sequence[str]) -> None:
    """Refuse a place where a run would overwrite files that no daily run has made."""
    if path.is_file():
        raise InputError(f"--dir {path} is a file. Give a folder.")
    if any((path / name).exists() for name in (_JOURNAL, _KEPT, _LOCK)):
        return
    for name in outputs:
        if (path / name).exists():
            raise InputError(f"{path / name} exists and is not from a daily run. Give a new --dir.")
