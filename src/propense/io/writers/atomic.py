"""Writing a file so that a crash or a full disk leaves the earlier one whole."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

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


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A hidden file beside `path` that takes its place once it is whole and on disk."""
    check_destination(path)
    path = path.resolve()
    draft = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")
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
