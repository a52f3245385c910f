"""Finds the entries of a side table for the keys of a request, without Polars."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from propense.core.arrays import Ints
from propense.core.compilation import kernel
from propense.core.hashing import Vocabulary, write_fingerprints
from propense.encoding.plain_values import NotPlainError, plain_text
from propense.encoding.records import plain_fingerprints
from propense.io.side_table import SideTable

_SALTS = np.zeros(1, np.uint64)
_NO_TIME = np.iinfo(np.int64).min
"""Only an entry without a date holds for a row without a time."""


class SideIndex:
    """A hash index from the fingerprint of each key of a side table to its run of entries."""

    def __init__(self, table: SideTable) -> None:
        fingerprints = np.empty(len(table.keys), np.int64)
        write_fingerprints(table.keys, _SALTS[0], fingerprints)
        self._keys = Vocabulary()
        _, first_entries = self._keys.add(fingerprints)
        self._starts = np.append(first_entries, len(fingerprints)).astype(np.int64)
        self._times = table.times if table.is_dated else np.empty(0, np.int64)

    def links(self, keys: Sequence[Any], times: Sequence[int | None] | None) -> Ints:
        """Return what `SideTable.entries_as_of` would, plus 1. A dated table needs the rows' `times` in milliseconds.

        Raises:
            NotPlainError: A key is no plain value, or may be a number that a spreadsheet has rounded.
        """
        words = [key if type(key) is str else plain_text(key) for key in keys]
        if "E+" in "".join(words):
            raise NotPlainError
        codes = self._keys.find(plain_fingerprints(words, _SALTS))
        row_times = np.array([_NO_TIME if time is None else time for time in times or ()], np.int64)
        return _links_as_of(codes, row_times, self._starts, self._times)


@kernel
def _links_as_of(codes: Ints, row_times: Ints, starts: Ints, times: Ints) -> Ints:
    """Return for each row 1 + its key's latest entry at or before its time, or 0 if there is none.

    `codes` is ``(n_rows, 1)``, with -1 for an unknown key. The key with code ``c`` has the entries from ``starts[c]``
    up to ``starts[c + 1]``. If `times` is empty, that is one entry, which always holds.
    """
    links = np.zeros(len(codes), np.int64)
    for row in range(len(codes)):
        code = codes[row, 0]
        if code < 0:
            continue
        first, end = starts[code], starts[code + 1]
        n_begun = np.searchsorted(times[first:end], row_times[row], side="right") if len(times) else 1
        if n_begun:
            links[row] = first + n_begun
    return links
