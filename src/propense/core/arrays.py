"""Array types for signatures, whose docstrings give the shapes, and small tools for large arrays."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

_MIN_MAPPED_BYTES = 1 << 21


def allocate_mapped(size: int, dtype: np.dtype[Any]) -> Array:
    """Allocate an empty array. A large one is memory-mapped, so that freeing it returns its memory to the system.

    The C allocator keeps what one thread frees for that thread, which doubled the peak on large logs.
    """
    if size * dtype.itemsize < _MIN_MAPPED_BYTES:
        return np.empty(size, dtype)
    return np.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)


class GrowingArray:
    """An array that is appended to in amortised constant time. Earlier views of it stay valid."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._buffer: Array = np.empty(0, dtype)
        self.values = self._buffer

    def extend(self, values: Array) -> None:
        """Append `values`, doubling the buffer when it is full."""
        used = len(self.values)
        needed = used + len(values)
        if needed > len(self._buffer):
            self._buffer = np.empty(2 * needed, self._buffer.dtype)
            self._buffer[:used] = self.values
        self._buffer[used:needed] = values
        self.values = self._buffer[:needed]


def signed_log(values: Floats) -> Floats:
    """Return ``log(1 + |x|)`` with the sign of x."""
    return np.copysign(np.log(np.abs(values) + 1), values)  # type: ignore[no-any-return]
