"""Finds the label, time, group and position columns, by their names and the table's first rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from propense.clicks.schema import ColumnSpec, Schema
from propense.core.errors import InputError
from propense.io.roles import Resolver, proposed_by_name
from propense.io.roles.names import Sign, tiers_of
from propense.io.table import Table, find_column, normalise_name
from propense.io.values.dates import TimeEvidence, time_evidence
from propense.io.values.parse_options import ParseOptions


class Roles(NamedTuple):
    """What `settle_roles` has found."""

    schema: Schema
    """It has no fields yet."""
    asked: ColumnSpec
    """With its positions settled."""
    not_features: dict[str, str]
    """The columns that their role keeps from being features, each with the reason."""
    passed_over: dict[str, str]
    """The columns that had a name for a role but not the values, each with the reason."""


def settle_roles(
    table: Table, head: pl.DataFrame, asked: ColumnSpec, notation: ParseOptions, keys: Sequence[str]
) -> Roles:
    """Find the column of each role. `keys` are the roles that a side table is given for."""
    ignored = _among(table.columns, asked.ignore)
    # A user or an item has a role only as the key of a side table, or where the user names it.
    given = {role: getattr(asked, role) or (None if role in keys else "") for role in ("user", "item")}
    given |= {
        "label": asked.label,
        "time": asked.time,
        "clock": asked.clock,
        "position": None if asked.position is None else "",
    }
    stated = _among(table.columns, (*asked.ids, *asked.numbers, *asked.lists))
    reserved = [*ignored, *(name for name in stated if not _has_known_name(name))]
    roles = Resolver(table, given, reserved=[*reserved, *(_without_dates(head) if asked.time is None else ())])
    label, time = roles.require("label"), roles.find("time")
    clock = roles.find_clock()
    if clock and not time:
        raise InputError(f"--clock needs a column of dates, and {table.name} has none. Name it with --time.")
    if not asked.clock and _among([clock], (*stated, *(asked.position or ()))):
        clock = ""
    user, item = (roles.require(role) if role in keys else roles.find(role) for role in ("user", "item"))
    if asked.position is None:
        positions = [name for name in [roles.find("position")] if name]
    else:
        positions = [find_column(name, table.columns, table.name) for name in asked.position]
    taken = [label, time, clock, user, item, *positions, *stated]
    groups = [] if asked.group == "" else _groups(table, head, [c for c in table.columns if c not in taken], positions)
    groups = list(
        dict.fromkeys(filter(None, [asked.group and find_column(asked.group, table.columns, table.name), *groups]))
    )
    group = groups[0] if groups else ""

    side_keys = user * ("user" in keys), item * ("item" in keys)
    user_features = (*asked.user_features, user) if user else asked.user_features
    asked = replace(asked, position=tuple(positions), user_features=user_features)
    viewer = user or next(iter(proposed_by_name(table.columns, "user")), "")
    schema = Schema(label, time, group, *side_keys, asked.users_time, (), notation, viewer, asked.trust, clock=clock)
    not_features = dict.fromkeys(groups, "names a page, request or session")
    not_features |= {label: "is the label", clock: "is part of the time"}
    return Roles(schema=schema, asked=asked, not_features=not_features, passed_over=roles.passed_over)


def _without_dates(head: pl.DataFrame) -> list[str]:
    """Return the columns that only dates could give a role, and whose first rows hold something else.

    That spares a wide table a second reading, of all its columns.
    """
    tiers = tiers_of(head.columns, "time")
    if not tiers or tiers[0].sign is not Sign.GUESS:
        return []
    named = {
        name
        for role in ("label", "clock", "user", "item", "position")
        for tier in tiers_of(head.columns, role)
        for name in tier.columns
    }
    return [
        name
        for name in tiers[0].columns
        if name not in named
        and head[name].count() == head.height
        and time_evidence(head[name]) is not TimeEvidence.DATES
    ]


def _among(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    return [column for column in columns if normalise_name(column) in map(normalise_name, names)]


def _has_known_name(column: str) -> bool:
    return any(proposed_by_name([column], role) for role in ("label", "time", "user", "item", "position"))


def _groups(table: Table, head: pl.DataFrame, columns: list[str], positions: list[str]) -> list[str]:
    """Columns that name a page, request or session, the one with the largest groups first.

    One is known by its name, if it has many values; or by having each position once, in rows that stand together.
    """
    named, found = proposed_by_name(table.columns, "group"), {}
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
        if is_named or (positions and is_page and not normalise_name(name).startswith("user")):
            found[name] = distinct
    return sorted(found, key=found.__getitem__)
