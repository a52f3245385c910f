"""Features from a table of user attributes, which may be dated."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from propense.activity.events.columns import EventColumns
from propense.activity.features.scales import Column, Columns, Scale
from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.progress import counted, note
from propense.io.side_table import SideTable, read_side_table
from propense.io.sources import Source
from propense.io.table import quote_names
from propense.io.values.date_formats import looks_like_dates
from propense.io.values.days import MILLISECONDS_PER_DAY
from propense.io.values.ids import id_text

_MAX_VALUES = 16
"""The most values of one column that get a flag."""
_MIN_USERS = 10
_MIN_USER_SHARE = 0.005
"""A value gets a flag only if `_MIN_USERS` have it, and this share of all users."""
_MIN_CODE_SHARE = 0.5
"""Numbers count as codes if the common values cover this share. Quantities, such as age, spread more evenly."""
_KNOWN_SHARE_TOLERANCE = 0.01
"""The share of usable values may fall this far below that of training without a note."""


@dataclass(frozen=True)
class Attribute:
    """How one column becomes features. Whole numbers may be codes or quantities, so they can be both."""

    column: str
    values: tuple[str, ...]
    """The common values, which each get a column of 0 and 1."""
    median: float | None
    """Stands in for a missing number. None if the column holds no numbers."""
    known_share: float = 1.0
    """The share of the entries in training that had a number, or else one of `values`."""

    @property
    def features(self) -> list[str]:
        """The names of its number, of its values' flags, and of the flag for a missing value."""
        name = f"user:{self.column}"
        number = [] if self.median is None else [name]
        return [*number, *(f"{name}={value}" for value in self.values), f"{name} is missing"]


@dataclass(frozen=True)
class UserTable:
    """A ``--users`` table, in which a user has one entry, or one for each date."""

    side: SideTable
    numbers: pl.DataFrame
    """The columns that hold only numbers, parsed."""

    @property
    def name(self) -> str:
        """The table's name in messages."""
        return self.side.source.name

    @property
    def text(self) -> pl.DataFrame:
        """Every column as text."""
        return self.side.attributes

    @property
    def users(self) -> pl.Series:
        """The user of each entry."""
        return self.side.keys

    def entries(self, users: pl.Series, row_users: Ints, row_days: Ints) -> pl.Series:
        """Return the index of each row's latest entry up to the end of its day, or null. `row_users` index `users`."""
        day_ends = (row_days.astype(np.int64) + 1) * MILLISECONDS_PER_DAY - 1
        entries = pl.Series(self.side.entries_as_of(users, row_users, day_ends))
        return entries.set(entries < 0, None)


def read_user_table(
    source: Source, columns: EventColumns, until: int, known: tuple[Attribute, ...] | None = None
) -> UserTable:
    """Read a table of user attributes.

    Args:
        source: The table.
        columns: Those of the log, which name the user column and say how dates and numbers are written.
        until: The last day whose entries are read.
        known: A model's attributes, whose columns alone are then read.
    """
    names = None if known is None else [attribute.column for attribute in known]
    numeric = [attribute.column for attribute in known or () if attribute.median is not None]
    end = (until + 1) * MILLISECONDS_PER_DAY
    side = read_side_table(source, "user", columns.user or "", columns.users_time, columns, names, numeric, end)
    numbers = {}
    for column in side.attributes:
        values, is_unreadable = side.number_column(column.name).parse(column)
        if not is_unreadable.any():
            numbers[column.name] = values
    return UserTable(side=side, numbers=pl.DataFrame(numbers))


def fit_attributes(table: UserTable, users: pl.Series) -> tuple[tuple[Attribute, ...], dict[str, str]]:
    """Choose the features from the entries of `users`. Also return the reason for each column that gives none."""
    in_log = _entries_in_log(table, users)
    attributes = []
    unused = {}
    for column in table.text:
        text = column.filter(in_log)
        if text.n_unique() < 2:
            unused[column.name] = "it is constant"
            continue
        if looks_like_dates(text):
            unused[column.name] = "it holds dates"
            continue
        numbers = table.numbers[column.name].filter(in_log) if column.name in table.numbers else None
        attribute = _fit_attribute(text, numbers, table.users.filter(in_log))
        if attribute is None:
            unused[column.name] = "few users share any of its values"
        else:
            attributes.append(replace(attribute, known_share=_known_share(table, attribute, in_log)))
    if unused:
        note(
            f"Left out of {table.name}, as dates, constants or values that few users share: "
            f"{quote_names(list(unused))}."
        )
    return tuple(attributes), unused


