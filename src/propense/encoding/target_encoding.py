"""Feedback statistics: how often each ID was shown, and its smoothed click rate. No row sees its own label."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from propense.core.arrays import Floats, Ints
from propense.core.communicator import Communicator, ShardRouter
from propense.core.compilation import kernel
from propense.core.hashing import Vocabulary, combine
from propense.encoding.index import FeatureIndex

FOLDS = 10
_PRIOR_ROWS = 1.0


@dataclass(frozen=True)
class TargetEncoder:
    """Counts for each number of the vocabulary, then one entry of zeros that serves every later number and -1."""

    shown: Floats
    clicked: Floats
    rate: float

    def __post_init__(self) -> None:
        if not (self.shown.ndim == 1 and self.shown.shape == self.clicked.shape != (0,) and 0 < self.rate < 1):
            raise ValueError("the feedback counts do not fit together")

    @classmethod
    def count(cls, numbers: Ints, rows: Ints, y: Floats, size: int) -> "TargetEncoder":
        """From the number and the row of each occurrence."""
        known = numbers >= 0
        shown, clicked = (np.bincount(numbers[known], weights, size + 1) for weights in (None, y[rows[known]]))
        return cls(shown.astype(np.float32), clicked.astype(np.float32), (float(y.sum()) + 0.5) / (len(y) + 1))

    @classmethod
    def allreduced(
        cls, occurrences: Iterable[tuple[Ints, Ints]], y: Floats, index: FeatureIndex, team: Communicator
    ) -> "TargetEncoder":
        """From each member's numbers and rows, a column at a time."""
        counts = np.zeros((len(index) + 1, 2))
        for numbers, rows in occurrences:
            _tally(numbers, rows, y, counts)
        counts[:-1], counts[-1] = ShardRouter(team, index.fingerprints).merged(counts[:-1]), 0
        clicks, size = team.allreduce(np.array([y.sum(), len(y)]))
        return cls(*np.ascontiguousarray(counts.T, np.float32), float((clicks + 0.5) / (size + 1)))  # type: ignore[call-arg]

    @cached_property
    def _log_shown(self) -> Floats:
        return np.log1p(self.shown)

    def log_shown(self, numbers: Ints, own: Floats | float | None = None) -> Floats:
        """Of how many counted rows have the ID, less `own`."""
        if own is None:  # As unsigned, -1 is past the end too.
            return self._log_shown.take(numbers.view(np.uint32), mode="clip")
        return np.log1p(np.maximum(self.shown[np.minimum(numbers, len(self.shown) - 1)] - own, 0))  # type: ignore[no-any-return]

    def encode(self, numbers: Ints, own: Floats | None = None) -> Floats:
        """The log-odds of each ID's smoothed rate, less the overall ones. A counted row gives its `own` label."""
        numbers = np.minimum(numbers, len(self.shown) - 1)
        shown, clicked = self.shown[numbers], self.clicked[numbers]
        if own is not None:
            shown = np.maximum(shown - 1, 0)
            clicked = np.clip(clicked - own, 0, shown)
        return _lean(shown, clicked, self.rate)

    def encode_out_of_fold(self, numbers: Ints, rows: Ints, y: Floats, folds: Ints) -> Floats:
        """`encode` for the occurrences that were counted, each from the rows of the other folds."""
        out, fold_of = np.zeros(len(numbers), np.float32), np.where(numbers >= 0, folds[rows], -1)
        for fold in range(FOLDS):
            at = np.flatnonzero(fold_of == fold)
            own, others = numbers[at], y[folds != fold]
            inside = TargetEncoder.count(own, rows[at], y, len(self.shown) - 1)
            rate = (others.sum() + 0.5) / (len(others) + 1)
            out[at] = _lean(self.shown[own] - inside.shown[own], self.clicked[own] - inside.clicked[own], rate)
        return out


def rows_in_own_group(numbers: Ints, groups: Ints) -> Floats | float:
    """For each of ``(n_rows, n_columns)``, how many rows of its group have that ID.

    A count must leave those out: a session that ends at its first click tells the label by its length.
    """
    if len(Vocabulary().add(groups)[1]) == len(groups):
        return 1.0
    pairs = (Vocabulary().add(combine(column.astype(np.int64), groups))[0] for column in numbers.T)
    return np.array([np.bincount(own)[own] for own in pairs], np.float32).reshape(numbers.T.shape).T


@kernel
def _tally(numbers: Ints, rows: Ints, y: Floats, counts: Floats) -> None:
    for at in range(len(numbers)):
        counts[numbers[at], 0] += 1
        counts[numbers[at], 1] += y[rows[at]]


def _lean(shown: Floats, clicked: Floats, rate: float) -> Floats:
    prior = _PRIOR_ROWS * max(1, 0.1 / min(rate, 1 - rate))  # Rare clicks need more rows to say anything.
    odds = (clicked + prior * rate) / (shown - clicked + prior * (1 - rate))
    return np.log(odds * (1 - rate) / rate).astype(np.float32)
