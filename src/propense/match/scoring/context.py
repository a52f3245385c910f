"""Reads the context of a ranking, such as the device, from each user's latest row of the log."""

import polars as pl

from propense.core.errors import InputError
from propense.core.progress import inform
from propense.io.roles.evidence import as_text
from propense.io.sources import Source, open_table
from propense.io.table import normalise_name, quote_names
from propense.io.values.ids import id_text
from propense.match.data.interactions import InteractionColumns, read_times


def read_context(
    log: Source, columns: InteractionColumns, until: int | pl.DataFrame | None, users: pl.Series, names: list[str]
) -> list[pl.Series]:
    """Return those of the columns `names` that the log has, with the value in the latest row of each of `users`.

    Args:
        log: The log. Rows that are no interaction, such as impressions without a click, count too.
        columns: Its settled columns.
        until: The last time to read: one for all, a table of ``user`` and ``until``, or None for all rows.
        users: IDs, which may repeat. One without a row gets null.
        names: The columns that are wanted.
    """
    table = open_table(log, columns.encoding)
    in_log = {normalise_name(name): name for name in table.common_columns}
    found = {name: in_log[normalise_name(name)] for name in names if normalise_name(name) in in_log}
    if not found:
        return []
    frames = [
        pl.DataFrame(
            {
                "user": id_text(batch.frame[columns.user or ""]),
                "item": id_text(batch.frame[columns.item or ""]),
                "time": read_times(batch, columns),
                **{str(number): batch.frame[column] for number, column in enumerate(found.values())},
            }
        )
        for batch in table.batches(list(dict.fromkeys([*columns.columns_by_role.values(), *found.values()])))
    ]
    rows = pl.concat(frames, how="vertical_relaxed").drop_nulls(["user", "time"])
    if isinstance(until, pl.DataFrame):
        rows = rows.join(until, "user", maintain_order="left").filter(pl.col("time") <= pl.col("until"))
    elif until is not None:
        rows = rows.filter(pl.col("time") <= until)
    rows = rows.sort("time", "item", maintain_order=True)
    for number, name in enumerate(found):
        if _describes_items(rows, str(number)):
            raise InputError(
                f"The click model of --rank-with also reads {name!r}, which in the log goes with the item and not "
                "with the user. Give it in --items."
            )
    inform(f"The click model reads {quote_names(list(found))} from each user's latest row.")
    latest = rows.unique("user", keep="last")
    values = pl.DataFrame({"user": id_text(users)}).join(latest, "user", "left", maintain_order="left")
    return [values[str(number)].alias(name) for number, name in enumerate(found)]


def _describes_items(rows: pl.DataFrame, column: str) -> bool:
    """Return whether the value changes less than half as often between an item's rows as between a user's."""
    values = rows[column]
    if values.dtype.is_nested():
        values = values.hash()
    rows = rows.select("user", "item", value=as_text(values)).drop_nulls()

    def change_rate(key: str) -> float | None:
        rate: float | None = rows.select((pl.col("value") != pl.col("value").shift().over(key)).mean()).item()
        return rate

    by_item, by_user = change_rate("item"), change_rate("user")
    if by_item is None:
        return False
    return 2 * by_item < by_user if by_user is not None else by_item == 0 and rows["value"].n_unique() > 1
