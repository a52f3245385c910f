"""A model file is a zip of ``manifest.json`` and NumPy arrays, closed by a SHA-256 of all bytes before it."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from propense.core.arrays import Array
from propense.core.errors import InputError
from propense.io.table import quote_names
from propense.io.writers.atomic import replacing
from propense.store.codec import decode, encode
from propense.store.migrations import FORMAT_VERSION, migrated

_MANIFEST = "manifest.json"
_DIGEST_LENGTH = 64
"""The checksum, in hexadecimal, is the zip's comment."""
_HEADER_BYTES = 64
"""The manifest is the first member, so its name stands within so many bytes of the start."""
# Only a table with more cells than this, and a smaller share of them in use, is stored without its zeros.
_SPARSE_MIN_CELLS = 4096
_SPARSE_MAX_DENSITY = 0.8


def save(path: Path, task: str, model: Any) -> None:
    """Write the whole model, or leave the earlier file as it was. Equal models give equal bytes."""
    body = _packed(task, model)
    with replacing(path) as file:
        file.write(body)
        file.write(_checksum(body))


def size_of(record: Any) -> int:
    """Return the bytes that a model, or any record in one, takes in a file."""
    return len(_packed("", record))


def _checksum(body: memoryview) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _packed(task: str, model: Any) -> memoryview:
    """Return the bytes of the file up to its checksum."""
    arrays: dict[str, Array] = {}
    manifest = {
        "format": "propense",
        "format_version": FORMAT_VERSION,
        "task": task,
        "model": encode(model, arrays, "model"),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1, allow_nan=False))
        for name, array in _without_zeros(arrays):
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        archive.comment = bytes(_DIGEST_LENGTH)
    return buffer.getbuffer()[:-_DIGEST_LENGTH]


def load_versioned(path: Path, kinds: Mapping[str, type]) -> tuple[Any, int]:
    """Return the model in a file, migrated to the current format, and the format version that the file has.

    Args:
        path: The file.
        kinds: The record type of each task that the caller accepts. Only that of the file's task is looked up.

    Raises:
        InputError: The file is missing, damaged, of a newer format or of another task.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such model file.")
    with path.open("rb") as file:
        if _MANIFEST.encode() not in file.read(_HEADER_BYTES):
            raise InputError(f"{path} is not a Propense model file. 'propense train' writes one.")
    content = path.read_bytes()
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        manifest = json.loads(_member(archive, _MANIFEST))
        version = manifest["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this release reads. "
                "Upgrade Propense."
            )
        if _checksum(memoryview(content)[:-_DIGEST_LENGTH]) != content[-_DIGEST_LENGTH:]:
            raise ValueError("its checksum does not match")
        task = manifest["task"]
        if task not in kinds:
            raise InputError(f"{path} is a model for {task!r}, and this takes one for {quote_names(list(kinds))}.")
        names = [name for name in archive.namelist() if name != _MANIFEST]
        arrays = _with_zeros({name.removesuffix(".npy"): _array(_member(archive, name)) for name in names})
        return decode(kinds[task], migrated(manifest["model"], arrays, task, version), arrays), version
    except (InputError, ImportError):  # A task that cannot be imported is no fault of the file.
        raise
    except Exception as error:  # Damage can surface as nearly any error of the zip, JSON and array readers.
        reason = "it is cut short" if isinstance(error, zipfile.BadZipFile) and "not a zip" in str(error) else error
        raise InputError(f"{path} is damaged or has been edited ({reason}). Restore it or train again.") from None


def _without_zeros(arrays: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """Yield the arrays to store. A large table with many zeros becomes its other values, a bit mask and its shape."""
    for name, array in arrays.items():
        if array.ndim == 2 and array.size > _SPARSE_MIN_CELLS:
            is_used = array != 0
            if np.count_nonzero(is_used) < _SPARSE_MAX_DENSITY * array.size:
                yield name, array[is_used]
                yield f"{name}.used", np.packbits(is_used)
                yield f"{name}.shape", np.array(array.shape)
                continue
        yield name, array


def _with_zeros(arrays: dict[str, Array]) -> dict[str, Array]:
    """Reverse `_without_zeros` in place, and return `arrays`."""
    for name in [name.removesuffix(".used") for name in arrays if name.endswith(".used")]:
        shape = arrays.pop(f"{name}.shape")
        bits = np.unpackbits(arrays.pop(f"{name}.used")).view(bool)
        is_used = bits[: shape.prod()].reshape(shape)
        table = np.zeros(is_used.shape, arrays[name].dtype)
        table[is_used] = arrays[name]
        arrays[name] = table
    return arrays


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Nothing is compressed, so nothing can unpack to more than the file's own size.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError("it has been repacked")
    return archive.read(name)


def _array(content: bytes) -> Array:
    return np.ascontiguousarray(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))
