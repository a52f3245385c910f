"""Reads a user-item log, and decides which of its rows show interest and which turn an item down."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from propense.core.arrays import Bools, Floats, Ints
from propense.core.errors import InputError
from propense.core.hashing import combine, stable_hash
from propense.core.progress import step
from propense.io.account import InputAccount
from propense.io.roles import RoleResolver
from propense.io.roles.checks import numbers_of
from propense.io.roles.evidence import as_text
from propense.io.roles.meanings import is_negative_feedback, rows_matching
from propense.io.sources import Source, open_table
from propense.io.table import Batch, Table
from propense.io.values.dates import to_milliseconds, with_clock
from propense.io.values.days import MILLISECONDS_PER_DAY, to_date
from propense.io.values.ids import MISSING_IDS, IdEncoder, check_ids, check_single_values, common_dtype, id_text
from propense.io.values.labels import LabelColumn
from propense.io.values.numbers import NumberColumn
from propense.io.values.parse_options import ParseOptions
from propense.match.data.order import MAX_STEP, find_order, named_order
from propense.match.data.strength import combined_strength, strength_factors

_NEEDED_ROLES = ("user", "item", "time", "order", "count", "label")
_OPTIONAL_ROLES = ("clock", "rating", "action", "quantity")
"""A later log may lack these."""

_LOW_SHARE_OF_SCALE = 0.2
"""A rating up to this share of the highest is a dislike: one star of five, or two of ten."""
_LARGEST_SCALE = 100
_USUAL_SCALE = 5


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
    order: str | None = None
    """Whole numbers that order each user's rows, where there is no `time`. ``--time`` names it too."""
    weighs_interest: bool = True
    """Whether actions, counts and ratings give rows a strength."""

    def with_overrides(self, changes: Mapping[str, Any]) -> Self:
        """Apply a caller's keyword arguments. Another time column may have another clock, or none."""
        columns = replace(self, clock=None) if changes.get("time") not in (None, self.time) else self
        if changes.get("time") is not None:
            columns = replace(columns, order=None)
        return ParseOptions.with_overrides(columns, changes)

    @property
    def required_columns(self) -> dict[str, str]:
        """The column of each role that is filled and that a later log needs too."""
        return {role: column for role in _NEEDED_ROLES if (column := getattr(self, role))}

    @property
    def columns_by_role(self) -> dict[str, str]:
        """The column of each role that is filled."""
        return self.required_columns | {role: column for role in _OPTIONAL_ROLES if (column := getattr(self, role))}

    def resolve(
        self, table: Table, trained: "InteractionColumns | None"
    ) -> tuple["InteractionColumns", dict[str, str]]:
        """Settle every column and option that is still open, from the names and values of `table`.

        Args:
            table: The log.
            trained: The columns of the log that a model was trained on, or None in training.

        Returns:
            The settled columns, and the reason for each column that was considered for a role and not taken.
        """
        given = {role: getattr(self, role) for role in (*_NEEDED_ROLES, *_OPTIONAL_ROLES)}
        given["order"] = self.order or (named_order(table, self.time) if self.time and self.order is None else "")
        if given["order"]:
            given["time"] = ""
        roles = RoleResolver(table, given, remembered={role: getattr(trained, role, None) for role in _OPTIONAL_ROLES})
        roles.find("time")
        date_order = roles.resolve_date_order(self.date_order, (trained or self).date_order)
        if roles.require("user") == roles.require("item"):
            raise InputError(f"{roles.resolved['user']!r} cannot be both the user and the item column.")
        roles.find_clock()
        for role in "count", "label", "rating":
            roles.find(role)
        for role in "action", "quantity":  # These only mark rejections, so an ambiguous one does not stop the run.
            roles.find(role, asks=False)
        if self.time is None and self.order is None and "time" not in roles.resolved:
            free = [name for name in table.common_columns if name not in roles.resolved.values()]
            user = roles.resolved["user"]
            roles.resolved["order"] = find_order(roles.evidence, free, user, has_label="label" in roles.resolved)
        dislikes = self.dislikes
        if dislikes is None and "rating" in roles.resolved:
            dislikes = low_ratings(numbers_of(roles.evidence.values(roles.resolved["rating"])))
        found: dict[str, Any] = {role: roles.resolved.get(role, "") for role in given}
        return replace(self, date_order=date_order, dislikes=dislikes, **found), roles.rejected


