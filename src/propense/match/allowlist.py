"""Reads an allow-list of items."""

import os
from collections.abc import Iterable

import polars as pl

from propense.core.errors import InputError
from propense.io.readers.records import column_of
from propense.io.side_table import key_column
from propense.io.sources import Source, is_path, open_table
from propense.io.values.ids import check_ids, id_text
from propense.match.state import MatchState


def allowed_ids(allow: Source, model: MatchState, catalogue: pl.Series) -> pl.Series:
    """From IDs, or from a table. A file of one column needs no header."""
    if not isinstance(allow, str | os.PathLike) and not hasattr(allow, "columns"):
        if not isinstance(allow, Iterable):
            raise InputError(f"allow takes a list of items, a table or a path; not {allow!r}.")
        values = allow.tolist() if hasattr(allow, "tolist") else list(allow)
        return id_text(column_of(values)).drop_nulls()
    table = open_table(allow, model.columns.encoding)
    column = table.columns[0] if len(table.columns) == 1 else key_column(table, "item", model.columns.item or "")
    header = id_text(pl.Series([column] * is_path(allow), dtype=pl.String))
    parts = [header.filter(header.is_in(catalogue.implode()) | header.str.contains(r"\d"))]
    for batch in table.batches([column]):
        check_ids(batch, column)
        parts.append(id_text(batch.frame[column]))
    return pl.concat(parts).drop_nulls()
