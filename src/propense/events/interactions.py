"""Reads a log of who touched which item, and when if it says so."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from propense.arrays import Ints
from propense.errors import InputError
from propense.io import roles
from propense.io.date_formats import find_date_order, holds_only_clock_times
from propense.io.dates import to_milliseconds
from propense.io.days import MILLISECONDS_A_DAY, to_date
from propense.io.ids import NOBODY, IdCodes, check_ids, common_dtype
from propense.io.labels import LabelColumn
from propense.io.notation import Notation
from propense.io.numbers import NumberColumn
from propense.io.sources import Source, open_table
from propense.io.table import Batch, Table
from propense.io.vocabulary import combine, stable_hash
from propense.progress import counted, inform, note, step

_ROLES = ("user", "item", "time", "count", "label")


@dataclass(frozen=True)
class Columns(Notation):
    """A column left as None is looked for by its usual names; ``""`` means that there is none."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    count: str | None = None
    label: str | None = None
    users_time: str | None = None

    @property
    def filled(self) -> dict[str, str]:
        """The column of each role that is filled."""
        return {role: column for role in _ROLES if (column := getattr(self, role))}

    def resolve(self, table: Table, usual_order: str | None) -> "Columns":
        """With every open choice made from `table`."""
        taken, found = list(self.filled.values()), dict[str, str]()
        taken += [name for group in roles.candidates(table, "time") for name in group if self._is_clock(table, name)]
        for role in _ROLES:
            pick = roles.require if role in ("user", "item") else roles.choose
            found[role] = pick(table, role, getattr(self, role), [*taken, *found.values()]) or ""
        if found["user"] == found["item"]:
            raise InputError(f"{found['user']!r} cannot be both the user and the item column.")
        order = self.date_order or (find_date_order(table, found["time"], usual_order) if found["time"] else None)
        return replace(self, date_order=order, **found)

    def _is_clock(self, table: Table, name: str) -> bool:
        return self.time is None and holds_only_clock_times(table, name)


@dataclass(frozen=True)
class Interactions:
    """By user and then by time. Neither this order nor the numbers depend on the order of the input."""

    columns: Columns
    users: pl.Series
    """Sorted, like `items`. Some may have no interaction."""
    items: pl.Series
    dtypes: tuple[pl.DataType, pl.DataType]
    """How the input held the two, so that they can be given back alike."""
    user: Ints
    item: Ints
    times: Ints
    """In milliseconds, or 0 throughout."""
    until: int | None
    """Where later rows were cut, the last time that was kept."""

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Ints) -> "Interactions":
        """The given rows, with all users and items."""
        return replace(self, user=self.user[rows], item=self.item[rows], times=self.times[rows])


def read_interactions(
    source: Source, asked: Columns, until: int | None, usual: Columns | None = None, *, may_be_empty: bool = False
) -> Interactions:
    """Those up to a time, or all. `usual` is how an earlier log wrote its dates and numbers."""
    step("Reading interactions")
    table, usual = open_table(source, asked.encoding), usual or asked
    columns = asked.resolve(table, usual.date_order)
    if columns.filled != asked.filled:
        inform(f"Columns: {', '.join(f'{role} = {name!r}' for role, name in columns.filled.items())}.")
    if until is not None and not columns.time:
        raise InputError("--as-of needs a time column. Name it with --time.")
    converter = _Converter(table, columns, usual, until)
    parts = list(map(converter.convert, table.batches(list(columns.filled.values()))))
    for reason, rows in converter.left_out.items():
        if rows:
            note(f"Left out {counted(rows, 'row')} with {reason}.")
    if not len(converter.users.names) and not may_be_empty:
        span = "" if until is None else f" up to {to_date(until // MILLISECONDS_A_DAY)}"
        raise InputError(f"{table.name} has no rows{span}. It needs rows with a user and an item.")
    if converter.left_out["no time"] and not (may_be_empty or any(len(part[0]) for part in parts)):
        raise InputError(f"{table.name} has no time in {columns.time!r}. To do without times, give --time ''.")
    user, item, times = map(np.concatenate, zip(*parts, [np.empty(0, np.int32)] * 3, strict=True))
    (users, user), (items, item) = _sorted(converter.users, user), _sorted(converter.items, item)
    # What happened at one time stands in a random order, and not in that of the IDs.
    ties = combine(stable_hash(users).view(np.int64)[user], stable_hash(items).view(np.int64)[item])
    frame = pl.DataFrame({"user": user, "time": times, "tie": ties, "item": item}).sort("user", "time", "tie")
    frame = frame.filter((pl.col("tie") != pl.col("tie").shift()).or_(pl.col("time").diff() != 0).fill_null(True))
    dtypes = common_dtype(converter.dtypes["user"], users), common_dtype(converter.dtypes["item"], items)
    user, item, times = (frame[name].to_numpy() for name in ("user", "item", "time"))
    return Interactions(columns, users, items, dtypes, user, item, times, until)


def _sorted(ids: IdCodes, codes: Ints) -> tuple[pl.Series, Ints]:
    order = ids.names.arg_sort().to_numpy()
    return ids.names.gather(order), order.argsort().astype(np.int32)[codes]


class _Converter:
    """Numbers the users and items of each batch. A user counts even if none of their rows is an interaction."""

    def __init__(self, table: Table, columns: Columns, usual: Columns, until: int | None) -> None:
        self._columns, self._names, self._until = columns, columns.filled, until
        self._count = NumberColumn(table, columns.count or "", columns.decimal, usual.decimal)
        self._label = LabelColumn(columns.label or "")
        self.users, self.items, self.left_out = IdCodes(NOBODY), IdCodes(NOBODY), Counter[str]()
        self.dtypes = {"user": set[pl.DataType](), "item": set[pl.DataType]()}

    def convert(self, batch: Batch) -> tuple[Ints, Ints, Ints]:
        names, times = self._names, pl.zeros(batch.frame.height, pl.Int64, eager=True)
        if "time" in names:
            times = to_milliseconds(batch, names["time"], self._columns.timezone, self._columns.date_order)
        if self._until is not None:
            early = (times <= self._until).fill_null(True)
            batch, times = batch.filter(early), times.filter(early)
        for role, seen in self.dtypes.items():
            check_ids(batch, names[role])
            seen.add(batch.frame[names[role]].dtype)
        user, item = self.users.encode(batch.frame[names["user"]])[0], self.items.encode(batch.frame[names["item"]])[0]
        faults = {"no user": user < 0, "no item": item < 0, "no time": times.is_null().to_numpy()}
        if "count" in names:
            counts = self._count.read(batch)
            batch.refuse(names["count"], counts < 0, "is negative, and so is no number of events.")
            faults["a count of 0"] = counts.eq_missing(0).to_numpy()
        if "label" in names:
            faults[f"no positive {names['label']!r}"] = ~self._label.read(batch).fill_null(False).to_numpy()
        keep = np.ones(len(user), bool)
        is_blank = faults["no user"] & faults["no item"]
        for reason, fault in faults.items():
            self.left_out[reason] += int(np.count_nonzero(keep & fault & ~is_blank))
            keep &= ~fault
        return user[keep], item[keep], times.fill_null(0).to_numpy()[keep]
