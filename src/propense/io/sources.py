"""The one door for data: paths, folders, globs and tables in memory."""

import glob
import os
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from propense.errors import InputError
from propense.io.databases import Address, is_address
from propense.io.datafile import DataFile
from propense.io.delimited import DelimitedFile
from propense.io.jsonlines import JsonLinesFile
from propense.io.libsvm import LibsvmFile, is_libsvm
from propense.io.records import Records
from propense.io.table import Part, Table
from propense.io.text import TextFile
from propense.io.typed import read_frame, read_parquet
from propense.io.workbook import read_sheets
from propense.partitions import Executor

Source: TypeAlias = Any
"""A path, folder or glob, or a list of them; a database's address; a Polars, pandas or Arrow table; a list of dicts."""

_DELIMITED = {".csv", ".tsv", ".txt", ".tab", ".psv"}
_JSON_LINES = {".jsonl", ".ndjson", ".json"}
_PARQUET = {".parquet", ".pq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xls"}
_SPARSE = {".libsvm", ".svm", ".svmlight", ".libffm", ".ffm"}
_ARCHIVES = {".zip", ".7z", ".rar", ".tar", ".tgz", ".bz2", ".xz", ".zst"}


def open_table(source: Source, encoding: str | None = None, executor: Executor | None = None) -> Table:
    """Find the files and their columns. Rows are read later, in batches. On a cluster, workers open the files."""
    if isinstance(source, Table):
        return source
    if is_address(source):
        return Address.parse(source).read()
    if not is_path(source):
        part = Records(source) if isinstance(source, list) else read_frame(source)
        return Table(part.name, [part])
    paths = files(source)
    # Exports of one file a day leave an empty file for a day without events.
    paths = [path for path in paths if path.stat().st_size] or paths
    name = ", ".join(map(os.fspath, source)) if isinstance(source, list | tuple) else os.fspath(source)
    if executor and executor.is_cluster:
        opened = executor.fetch(
            executor.hold(partial(_open_file, encoding=encoding), [path.absolute() for path in paths])
        )
        return Table(name, [part for parts in opened for part in parts])
    return Table(name, [part for path in paths for part in _open_file(path, encoding)])


def is_path(source: Source) -> bool:
    """Whether `source` names files, as against holding a table."""
    if isinstance(source, list | tuple):
        return bool(source) and all(map(is_path, source))
    return isinstance(source, str | os.PathLike)


def files(source: Source) -> list[Path]:
    """The files that `source` names. A name that exists is never taken as a pattern."""
    if isinstance(source, list | tuple):
        return list(dict.fromkeys(path for item in source for path in files(item)))
    if is_address(source):
        return Address.parse(source).files
    path = Path(source).expanduser()
    if path.is_dir():
        found = [file for file in sorted(path.rglob("*")) if _is_table(file.relative_to(path)) and file.is_file()]
        if not found:
            raise InputError(f"The folder {source} holds no CSV, TSV, Parquet, JSON Lines or xlsx file.")
        return found
    if path.is_file():
        return [path]
    if path.exists():
        raise InputError(f"{source} is a pipe or a device, and the data is read more than once. Save it to a file.")
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not matches:
        raise InputError(f"{source}: no such file or folder.")
    return files(matches)


def _kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_table(path: Path) -> bool:
    """Leaves out what tools put beside the data: hidden files, ``_SUCCESS``, Excel's lock files."""
    hidden = any(part.startswith((".", "_", "~$")) for part in path.parts)
    return not hidden and _kind(path) in _DELIMITED | _JSON_LINES | _PARQUET | _WORKBOOKS | _SPARSE


def _open_file(path: Path, encoding: str | None) -> list[Part]:
    kind = _kind(path)
    if kind in _ARCHIVES:
        raise InputError(f"{path} is a {kind} archive. Unpack it first; only gzip is read directly.")
    if kind in (".db", ".sqlite", ".sqlite3"):
        raise InputError(f"{path} seems to be a database. Give it as 'sqlite:///{path}#TABLE'.")
    if kind in _PARQUET:
        return [read_parquet(path)]
    if kind in _WORKBOOKS:
        return read_sheets(path)
    file = TextFile(DataFile(path=path, size=path.stat().st_size), encoding)
    if kind in _JSON_LINES:
        return [JsonLinesFile(file)]
    if kind in _SPARSE or (kind not in (".csv", ".tsv") and is_libsvm(file.head())):
        return [LibsvmFile(file)]
    return [DelimitedFile(file)]