def _entries_in_log(table: UserTable, users: pl.Series) -> pl.Series:
    """Return whether each entry belongs to one of the log's `users`. Refuse a table that has none of many."""
    in_log = table.users.is_in(users.implode())
    if not in_log.any() and len(users) >= _MIN_USERS:
        raise InputError(
            f"{table.name} shares no user with the log: it has {quote_names(table.users.head(3).to_list())}, "
            f"and the log has {quote_names(users.head(3).to_list())}."
        )
    return in_log


def _known_share(table: UserTable, attribute: Attribute, in_log: pl.Series) -> float:
    if attribute.median is not None:
        is_known = table.numbers[attribute.column].is_not_null()
    else:
        is_known = _categories(table.text[attribute.column], None).is_in(attribute.values)
    return int((is_known & in_log).sum()) / max(int(in_log.sum()), 1)


def _fit_attribute(text: pl.Series, numbers: pl.Series | None, users: pl.Series) -> Attribute | None:
    """Find a column's median and common values. Return None if it has neither."""
    median = None if numbers is None or not numbers.count() else float(np.median(numbers.drop_nulls()))
    pairs = pl.DataFrame({"value": _categories(text, numbers), "user": users}).drop_nulls().unique()
    commonest = pairs.group_by("value").len().sort("len", "value", descending=True).head(_MAX_VALUES)
    common = commonest.filter(pl.col("len") >= max(_MIN_USERS, _MIN_USER_SHARE * users.n_unique()))
    is_quantity = median is not None and common["len"].sum() < _MIN_CODE_SHARE * text.count()
    values = () if is_quantity else tuple(common["value"].sort())
    if not values and median is None:
        return None
    return Attribute(column=text.name, values=values, median=median)


def _categories(text: pl.Series, numbers: pl.Series | None) -> pl.Series:
    """Return the keys of a column's values. Numbers go by value, so that a CSV's ``1.50`` is Parquet's 1.5."""
    return text.str.to_lowercase() if numbers is None else id_text(numbers)


def attribute_features(table: UserTable, attributes: tuple[Attribute, ...], entries: pl.Series) -> Columns:
    """Return the features of each row, given its entry in `table`."""
    columns: Columns = {}
    for attribute in attributes:
        features = []
        numbers = None
        if attribute.median is not None:
            numbers = table.numbers[attribute.column].gather(entries)
            features.append(Column(numbers.fill_null(attribute.median).to_numpy(), Scale.LOG))
        text = _categories(table.text[attribute.column].gather(entries), numbers)
        flags = [*map(text.eq_missing, attribute.values), text.is_null()]
        features += [Column(is_set.to_numpy().astype(np.float64), Scale.PLAIN) for is_set in flags]
        columns |= zip(attribute.features, features, strict=True)
    return columns


def report_unknown(table: UserTable, attributes: tuple[Attribute, ...], users: pl.Series) -> None:
    """Say how many of the log's users have no entry, and which attributes have values that training lacked."""
    in_log = _entries_in_log(table, users)
    for attribute in attributes:
        share = _known_share(table, attribute, in_log)
        if in_log.any() and share < attribute.known_share - _KNOWN_SHARE_TOLERANCE:
            note(
                f"{1 - share:.0%} of the values of {attribute.column!r} are empty, rare or unseen, "
                f"against {1 - attribute.known_share:.0%} in training."
            )
    unlisted = len(users) - int(users.is_in(table.users.implode()).sum())
    if unlisted:
        note(f"{table.name} lacks {counted(unlisted, 'user')} ({unlisted / len(users):.1%}) of the log.")
