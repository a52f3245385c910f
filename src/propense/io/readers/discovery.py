"""Which files a path, a folder or a glob stands for, and why any other file there is left out."""

import glob
import os
import re
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from propense.core.errors import InputError
from propense.io.readers.formats import has_data_extension, reason_by_name
from propense.io.results import is_daily_folder

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Found:
    """A file or a subfolder that a source names or holds."""

    path: Path
    root: Path | None = None
    """The folder in which it was found, or None if it was named."""
    is_linked: bool = False
    """Return whether a symbolic link led to it."""
    skipped: str | None = None
    """Why it is not read."""


def find(names: Sequence[str | os.PathLike[str]]) -> list[Found]:
    """Return what the paths, folders and globs stand for, in order. A file that is reached twice is read once."""
    found = [entry for name in names for entry in _expand(name)]
    readable = [entry for entry in found if not entry.skipped]
    if len(found) > 1 or found[0].root:
        _refuse_table_formats(readable)
    # The file itself is preferred to a link, since its folders may be columns.
    originals: dict[object, Found] = {}
    identities = {entry.path: _identity(entry.path) for entry in readable}
    for entry in sorted(readable, key=lambda entry: entry.is_linked):
        originals.setdefault(identities[entry.path], entry)
    distinct = []
    for entry in found:
        original = entry if entry.skipped else originals[identities[entry.path]]
        if original is entry:
            distinct.append(entry)
        elif original.path != entry.path:
            distinct.append(replace(entry, skipped=f"it is the same file as {original.path}"))
    return distinct


def is_marker(name: str) -> bool:
    """Return whether a file is one that tools put beside the data, such as ``_SUCCESS``, a checksum or Excel's lock."""
    if name.startswith(("~$", "._")) or name.endswith((".crc", "_$folder$")):
        return True
    return name.startswith((".", "_")) and not has_data_extension(name)


def reason_to_skip(relative: PurePath) -> str | None:
    """Say why a file is not data, going only by its path within a folder or an archive."""
    if any(map(_is_hidden, relative.parts)):
        return "it is hidden"
    return reason_by_name(relative.name)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _expand(name: str | os.PathLike[str]) -> list[Found]:
    """Return what one path, folder or glob stands for. A name that exists is never taken as a pattern."""
    path = Path(name).expanduser()
    if not os.path.lexists(path):
        return _match(path, os.fspath(name))
    mode = _stat(path).st_mode
    if stat.S_ISREG(mode):
        return [Found(path=path, is_linked=path.is_symlink())]
    if not stat.S_ISDIR(mode):
        raise InputError(f"{name} is a pipe or a device, and the data is read more than once. Save it to a file.")
    if is_daily_folder(path):
        raise InputError(f"{name} is the folder of a daily run, and holds its results. Name the data, or one file.")
    return _with_data(sorted(_walk(path), key=lambda entry: entry.path), f"The folder {name}")


def _with_data(found: list[Found], source: str) -> list[Found]:
    if all(entry.skipped for entry in found):
        raise InputError(f"{source} holds no CSV, TSV, Parquet, JSON or xlsx file.")
    return found


def _walk(root: Path) -> Iterator[Found]:
    """Yield all below a folder. Links are followed last and no folder is entered twice, so that loops end."""
    entered: dict[object, Path] = {}
    pending = deque([Found(path=root, root=root, is_linked=root.is_symlink())])
    while pending:
        folder = pending.popleft()
        first = entered.setdefault(_identity(folder.path), folder.path)
        if first != folder.path:
            yield replace(folder, skipped=f"it is the same folder as {first}")
            continue
        for path in _list(folder.path):
            if is_marker(path.name) and not path.is_dir():
                continue
            entry = Found(path=path, root=root, is_linked=folder.is_linked or path.is_symlink())
            if _is_hidden(path.name):
                yield replace(entry, skipped="it is hidden")
            elif not os.path.isdir(path):  # noqa: PTH112  (Unlike Path's, it does not raise without permission.)
                yield _check_file(entry)
            elif is_daily_folder(path):
                yield replace(entry, skipped="it is the folder of a daily run")
            elif not path.is_symlink():
                pending.appendleft(entry)
            elif path.resolve() in root.resolve().parents:
                yield replace(entry, skipped="it links to a folder above")
            else:
                pending.append(entry)


