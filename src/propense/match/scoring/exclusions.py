"""Reads the user-item pairs that are never to be offered."""

import polars as pl

from propense.core.errors import InputError
from propense.io.side_table import find_key_column
from propense.io.sources import Source, is_path, open_table
from propense.io.table import quote_names
from propense.io.values.ids import check_ids, id_text
from propense.match.data.interactions import InteractionColumns


def read_exclusions(source: Source, columns: InteractionColumns) -> pl.DataFrame:
    """Return the distinct pairs of a table as ``user`` and ``item``, in the canonical text of IDs."""
    if not is_path(source) and not hasattr(source, "columns"):
        raise InputError(f"exclude takes a table or a path, with a user and an item column; not {source!r}.")
    table = open_table(source, columns.encoding)
    user = find_key_column(table, "user", columns.user or "")
    item = find_key_column(table, "item", columns.item or "")
    if user == item:
        raise InputError(
            f"--exclude needs a user and an item column, such as {columns.user!r} and {columns.item!r}. "
            f"{table.name} has: {quote_names(table.columns)}."
        )
    pairs = [pl.DataFrame(schema={"user": pl.String, "item": pl.String})]
    for batch in table.batches([user, item]):
        check_ids(batch, user)
        check_ids(batch, item)
        pairs.append(pl.DataFrame({"user": id_text(batch.frame[user]), "item": id_text(batch.frame[item])}))
    return pl.concat(pairs).drop_nulls().unique()
