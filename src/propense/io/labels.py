"""Label columns: ``0/1``, ``-1/1``, ``true/false`` or ``yes/no``."""

import polars as pl

from propense.io.ids import id_text
from propense.io.table import Batch

_CLICKS = ("1", "+1", "true", "yes", "y", "t")
_MISSES = ("0", "-1", "false", "no", "n", "f")


class LabelColumn:
    """Reads the batches of one table, in order."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._numbers: set[str] = set()

    def read(self, batch: Batch) -> pl.Series:
        """True for a click, and null for an empty cell."""
        values = batch.frame[self._name]
        distinct = values.unique(maintain_order=True).drop_nulls()
        words = id_text(distinct).str.to_lowercase()
        for value, word in zip(distinct, words, strict=True):
            self._numbers |= {word} & {"0", "-1"}
            if word not in (*_CLICKS, *_MISSES, None) or len(self._numbers) > 1:
                problem = "is a third label value. Labels are 0 and 1, -1 and 1, true and false, or yes and no."
                batch.refuse(self._name, values == value, problem)
        clicks, empty = (
            values.is_in(distinct.filter(chosen).implode()) for chosen in (words.is_in(_CLICKS), words.is_null())
        )
        return clicks.set(empty.fill_null(value=True), None) if words.null_count() else clicks
