"""Label columns: ``0/1``, ``-1/1``, ``true/false`` or ``yes/no``."""

import polars as pl

from propense.io.table import Batch
from propense.io.values.ids import check_single_values, id_text

_CLICKS = ("1", "+1", "true", "yes", "y", "t")
_MISSES = ("0", "-1", "false", "no", "n", "f")
LABEL_WORDS = (*_CLICKS, *_MISSES)


class LabelColumn:
    """Reads the batches of one table, in order."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._words: dict[object, str | None] = {}

    def read(self, batch: Batch) -> pl.Series:
        """True for a click, and null for an empty cell."""
        check_single_values(batch, self._name)
        values = batch.frame[self._name]
        values = values.fill_nan(None) if values.dtype.is_float() else values
        distinct = values.unique(maintain_order=True).drop_nulls().head(100)
        clicks = pl.repeat(False, len(values), eager=True).set(values.is_null(), None)
        for at, value in enumerate(distinct):
            if value not in self._words:
                self._words[value] = id_text(distinct[at : at + 1]).str.to_lowercase()[0]
            word = self._words[value]
            if word not in (*_CLICKS, *_MISSES, None) or {"0", "-1"} <= {*self._words.values()}:
                problem = "is a third label value. Labels are 0 and 1, -1 and 1, true and false, or yes and no."
                batch.refuse(self._name, values == value, problem)
            if word not in _MISSES:
                clicks = clicks.set(values.eq_missing(value), None) if word is None else clicks | (values == value)
        return clicks
