"""Target encoding: each ID as its smoothed click rate, and as the number of rows that have it.

An ID that was shown ``n`` times and clicked ``c`` times, in a table whose overall click rate is ``r``, is encoded as::

    logit((c + prior * r) / (n + prior)) - logit(r)

so a rare or unseen ID stays near 0. ``prior`` is a number of imagined rows at the overall rate: 1, or more where clicks
or misses are rare (see `_RARE_RATE`).

A training row must not see its own label in ``c``, or the learner would trust the encoding far more than new rows
deserve. So the caller deals the training rows into `FOLDS` folds, keeping each group whole, and each row is encoded
from the other folds alone. Rows that are scored later are encoded from all training rows.

An *occurrence* is one ID in one row. Occurrences come as two arrays of one length: `ids`, the IDs' numbers, with -1
for an unknown ID, and `rows`, the rows that they stand in, which index the labels `y`.
"""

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
_RARE_RATE = 0.1
"""Below this rate of clicks or of misses, the prior grows in proportion, since more rows are needed to say anything."""


@dataclass(frozen=True)
class TargetEncoder:
    """The counts of each ID, by its number in the `FeatureIndex`.

    One more entry, of zeros, serves the number -1 and the IDs that joined the index later.
    """

    shown: Floats
    clicked: Floats
    rate: float
    """The overall click rate."""

    def __post_init__(self) -> None:
        if not (self.shown.ndim == 1 and self.shown.shape == self.clicked.shape != (0,) and 0 < self.rate < 1):
            raise ValueError("the counts of the target encoding do not fit together")

    @classmethod
    def count(cls, ids: Ints, rows: Ints, y: Floats, n_ids: int) -> "TargetEncoder":
        """Count the occurrences of IDs, each given by the ID's number and the row that it stands in."""
        is_known = ids >= 0
        shown = np.bincount(ids[is_known], minlength=n_ids + 1)
        clicked = np.bincount(ids[is_known], y[rows[is_known]], n_ids + 1)
        rate = _overall_rate(float(y.sum()), len(y))
        return cls(shown=shown.astype(np.float32), clicked=clicked.astype(np.float32), rate=rate)

    @classmethod
    def allreduced(
        cls, occurrences: Iterable[tuple[Ints, Ints]], y: Floats, index: FeatureIndex, communicator: Communicator
    ) -> "TargetEncoder":
        """Count like `count`, a column of IDs at a time, and over the rows of all workers."""
        counts = np.zeros((len(index) + 1, 2))
        for ids, rows in occurrences:
            _add_counts(ids, rows, y, counts)
        counts[:-1] = ShardRouter(communicator, index.fingerprints).allreduce(counts[:-1])
        counts[-1] = 0
        shown, clicked = np.ascontiguousarray(counts.T, np.float32)
        clicks, n_rows = communicator.allreduce(np.array([y.sum(), len(y)]))
        return cls(shown=shown, clicked=clicked, rate=float(_overall_rate(clicks, n_rows)))

    def encode(self, ids: Ints, leave_out_labels: Floats | None = None) -> Floats:
        """Return the encoding of IDs, from all counted rows.

        For occurrences that were themselves counted, `leave_out_labels` has the label of each, and each is then
        encoded without its own row. That serves the report's sample; learners get `encode_out_of_fold`.
        """
        ids = np.minimum(ids, len(self.shown) - 1)
        shown, clicked = self.shown[ids], self.clicked[ids]
        if leave_out_labels is not None:
            shown = np.maximum(shown - 1, 0)
            clicked = np.clip(clicked - leave_out_labels, 0, shown)
        return _smoothed_log_odds(shown, clicked, self.rate)

    def encode_out_of_fold(self, ids: Ints, rows: Ints, y: Floats, folds: Ints) -> Floats:
        """Return the encoding of the very occurrences that were counted, each from the rows of the other folds."""
        encoded = np.zeros(len(ids), np.float32)
        fold_of_occurrence = np.where(ids >= 0, folds[rows], -1)
        for fold in range(FOLDS):
            in_fold = np.flatnonzero(fold_of_occurrence == fold)
            fold_ids, other_labels = ids[in_fold], y[folds != fold]
            fold_counts = TargetEncoder.count(fold_ids, rows[in_fold], y, len(self.shown) - 1)
            encoded[in_fold] = _smoothed_log_odds(
                shown=self.shown[fold_ids] - fold_counts.shown[fold_ids],
                clicked=self.clicked[fold_ids] - fold_counts.clicked[fold_ids],
                rate=_overall_rate(other_labels.sum(), len(other_labels)),
            )
        return encoded

    @cached_property
    def _log_shown(self) -> Floats:
        return np.log1p(self.shown)

    def log_shown(self, ids: Ints, left_out: Floats | float | None = None) -> Floats:
        """Return ``log(1 + n)`` of the counted rows that have each ID, less any that are `left_out`."""
        if left_out is None:  # As unsigned, -1 is past the end too.
            return self._log_shown.take(ids.view(np.uint32), mode="clip")
        return np.log1p(np.maximum(self.shown[np.minimum(ids, len(self.shown) - 1)] - left_out, 0))  # type: ignore[no-any-return]


def rows_in_own_group(ids: Ints, groups: Ints) -> Floats | float:
    """Return, for each of `ids` of shape ``(n_rows, n_columns)``, how many rows of its group have that ID.

    A group is a set of rows that stay together in a split, such as a session. A count must leave those out: a session
    that ends at its first click tells the label by its length. If every row is its own group, the result is just 1.
    """
    n_groups = len(Vocabulary().add(groups)[1])
    if n_groups == len(groups):
        return 1.0
    pairs_by_column = (Vocabulary().add(combine(column.astype(np.int64), groups))[0] for column in ids.T)
    return np.array([np.bincount(pairs)[pairs] for pairs in pairs_by_column], np.float32).reshape(ids.T.shape).T


def _overall_rate(clicks: float, n_rows: float) -> float:
    """Return the click rate, kept off 0 and 1 by half a row of each class."""
    return (clicks + 0.5) / (n_rows + 1)


def _smoothed_log_odds(shown: Floats, clicked: Floats, rate: float) -> Floats:
    """Apply the formula in the module's docstring."""
    prior = _PRIOR_ROWS * max(1, _RARE_RATE / min(rate, 1 - rate))
    odds = (clicked + prior * rate) / (shown - clicked + prior * (1 - rate))
    return np.log(odds * (1 - rate) / rate).astype(np.float32)


@kernel
def _add_counts(ids: Ints, rows: Ints, y: Floats, counts: Floats) -> None:
    """Add each occurrence to its ID's row of `counts`, whose two columns are the rows shown and clicked."""
    for occurrence in range(len(ids)):
        counts[ids[occurrence], 0] += 1
        counts[ids[occurrence], 1] += y[rows[occurrence]]
