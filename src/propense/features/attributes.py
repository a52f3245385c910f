"""Features from a table of user attributes, which may be dated."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import polars as pl

from propense.arrays import Ints
from propense.errors import InputError
from propense.events.layout import Layout
from propense.features.scales import Column, Columns, Scale
from propense.io import roles
from propense.io.dates import MINUTES_A_DAY, find_date_order, looks_like_dates, to_minutes
from propense.io.ids import check_ids, id_text
from propense.io.numbers import NumberColumn
from propense.io.sources import Source, open_table
from propense.io.table import Batch, Table, find_column, fold, listed
from propense.progress import counted, inform, note

_MOST_VALUES = 16
_FEWEST_USERS = 10
_USER, _MINUTE = "\0user", "\0minute"  # No file names a column like this.


@dataclass(frozen=True)
class Attribute:
    """How one column becomes features. Whole numbers may be codes or quantities, so they can be both."""

    column: str
    values: tuple[str, ...]
    """The common values, which each get a column of 0 and 1."""
    median: float | None
    """Stands in for a missing number. None if the column holds no numbers."""
    known_share: float = 1.0
    """Of the entries in training, those with a number or one of `values`."""


@dataclass(frozen=True)
class UserTable:
    """The entries of a ``--users`` table, sorted by user and time."""

    name: str
    text: pl.DataFrame
    numbers: pl.DataFrame
    """The columns that hold numbers."""
    users: pl.Series
    days: Ints

    def entries(self, users: pl.Series, row_users: Ints, row_days: Ints) -> pl.Series:
        """For each row, the user's latest entry up to the row's day, or null."""
        first, end = (self.users.search_sorted(users, side).to_numpy().astype(np.int64) for side in ("left", "right"))
        low, high = first[row_users], end[row_users]
        while (searching := low < high).any():
            middle = (low + high) // 2
            known = self.days.take(middle, mode="clip") <= row_days
            low, high = np.where(searching & known, middle + 1, low), np.where(searching & ~known, middle, high)
        return pl.Series(low - 1).set(pl.Series(low == first[row_users]), None)


def read_users(source: Source, layout: Layout, until: int, known: tuple[Attribute, ...] | None = None) -> UserTable:
    """Read the entries up to a day: every column, or those of the `known` attributes."""
    table = open_table(source, layout.encoding)
    same = [name for name in table.columns if fold(name) == fold(layout.user or "")]
    same = same or [*chain(*roles.candidates(table, "user"))] or [n for n in table.columns if fold(n) == "id"]
    if not same:
        raise InputError(
            f"{table.name} needs a column {layout.user!r}, as in the log. It has: {listed(table.columns)}."
        )
    user = same[0]
    time = roles.choose(table, "users-time", layout.users_time, [user])
    if known is None:
        columns = [name for name in table.columns if name not in (user, time)]
    else:
        columns = [attribute.column for attribute in known]
        for name in columns:
            find_column(name, table.columns, table.name)
    order = time and find_date_order(table, time, layout.date_order)
    readers = {name: NumberColumn(table, name, None, layout.decimal or ".") for name in columns}
    must_be_numbers = [a.column for a in known or () if a.median is not None]
    frames = []
    for batch in table.batches([user, *([time] if time else []), *columns]):
        check_ids(batch, user)
        minutes = to_minutes(batch, time, layout.timezone, order) if time else pl.lit(None, pl.Int32)
        for name in must_be_numbers:
            readers[name].read(batch)
        keys = id_text(batch.frame[user]).alias(_USER), minutes.alias(_MINUTE)
        frames.append(_as_text(batch, columns).with_columns(keys))
    if not frames:
        raise InputError(f"{table.name} has no rows. It needs a row for each user.")
    return _index(table, pl.concat(frames), readers, until, time)


def _as_text(batch: Batch, columns: list[str]) -> pl.DataFrame:
    empty = pl.repeat(None, batch.frame.height, dtype=pl.String, eager=True)
    text = {name: empty if batch.frame[name].dtype.is_nested() else id_text(batch.frame[name]) for name in columns}
    return pl.DataFrame({_USER: empty} | text)


def _index(
    table: Table, frame: pl.DataFrame, readers: dict[str, NumberColumn], until: int, time: str | None
) -> UserTable:
    minute = pl.col(_MINUTE).fill_null(np.iinfo(np.int32).min)
    frame = frame.with_columns(minute).drop_nulls(_USER).filter(minute < (until + 1) * MINUTES_A_DAY)
    if time:
        inform(f"Each row of {table.name} counts from its {time!r} on. With --users-time '' they are constant.")
        if frame.is_empty():
            raise InputError(f"{table.name}: every {time!r} lies after the log's end, so no row applies.")
    frame = frame.sort(_USER, _MINUTE)
    if frame.select(_USER, _MINUTE).is_duplicated().any():
        frame = frame.unique(maintain_order=True)
        if len(twice := frame.filter(frame.select(_USER, _MINUTE).is_duplicated())):
            cure = (
                f"give them different times in {time!r}"
                if time
                else "name the column that dates them with --users-time"
            )
            raise InputError(f"{table.name} has differing rows for user {twice[_USER][0]!r}. Keep one, or {cure}.")
    numbers = {}
    for name, reader in readers.items():
        values, bad = reader.parse(frame[name])
        if not bad.any():
            numbers[name] = values
    days = frame[_MINUTE].to_numpy() // MINUTES_A_DAY
    return UserTable(table.name, frame.drop(_USER, _MINUTE), pl.DataFrame(numbers), frame[_USER], days)


def _entries_of(table: UserTable, users: pl.Series) -> pl.Series:
    ours = table.users.is_in(users.implode())
    if not ours.any() and len(users) >= _FEWEST_USERS:
        raise InputError(
            f"{table.name} shares no user with the log: it has {listed(table.users.head(3).to_list())}, "
            f"and the log has {listed(users.head(3).to_list())}."
        )
    return ours


def _known_share(table: UserTable, attribute: Attribute, ours: pl.Series) -> float:
    if attribute.median is not None:
        known = table.numbers[attribute.column].is_not_null()
    else:
        known = _categories(table.text[attribute.column], None).is_in(attribute.values)
    return int((known & ours).sum()) / max(int(ours.sum()), 1)


def fit_attributes(table: UserTable, users: pl.Series) -> tuple[Attribute, ...]:
    """Choose the features from the entries of `users`."""
    ours = _entries_of(table, users)
    attributes, unused = [], []
    for column in table.text:
        text = column.filter(ours)
        numbers = table.numbers[column.name].filter(ours) if column.name in table.numbers else None
        attribute = _fit(text, numbers, table.users.filter(ours))
        if attribute and not looks_like_dates(text):
            attributes.append(replace(attribute, known_share=_known_share(table, attribute, ours)))
        else:
            unused.append(column.name)
    inform(f"User attributes: {listed([attribute.column for attribute in attributes]) or 'none'}.")
    if unused:
        note(f"Left out of {table.name}, as dates, constants or values that few users share: {listed(unused)}.")
    return tuple(attributes)


def _fit(text: pl.Series, numbers: pl.Series | None, users: pl.Series) -> Attribute | None:
    if text.n_unique() < 2:
        return None
    median = None if numbers is None or not numbers.count() else float(np.median(numbers.drop_nulls()))
    shares = pl.DataFrame({"value": _categories(text, numbers), "user": users}).drop_nulls().unique()
    shares = shares.group_by("value").len().sort("len", "value", descending=True).head(_MOST_VALUES)
    common = shares.filter(pl.col("len") >= max(_FEWEST_USERS, 0.005 * users.n_unique()))
    values = tuple(common["value"].sort())
    # Codes crowd on a few values, or have few; quantities such as age spread evenly.
    if median is not None and common["len"].sum() < 0.5 * text.count():
        values = ()
    return Attribute(text.name, values, median) if values or median is not None else None


def _categories(text: pl.Series, numbers: pl.Series | None) -> pl.Series:
    """Numbers by their value, so that ``1.50`` in a CSV file is the 1.5 of a Parquet file."""
    return text.str.to_lowercase() if numbers is None else id_text(numbers)


def attribute_features(table: UserTable, attributes: tuple[Attribute, ...], entries: pl.Series) -> Columns:
    """The features of each row, given its entry in `table`."""
    columns: Columns = {}
    for attribute in attributes:
        name, numbers = f"user:{attribute.column}", None
        if attribute.median is not None:
            numbers = table.numbers[attribute.column].gather(entries)
            columns[name] = Column(numbers.fill_null(attribute.median).to_numpy(), Scale.LOG)
        text = _categories(table.text[attribute.column].gather(entries), numbers)
        flags = {f"{name}={value}": text.eq_missing(value) for value in attribute.values}
        flags[f"{name} is missing"] = text.is_null()
        columns |= {flag: Column(is_set.to_numpy().astype(np.float64), Scale.PLAIN) for flag, is_set in flags.items()}
    return columns


def report_unknown(table: UserTable, attributes: tuple[Attribute, ...], users: pl.Series) -> None:
    """Say how many of the log's users have no entry, and which attributes have values that training lacked."""
    ours = _entries_of(table, users)
    for attribute in attributes:
        if ours.any() and (share := _known_share(table, attribute, ours)) < attribute.known_share - 0.01:
            note(
                f"{1 - share:.0%} of the values of {attribute.column!r} are empty, rare or unseen, "
                f"against {1 - attribute.known_share:.0%} in training."
            )
    if unlisted := len(users) - int(users.is_in(table.users.implode()).sum()):
        note(f"{table.name} lacks {counted(unlisted, 'user')} ({unlisted / len(users):.1%}) of the log.")
