"""Settles what each column is, from its name and the table's first rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from propense.arrays import Floats, Ints
from propense.encoding.fields import ITEMS, OTHER, OWN, POSITION, USER, USERS, Field, describe, kinds_of, list_kind
from propense.errors import InputError
from propense.io import roles
from propense.io.dates import looks_like_dates
from propense.io.ids import id_text
from propense.io.libsvm import LibsvmFile
from propense.io.notation import Notation
from propense.io.numbers import NumberColumn
from propense.io.side_table import SideTable
from propense.io.table import Table, find_column, fold, listed
from propense.progress import inform
from propense.tasks.clicks.schema import Asked, Schema


def settle_roles(
    table: Table, head: pl.DataFrame, asked: Asked, notation: Notation, keys: Sequence[str]
) -> tuple[Schema, Asked]:
    """The schema without its fields, and `asked` with its positions and the columns to leave out settled.

    `keys` are the roles that a side table is given for.
    """
    ignored = [name for name in table.columns if fold(name) in map(fold, asked.ignore)]
    label = roles.require(table, "label", asked.label, ignored)
    not_dates = [name for name in table.columns if asked.time is None and not _holds_dates(head[name])]
    time = roles.choose(table, "time", asked.time, [label, *ignored, *not_dates]) or ""
    user = (roles.require if "user" in keys else _given)(table, "user", asked.user)
    item = (roles.require if "item" in keys else _given)(table, "item", asked.item)
    if asked.position is None:
        positions = [name for name in [roles.choose(table, "position", None, [label, *ignored])] if name]
    else:
        positions = [find_column(name, table.columns, table.name) for name in asked.position]
    others = [name for name in table.columns if name not in (label, time, user, item, *positions)]
    groups = _groups(
        table,
        head,
        [name for name in others if fold(name) not in map(fold, (*asked.ids, *asked.numbers, *asked.lists))],
        positions,
    )
    group = _given(table, "group", asked.group) if asked.group is not None else next(iter(groups), "")
    chosen = {"label": label, "time": time, "group": group, "user": user, "item": item}
    shown = [f"{role} = {name!r}" for role, name in chosen.items() if name] + [
        f"position = {listed(positions)}"
    ] * bool(positions)
    inform(f"Columns: {', '.join(shown)}.")
    if kept_out := list(dict.fromkeys(filter(None, [group, *(groups if asked.group != "" else [])]))):
        inform(f"Not features, since they name a page, request or session: {listed(kept_out)}.")
    schema = Schema(
        label, time, group, user * ("user" in keys), item * ("item" in keys), asked.users_time, (), notation
    )
    user_features = (*asked.user_features, *[user] * bool(user))
    return schema, replace(
        asked, position=tuple(positions), ignore=(*asked.ignore, label, *kept_out), user_features=user_features
    )


def _given(table: Table, role: str, name: str | None) -> str:
    return roles.choose(table, role, name or "") or ""


def _holds_dates(values: pl.Series) -> bool:
    return values.dtype in (pl.Date, pl.Datetime) or (
        not values.dtype.is_nested() and looks_like_dates(id_text(values.head(200)))
    )


def _groups(table: Table, head: pl.DataFrame, columns: list[str], positions: list[str]) -> list[str]:
    """Columns that name a page, request or session, the one with the largest groups first.

    One is known by its name, if it has many values; or by having each position once, in rows that stand together.
    """
    named, found = set(chain(*roles.candidates(table, "group"))), {}
    for name in columns:
        values = head[name]
        if values.dtype.is_nested() or (name not in named and not positions):
            continue
        distinct = values.n_unique()
        runs = int((values != values.shift()).sum()) + 1
        # A site's pages are a feature: few of them, seen again and again throughout the table.
        is_named = name in named and (runs <= 1.1 * distinct or len(values) <= 30 * distinct)
        is_page = (
            runs == distinct
            and 20 <= distinct <= len(values) / 1.5
            and not head.select(name, *positions).is_duplicated().any()
        )
        if is_named or (positions and is_page and not fold(name).startswith("user")):
            found[name] = distinct
    return sorted(found, key=found.__getitem__)


def settle_fields(
    table: Table,
    head: pl.DataFrame,
    y: Floats,
    asked: Asked,
    notation: Notation,
    sides: dict[int, tuple[SideTable, Ints]],
) -> tuple[Field, ...]:
    """How to read each column, judging by the rows `head` with the labels `y`. Each side comes with their entries."""
    everywhere = [*table.columns, *(name for side, _ in sides.values() for name in side.text.columns)]
    wanted = {
        option: {
            fold(find_column(name, list(dict.fromkeys(everywhere)), table.name)) for name in getattr(asked, option)
        }
        for option in ("ignore", "ids", "numbers", "lists", "user_features", "position")
    }
    fields: list[Field] = []
    unused = []

    def add(values: pl.Series, numbers: NumberColumn, own_y: Floats | None, where: int) -> None:
        name = fold(values.name)
        if name in wanted["ignore"]:
            return
        role = (
            POSITION
            if name in wanted["position"]
            else USER
            if name in wanted["user_features"] or where == USERS
            else OTHER
        )
        kinds = ("id",) * (name in wanted["ids"] or role == POSITION) + ("number",) * (name in wanted["numbers"])
        if where == OWN and values.name == "features" and all(isinstance(part, LibsvmFile) for part in table.parts):
            kinds = ("sparse",)
        kinds = kinds or ((list_kind(values),) if name in wanted["lists"] else kinds_of(values, numbers, own_y))
        is_guess = kinds == ("id",) and where == OWN and name not in wanted["ids"]
        if not kinds or (is_guess and _is_row_name(values)):
            unused.append(values.name)
        else:
            fields.extend(Field(values.name, kind, where, role) for kind in kinds)

    for values in head:
        add(values, NumberColumn(table, values.name, notation.decimal), y, OWN)
    for where in USERS, ITEMS:
        if where in sides:
            side, entries = sides[where]
            used = np.unique(entries[entries >= 0])
            for values in side.text:
                if not _holds_dates(values):
                    add(values[used] if len(used) else values, side.number_column(values.name), None, where)
                else:
                    unused.append(values.name)
    if not fields:
        raise InputError(f"{table.name} has no column to learn from. It needs at least one besides the label.")
    for kind, names in describe(tuple(fields)).items():
        inform(f"Read as {kind}: {listed(names)}.")
    if unused:
        inform(f"Left out, as nested values, dates of a side table, or row numbers: {listed(unused)}.")
    return tuple(fields)


def _is_row_name(values: pl.Series) -> bool:
    """A column like ``id``. User IDs may also be all different in the first rows of a large table, and are kept."""
    return fold(values.name) in ("id", "rowid", "index", "uuid", "eventid") and values.n_unique() == len(values)