def _check_file(entry: Found) -> Found:
    if reason := reason_by_name(entry.path.name):
        return replace(entry, skipped=reason)
    if not stat.S_ISREG(_stat(entry.path).st_mode):
        return replace(entry, skipped="it is not a table")
    return entry


def _match(pattern: Path, name: str) -> list[Found]:
    n_fixed = next((index for index, part in enumerate(pattern.parts) if _WILDCARD.search(part)), len(pattern.parts))
    root = Path(*pattern.parts[:n_fixed])
    wild_parts = pattern.parts[n_fixed:]
    matches = sorted(map(Path, _glob(root, wild_parts))) if wild_parts and root.is_dir() else []
    if not matches:
        raise InputError(f"{name}: no such file or folder.")
    takes_hidden = any(map(_is_hidden, wild_parts))
    found = []
    for path in matches:
        is_folder = os.path.isdir(path)  # noqa: PTH112
        if is_marker(path.name) and not is_folder:
            continue
        lineage = (path, *path.parents)[: len(path.parts) - n_fixed]
        folders = lineage if is_folder else lineage[1:]
        entry = Found(path=path, root=root, is_linked=any(step.is_symlink() for step in lineage))
        if not takes_hidden and any(_is_hidden(folder.name) for folder in folders):
            found.append(replace(entry, skipped="it is hidden"))
        elif any(map(is_daily_folder, folders)):
            found.append(replace(entry, skipped="it belongs to the folder of a daily run"))
        elif is_folder:
            inside = sorted(_walk(path), key=lambda inner: inner.path)
            found += [replace(inner, root=root) for inner in inside]
        else:
            found.append(_check_file(entry))
    return _with_data(found, name)


def _glob(folder: Path, parts: Sequence[str]) -> set[Path]:
    """Match as `glob` does, but refuse a folder that cannot be listed, and end at a loop of links."""
    if not parts:
        return {folder}
    if not os.path.isdir(folder):  # noqa: PTH112
        if folder.is_symlink():
            _stat(folder)
        return set()
    part, *below = parts
    if part != "**":
        _list(folder)
        names = glob.glob(part, root_dir=folder)  # noqa: PTH207
        return {match for name in names for match in _glob(folder / name, below)}
    if not below:
        return {folder}
    above = {ancestor.resolve() for ancestor in (folder, *folder.absolute().parents)}
    subfolders = [path for path in _list(folder) if not path.name.startswith(".") and not path.is_file()]
    deeper = {match for path in subfolders if Path(os.path.realpath(path)) not in above for match in _glob(path, parts)}
    return _glob(folder, below) | deeper


def _list(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be read: {error.strerror}.") from None


def _stat(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError as error:
        if os.path.islink(path):  # noqa: PTH114
            raise InputError(f"{path} is a broken link to {path.readlink()}. Repair or remove it.") from None
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _identity(path: Path) -> object:
    """Return what all links to one file share: its inode, or its real path where the file system has none."""
    status = _stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _refuse_table_formats(found: Sequence[Found]) -> None:
    """Refuse Delta, Hudi and Iceberg tables, which keep the files of deleted rows. Only their log tells which."""
    folders: set[Path] = set()
    for folder, root in {(entry.path.parent, entry.root or entry.path.parent) for entry in found}:
        depth = len(folder.parts) - len(root.parts)
        for level, ancestor in enumerate((folder.absolute(), *folder.absolute().parents)):
            folders.add(ancestor)
            if level >= depth and "=" not in ancestor.name and ancestor.name != "data":
                break
    for folder in sorted(folders):
        if table_format := _table_format(folder):
            raise InputError(
                f"{folder} is {table_format} table, whose files also hold rows that were deleted or replaced. "
                "Export its current rows to Parquet in another folder, or pass them as a Polars or Arrow table."
            )


def _table_format(folder: Path) -> str | None:
    if (folder / "_delta_log").is_dir():
        return "a Delta"
    if (folder / ".hoodie").is_dir():
        return "a Hudi"
    return "an Iceberg" if any(folder.glob("metadata/*.metadata.json*")) else None