def low_ratings(ratings: pl.Series) -> tuple[float, ...]:
    """Return the lowest and the highest rating that mean a dislike, from a sample of ratings; or nothing.

    On a scale with negative values those are the dislikes, and on one of 0 and 1 it is 0. On any other scale they
    are the lowest fifth, and 0 stands for "not rated", as -1 does beside 1 to 10. Where most rows would be
    dislikes, the numbers are rather counts of plays or visits, and none is a dislike.
    """
    ratings = ratings.drop_nulls()
    if ratings.n_unique() < 2:
        return ()
    lowest = ratings.to_numpy().min().item()
    highest = ratings.to_numpy().max().item()
    marks_not_rated = lowest == -1 and highest > _USUAL_SCALE
    if lowest < 0 and not marks_not_rated:
        return -1e30, -1e-30
    if ratings.is_in([0.0, 1.0]).all():
        return 0.0, 0.0
    bounds = 1e-30, _LOW_SHARE_OF_SCALE * highest
    histogram = ratings.alias("rating").value_counts().sort("rating")["count"].cast(pl.Int64)
    falls_like_counts = len(histogram) > 3 and (histogram.diff().slice(1, 3) <= 0).all()
    if highest > _LARGEST_SCALE or (falls_like_counts and 2 * ratings.is_between(*bounds).sum() > len(ratings)):
        return ()
    return bounds


@dataclass(frozen=True)
class Interactions:
    """A log's rows, sorted by user and time. Neither their order nor their numbers depend on the input's order."""

    columns: InteractionColumns
    users: pl.Series
    """The sorted IDs, as `items` are too. Some users may have no interaction."""
    items: pl.Series
    dtypes: tuple[pl.DataType, pl.DataType]
    """The types of the user and item IDs in the input, so that they can be given back alike."""
    user: Ints
    """Each row's index in `users`, as `item` is its index in `items`."""
    item: Ints
    times: Ints
    """In milliseconds. Without a time column, a day for each step of the order column, or else 0 throughout."""
    strengths: Floats
    """How much interest each row shows, against its user's other rows."""
    until: int | None
    """Where later rows were cut, the last time that was kept."""
    rejections: pl.DataFrame
    """The ``user`` (an index in `users`), ``item`` (an ID) and ``time`` of each row that turned an item down."""
    account: InputAccount

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Ints) -> "Interactions":
        """Return the given rows, with all the IDs of users and items kept."""
        return replace(
            self, user=self.user[rows], item=self.item[rows], times=self.times[rows], strengths=self.strengths[rows]
        )


