"""Tables of user or item attributes. An entry may carry the time from which it holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.progress import inform
from propense.io.account import InputAccount
from propense.io.roles import RoleResolver, proposed_by_name
from propense.io.sources import Source, open_table
from propense.io.table import Table, normalise_name, quote_names
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_milliseconds
from propense.io.values.ids import check_ids, id_text
from propense.io.values.numbers import NumberColumn
from propense.io.values.parse_options import ParseOptions

# No file names a column like this.
_KEY = "\0key"
_TIME = "\0time"
_ALWAYS = np.iinfo(np.int64).min
"""The time of an entry without a date, which holds from the start."""


@dataclass(frozen=True)
class SideTable:
    """A table's entries, sorted by key and time. An entry holds until the next one with the same key."""

    source: Table
    parse_options: ParseOptions
    attributes: pl.DataFrame
    """The attributes of each entry, as text."""
    keys: pl.Series
    """The user or item ID of each entry."""
    times: Ints
    """The time from which each entry holds, in milliseconds since 1970."""
    roles: Mapping[str, str]
    """The role of the key column, and of any column that dates the entries."""
    left_out: Mapping[str, int]
    """The number of rows that did not become entries, by reason."""

    @property
    def is_dated(self) -> bool:
        """Whether each entry holds only from its time on."""
        return "time" in self.roles.values()

    def account(self, kinds: Mapping[str, str], reasons: Mapping[str, str]) -> InputAccount:
        """Return the account of the table, given what its attributes are taken for, and why others are not used."""
        roles = {**kinds, **self.roles}
        return InputAccount.of(
            self.source, rows_used=len(self.keys), left_out=self.left_out, roles=roles, reasons=reasons
        )

    def number_column(self, name: str) -> NumberColumn:
        """Return a reader that converts one of the attributes to numbers."""
        return _number_column(self.source, name, self.parse_options)

    def entries_as_of(self, keys: pl.Series, row_keys: Ints, row_times: Ints) -> Ints:
        """Find the entry that holds for each row at its time: a backward as-of join by key.

        It is a binary search for all rows at once. Polars' `join_asof` passes over the whole table on every call,
        which is too slow for a live request of one row.

        Args:
            keys: IDs, as text.
            row_keys: For each row, the index of its ID in `keys`.
            row_times: Each row's time, in milliseconds since 1970.

        Returns:
            For each row, the index of its ID's latest entry at or before its time, or -1 if there is none.
        """
        first = self.keys.search_sorted(keys, "left").to_numpy().astype(np.int64)[row_keys]
        low = first
        high = self.keys.search_sorted(keys, "right").to_numpy().astype(np.int64)[row_keys]
        while (is_searching := low < high).any():
            middle = (low + high) // 2
            has_begun = self.times.take(middle, mode="clip") <= row_times
            low = np.where(is_searching & has_begun, middle + 1, low)
            high = np.where(is_searching & ~has_begun, middle, high)
        return np.where(low == first, -1, low - 1)


