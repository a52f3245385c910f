"""From fingerprints to feature numbers: by a vocabulary, or by their own bits where that would not fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from propense.core.arrays import Ints
from propense.core.compilation import kernel
from propense.core.hashing import Vocabulary

_MAX_IDS = 1 << 24
"""A vocabulary stops growing here, so that resuming for ever cannot fill the memory."""
_ROLE_BITS = 3
"""The mask of a fingerprint's role."""


@dataclass(frozen=True)
class FeatureIndex:
    """Gives each fingerprint a number from 0.

    A fingerprint's two low bits are its field's role, and no number is shared between roles.
    """

    fingerprints: Ints
    """The vocabulary. Empty if `hash_bits` is not 0."""
    hash_bits: int = 0
    hashed_roles: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        has_roles = 0 < len(self.hashed_roles) <= 3 and set(self.hashed_roles) <= {0, 1, 2}
        hashes_soundly = self.hash_bits == 0 or (8 <= self.hash_bits <= 28 and has_roles)
        if self.fingerprints.dtype != np.int64 or self.fingerprints.ndim != 1 or not hashes_soundly:
            raise ValueError("the vocabulary is malformed")

    def __len__(self) -> int:
        return self._slots * len(self.hashed_roles) if self.hash_bits else len(self.fingerprints)

    @property
    def _slots(self) -> int:
        """How many numbers each role has, when hashing."""
        return (1 << self.hash_bits) // len(self.hashed_roles)

    @property
    def roles(self) -> Ints:
        """The role of each number."""
        if self.hash_bits:
            return np.repeat(np.array(self.hashed_roles, np.uint8), self._slots)
        return (self.fingerprints & _ROLE_BITS).astype(np.uint8)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        vocabulary = Vocabulary()
        vocabulary.add(self.fingerprints)
        return vocabulary

    def find(self, fingerprints: Ints) -> Ints:
        """Return Int32 numbers in the shape of `fingerprints`, and -1 for those that the vocabulary lacks."""
        if not self.hash_bits:
            return self._vocabulary.find(np.ascontiguousarray(fingerprints))
        return _hashed(fingerprints.ravel().view(np.uint64), self._firsts, self._slots).reshape(fingerprints.shape)

    @cached_property
    def _firsts(self) -> Ints:
        """The first number of each role, when hashing."""
        firsts = np.zeros(4, np.uint64)
        firsts[list(self.hashed_roles)] = np.arange(len(self.hashed_roles)) * self._slots
        return firsts

    def with_ids(self, fingerprints: Ints) -> "FeatureIndex":
        """Return the index with those of `fingerprints` that are new added at the end, as far as there is room."""
        if self.hash_bits or len(self) >= _MAX_IDS:
            return self
        vocabulary = self._vocabulary
        new = fingerprints[vocabulary.add(fingerprints)[1]]
        larger = replace(self, fingerprints=np.concatenate([self.fingerprints, new]))
        vars(larger)["_vocabulary"] = vars(self).pop("_vocabulary")  # Handed on, since building it anew is slow.
        return larger


@kernel
def _hashed(fingerprints: Ints, firsts: Ints, slots: int) -> Ints:
    """Return ``firsts[role] + floor(slots * high / 2^32)``, where ``high`` is a fingerprint's upper 32 bits."""
    numbers = np.empty(len(fingerprints), np.int32)
    for index in range(len(numbers)):
        fingerprint = fingerprints[index]
        slot = (fingerprint >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32)
        numbers[index] = firsts[fingerprint & np.uint64(_ROLE_BITS)] + slot
    return numbers
