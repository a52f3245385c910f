"""Numba's cache on disk, made safe against upgrades, full disks and processes that write at once.

Numba checks only a kernel's own file, and writes its index before the code that the index names.
"""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import IndexDataCacheFile

_INTRINSICS = hashlib.sha256(
    b"".join(Path(__file__).with_name(name).read_bytes() for name in ("compiled.py", "vectors.py"))
).digest()


class _Labelled(IndexDataCacheFile):  # type: ignore[misc]
    """Each piece of code says what it was compiled from. Whatever does not fit or cannot be read is compiled again."""

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):
            super().save(key, (self._label(key), data))

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            label, data = super().load(key)
            return data if label == self._label(key) else None
        return None

    def _label(self, key: Any) -> tuple[Any, ...]:
        return _INTRINSICS, self._source_stamp, self._version, key

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


def enable_cache(dispatcher: Any) -> None:
    """Where no folder is writable, each process compiles for itself."""
    with suppress(RuntimeError):
        dispatcher.enable_caching()
        dispatcher._cache._cache_file.__class__ = _Labelled