def read_interactions(
    source: Source,
    spec: InteractionColumns,
    until: int | None,
    trained: InteractionColumns | None = None,
    *,
    may_be_empty: bool = False,
) -> Interactions:
    """Read a user-item log.

    Args:
        source: A path or a table.
        spec: The columns and options that the caller named. The others are looked for.
        until: The last time to keep, in milliseconds, or None for all rows.
        trained: The columns of the log that a model was trained on, or None in training.
        may_be_empty: Accept a log without rows, as one shard of a larger log may be.
    """
    step("Reading interactions")
    table = open_table(source, spec.encoding)
    columns, unused_reasons = spec.resolve(table, trained)
    if until is not None and columns.order:
        raise InputError(f"--as-of needs a time column, and {columns.order!r} gives only the order of a user's rows.")
    if until is not None and not columns.time:
        raise InputError("--as-of needs a time column. Name it with --time.")
    converter = _Converter(table, columns, trained or spec, until)
    batches = [
        converter.convert(batch) for batch in table.batches(list(dict.fromkeys(columns.columns_by_role.values())))
    ]
    no_rows = [np.empty(0, np.int32)] * 3 + [np.empty(0, np.float32)] * 2
    user, item, times, strength, rating = map(np.concatenate, zip(*batches, no_rows, strict=True))
    if not may_be_empty:
        if not len(converter.users.ids):
            span = "" if until is None else f" up to {to_date(until // MILLISECONDS_PER_DAY)}"
            raise InputError(f"{table.name} has no rows{span}. It needs rows with a user and an item.")
        if converter.left_out["with no time"] and not len(user):
            column = columns.time or columns.order
            raise InputError(f"{table.name} has no time in {column!r}. To do without times, give --time ''.")

    users, user_of_code = _sorted(converter.users)
    items, item_of_code = _sorted(converter.items)
    user = user_of_code[user]
    item = item_of_code[item]
    # What happened at one time stands in a random order, and not in that of the IDs.
    ties = combine(stable_hash(users).view(np.int64)[user], stable_hash(items).view(np.int64)[item])
    rows = {"user": user, "time": times, "tie": ties, "item": item, "strength": strength, "rating": rating}
    frame = pl.DataFrame(rows, nan_to_null=True).with_columns(strength=combined_strength()).drop("rating")
    frame = frame.sort("user", "time", "tie", -pl.col("strength"))  # Of equal rows, the strongest stays.
    is_distinct = (pl.col("tie") != pl.col("tie").shift()).or_(pl.col("time").diff() != 0).fill_null(True)
    frame = frame.filter(is_distinct)
    rejections = pl.concat(converter.rejections)
    left_out = {**converter.left_out, "with the user, item and time of another": len(user) - frame.height}
    roles = {column: role for role, column in columns.columns_by_role.items()}
    return Interactions(
        columns=columns,
        users=users,
        items=items,
        dtypes=(common_dtype(converter.dtypes["user"], users), common_dtype(converter.dtypes["item"], items)),
        user=frame["user"].to_numpy(),
        item=frame["item"].to_numpy(),
        times=frame["time"].to_numpy(),
        strengths=frame["strength"].to_numpy(),
        until=until,
        rejections=rejections.with_columns(user=user_of_code[rejections["user"].to_numpy()]),
        account=InputAccount.of(table, rows_used=frame.height, left_out=left_out, roles=roles, reasons=unused_reasons),
    )


def read_times(batch: Batch, columns: InteractionColumns) -> pl.Series:
    """Return each row's time as `Interactions.times` has it, or null where its cell is empty."""
    if columns.order:
        check_single_values(batch, columns.order)
        text = as_text(batch.frame[columns.order])
        steps = text.cast(pl.Int64, strict=False)
        is_bad = text.is_not_null() & ~steps.is_between(-MAX_STEP, MAX_STEP).fill_null(False)
        batch.refuse(columns.order, is_bad, f"is no whole number up to {MAX_STEP:,}, as a place in an order is.")
        return steps * MILLISECONDS_PER_DAY
    if not columns.time:
        return pl.zeros(batch.frame.height, pl.Int64, eager=True)
    dated = with_clock(batch, columns.time, columns.clock)
    return to_milliseconds(dated, columns.time, columns.timezone, columns.date_order)


def _sorted(ids: IdEncoder) -> tuple[pl.Series, Ints]:
    """Return the IDs in order, and each code's index among them."""
    order = ids.ids.arg_sort().to_numpy()
    return ids.ids.gather(order), order.argsort().astype(np.int32)


