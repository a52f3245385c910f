"""Finds the label, time, group and position columns, by their names and the table's first rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from propense.clicks.data.ripeness import checked_label_delay
from propense.clicks.data.weighting import columns_kept_from_features, find_totals, find_weighting, with_negatives_kept
from propense.clicks.schema import ColumnSpec, Schema, Weighting
from propense.core.errors import InputError
from propense.io.roles import RoleResolver, proposed_by_name
from propense.io.roles.names import NameMatch, tiers_of
from propense.io.table import Table, find_column, normalise_name
from propense.io.values.dates import TimeEvidence, time_evidence
from propense.io.values.parse_options import ParseOptions

_MIN_GROUPS = 20
"""A column with fewer values in the first rows is a feature, such as a site's pages, which are seen again and again."""
_MAX_RUNS_PER_GROUP = 1.1
"""A group's rows stand together if they make no more runs than this, on average."""
_MAX_SCATTERED_GROUP_ROWS = 30
"""Groups whose rows do not stand together may have at most so many rows, on average."""
_MIN_PAGE_ROWS = 1.5
"""Pages that are known only by their positions must have at least so many rows, on average."""


class Roles(NamedTuple):
    """The roles of a table's columns."""

    schema: Schema
    """The schema, which has no fields yet."""
    spec: ColumnSpec
    """The user's options, with the positions and the user features settled."""
    not_features: dict[str, str]
    """The columns that their role keeps from being features, each with the reason."""
    passed_over: dict[str, str]
    """The columns that had a name for a role but not the values, each with the reason."""


def resolve_roles(
    table: Table, head: pl.DataFrame, spec: ColumnSpec, parse_options: ParseOptions, keys: Sequence[str]
) -> Roles:
    """Find the column of each role.

    Args:
        table: The table of impressions.
        head: Its first rows.
        spec: What the user has said of its columns.
        parse_options: How its values are written.
        keys: Those of ``"user"`` and ``"item"`` that a side table is given for.
    """
    with_stated_kind = _among(table.columns, (*spec.ids, *spec.numbers, *spec.lists))
    totals = find_totals(table, head, spec, parse_options.decimal)
    if totals:
        spec = replace(spec, label=totals[0], impressions=totals[1])
    resolver = _resolver(table, head, spec, keys, with_stated_kind)
    label = resolver.require("label")
    if totals:
        weighting = Weighting(impressions=totals[1], is_totals=True)
    else:
        weighting = find_weighting(table, head, label, spec, parse_options.decimal)
    time = resolver.find("time")
    if spec.label_delay and not time:
        raise InputError(f"--label-delay needs a column of times, and {table.name} has none. Name it with --time.")
    clock = resolver.find_clock()
    if clock and not time:
        raise InputError(f"--clock needs a column of dates, and {table.name} has none. Name it with --time.")
    if not spec.clock and _among([clock], (*with_stated_kind, *(spec.position or ()))):
        clock = ""
    user, item = (resolver.require(role) if role in keys else resolver.find(role) for role in ("user", "item"))
    if spec.position is None:
        position = resolver.find("position")
        positions = [position] if position else []
    else:
        positions = [find_column(name, table.columns, table.name) for name in spec.position]

    groups = [find_column(spec.group, table.columns, table.name)] if spec.group else []
    if spec.group != "" and not weighting.is_totals:  # Totals have each position once for any ad, and no pages.
        taken = [*weighting.columns, label, time, clock, user, item, *positions, *with_stated_kind]
        groups += _group_columns(table, head, [name for name in table.columns if name not in taken], positions)

    schema = Schema(
        label=label,
        time=time,
        clock=clock,
        group=next(filter(None, groups), ""),
        user=user if "user" in keys else "",
        item=item if "item" in keys else "",
        users_time=spec.users_time,
        fields=(),
        parse_options=parse_options,
        user_id_column=user or next(iter(proposed_by_name(table.columns, "user")), ""),
        trusted=spec.trust,
        weighting=with_negatives_kept(weighting, spec.negatives_kept),
        label_delay=checked_label_delay(spec.label_delay),
    )
    user_features = (*spec.user_features, user) if user else spec.user_features
    spec = replace(spec, position=tuple(positions), user_features=user_features)
    not_features = dict.fromkeys(groups, "names a page, request or session")
    not_features |= columns_kept_from_features(table, spec, weighting)
    not_features |= {label: "is the label", clock: "is part of the time"}
    return Roles(schema=schema, spec=spec, not_features=not_features, passed_over=resolver.rejected)


def _resolver(
    table: Table, head: pl.DataFrame, spec: ColumnSpec, keys: Sequence[str], with_stated_kind: Sequence[str]
) -> RoleResolver:
    """Return a resolver that knows the columns which the user has named, and those which can have no role."""
    # A user or an item has a role only as the key of a side table, or where the user names it.
    given = {role: getattr(spec, role) or (None if role in keys else "") for role in ("user", "item")}
    given |= {
        "label": spec.label,
        "time": spec.time,
        "clock": spec.clock,
        "position": None if spec.position is None else "",
    }
    reserved = _among(table.columns, (*spec.ignore, *filter(None, (spec.weight, spec.impressions))))
    reserved += [name for name in with_stated_kind if not _has_known_name(name)]
    if spec.time is None:
        reserved += _without_dates(head)
    return RoleResolver(table, given, reserved=reserved)


def _without_dates(head: pl.DataFrame) -> list[str]:
    """Return the columns that only dates could give a role, and whose first rows hold something else.

    That spares a wide table a second reading, of all its columns.
    """
    tiers = tiers_of(head.columns, "time")
    if not tiers or tiers[0].sign is not NameMatch.GUESS:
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


def _group_columns(table: Table, head: pl.DataFrame, columns: list[str], positions: list[str]) -> list[str]:
    """Return those of `columns` that name a page, request or session, the one with the largest groups first.

    One is known by its name, if it has many values; or by having each position once, in rows that stand together.
    """
    named_like_group = proposed_by_name(table.columns, "group")
    n_groups = {}
    for name in columns:
        values = head[name]
        if values.dtype.is_nested() or (name not in named_like_group and not positions):
            continue
        n_distinct = values.n_unique()
        if n_distinct < _MIN_GROUPS:
            continue
        n_runs = int((values != values.shift()).sum()) + 1
        is_known_by_name = name in named_like_group and (
            n_runs <= _MAX_RUNS_PER_GROUP * n_distinct or len(values) <= _MAX_SCATTERED_GROUP_ROWS * n_distinct
        )
        is_known_by_positions = (
            bool(positions)
            and not normalise_name(name).startswith("user")
            and n_runs == n_distinct
            and n_distinct <= len(values) / _MIN_PAGE_ROWS
            and not head.select(name, *positions).is_duplicated().any()
        )
        if is_known_by_name or is_known_by_positions:
            n_groups[name] = n_distinct
    return sorted(n_groups, key=lambda name: n_groups[name])
