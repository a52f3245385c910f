"""Numba's cache on disk, made safe against upgrades, damage, full disks and processes that write at once.

Numba checks only a kernel's own file, and writes its index before the code that the index names. It runs
whatever machine code it finds, so one changed byte can crash the process.
"""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numba.core.caching import IndexDataCacheFile

_INTRINSICS_DIGEST = hashlib.sha256(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in ("compilation.py", "simd.py"))
).digest()
"""These two files are compiled into the kernels of other files, so a change to either invalidates every kernel."""
_DIGEST_BYTES = hashlib.sha256().digest_size


class _VerifiedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """A cache that labels code with what it was compiled from. A wrong label or a damaged file is a cache miss."""

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):
            super().save(key, (self._label(key), data))

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            label, data = super().load(key)
            return data if label == self._label(key) else None
        return None

    def _label(self, key: Any) -> tuple[Any, ...]:
        return _INTRINSICS_DIGEST, self._source_stamp, self._version, key

    def _load_index(self) -> Any:
        with suppress(Exception):
            _check_digest(self._index_path)
            return super()._load_index()
        return {}

    def _load_data(self, name: str) -> Any:
        _check_digest(self._data_path(name))
        return super()._load_data(name)

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        """End each file with the SHA-256 of its content. Pickle ignores what follows its data."""
        buffer = io.BytesIO()
        yield buffer
        with super()._open_for_write(filepath) as file:
            file.write(buffer.getvalue() + hashlib.sha256(buffer.getvalue()).digest())


def _check_digest(path: str) -> None:
    content = Path(path).read_bytes()
    if hashlib.sha256(content[:-_DIGEST_BYTES]).digest() != content[-_DIGEST_BYTES:]:
        raise ValueError(f"{path} is damaged.")


def enable_cache(dispatcher: Any) -> None:
    """Cache a Numba dispatcher's machine code on disk. If no folder is writable, each process compiles anew."""
    with suppress(RuntimeError):
        dispatcher.enable_caching()
        dispatcher._cache._cache_file.__class__ = _VerifiedCacheFile
