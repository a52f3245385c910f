"""Stable hashes of IDs, and a compiled hash table that numbers IDs in the order in which they first appear.

- A *view* is Arrow's form of a string, in two 64-bit words. The first four bytes are its length. Text of up to 12 bytes
  follows inline. Longer text has a prefix of four bytes, then the number of its buffer and its offset there.
- A *key* is two words that identify a value. Inline text, and any integer, is its own key. Longer text is keyed by
  96 bits of hash, so that among a hundred million IDs two share a key with a chance below 1e-13.
- A *fingerprint* is a salted 64-bit hash of a key. Its two low bits are a tag that the caller chooses.

Model files store these hashes, so they must never change.
"""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from propense.core.arrays import Array, Floats, Ints
from propense.core.compilation import bare_kernel, inlined, kernel, load_word, prefetch
from propense.core.errors import InputError

# The low four bits of a key's first word are the length of inline text, or one of these two kinds.
_INLINE_BYTES = 12
_HASHED = 13
_INTEGER = 14

# The next 28 bits are free, so the hash table keeps a value's code there.
_CODE_SHIFT = np.uint64(4)
_CODE_BITS = np.uint64(0xFFFF_FFF0)
_MAX_IDS = 1 << 27

_HALF = np.uint64(32)
_LOW_HALF = np.uint64(0xFFFF_FFFF)
_TAG_BITS = np.uint64(3)
_NON_ASCII_BITS = np.uint64(0x8080_8080_8080_8080)
_POINT_ZERO = np.uint64(0x302E)  # ".0", little-endian
_POINT_ZEROS = np.uint64(0x30302E)  # ".00"
_COMMA_TO_POINT = np.uint64(2)  # The one bit by which "," and "." differ.
_SPACE = 32
_TAB, _CARRIAGE_RETURN, _COMMA, _MINUS, _POINT, _ZERO, _NINE = b"\t\r,-.09"

WHITESPACE = "".join(filter(str.isspace, map(chr, [*range(0x1C), *range(_SPACE, 0x3001)])))
"""What Polars strips from text. Python's `str.strip` would also take four control characters."""

_INITIAL_SLOTS = 1 << 10
_CACHED_SLOTS = 1 << 12
"""A larger table outgrows the processor's cache, so its slots are prefetched."""
_PREFETCH_DISTANCE = 16
_CACHED_KEYS = 4096
"""Integers are turned into keys so many at a time, which then stay in the cache."""
_LARGE_TABLE_SLOTS = 1 << 20
"""A smaller table grows fourfold, to be rehashed less often, and a larger one twofold, to save memory."""


def _string_views(text: pl.Series) -> tuple[Array, Array, object]:
    """Return the views ``(n, 2)`` of `text`, its buffers' addresses, and an object that keeps the buffers alive."""
    array = text.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    _, views, *data = array.buffers()
    words = np.frombuffer(views, np.uint64, 2 * len(array), 16 * array.offset).reshape(-1, 2)
    words.flags.writeable = False  # One array type means one compilation.
    return words, np.array([buffer.address for buffer in data], np.uint64), array


def _to_keys(values: pl.Series | Ints) -> Array:
    """Return the keys ``(n, 2)`` of text or Int64 values that have no nulls."""
    if isinstance(values, pl.Series) and values.dtype == pl.String and len(values):
        keys, addresses, _owner = _string_views(values)
        if len(addresses):
            keys = _long_keys(keys.copy(), addresses)
    else:
        keys = np.full((len(values), 2), _INTEGER, np.uint64)
        keys[:, 1] = np.asarray(values, np.int64).view(np.uint64)
    keys.flags.writeable = False
    return keys


def write_fingerprints(text: pl.Series, salt: np.uint64, out: Ints) -> bool:
    """Write each value's fingerprint to `out`. Its tag is the two low bits of `salt`.

    Returns:
        False if a value may need normalising first: it is not ASCII, has space around it, or ends like ``17850.0``.
    """
    first = 0
    is_tidy = True
    for chunk in text.get_chunks():
        if len(chunk):
            views, addresses, _owner = _string_views(chunk)
            is_tidy &= _fingerprints(views.ravel(), addresses, salt, out[first : first + len(chunk)])
            first += len(chunk)
    return is_tidy


def combine(one: Ints, other: Ints) -> Ints:
    """Return a fingerprint for each pair of fingerprints, as for a feature cross. It has the tag of `other`."""
    return _combine(np.ascontiguousarray(one, np.int64).view(np.uint64), np.ascontiguousarray(other).view(np.uint64))


