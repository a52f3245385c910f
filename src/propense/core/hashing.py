"""Numbers IDs in the order they first appear, with a compiled hash table over fixed-size keys.

A key is two words. Text of up to 12 bytes, and any integer, is its own key. Longer text is keyed by
96 bits of hash, so that among a hundred million IDs two share a key with a chance below 1e-13.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Array, Floats, Ints
from propense.core.compilation import bare_kernel, inlined, kernel, load_word, prefetch
from propense.core.errors import InputError

_INLINE_BYTES, _HASHED, _INTEGER = 12, 13, 14
"""The low four bits of a key's first word are its length or one of these. The next 28 are free."""
_CODE_SHIFT, _CODE_BITS = np.uint64(4), np.uint64(0xFFFF_FFF0)
_LOW_HALF, _HALF, _THREE = np.uint64(0xFFFF_FFFF), np.uint64(32), np.uint64(3)
_HIGH_BITS = np.uint64(0x8080_8080_8080_8080)
_POINT_ZERO, _POINT_ZEROS = np.uint64(0x302E), np.uint64(0x30302E)  # With one bit set, a comma is a point.
_MOST_IDS = 1 << 27
_AHEAD = 16


def _views(text: pl.Series) -> tuple[Array, Array, object]:
    """Arrow's string views (a length, then the bytes or their place), its buffers' addresses, and their owner."""
    array = text.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    _, views, *data = array.buffers()
    words = np.frombuffer(views, np.uint64, 2 * len(array), 16 * array.offset).reshape(-1, 2)
    words.flags.writeable = False  # One array type means one compilation.
    return words, np.array([buffer.address for buffer in data], np.uint64), array


def to_keys(values: pl.Series | Ints) -> Array:
    """``(n, 2)`` keys of text or Int64 values without nulls."""
    if isinstance(values, pl.Series) and values.dtype == pl.String and len(values):
        keys, addresses, _owner = _views(values)
        if len(addresses):
            keys = _long_keys(keys.copy(), addresses)
    else:
        keys = np.full((len(values), 2), _INTEGER, np.uint64)
        keys[:, 1] = np.asarray(values, np.int64).view(np.uint64)
    keys.flags.writeable = False
    return keys


def write_fingerprints(text: pl.Series, salt: np.uint64, out: Ints) -> bool:
    """Write a stable hash of each value, whose two low bits are those of `salt`.

    False if a value may need tidying: one that is not ASCII, has space around it, or ends like ``17850.0``.
    """
    first, is_tidy = 0, True
    for chunk in text.get_chunks():
        if len(chunk):
            views, addresses, _owner = _views(chunk)
            is_tidy &= _fingerprints(views.ravel(), addresses, salt, out[first : first + len(chunk)])
            first += len(chunk)
    return is_tidy


def combine(one: Ints, other: Ints) -> Ints:
    """A fingerprint for each pair, with the two low bits of `other`."""
    return _combine(np.ascontiguousarray(one, np.int64).view(np.uint64), np.ascontiguousarray(other).view(np.uint64))


@kernel
def combine_columns(ids: Ints, columns: Ints, out: Ints, first: int) -> None:
    """`combine` the `ids` that each row of `columns` lists, up to a -1, into `out` from the column `first` on.

    The last entry of such a row is the two low bits.
    """
    for row in range(len(ids)):
        for at in range(len(columns)):
            value = np.uint64(ids[row, columns[at, 0]])
            for column in columns[at, 1:-1]:
                if column >= 0:
                    value = _pair(value, np.uint64(ids[row, column]))
            out[row, first + at] = np.int64(value) & ~3 | columns[at, -1]


