"""From fingerprints to feature numbers: by a vocabulary, or by their own bits where that would not fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from propense.core.arrays import Ints
from propense.core.communicator import Communicator, ShardRouter
from propense.core.compilation import kernel
from propense.core.hashing import Vocabulary

_MOST_IDS = 1 << 24


@dataclass(frozen=True)
class FeatureIndex:
    """Numbers from 0. A fingerprint's two low bits are its field's role, and no number is shared between roles."""

    fingerprints: Ints
    """The vocabulary. Empty if `hash_bits` is not 0."""
    hash_bits: int = 0
    hashed_roles: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        hashed = 8 <= self.hash_bits <= 28 and 0 < len(self.hashed_roles) <= 3 and set(self.hashed_roles) <= {0, 1, 2}
        if self.fingerprints.dtype != np.int64 or self.fingerprints.ndim != 1 or not (hashed or self.hash_bits == 0):
            raise ValueError("the vocabulary is malformed")

    def __len__(self) -> int:
        return self._slots * len(self.hashed_roles) if self.hash_bits else len(self.fingerprints)

    @property
    def _slots(self) -> int:
        return (1 << self.hash_bits) // len(self.hashed_roles)

    @property
    def roles(self) -> Ints:
        """The role of each number."""
        if self.hash_bits:
            return np.repeat(np.array(self.hashed_roles, np.uint8), self._slots)
        return (self.fingerprints & 3).astype(np.uint8)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        vocabulary = Vocabulary()
        vocabulary.add(self.fingerprints)
        return vocabulary

    def find(self, fingerprints: Ints) -> Ints:
        """Int32 numbers in the shape of `fingerprints`, and -1 for those that the vocabulary lacks."""
        if not self.hash_bits:
            return self._vocabulary.find(np.ascontiguousarray(fingerprints))
        return _hashed(fingerprints.ravel().view(np.uint64), self._firsts, self._slots).reshape(fingerprints.shape)

    @cached_property
    def _firsts(self) -> Ints:
        firsts = np.zeros(4, np.uint64)
        firsts[list(self.hashed_roles)] = np.arange(len(self.hashed_roles)) * self._slots
        return firsts

    def with_ids(self, fingerprints: Ints) -> "FeatureIndex":
        """With those of `fingerprints` that are new added at the end, as far as there is room."""
        if self.hash_bits or len(self) >= _MOST_IDS:
            return self
        vocabulary = self._vocabulary
        new = fingerprints[vocabulary.add(fingerprints)[1]]
        larger = replace(self, fingerprints=np.concatenate([self.fingerprints, new]))
        vars(larger)["_vocabulary"] = vars(self).pop("_vocabulary")  # Handed on, since building it anew is slow.
        return larger


def commonest(counted: Sequence[Ints], others: Sequence[Ints], most: int, team: Communicator) -> Ints:
    """Those of the team's `most` commonest fingerprints that this member has, among those `counted` or the `others`.

    Both come as plain ones, and then those that must occur twice.
    """
    everything = np.concatenate([*counted, *others])
    codes, firsts = Vocabulary().add(everything)
    ends = np.cumsum([len(own) for own in (*counted, *others)])
    rows, routes = np.bincount(codes[: ends[1]], minlength=len(firsts)), ShardRouter(team, everything[firsts])
    owned, least = routes.push(rows), 1
    if (size := team.allreduce(len(owned))) > most:
        least = int(team.order_statistics(owned, [size - most - 1])[0]) + 1
    is_kept = routes.pull(owned) >= np.maximum(least, 1 + np.searchsorted(ends, firsts, "right") % 2)
    return everything[firsts[is_kept]]


@kernel
def _hashed(fingerprints: Ints, firsts: Ints, slots: int) -> Ints:
    numbers = np.empty(len(fingerprints), np.int32)
    for at in range(len(numbers)):
        numbers[at] = firsts[fingerprints[at] & np.uint64(3)] + (
            (fingerprints[at] >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32)
        )
    return numbers
