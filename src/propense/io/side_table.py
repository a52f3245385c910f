"""Tables of user or item attributes. An entry may carry the time from which it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl

from propense.arrays import Ints
from propense.errors import InputError
from propense.io.account import InputAccount
from propense.io.date_formats import find_date_order
from propense.io.dates import to_milliseconds
from propense.io.ids import check_ids, id_text
from propense.io.notation import Notation
from propense.io.numbers import NumberColumn
from propense.io.roles import Resolver, proposed_by_name
from propense.io.sources import Source, open_table
from propense.io.table import Table, fold, listed
from propense.progress import inform

_KEY, _TIME = "\0key", "\0time"  # No file names a column like this.


@dataclass(frozen=True)
class SideTable:
    """The entries, sorted by key and time, with every column as text."""

    source: Table
    notation: Notation
    text: pl.DataFrame
    keys: pl.Series
    times: Ints
    """In milliseconds."""
    roles: Mapping[str, str]
    """The role of the key column, and of any column that dates the entries."""
    left_out: Mapping[str, int]
    """The rows that are no entry, by reason."""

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
        """A reader for one of the columns."""
        return NumberColumn(self.source, name, None, self.notation.decimal or ".")

    def entries(self, keys: pl.Series, row_keys: Ints, row_times: Ints) -> Ints:
        """For each row, the latest entry of ``keys[row_keys[row]]`` up to the row's time, or -1."""
        first, end = (self.keys.search_sorted(keys, side).to_numpy().astype(np.int64) for side in ("left", "right"))
        low, high = first[row_keys], end[row_keys]
        while (searching := low < high).any():
            middle = (low + high) // 2
            known = self.times.take(middle, mode="clip") <= row_times
            low, high = np.where(searching & known, middle + 1, low), np.where(searching & ~known, middle, high)
        return np.where(low == first[row_keys], -1, low - 1)


def read_side_table(
    source: Source, role: str, key: str, time: str | None, notation: Notation, columns: Sequence[str] | None,
    numeric: Sequence[str], before: int | None = None,
) -> SideTable:  # fmt: skip
    """Read `columns`, or all. `key` is the main table's name for the `role`; `numeric` columns must hold numbers."""
    table = open_table(source, notation.encoding)
    own_key = key_column(table, role, key)
    if time and fold(time) not in map(fold, table.columns) and role == "item":
        time = None
    time = Resolver(table, {"users-time": time}, reserved=[own_key]).find("users-time")
    if columns is None:  # Sorted, so that the file's order does not change a model.
        columns = sorted((name for name in table.columns if name not in (own_key, time)), key=fold)
    order = time and find_date_order(table, time, notation.date_order)
    readers = [NumberColumn(table, name, None, notation.decimal or ".") for name in numeric]
    frames = []
    for batch in table.batches([own_key, *([time] if time else []), *columns]):
        check_ids(batch, own_key)
        for reader in readers:
            reader.read(batch)
        times = to_milliseconds(batch, time, notation.timezone, order) if time else pl.lit(None, pl.Int64)
        frame = pl.DataFrame({_KEY: id_text(batch.frame[own_key])} | {c: _as_text(batch.frame[c]) for c in columns})
        frames.append(frame.with_columns(times.fill_null(np.iinfo(np.int64).min).alias(_TIME)))
    if not frames:
        raise InputError(f"{table.name} has no rows. It needs a row for each {role}.")
    read = pl.concat(frames)
    keyed = early = read.drop_nulls(_KEY)
    if time:
        inform(f"Each row of {table.name} counts from its {time!r} on. With --users-time '' they are constant.")
        early = keyed if before is None else keyed.filter(pl.col(_TIME) < before)
        if early.is_empty():
            raise InputError(f"{table.name}: every {time!r} lies after the log's end, so no row applies.")
    entries = _without_repeats(early.sort(_KEY, _TIME), table.name, role, time)
    return SideTable(
        source=table,
        notation=notation,
        text=entries.drop(_KEY, _TIME),
        keys=entries[_KEY].alias(role),
        times=entries[_TIME].to_numpy(),
        roles={own_key: role} | ({time: "time"} if time else {}),
        left_out={
            f"with no {role}": read.height - keyed.height,
            "after the log's end": keyed.height - early.height,
            "that repeat another": early.height - entries.height,
        },
    )


def key_column(table: Table, role: str, key: str) -> str:
    """The one that is called like the main table's `key`, or has a usual name."""
    named = [[name for name in table.columns if fold(name) == wanted] for wanted in (fold(key), "id")]
    own = next(chain(named[0], proposed_by_name(table.columns, role), named[1]), None)
    if own is None:
        raise InputError(f"{table.name} needs a column {key!r}, as in the main table. It has: {listed(table.columns)}.")
    return own


def _as_text(values: pl.Series) -> pl.Series:
    if isinstance(values.dtype, pl.List | pl.Array) and not values.dtype.inner.is_nested():
        return values.cast(pl.List(pl.String)).list.join("|") + "|"
    return pl.repeat(None, len(values), dtype=pl.String, eager=True) if values.dtype.is_nested() else id_text(values)


def _without_repeats(frame: pl.DataFrame, name: str, role: str, time: str | None) -> pl.DataFrame:
    if frame.select(_KEY, _TIME).is_duplicated().any():
        frame = frame.unique(maintain_order=True)
        if len(twice := frame.filter(frame.select(_KEY, _TIME).is_duplicated())):
            cure = (
                f"give them different times in {time!r}"
                if time
                else "name the column that dates them with --users-time"
            )
            raise InputError(f"{name} has differing rows for {role} {twice[_KEY][0]!r}. Keep one, or {cure}.")
    return frame
