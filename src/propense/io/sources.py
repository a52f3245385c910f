"""The entry point for all input: paths, folders, globs, databases and tables in memory."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.forking import check_fork
from propense.io.databases import Address, is_address
from propense.io.readers.datafile import DataFile
from propense.io.readers.discovery import Found, find, is_marker, reason_to_skip
from propense.io.readers.formats import NotDataError, format_of, has_data_extension, read_file
from propense.io.readers.header import is_positional
from propense.io.readers.partitioned import partition_keys, with_keys
from propense.io.readers.records import Records
from propense.io.readers.typed import read_frame
from propense.io.results import kind_of_result
from propense.io.table import EmptyInputError, Table, TablePart, normalise_name

Source: TypeAlias = Any
"""A path, folder or glob, or a list of them; a database's address; a Polars, pandas or Arrow table; a list of dicts."""


@dataclass(frozen=True)
class _OpenedFile:
    """One file on disk or in an archive, with its parts, or with the reason why it has none."""

    name: str
    parts: Sequence[TablePart] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    keys: dict[str, str | None] = field(default_factory=dict)
    size: int = 0
    is_declared: bool = True
    """Whether it was named, or has the extension of a data file. Any other must show by its columns that it is data."""
    error: str | None = None
    """What to say if no file at all can be read."""

    def skipping(self, reason: str) -> "_OpenedFile":
        """Return this file as one that is left out for `reason`."""
        return _OpenedFile(name=self.name, skipped={self.name: reason})


def open_table(source: Source, encoding: str | None = None, executor: Executor | None = None) -> Table:
    """Find a source's files and their columns. The rows are read later, in batches.

    Args:
        source: Anything that `Source` lists. A `Table` is returned as it is.
        encoding: The encoding of text files, or None to detect it.
        executor: If it is a cluster, its workers open the files.
    """
    check_fork()
    if isinstance(source, Table):
        return source
    if is_address(source):
        return Address.parse(source).read()
    if not is_path(source):
        part = Records(source) if isinstance(source, list) else read_frame(source)
        return Table(part.name, [part])
    return _open_paths(_flattened(source), encoding, executor)


def _open_paths(names: list[Any], encoding: str | None, executor: Executor | None) -> Table:
    if any(map(is_address, names)):
        raise InputError("A database cannot be read in one list with other sources. Join them in a query.")
    found = find(names)
    readable = [entry for entry in found if not entry.skipped]
    if len(names) > 1:  # A shell gives the matches of a glob as a list.
        readable = [replace(entry, root=entry.root or entry.path.parent) for entry in readable]
    open_entry = partial(_open_entry, encoding=encoding, named={Path(name).expanduser().absolute() for name in names})
    if executor and executor.is_cluster:
        absolute = [
            replace(entry, path=entry.path.absolute(), root=entry.root and entry.root.absolute()) for entry in readable
        ]
        by_entry = executor.fetch(executor.persist(open_entry, absolute))
    else:
        by_entry = list(map(open_entry, readable))
    opened = _skip_unrelated(_skip_results([file for entry in by_entry for file in entry]))

    name = ", ".join(map(os.fspath, names))
    parts = [with_keys(part, file.keys) for file in opened for part in file.parts]
    if not parts:
        errors = (file.error for file in opened if file.error)
        raise InputError(next(errors, f"{name} holds no CSV, TSV, Parquet, JSON or xlsx file."))
    skipped = {str(entry.path): entry.skipped for entry in found if entry.skipped}
    skipped |= {left_out: reason for file in opened for left_out, reason in file.skipped.items()}
    return Table(name, parts, skipped)


def is_path(source: Source) -> bool:
    """Return whether `source` names files, rather than holding a table."""
    if isinstance(source, list | tuple):
        return bool(source) and all(map(is_path, source))
    return isinstance(source, str | os.PathLike)