class _Converter:
    """Numbers the users and items of each batch. A user counts even if none of their rows is an interaction."""

    def __init__(
        self, table: Table, columns: InteractionColumns, trained: InteractionColumns, until: int | None
    ) -> None:
        self._columns = columns
        self._names = columns.columns_by_role
        self._until = until
        self._count = NumberColumn(table, columns.count or "", columns.decimal, trained.decimal)
        self._rejection_numbers = {
            role: NumberColumn(table, name, columns.decimal, trained.decimal or ".")
            for role, name in self._names.items()
            if role in ("rating", "quantity")
        }
        self._label = LabelColumn(columns.label or "")
        self.users = IdEncoder(MISSING_IDS)
        self.items = IdEncoder(MISSING_IDS)
        self.left_out = Counter[str]()
        self.dtypes = {"user": set[pl.DataType](), "item": set[pl.DataType]()}
        self.rejections = [pl.DataFrame(schema={"user": pl.Int32, "item": pl.String, "time": pl.Int64})]

    def convert(self, batch: Batch) -> tuple[Ints, Ints, Ints, Floats, Floats]:
        """Return the user's code, the item's code, the time and the two `strength_factors` of each interaction."""
        names = self._names
        batch, times = self._up_to_cutoff(batch)
        for role, seen in self.dtypes.items():
            check_ids(batch, names[role])
            seen.add(batch.frame[names[role]].dtype)
        user = self.users.encode(batch.frame[names["user"]])[0]
        items = batch.frame[names["item"]]
        numbers = {role: column.parse(batch.frame[names[role]])[0] for role, column in self._rejection_numbers.items()}
        rejected = self._rejected(batch, numbers)
        if rejected:  # An item that is only ever turned down does not join the catalogue.
            is_rejected = np.logical_or.reduce(list(rejected.values()))
            rows = pl.DataFrame({"user": user.astype(np.int32), "item": items, "time": times}).filter(is_rejected)
            rows = rows.with_columns(item=id_text(rows["item"])).drop_nulls()
            self.rejections.append(rows.filter(pl.col("user") >= 0))
            items = pl.select(pl.when(pl.Series(~is_rejected)).then(items)).to_series()
        item = self.items.encode(items)[0]
        dropped = {"with no user": user < 0, **rejected, "with no item": item < 0}
        counts = self._count.read(batch) if "count" in names else None
        dropped |= self._non_interactions(batch, times, counts)
        keep = np.ones(len(user), bool)
        is_blank = (user < 0) & (item < 0)
        for reason, is_dropped in dropped.items():  # A row counts under the first reason that applies.
            self.left_out[reason] += int(np.count_nonzero(keep & is_dropped & ~is_blank))
            keep &= ~is_dropped
        if self._columns.weighs_interest:
            actions = batch.frame[names["action"]] if "action" in names else None
            factors = strength_factors(len(user), actions=actions, counts=counts, ratings=numbers.get("rating"))
        else:
            factors = strength_factors(len(user), actions=None, counts=None, ratings=None)
        strength, rating = (values.to_numpy()[keep] for values in factors)
        return user[keep], item[keep], times.fill_null(0).to_numpy()[keep], strength, rating

    def _up_to_cutoff(self, batch: Batch) -> tuple[Batch, pl.Series]:
        """Return the rows up to the last time to keep, and their times."""
        times = read_times(batch, self._columns)
        if self._until is None:
            return batch, times
        is_early = (times <= self._until).fill_null(True)
        self.left_out[f"after {to_date(self._until // MILLISECONDS_PER_DAY)}"] += int((~is_early).sum())
        return batch.filter(is_early), times.filter(is_early)

    def _non_interactions(self, batch: Batch, times: pl.Series, counts: pl.Series | None) -> dict[str, Bools]:
        """Return the rows that are no interaction, under each reason."""
        names = self._names
        dropped = {"with no time": times.is_null().to_numpy()}
        if counts is not None:
            batch.refuse(names["count"], counts < 0, "is negative, and so is no number of events.")
            dropped["with a count of 0"] = counts.eq_missing(0).to_numpy()
        if "label" in names:
            dropped[f"with no positive {names['label']!r}"] = ~self._label.read(batch).fill_null(False).to_numpy()
        return dropped

    def _rejected(self, batch: Batch, numbers: Mapping[str, pl.Series]) -> dict[str, Bools]:
        """Return the rows that turn their item down, under each reason that some have.

        `numbers` has the parsed ratings and quantities, by role.
        """
        names = self._names
        found: dict[str, pl.Series] = {}
        if "rating" in names and self._columns.dislikes:
            reason = f"with a low {names['rating']!r} (--rating '' keeps them)"
            lowest, highest = self._columns.dislikes
            found[reason] = numbers["rating"].is_between(lowest, highest)
        if "action" in names:
            check_single_values(batch, names["action"])
            reason = f"whose {names['action']!r} turns the item down (--action '' keeps them)"
            found[reason] = rows_matching(batch.frame[names["action"]], is_negative_feedback)
        if "quantity" in names:
            found[f"with a negative {names['quantity']!r} (--quantity '' keeps them)"] = numbers["quantity"] < 0
        return {reason: rows.fill_null(False).to_numpy() for reason, rows in found.items() if rows.any()}
