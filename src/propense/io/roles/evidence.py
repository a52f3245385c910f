"""The values that a column's role is inferred from."""

from collections.abc import Sequence

import polars as pl

from propense.core.hashing import stable_hash
from propense.io.sampling import sample_rows
from propense.io.table import Table
from propense.io.values.ids import MISSING_IDS, id_text

_SAMPLE_ROWS = 20_000
_HISTORY_ROWS = 500_000


class Evidence:
    """Reads as little of a table as will do: a sample first, and whole histories only where that leaves a doubt.

    Args:
        table: The table whose columns are inspected.
        likely: Columns that will probably be needed. They are sampled together with the first that is.
    """

    def __init__(self, table: Table, likely: Sequence[str]) -> None:
        self._table = table
        self._likely = likely
        self._sample = pl.DataFrame()

    def sample(self, *columns: str) -> pl.DataFrame:
        """Return rows from all over the table. They are the same rows whatever the columns."""
        if not set(columns) <= set(self._sample.columns):
            needed = list(dict.fromkeys([*self._sample.columns, *self._likely, *columns]))
            self._sample = sample_rows(self._table, needed, _SAMPLE_ROWS)
        return pl.DataFrame([self._sample[name] for name in dict.fromkeys(columns)])

    def values(self, column: str) -> pl.Series:
        """Return one column of the sample."""
        return self.sample(column)[column]

    def histories(self, key: str, *columns: str) -> pl.DataFrame:
        """Return every row of some of the IDs in `key`, as text. This reads the whole table.

        In a sample of a large log few users appear twice, so it says little of what happens within a user's rows.
        """
        needed = list(dict.fromkeys([key, *columns]))
        kept = pl.DataFrame(schema=dict.fromkeys(needed, pl.String))
        largest_hash = 2**64 - 1

        def thinned(rows: pl.DataFrame) -> pl.DataFrame:
            return rows.filter(stable_hash(rows[key].fill_null("")) <= largest_hash)

        for batch in self._table.batches(needed):
            rows = pl.DataFrame([as_text(values) for values in batch.frame]).drop_nulls(key)
            kept = pl.concat([kept, thinned(rows)])
            while kept.height > _HISTORY_ROWS and kept[key].n_unique() > 1:
                largest_hash //= 2
                kept = thinned(kept)
        return kept


def as_text(values: pl.Series) -> pl.Series:
    """Return single values as text, with null for empty cells. Lists and objects count as empty."""
    if values.dtype.is_nested() or values.dtype == pl.Object:
        return pl.repeat(None, len(values), dtype=pl.String, eager=True).alias(values.name)
    text = id_text(values)
    return text.set(text.is_in(MISSING_IDS), None).alias(values.name)