def list_files(source: Source) -> list[Path]:
    """Return the files that `source` names and that may hold data, without opening them."""
    names = _flattened(source)
    databases = [path for name in names if is_address(name) for path in Address.parse(name).files]
    paths = [name for name in names if not is_address(name)]
    return databases + [entry.path for entry in (find(paths) if paths else []) if not entry.skipped]


def _flattened(source: Source) -> list[Any]:
    return [name for item in source for name in _flattened(item)] if isinstance(source, list | tuple) else [source]


def _open_entry(entry: Found, encoding: str | None, named: set[Path]) -> list[_OpenedFile]:
    file = DataFile(path=entry.path, size=entry.path.stat().st_size)
    return list(_open_file(file, entry.root, encoding, is_named=entry.path.absolute() in named))


def _open_file(file: DataFile, root: Path | None, encoding: str | None, *, is_named: bool) -> Iterator[_OpenedFile]:
    """Open a file, or each file of a zip archive. One that is plainly data and cannot be read is an error."""
    is_declared = is_named or has_data_extension(PurePosixPath(file.member).name if file.member else file.path.name)
    opened = _OpenedFile(name=file.name, size=file.size, is_declared=is_declared)
    file_format = format_of(file, encoding)
    if file_format == "zip":
        yield from _open_archive(file, root, encoding)
        return
    try:
        table = read_file(file, file_format, encoding)
    except EmptyInputError as error:  # Exports of one file a day leave an empty file for a day without events.
        yield replace(opened.skipping("it is empty"), error=str(error))
    except NotDataError as error:
        yield replace(opened.skipping(error.reason), error=str(error))
    else:
        keys = partition_keys(file.path, root, file.member)
        yield replace(opened, parts=table.parts, skipped=dict(table.skipped), keys=keys)


def _open_archive(archive: DataFile, root: Path | None, encoding: str | None) -> Iterator[_OpenedFile]:
    if not archive.is_plain:
        raise InputError(f"{archive.name} is a zip archive inside another archive. Unpack it first.")
    for file in archive.members():
        inner = PurePosixPath(file.member or "")
        if "_delta_log" in inner.parts or ".hoodie" in inner.parts or inner.match("metadata/*.metadata.json"):
            raise InputError(
                f"{archive.name} holds a Delta, Hudi or Iceberg table, whose files also hold rows that were deleted "
                "or replaced. Export its current rows to Parquet."
            )
        if is_marker(inner.name):
            continue
        if reason := reason_to_skip(inner):
            yield _OpenedFile(name=file.name).skipping(reason)
        else:
            yield from _open_file(file, root, encoding, is_named=False)


def _skip_results(opened: list[_OpenedFile]) -> list[_OpenedFile]:
    """Leave out Propense's results where they lie beside data. If there is nothing else, they are what was meant."""
    kinds = [kind_of_result(file.parts[0].columns) if file.parts else None for file in opened]
    if not any(file.parts and not kind for file, kind in zip(opened, kinds, strict=True)):
        return opened
    return [
        file.skipping(f"it is a result of Propense ({kind})") if kind else file
        for file, kind in zip(opened, kinds, strict=True)
    ]


def _skip_unrelated(opened: list[_OpenedFile]) -> list[_OpenedFile]:
    """Leave out the files with unknown extensions that lack the columns of the data files, or of the largest file."""
    tables = [file for file in opened if file.parts]
    if all(file.is_declared for file in tables):
        return opened
    references = [file for file in tables if file.is_declared] or [max(tables, key=lambda file: file.size)]
    headers = {tuple(part.columns) for file in references for part in file.parts}
    return [
        file
        if file.is_declared or not file.parts or any(_are_alike(file.parts[0].columns, header) for header in headers)
        else file.skipping("it does not have the columns of the other files")
        for file in opened
    ]


def _are_alike(columns: Sequence[str], others: Sequence[str]) -> bool:
    """Return whether most of the names agree or, where a file has no header, the number of columns does."""
    if is_positional(columns) or is_positional(others):
        return len(columns) == len(others)
    shared = set(map(normalise_name, columns)) & set(map(normalise_name, others))
    return 2 * len(shared) > min(len(columns), len(others))
