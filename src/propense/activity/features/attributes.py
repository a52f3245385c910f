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
from propense.io.table import listed
from propense.io.values.date_formats import looks_like_dates
from propense.io.values.days import MILLISECONDS_A_DAY
from propense.io.values.ids import id_text

_MOST_VALUES = 16
_FEWEST_USERS = 10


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

    @property
    def features(self) -> list[str]:
        """The names of its number, of its values' flags, and of the flag for a missing value."""
        name = f"user:{self.column}"
        return (
            [name] * (self.median is not None) + [f"{name}={value}" for value in self.values] + [f"{name} is missing"]
        )


@dataclass(frozen=True)
class UserTable:
    """A ``--users`` table, with the columns that hold numbers as such too."""

    side: SideTable
    numbers: pl.DataFrame

    @property
    def name(self) -> str:
        """For messages."""
        return self.side.source.name

    @property
    def text(self) -> pl.DataFrame:
        """Every column as text."""
        return self.side.text

    @property
    def users(self) -> pl.Series:
        """The user of each entry."""
        return self.side.keys

    def entries(self, users: pl.Series, row_users: Ints, row_days: Ints) -> pl.Series:
        """For each row, the user's latest entry up to the row's day, or null."""
        found = pl.Series(self.side.entries(users, row_users, (row_days.astype(np.int64) + 1) * MILLISECONDS_A_DAY - 1))
        return found.set(found < 0, None)


def read_users(
    source: Source, layout: EventColumns, until: int, known: tuple[Attribute, ...] | None = None
) -> UserTable:
    """Read the entries up to a day: every column, or those of the `known` attributes."""
    columns = None if known is None else [attribute.column for attribute in known]
    numeric = [attribute.column for attribute in known or () if attribute.median is not None]
    side = read_side_table(
        source, "user", layout.user or "", layout.users_time, layout, columns, numeric, (until + 1) * MILLISECONDS_A_DAY
    )
    parsed = {column.name: side.number_column(column.name).parse(column) for column in side.text}
    return UserTable(side, pl.DataFrame({name: values for name, (values, bad) in parsed.items() if not bad.any()}))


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


def fit_attributes(table: UserTable, users: pl.Series) -> tuple[tuple[Attribute, ...], dict[str, str]]:
    """Choose the features from the entries of `users`. Also return the reason for each column that gives none."""
    ours = _entries_of(table, users)
    attributes, unused = [], {}
    for column in table.text:
        text = column.filter(ours)
        numbers = table.numbers[column.name].filter(ours) if column.name in table.numbers else None
        attribute = _fit(text, numbers, table.users.filter(ours))
        if text.n_unique() < 2:
            unused[column.name] = "it is constant"
        elif looks_like_dates(text):
            unused[column.name] = "it holds dates"
        elif attribute is None:
            unused[column.name] = "few users share any of its values"
        else:
            attributes.append(replace(attribute, known_share=_known_share(table, attribute, ours)))
    if unused:
        note(f"Left out of {table.name}, as dates, constants or values that few users share: {listed(list(unused))}.")
    return tuple(attributes), unused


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
        own, numbers = [], None
        if attribute.median is not None:
            numbers = table.numbers[attribute.column].gather(entries)
            own.append(Column(numbers.fill_null(attribute.median).to_numpy(), Scale.LOG))
        text = _categories(table.text[attribute.column].gather(entries), numbers)
        flags = [*map(text.eq_missing, attribute.values), text.is_null()]
        own += [Column(is_set.to_numpy().astype(np.float64), Scale.PLAIN) for is_set in flags]
        columns |= zip(attribute.features, own, strict=True)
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