def fingerprint_words(words: Sequence[str], salts: Array) -> Ints | None:
    """`write_fingerprints` for a few rows of Python text, a column a salt, without the cost of an Arrow array."""
    out = np.empty((len(words) // max(len(salts), 1), len(salts)), np.int64)
    text = ("\0".join(words) + "\0" * 13).encode(errors="replace")
    return out if _fingerprint_words(np.frombuffer(text, np.uint8), salts, out) else None


def stable_hash(values: pl.Series) -> Array:
    """A 64-bit hash of each value that is the same in every release and on every machine."""
    return _hash_keys(to_keys(values))


class Vocabulary:
    """Gives each distinct value a code."""

    def __init__(self) -> None:
        self._size = 0
        self._slots = np.zeros((1 << 10, 2), np.uint64)  # A key, with its code + 1 in the free bits.

    def find(self, values: pl.Series | Ints) -> Ints:
        """Each value's code, or -1. An array must be contiguous Int64, and may have any shape."""
        if isinstance(values, np.ndarray):
            return _find_integers(values, self._slots)
        codes = np.empty(len(values), np.int32)
        _add(to_keys(values), 0, self._slots, -1, codes, codes)
        return codes

    def add(self, values: pl.Series | Ints) -> tuple[Ints, Ints]:
        """Each value's code, and the rows at which new values first appear."""
        keys = to_keys(values)
        codes, first_rows = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
        before, row = self._size, 0
        while True:
            row, self._size = _add(keys, row, self._slots, self._size, codes, first_rows[self._size - before :])
            if row == len(keys):
                return codes, first_rows[: self._size - before]
            if self._size >= _MOST_IDS:
                raise InputError(f"A column has more than {_MOST_IDS:,} distinct IDs, which is the limit.")
            growth = 4 if len(self._slots) < 1 << 20 else 2
            self._slots = _rehash(self._slots, np.zeros((growth * len(self._slots), 2), np.uint64))


@inlined
def _mix(word: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inlined
def _hash(first: np.uint64, second: np.uint64) -> np.uint64:
    return _mix((first ^ (first >> _HALF)) * np.uint64(0x9E3779B97F4A7C15) + second)


@kernel
def _hash_keys(keys: Array) -> Array:
    hashes = np.empty(len(keys), np.uint64)
    for row in range(len(keys)):
        hashes[row] = _hash(keys[row, 0], keys[row, 1])
    return hashes


@inlined
def _long_key(first: np.uint64, second: np.uint64, addresses: Array) -> tuple[Any, Any, Any, Any]:
    """The key of a view of long text; its last eight bytes; and all its words merged, for their high bits."""
    length = first & _LOW_HALF
    at = addresses[second & _LOW_HALF] + (second >> _HALF)
    last = at + length - np.uint64(8)
    one, other, merged = _mix(length), _mix(~length), np.uint64(0)
    for _ in range((np.int64(length) + 7) // 8):
        word = load_word(min(at, last))
        one, other, merged, at = _mix(one ^ word), _mix(other + word), merged | word, at + np.uint64(8)
    return (one << _HALF) | np.uint64(_HASHED), other, load_word(last), merged


@inlined
def _fingerprint(first: np.uint64, second: np.uint64, salt: np.uint64) -> np.uint64:
    return (_hash(first, second ^ salt) & ~_THREE) | (salt & _THREE)


@inlined
def _is_untidy(first: np.uint64, tail: np.uint64, merged: np.uint64) -> Any:
    """From a view's first word, the text's last bytes, and all its words merged."""
    head, final, zeros = (first >> _HALF) & np.uint64(0xFF), tail >> np.uint64(56), tail >> np.uint64(40)
    untidy = ((merged & _HIGH_BITS) != 0) | ((first != 0) & ((np.int64(head) <= 32) | (np.int64(final) <= 32)))
    return untidy | ((zeros >> np.uint64(8)) | np.uint64(2) == _POINT_ZERO) | (zeros | np.uint64(2) == _POINT_ZEROS)


@bare_kernel
def _fingerprints(views: Array, addresses: Array, salt: np.uint64, out: Ints) -> bool:
    """Short text comes first, in a loop without branches that takes several rows at once."""
    untidy = longest = 0
    for row in range(len(out)):
        first, second = views[2 * row], views[2 * row + 1]
        length = int(np.int64(first & _LOW_HALF))
        early = ((first >> _HALF) | (second << _HALF)) << np.uint64((64 - 8 * length) & 63)
        tail = early if length <= 8 else second << np.uint64((96 - 8 * length) & 63)
        out[row], longest = _fingerprint(first, second, salt), max(longest, length)
        untidy |= _is_untidy(first, tail, first | second) & (length <= _INLINE_BYTES)
    for row in range(len(out) * (longest > _INLINE_BYTES)):
        if views[2 * row] & _LOW_HALF > _INLINE_BYTES:
            first, second, tail, merged = _long_key(views[2 * row], views[2 * row + 1], addresses)
            out[row], untidy = _fingerprint(first, second, salt), untidy | _is_untidy(views[2 * row], tail, merged)
    return not untidy


@kernel
def _fingerprint_words(text: Array, salts: Array, out: Ints) -> bool:
    """Makes each word's view. A zero byte ends a word, and twelve more end the text."""
    addresses, view, start, is_tidy = np.full(1, text.ctypes.data, np.uint64), np.empty(2, np.uint64), 0, True
    for row in range(len(out)):
        for column in range(len(salts)):
            length = 0
            while text[start + length]:
                length += 1
            at, one = addresses[0] + np.uint64(start), np.uint64(1)
            head = load_word(at) & ((one << np.uint64(8 * min(length, 4))) - one)
            second = np.uint64(start) << _HALF if length > _INLINE_BYTES else load_word(at + np.uint64(4))
            if length < _INLINE_BYTES:
                second &= (one << np.uint64(8 * max(length - 4, 0))) - one
            view[0], view[1], start = np.uint64(length) | head << _HALF, second, start + length + 1
            is_tidy &= _fingerprints(view, addresses, salts[column], out[row, column : column + 1])
    return is_tidy and start + 12 == len(text)


@inlined
def _pair(one: np.uint64, other: np.uint64) -> np.uint64:
    return (_hash(one, other) & ~_THREE) | (other & _THREE)


@kernel
def _combine(one: Array, other: Array) -> Ints:
    out = np.empty(len(one), np.int64)
    for row in range(len(out)):
        out[row] = _pair(one[row], other[row])
    return out


@kernel
def _long_keys(views: Array, addresses: Array) -> Array:
    for row in range(len(views)):
        if views[row, 0] & _LOW_HALF > _INLINE_BYTES:
            views[row, 0], views[row, 1], _, _ = _long_key(views[row, 0], views[row, 1], addresses)
    return views


@kernel
def _add(keys: Array, start: int, slots: Array, size: int, codes: Ints, first_rows: Ints) -> tuple[int, int]:
    """Code the rows from `start` on. Returns early, with the row reached, when the table is half full.

    With a `size` of -1 nothing is added, and new keys get the code -1.
    """
    mask, first_size, outgrows_cache = np.uint64(len(slots) - 1), size, len(slots) > 1 << 12
    for row in range(np.uint64(start), np.uint64(len(keys))):
        if outgrows_cache and row + np.uint64(_AHEAD) < np.uint64(len(keys)):
            ahead = row + np.uint64(_AHEAD)
            prefetch(slots, 2 * np.int64(_hash(keys[ahead, 0], keys[ahead, 1]) & mask))
        first, second = keys[row, 0], keys[row, 1]
        slot = _hash(first, second) & mask
        while ((slots[slot, 0] & ~_CODE_BITS) ^ first) | (slots[slot, 1] ^ second) and slots[slot, 0]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot, 0] and size >= 0:
            if 2 * size == len(slots):
                return np.int64(row), size  # type: ignore[return-value]
            first_rows[size - first_size] = row
            size += 1
            slots[slot, 0], slots[slot, 1] = first | (np.uint64(size) << _CODE_SHIFT), second
        codes[row] = np.int64((slots[slot, 0] & _CODE_BITS) >> _CODE_SHIFT) - 1
    return len(keys), size


@kernel
def _find_integers(values: Ints, slots: Array) -> Ints:
    keys, codes = np.full((values.size, 2), _INTEGER, np.uint64), np.empty(values.size, np.int32)
    for at, value in enumerate(values.ravel()):
        keys[at, 1] = value
    _add(keys, 0, slots, -1, codes, codes)
    return codes.reshape(values.shape)


@kernel
def _rehash(old: Array, new: Array) -> Array:
    mask = np.uint64(len(new) - 1)
    for entry in range(len(old)):
        if old[entry, 0]:
            slot = _hash(old[entry, 0] & ~_CODE_BITS, old[entry, 1]) & mask
            while new[slot, 0]:
                slot = (slot + np.uint64(1)) & mask
            new[slot, 0], new[slot, 1] = old[entry, 0], old[entry, 1]
    return new


@kernel
def hash_uniform(hashes: Array, seed: int) -> Floats:
    """A number from 0 up to 1 for each hash: uniform, and as good as independent between seeds."""
    salt = _mix(np.uint64(seed + 1))
    out = np.empty(len(hashes))
    for row in range(len(out)):
        out[row] = (_mix(hashes[row] ^ salt) >> np.uint64(11)) * 2.0**-53
    return out


@kernel
def look_up(table: Ints, codes: Ints) -> Ints:
    """``table[codes]``, without NumPy's conversion of the codes to 64 bits."""
    out = np.empty(len(codes), np.int32)
    for row in range(len(codes)):
        out[row] = table[codes[row]]
    return out
