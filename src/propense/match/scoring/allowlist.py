"""Reads an allow-list of items."""

import os
from collections.abc import Iterable

import polars as pl

from propense.core.errors import InputError
from propense.io.readers.records import to_series
from propense.io.side_table import find_key_column
from propense.io.sources import Source, is_path, open_table
from propense.io.values.ids import check_ids, id_text
from propense.match.data.interactions import InteractionColumns


def read_allowlist(allow: Source, columns: InteractionColumns, catalog_ids: pl.Series) -> pl.Series:
    """Return the item IDs in a collection, a table or a file.

    A file of one column needs no header: its first line counts as an ID if it is in `catalog_ids` or has a digit.
    """
    if not isinstance(allow, str | os.PathLike) and not hasattr(allow, "columns"):
        if not isinstance(allow, Iterable):
            raise InputError(f"allow takes a list of items, a table or a path; not {allow!r}.")
        values = allow.tolist() if hasattr(allow, "tolist") else list(allow)
        return id_text(to_series(values)).drop_nulls()

    table = open_table(allow, columns.encoding)
    column = table.columns[0] if len(table.columns) == 1 else find_key_column(table, "item", columns.item or "")
    header = id_text(pl.Series([column] if is_path(allow) else [], dtype=pl.String))
    ids = [header.filter(header.is_in(catalog_ids.implode()) | header.str.contains(r"\d"))]
    for batch in table.batches([column]):
        check_ids(batch, column)
        ids.append(id_text(batch.frame[column]))
    return pl.concat(ids).drop_nulls()