def read_side_table(
    source: Source,
    role: str,
    key: str,
    time: str | None,
    parse_options: ParseOptions,
    columns: Sequence[str] | None,
    numeric: Sequence[str],
    before: int | None = None,
) -> SideTable:
    """Read a table of user or item attributes into memory.

    Args:
        source: The table's files, database address or frame.
        role: What the table describes: ``"user"`` or ``"item"``.
        key: The main table's name for the column of that role.
        time: The column that dates the entries: None to look for one, or ``""`` for none.
        parse_options: How the table writes its times, numbers and text.
        columns: The attributes to read, or None for all.
        numeric: The attributes in which anything but a number is an error.
        before: Entries dated at or after this time, in milliseconds since 1970, are left out.
    """
    table = open_table(source, parse_options.encoding)
    key = find_key_column(table, role, key)
    # One option names the time column of both side tables, and the items need not have it.
    if role == "item" and time and normalise_name(time) not in map(normalise_name, table.columns):
        time = None
    time = RoleResolver(table, {"users-time": time}, reserved=[key]).find("users-time")
    if columns is None:  # They are sorted, so that the file's order does not change a model.
        columns = sorted((name for name in table.columns if name not in (key, time)), key=normalise_name)

    frames = list(_read_rows(table, key=key, time=time, columns=columns, numeric=numeric, options=parse_options))
    if not frames:
        raise InputError(f"{table.name} has no rows. It needs a row for each {role}.")
    rows = pl.concat(frames)
    keyed = rows.drop_nulls(_KEY)
    applicable = keyed
    roles = {key: role}
    if time:
        roles[time] = "time"
        inform(f"Each row of {table.name} counts from its {time!r} on. With --users-time '' they are constant.")
        if before is not None:
            applicable = keyed.filter(pl.col(_TIME) < before)
        if applicable.is_empty():
            raise InputError(f"{table.name}: every {time!r} lies after the log's end, so no row applies.")
    entries = _drop_duplicates(applicable.sort(_KEY, _TIME), table.name, role, time)
    return SideTable(
        source=table,
        parse_options=parse_options,
        attributes=entries.drop(_KEY, _TIME),
        keys=entries[_KEY].alias(role),
        times=entries[_TIME].to_numpy(),
        roles=roles,
        left_out={
            f"with no {role}": rows.height - keyed.height,
            "after the log's end": keyed.height - applicable.height,
            "that repeat another": applicable.height - entries.height,
        },
    )


def _read_rows(
    table: Table, *, key: str, time: str, columns: Sequence[str], numeric: Sequence[str], options: ParseOptions
) -> Iterator[pl.DataFrame]:
    """Check each batch, and yield its keys and attributes as text, with its times in milliseconds."""
    date_order = find_date_order(table, time, options.date_order) if time else None
    number_columns = [_number_column(table, name, options) for name in numeric]
    for batch in table.batches([key, time, *columns] if time else [key, *columns]):
        check_ids(batch, key)
        for number_column in number_columns:
            number_column.read(batch)  # It raises for a cell that is no number.
        times = to_milliseconds(batch, time, options.timezone, date_order) if time else pl.lit(None, pl.Int64)
        attributes = {name: _as_text(batch.frame[name]) for name in columns}
        frame = pl.DataFrame({_KEY: id_text(batch.frame[key]), **attributes})
        yield frame.with_columns(times.fill_null(_ALWAYS).alias(_TIME))


def _number_column(table: Table, name: str, options: ParseOptions) -> NumberColumn:
    """Return a reader for which the options' decimal mark only breaks a tie, since it may be the main table's."""
    return NumberColumn(table, name, decimal=None, usual_decimal=options.decimal or ".")


def find_key_column(table: Table, role: str, key: str) -> str:
    """Return the ID column: the one named like the main table's `key`, or as is usual for `role`, or ``id``."""
    candidates = [
        *(name for name in table.columns if normalise_name(name) == normalise_name(key)),
        *proposed_by_name(table.columns, role),
        *(name for name in table.columns if normalise_name(name) == "id"),
    ]
    if not candidates:
        raise InputError(
            f"{table.name} needs a column {key!r}, as in the main table. It has: {quote_names(table.columns)}."
        )
    return candidates[0]


def _as_text(values: pl.Series) -> pl.Series:
    """Convert an attribute to text. A list becomes ``a|b|``, and anything nested more deeply becomes null."""
    if isinstance(values.dtype, pl.List | pl.Array) and not values.dtype.inner.is_nested():
        return values.cast(pl.List(pl.String)).list.join("|") + "|"
    if values.dtype.is_nested():
        return pl.repeat(None, len(values), dtype=pl.String, eager=True)
    return id_text(values)


def _drop_duplicates(rows: pl.DataFrame, source: str, role: str, time: str) -> pl.DataFrame:
    """Keep one of each set of equal rows, and refuse rows that differ but have the same key and time."""
    if not rows.select(_KEY, _TIME).is_duplicated().any():
        return rows
    rows = rows.unique(maintain_order=True)
    conflicts = rows.filter(rows.select(_KEY, _TIME).is_duplicated())
    if conflicts.height:
        advice = (
            f"give them different times in {time!r}" if time else "name the column that dates them with --users-time"
        )
        raise InputError(f"{source} has differing rows for {role} {conflicts[_KEY][0]!r}. Keep one, or {advice}.")
    return rows
