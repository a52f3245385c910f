"""Names for the array types in signatures, whose shapes the docstrings give; and an array that grows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]


class GrowingArray:
    """An array that is appended to in amortised constant time. Earlier views of it stay valid."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._buffer: Array = np.empty(0, dtype)
        self.values = self._buffer

    def extend(self, values: Array) -> None:
        """Append `values`."""
        used, needed = len(self.values), len(self.values) + len(values)
        if needed > len(self._buffer):
            self._buffer = np.empty(2 * needed, self._buffer.dtype)
            self._buffer[:used] = self.values
        self._buffer[used:needed] = values
        self.values = self._buffer[:needed]
