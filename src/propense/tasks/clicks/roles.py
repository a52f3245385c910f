"""Finds the label, time, group and position columns, by their names and the table's first rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import polars as pl

from propense.encoding.fields import holds_dates
from propense.io import roles
from propense.io.notation import Notation
from propense.io.table import Table, find_column, fold, listed
from propense.progress import inform
from propense.tasks.clicks.schema import Asked, Schema


def settle_roles(
    table: Table, head: pl.DataFrame, asked: Asked, notation: Notation, keys: Sequence[str]
) -> tuple[Schema, Asked]:
    """The schema without its fields, and `asked` with its positions and the columns to leave out settled.

    `keys` are the roles that a side table is given for.
    """
    ignored = _among(table.columns, asked.ignore)
    label = roles.require(table, "label", asked.label, ignored)
    not_dates = [name for name in table.columns if asked.time is None and not holds_dates(head[name])]
    time = roles.choose(table, "time", asked.time, [label, *ignored, *not_dates]) or ""
    user = (roles.require if "user" in keys else _given)(table, "user", asked.user)
    item = (roles.require if "item" in keys else _given)(table, "item", asked.item)
    if asked.position is None:
        positions = [name for name in [roles.choose(table, "position", None, [label, *ignored])] if name]
    else:
        positions = [find_column(name, table.columns, table.name) for name in asked.position]
    taken = [label, time, user, item, *positions, *_among(table.columns, (*asked.ids, *asked.numbers, *asked.lists))]
    groups = [] if asked.group == "" else _groups(table, head, [c for c in table.columns if c not in taken], positions)
    groups = list(dict.fromkeys(filter(None, [_given(table, "group", asked.group), *groups])))
    group = groups[0] if groups else ""

    chosen = {"label": [label], "time": [time], "group": [group], "user": [user], "item": [item], "position": positions}
    inform(f"Columns: {', '.join(f'{role} = {listed(names)}' for role, names in chosen.items() if any(names))}.")
    if groups:
        inform(f"Not features, since they name a page, request or session: {listed(groups)}.")
    side_keys = user * ("user" in keys), item * ("item" in keys)
    user_features = (*asked.user_features, user) if user else asked.user_features
    asked = replace(
        asked, position=tuple(positions), ignore=(*asked.ignore, label, *groups), user_features=user_features
    )
    viewer = user or next(chain(*roles.candidates(table, "user")[:1]), "")
    return Schema(label, time, group, *side_keys, asked.users_time, (), notation, viewer, asked.trust), asked


def _among(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    return [column for column in columns if fold(column) in map(fold, names)]


def _given(table: Table, role: str, name: str | None) -> str:
    return roles.choose(table, role, name or "") or ""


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
        is_named = name in named and distinct >= 20 and (runs <= 1.1 * distinct or len(values) <= 30 * distinct)
        is_page = (
            runs == distinct
            and 20 <= distinct <= len(values) / 1.5
            and not head.select(name, *positions).is_duplicated().any()
        )
        if is_named or (positions and is_page and not fold(name).startswith("user")):
            found[name] = distinct
    return sorted(found, key=found.__getitem__)
