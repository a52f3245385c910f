"""Rows from all over a table, for judging its columns without reading it whole."""

from collections.abc import Sequence

import polars as pl

from propense.io.table import Table


def sample_rows(table: Table, columns: Sequence[str], n_rows: int) -> pl.DataFrame:
    """Return up to `n_rows` rows that are spread over the whole table, in the table's order."""
    frame = pl.concat((batch.frame for batch in table.batches(columns)), how="vertical_relaxed")
    return frame.gather_every(frame.height // n_rows + 1)