@kernel
def combine_columns(ids: Ints, columns: Ints, out: Ints, first: int) -> None:
    """Write the fingerprint of each feature cross to ``out[:, first + cross]``, as repeated `combine` would give it.

    `ids` is ``(n_rows, n_fields)``. Each row of `columns` describes one cross: the columns of `ids` that it combines,
    padded with -1, and last its tag.
    """
    for row in range(len(ids)):
        for cross in range(len(columns)):
            value = np.uint64(ids[row, columns[cross, 0]])
            for column in columns[cross, 1:-1]:
                if column >= 0:
                    value = _hash_pair(value, np.uint64(ids[row, column]))
            out[row, first + cross] = np.int64(value) & ~3 | columns[cross, -1]


def fingerprint_words(words: Sequence[str], salts: Array) -> Ints | None:
    """Fingerprint a few rows of Python strings as IDs, without the cost of an Arrow array.

    The result is that of `write_fingerprints` on normalised text: without space around it, in Unicode's composed form,
    and with ``17850`` for ``17850.0``.

    Args:
        words: The cells, row after row.
        salts: One salt for each column.

    Returns:
        The fingerprints ``(n_rows, n_columns)``, or None if a word holds a zero byte, or a character that Python's
        Unicode tables do not have.
    """
    out = np.empty((len(words) // max(len(salts), 1), len(salts)), np.int64)
    if not words:
        return out
    text = "\0".join(words)
    if not text.isascii():
        unusual = (character for word in words if not word.isprintable() for character in word)
        if any(unicodedata.category(character) in ("Cn", "Cs") for character in unusual):
            return None
        text = "\0".join(
            [word if word.isascii() else unicodedata.normalize("NFC", word.strip(WHITESPACE)) for word in words]
        )
    padded = (text + "\0" * (1 + _INLINE_BYTES)).encode()
    return out if _fingerprint_words(np.frombuffer(padded, np.uint8), salts, out) else None


def stable_hash(values: pl.Series) -> Array:
    """Return a 64-bit hash of each value that is the same in every release and on every machine."""
    return _hash_keys(_to_keys(values))


class Vocabulary:
    """Gives each distinct value a code, counting from 0. It is a hash table with linear probing."""

    def __init__(self) -> None:
        self._size = 0
        self._slots = np.zeros((_INITIAL_SLOTS, 2), np.uint64)  # A key, with its code + 1 in the free bits.

    def find(self, values: pl.Series | Ints) -> Ints:
        """Return each value's code, or -1 for an unknown one. An array must be contiguous Int64, of any shape."""
        if isinstance(values, np.ndarray):
            return _find_integers(values, self._slots)
        codes = np.empty(len(values), np.int32)
        _find_or_insert(_to_keys(values), 0, self._slots, -1, codes, codes)
        return codes

    def add(self, values: pl.Series | Ints) -> tuple[Ints, Ints]:
        """Add the new values. Return every value's code, and the rows at which the new ones first appear."""
        keys = _to_keys(values)
        codes = np.empty(len(keys), np.int32)
        first_rows = np.empty(len(keys), np.int32)
        old_size = self._size
        row = 0
        while True:
            row, self._size = _find_or_insert(
                keys, row, self._slots, self._size, codes, first_rows[self._size - old_size :]
            )
            if row == len(keys):
                return codes, first_rows[: self._size - old_size]
            if self._size >= _MAX_IDS:
                raise InputError(f"A column has more than {_MAX_IDS:,} distinct IDs, which is the limit.")
            growth = 4 if len(self._slots) < _LARGE_TABLE_SLOTS else 2
            self._slots = _rehash(self._slots, np.zeros((growth * len(self._slots), 2), np.uint64))


@inlined
def _mix(word: np.uint64) -> np.uint64:
    """Scramble a word with the finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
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
    """Hash the long text behind a view. Return its key's two words, its last eight bytes, and the OR of its words."""
    length = first & _LOW_HALF
    address = addresses[second & _LOW_HALF] + (second >> _HALF)
    last_address = address + length - np.uint64(8)
    xor_hash = _mix(length)
    sum_hash = _mix(~length)
    all_bits = np.uint64(0)
    for _ in range((np.int64(length) + 7) // 8):
        word = load_word(min(address, last_address))
        xor_hash = _mix(xor_hash ^ word)
        sum_hash = _mix(sum_hash + word)
        all_bits = all_bits | word
        address = address + np.uint64(8)
    return (xor_hash << _HALF) | np.uint64(_HASHED), sum_hash, load_word(last_address), all_bits


@inlined
def _fingerprint(first: np.uint64, second: np.uint64, salt: np.uint64) -> np.uint64:
    return (_hash(first, second ^ salt) & ~_TAG_BITS) | (salt & _TAG_BITS)


@inlined
def _is_untidy(first: np.uint64, tail: np.uint64, all_bits: np.uint64) -> Any:
    """Return whether text may need normalising, from its view's first word, its last bytes and the OR of its words.

    The operators are bitwise for speed, so that the caller's loop has no branches.
    """
    first_byte = (first >> _HALF) & np.uint64(0xFF)
    last_byte = tail >> np.uint64(56)
    last_three = tail >> np.uint64(40)
    is_non_ascii = (all_bits & _NON_ASCII_BITS) != 0
    is_padded = (first != 0) & ((np.int64(first_byte) <= _SPACE) | (np.int64(last_byte) <= _SPACE))
    ends_in_one_zero = ((last_three >> np.uint64(8)) | _COMMA_TO_POINT) == _POINT_ZERO
    ends_in_two_zeros = (last_three | _COMMA_TO_POINT) == _POINT_ZEROS
    return is_non_ascii | is_padded | ends_in_one_zero | ends_in_two_zeros


@bare_kernel
def _fingerprints(views: Array, addresses: Array, salt: np.uint64, out: Ints) -> bool:
    """Write the fingerprints of the flattened `views` to `out`, and return whether all the text is tidy.

    For speed, the first loop treats every value as inline and has no branches, so that it is vectorised. The second
    corrects the long values.
    """
    untidy = longest = 0
    for row in range(len(out)):
        first, second = views[2 * row], views[2 * row + 1]
        length = int(np.int64(first & _LOW_HALF))
        first_eight = ((first >> _HALF) | (second << _HALF)) << np.uint64((64 - 8 * length) & 63)
        tail = first_eight if length <= 8 else second << np.uint64((96 - 8 * length) & 63)
        out[row] = _fingerprint(first, second, salt)
        longest = max(longest, length)
        untidy |= _is_untidy(first, tail, first | second) & (length <= _INLINE_BYTES)
    if longest <= _INLINE_BYTES:
        return not untidy
    for row in range(len(out)):
        if views[2 * row] & _LOW_HALF > _INLINE_BYTES:
            first, second, tail, all_bits = _long_key(views[2 * row], views[2 * row + 1], addresses)
            out[row] = _fingerprint(first, second, salt)
            untidy |= _is_untidy(views[2 * row], tail, all_bits)
    return not untidy


@inlined
def _is_space(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _CARRIAGE_RETURN


@bare_kernel
def _normalised_span(text: Array, start: int, end: int) -> tuple[int, int]:
    """Narrow ``text[start:end]`` to leave out ASCII space around it, and ``.0`` or ``,00`` after a whole number."""
    while start < end and _is_space(text[start]):
        start += 1
    while start < end and _is_space(text[end - 1]):
        end -= 1
    if start == end or text[end - 1] != _ZERO:
        return start, end
    first_digit = start + 1 if text[start] == _MINUS else start
    mark = first_digit
    while mark < end and _ZERO <= text[mark] <= _NINE:
        mark += 1
    has_mark = mark > first_digit and (text[mark] == _POINT or text[mark] == _COMMA)
    if has_mark and 1 <= end - mark - 1 <= 2 and text[mark + 1] == _ZERO:
        return start, mark
    return start, end


@kernel
def _fingerprint_words(text: Array, salts: Array, out: Ints) -> bool:
    """Write the fingerprints of the words in `text` to `out`, ``(n_rows, n_columns)``, by building each word's view.

    A zero byte ends each word, and twelve more end the text. Return False if a word holds a zero byte.
    """
    addresses = np.full(1, text.ctypes.data, np.uint64)
    view = np.empty(2, np.uint64)
    one = np.uint64(1)
    next_word = 0
    for row in range(len(out)):
        for column in range(len(salts)):
            zero_byte = next_word
            while text[zero_byte]:
                zero_byte += 1
            start, end = _normalised_span(text, next_word, zero_byte)
            next_word = zero_byte + 1
            length = end - start
            address = addresses[0] + np.uint64(start)
            head = load_word(address) & ((one << np.uint64(8 * min(length, 4))) - one)
            second = np.uint64(start) << _HALF if length > _INLINE_BYTES else load_word(address + np.uint64(4))
            if length < _INLINE_BYTES:
                second &= (one << np.uint64(8 * max(length - 4, 0))) - one
            view[0] = np.uint64(length) | head << _HALF
            view[1] = second
            _fingerprints(view, addresses, salts[column], out[row, column : column + 1])
    return next_word + _INLINE_BYTES == len(text)


@inlined
def _hash_pair(left: np.uint64, right: np.uint64) -> np.uint64:
    return (_hash(left, right) & ~_TAG_BITS) | (right & _TAG_BITS)


@kernel
def _combine(left: Array, right: Array) -> Ints:
    out = np.empty(len(left), np.int64)
    for row in range(len(out)):
        out[row] = _hash_pair(left[row], right[row])
    return out


@kernel
def _long_keys(views: Array, addresses: Array) -> Array:
    """Replace each view of long text in `views`, ``(n, 2)``, by its key in place, and return the array."""
    for row in range(len(views)):
        if views[row, 0] & _LOW_HALF > _INLINE_BYTES:
            views[row, 0], views[row, 1], _, _ = _long_key(views[row, 0], views[row, 1], addresses)
    return views


@kernel
def _find_or_insert(keys: Array, start: int, slots: Array, size: int, codes: Ints, first_rows: Ints) -> tuple[int, int]:
    """Write the codes of ``keys[start:]`` to `codes`, inserting new keys into `slots` and their rows into `first_rows`.

    `size` is the number of keys in the table. If it is -1, nothing is inserted, and unknown keys get the code -1.
    Return the row reached and the new size. That is before the last row if the table has become half full.
    """
    mask = np.uint64(len(slots) - 1)
    first_size = size
    outgrows_cache = len(slots) > _CACHED_SLOTS
    for row in range(np.uint64(start), np.uint64(len(keys))):
        if outgrows_cache and row + np.uint64(_PREFETCH_DISTANCE) < np.uint64(len(keys)):
            ahead = row + np.uint64(_PREFETCH_DISTANCE)
            prefetch(slots, 2 * np.int64(_hash(keys[ahead, 0], keys[ahead, 1]) & mask))
        first, second = keys[row, 0], keys[row, 1]
        slot = _hash(first, second) & mask
        # Probe until the key or an empty slot. For speed, both words are compared in one test.
        while ((slots[slot, 0] & ~_CODE_BITS) ^ first) | (slots[slot, 1] ^ second) and slots[slot, 0]:
            slot = (slot + np.uint64(1)) & mask
        if not slots[slot, 0] and size >= 0:
            if 2 * size == len(slots):
                return np.int64(row), size  # type: ignore[return-value]
            first_rows[size - first_size] = row
            size += 1
            slots[slot, 0] = first | (np.uint64(size) << _CODE_SHIFT)
            slots[slot, 1] = second
        codes[row] = np.int64((slots[slot, 0] & _CODE_BITS) >> _CODE_SHIFT) - 1
    return len(keys), size


@kernel
def _find_integers(values: Ints, slots: Array) -> Ints:
    flat = values.ravel()
    keys = np.full((min(len(flat), _CACHED_KEYS), 2), _INTEGER, np.uint64)
    codes = np.empty(len(flat), np.int32)
    for first in range(0, len(flat), _CACHED_KEYS):
        some = flat[first : first + _CACHED_KEYS]
        for index, value in enumerate(some):
            keys[index, 1] = value
        _find_or_insert(keys[: len(some)], 0, slots, -1, codes[first:], codes)
    return codes.reshape(values.shape)


@kernel
def _rehash(old: Array, new: Array) -> Array:
    """Insert the keys and codes of the table `old` into the empty, larger table `new`, and return that."""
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
    """Map each hash to a uniform number in [0, 1). The numbers are as good as independent between seeds."""
    salt = _mix(np.uint64(seed + 1))
    out = np.empty(len(hashes))
    for row in range(len(out)):
        out[row] = (_mix(hashes[row] ^ salt) >> np.uint64(11)) * 2.0**-53
    return out


@kernel
def look_up(table: Ints, codes: Ints) -> Ints:
    """Return ``table[codes]`` as Int32, without NumPy's conversion of the codes to 64 bits."""
    out = np.empty(len(codes), np.int32)
    for row in range(len(codes)):
        out[row] = table[codes[row]]
    return out
