"""Label columns: ``0/1``, ``-1/1``, ``true/false`` or ``yes/no``."""

import polars as pl

from propense.io.table import Batch
from propense.io.values.ids import check_single_values, id_text

_POSITIVE = ("1", "+1", "true", "yes", "y", "t")
_NEGATIVE = ("0", "-1", "false", "no", "n", "f")
LABEL_WORDS = (*_POSITIVE, *_NEGATIVE)
_MAX_SPELLINGS = 100
"""Only this many distinct values of a batch are looked at. A column with more is refused for one of the first."""


class LabelColumn:
    """A reader for one column of binary labels. It remembers the values of earlier batches."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._words: dict[object, str | None] = {}
        """Each raw value seen so far, as text in lower case. It is None for a blank one."""

    def read(self, batch: Batch) -> pl.Series:
        """Return the labels as booleans, with null for an empty cell. A third value is an error."""
        check_single_values(batch, self._name)
        values = batch.frame[self._name]
        if values.dtype.is_float():
            values = values.fill_nan(None)
        distinct = values.unique(maintain_order=True).drop_nulls().head(_MAX_SPELLINGS)
        labels = pl.repeat(False, len(values), eager=True).set(values.is_null(), None)
        for index, value in enumerate(distinct):
            if value not in self._words:
                self._words[value] = id_text(distinct[index : index + 1]).str.to_lowercase()[0]
            word = self._words[value]
            # Beside 0, a -1 is no second way to say no: it may mean "unknown".
            has_two_negatives = {"0", "-1"} <= set(self._words.values())
            if word not in (*LABEL_WORDS, None) or has_two_negatives:
                problem = "is a third label value. Labels are 0 and 1, -1 and 1, true and false, or yes and no."
                batch.refuse(self._name, values == value, problem)
            if word is None:
                labels = labels.set(values.eq_missing(value), None)
            elif word not in _NEGATIVE:
                labels = labels | (values == value)
        return labels
