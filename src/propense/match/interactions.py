"""Reads a log of who touched which item, and when if it says so."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from propense.core.arrays import Bools, Ints
from propense.core.errors import InputError
from propense.core.hashing import combine, stable_hash
from propense.core.progress import step
from propense.io.account import InputAccount
from propense.io.roles import Resolver
from propense.io.roles.checks import numbers_of
from propense.io.roles.meanings import rows_that_say, turns_down
from propense.io.sources import Source, open_table
from propense.io.table import Batch, Table
from propense.io.values.dates import to_milliseconds, with_clock
from propense.io.values.days import MILLISECONDS_A_DAY, to_date
from propense.io.values.ids import NOBODY, IdCodes, check_ids, check_single_values, common_dtype, id_text
from propense.io.values.labels import LabelColumn
from propense.io.values.numbers import NumberColumn
from propense.io.values.parse_options import ParseOptions
from propense.match.interest import low_ratings

_NEEDED_ROLES = ("user", "item", "time", "count", "label")
_OPTIONAL_ROLES = ("clock", "rating", "action", "quantity")
"""A later log may lack these."""


@dataclass(frozen=True)
class InteractionColumns(ParseOptions):
    """The columns of a user-item log. One left as None is looked for, and ``""`` means that there is none."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    clock: str | None = None
    """The time of day, where `time` holds only dates."""
    count: str | None = None
    label: str | None = None
    rating: str | None = None
    dislikes: tuple[float, ...] | None = None
    """The lowest and the highest rating that mean a dislike, or nothing if none does."""
    action: str | None = None
    quantity: str | None = None
    users_time: str | None = None

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Apply a caller's keyword arguments. Another time column may have another clock, or none."""
        columns = replace(self, clock=None) if changes.get("time") not in (None, self.time) else self
        return ParseOptions.changed(columns, changes)

    @property
    def needed(self) -> dict[str, str]:
        """The column of each role that is filled and that a later log needs too."""
        return {role: column for role in _NEEDED_ROLES if (column := getattr(self, role))}

    @property
    def filled(self) -> dict[str, str]:
        """The column of each role that is filled."""
        return self.needed | {role: column for role in _OPTIONAL_ROLES if (column := getattr(self, role))}

    def resolve(
        self, table: Table, trained: "InteractionColumns | None"
    ) -> tuple["InteractionColumns", dict[str, str]]:
        """Make every open choice from `table`. See `propense.activity.events.columns.Layout.resolve`."""
        given = {role: getattr(self, role) for role in (*_NEEDED_ROLES, *_OPTIONAL_ROLES)}
        roles = Resolver(table, given, remembered={role: getattr(trained, role, None) for role in _OPTIONAL_ROLES})
        roles.find("time")
        date_order = roles.settle_date_order(self.date_order, (trained or self).date_order)
        if roles.require("user") == roles.require("item"):
            raise InputError(f"{roles.settled['user']!r} cannot be both the user and the item column.")
        roles.find_clock()
        for role in "count", "label", "rating":
            roles.find(role)
        for role in "action", "quantity":  # These only mark rejections, which is not worth a question.
            roles.find(role, asks=False)
        dislikes = self.dislikes
        if dislikes is None and "rating" in roles.settled:
            dislikes = low_ratings(numbers_of(roles.evidence.values(roles.settled["rating"])))
        found = {role: roles.settled.get(role, "") for role in given}
        return replace(self, date_order=date_order, dislikes=dislikes, **found), roles.passed_over


@dataclass(frozen=True)
class Interactions:
    """By user and then by time. Neither this order nor the numbers depend on the order of the input."""

    columns: InteractionColumns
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
    rejections: pl.DataFrame
    """The ``user`` (a place in `users`), ``item`` (an ID) and ``time`` of each row that turned an item down."""
    account: InputAccount

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Ints) -> "Interactions":
        """The given rows, with all users and items."""
        return replace(self, user=self.user[rows], item=self.item[rows], times=self.times[rows])


def read_interactions(
    source: Source,
    asked: InteractionColumns,
    until: int | None,
    usual: InteractionColumns | None = None,
    *,
    may_be_empty: bool = False,
) -> Interactions:
    """Read the interactions up to a time, or all. `usual` is of the log that a model was trained on."""
    step("Reading interactions")
    table = open_table(source, asked.encoding)
    columns, passed_over = asked.resolve(table, usual)
    if until is not None and not columns.time:
        raise InputError("--as-of needs a time column. Name it with --time.")
    converter = _Converter(table, columns, usual or asked, until)
    parts = list(map(converter.convert, table.batches(list(dict.fromkeys(columns.filled.values())))))
    if not len(converter.users.names) and not may_be_empty:
        span = "" if until is None else f" up to {to_date(until // MILLISECONDS_A_DAY)}"
        raise InputError(f"{table.name} has no rows{span}. It needs rows with a user and an item.")
    if converter.left_out["with no time"] and not (may_be_empty or any(len(part[0]) for part in parts)):
        raise InputError(f"{table.name} has no time in {columns.time!r}. To do without times, give --time ''.")
    user, item, times = map(np.concatenate, zip(*parts, [np.empty(0, np.int32)] * 3, strict=True))
    (users, user_of_code), (items, item_of_code) = _sorted(converter.users), _sorted(converter.items)
    user, item = user_of_code[user], item_of_code[item]
    # What happened at one time stands in a random order, and not in that of the IDs.
    ties = combine(stable_hash(users).view(np.int64)[user], stable_hash(items).view(np.int64)[item])
    frame = pl.DataFrame({"user": user, "time": times, "tie": ties, "item": item}).sort("user", "time", "tie")
    frame = frame.filter((pl.col("tie") != pl.col("tie").shift()).or_(pl.col("time").diff() != 0).fill_null(True))
    rejections = pl.concat(converter.rejections)
    left_out = {**converter.left_out, "with the user, item and time of another": len(user) - frame.height}
    roles = {column: role for role, column in columns.filled.items()}
    return Interactions(
        columns=columns,
        users=users,
        items=items,
        dtypes=(common_dtype(converter.dtypes["user"], users), common_dtype(converter.dtypes["item"], items)),
        user=frame["user"].to_numpy(),
        item=frame["item"].to_numpy(),
        times=frame["time"].to_numpy(),
        until=until,
        rejections=rejections.with_columns(user=user_of_code[rejections["user"].to_numpy()]),
        account=InputAccount.of(table, rows_used=frame.height, left_out=left_out, roles=roles, reasons=passed_over),
    )


