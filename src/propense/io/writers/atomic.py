"""Writing a file or a folder so that a crash or a full disk leaves the earlier one whole."""

import errno
import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl

from propense.core.errors import InputError


def check_destination(path: Path) -> None:
    """Refuse a place where no file can be written, before any long work."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Give the name of a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: the folder {path.parent} does not exist.")


def sync_folder(path: Path) -> None:
    """Put a folder's list of names on disk, without which a power failure can undo a new or renamed file."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # Windows opens no folders, and a drop box may be written but not read.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _hidden_sibling(path: Path, suffix: str) -> Path:
    """Return a new name in the folder of `path`, and so on its file system, where a rename is atomic."""
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.{suffix}")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a hidden file that takes the place of `path` once the block has ended and the file is on disk."""
    check_destination(path)
    path = path.resolve()
    draft = _hidden_sibling(path, "part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def check_folder(path: Path) -> None:
    """Refuse a folder that holds anything but numbered Parquet files, or that cannot be made."""
    holds_other_files = path.is_dir() and not all(file.match("part-?????.parquet") for file in path.iterdir())
    if path.is_file() or holds_other_files:
        raise InputError(f"--out {path}{os.sep} holds something other than an earlier result. Name another folder.")
    parent = path.resolve().parent
    if not parent.is_dir():
        raise InputError(f"{path} cannot be written: the folder {parent} does not exist.")


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Make a hidden folder that takes the place of `path` once the block has ended. Fill it with `write_shard`."""
    path = path.resolve()  # A link stays, and the folder that it leads to is replaced.
    draft = _hidden_sibling(path, "part")
    backup = _hidden_sibling(path, "old")
    draft.mkdir()
    try:
        yield draft
        sync_folder(draft)
        check_folder(path)
        if path.exists():
            shutil.copymode(path, draft)
            path.rename(backup)
        draft.rename(path)
        sync_folder(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if backup.exists() and not path.exists():
            backup.rename(path)
        for leftover in draft, backup:
            shutil.rmtree(leftover, ignore_errors=True)


def write_shard(folder: Path, index: int, frame: pl.DataFrame) -> int:
    """Put one numbered Parquet file on disk, and return its number of rows."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    with (folder / f"part-{index:05}.parquet").open("wb") as file:
        file.write(buffer.getbuffer())
        file.flush()
        os.fsync(file.fileno())
    return frame.height