def _sorted(ids: IdCodes) -> tuple[pl.Series, Ints]:
    """Return the IDs in order, and each code's place among them."""
    order = ids.names.arg_sort().to_numpy()
    return ids.names.gather(order), order.argsort().astype(np.int32)


class _Converter:
    """Numbers the users and items of each batch. A user counts even if none of their rows is an interaction."""

    def __init__(self, table: Table, columns: InteractionColumns, usual: InteractionColumns, until: int | None) -> None:
        self._columns, self._names, self._until = columns, columns.filled, until
        self._count = NumberColumn(table, columns.count or "", columns.decimal, usual.decimal)
        self._signs = {
            role: NumberColumn(table, name, columns.decimal, usual.decimal or ".")
            for role, name in self._names.items()
            if role in ("rating", "quantity")
        }
        self._label = LabelColumn(columns.label or "")
        self.users, self.items, self.left_out = IdCodes(NOBODY), IdCodes(NOBODY), Counter[str]()
        self.dtypes = {"user": set[pl.DataType](), "item": set[pl.DataType]()}
        self.rejections = [pl.DataFrame(schema={"user": pl.Int32, "item": pl.String, "time": pl.Int64})]

    def convert(self, batch: Batch) -> tuple[Ints, Ints, Ints]:
        """Return the user's code, the item's code and the time of each interaction."""
        names = self._names
        batch, times = self._in_time(batch)
        for role, seen in self.dtypes.items():
            check_ids(batch, names[role])
            seen.add(batch.frame[names[role]].dtype)
        user, items = self.users.encode(batch.frame[names["user"]])[0], batch.frame[names["item"]]
        rejected = self._rejected(batch)
        if rejected:  # An item that is only ever turned down does not join the catalogue.
            is_rejected = np.logical_or.reduce(list(rejected.values()))
            rows = pl.DataFrame({"user": user.astype(np.int32), "item": items, "time": times}).filter(is_rejected)
            rows = rows.with_columns(item=id_text(rows["item"])).drop_nulls()
            self.rejections.append(rows.filter(pl.col("user") >= 0))
            items = pl.select(pl.when(pl.Series(~is_rejected)).then(items)).to_series()
        item = self.items.encode(items)[0]
        faults = {"with no user": user < 0, **rejected, "with no item": item < 0, **self._not_events(batch, times)}
        keep, is_blank = np.ones(len(user), bool), (user < 0) & (item < 0)
        for reason, fault in faults.items():
            self.left_out[reason] += int(np.count_nonzero(keep & fault & ~is_blank))
            keep &= ~fault
        return user[keep], item[keep], times.fill_null(0).to_numpy()[keep]

    def _in_time(self, batch: Batch) -> tuple[Batch, pl.Series]:
        columns = self._columns
        if not columns.time:
            return batch, pl.zeros(batch.frame.height, pl.Int64, eager=True)
        dated = with_clock(batch, columns.time, columns.clock)
        times = to_milliseconds(dated, columns.time, columns.timezone, columns.date_order)
        if self._until is None:
            return batch, times
        is_early = (times <= self._until).fill_null(True)
        self.left_out[f"after {to_date(self._until // MILLISECONDS_A_DAY)}"] += int((~is_early).sum())
        return batch.filter(is_early), times.filter(is_early)

    def _not_events(self, batch: Batch, times: pl.Series) -> dict[str, Bools]:
        names, faults = self._names, {"with no time": times.is_null().to_numpy()}
        if "count" in names:
            counts = self._count.read(batch)
            batch.refuse(names["count"], counts < 0, "is negative, and so is no number of events.")
            faults["with a count of 0"] = counts.eq_missing(0).to_numpy()
        if "label" in names:
            faults[f"with no positive {names['label']!r}"] = ~self._label.read(batch).fill_null(False).to_numpy()
        return faults

    def _rejected(self, batch: Batch) -> dict[str, Bools]:
        """Return the rows that turn their item down, under each reason that some have."""
        names, found = self._names, dict[str, pl.Series]()
        numbers = {role: column.parse(batch.frame[names[role]])[0] for role, column in self._signs.items()}
        if "rating" in names and self._columns.dislikes:
            reason = f"with a low {names['rating']!r} (--rating '' keeps them)"
            lowest, highest = self._columns.dislikes
            found[reason] = numbers["rating"].is_between(lowest, highest)
        if "action" in names:
            check_single_values(batch, names["action"])
            reason = f"whose {names['action']!r} turns the item down (--action '' keeps them)"
            found[reason] = rows_that_say(batch.frame[names["action"]], turns_down)
        if "quantity" in names:
            found[f"with a negative {names['quantity']!r} (--quantity '' keeps them)"] = numbers["quantity"] < 0
        return {reason: rows.fill_null(False).to_numpy() for reason, rows in found.items() if rows.any()}
