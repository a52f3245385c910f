"""Reorders candidates by a click model's probability, with the position held fixed."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from propense.clicks.schema import Schema
from propense.clicks.score import Scorer
from propense.clicks.state import ClickState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.encoding.fields import ITEMS, MAIN, POSITION, SIDES, USERS
from propense.io.roles import proposed_by_name
from propense.io.sources import Source, open_table
from propense.io.table import listed, normalise_name
from propense.io.values.ids import id_text
from propense.io.values.parse_options import ParseOptions
from propense.match.attributes import LATEST, Attributes
from propense.match.interactions import InteractionColumns


def reranked(
    lists: pl.DataFrame, columns: InteractionColumns, now: int | None, model: ClickState, sides: Mapping[int, Source],
    position: str | None, executor: Executor,
) -> pl.DataFrame:  # fmt: skip
    """With the probability as ``score``. `now` is in the click model's time zone."""
    if lists.is_empty():
        return lists
    used = {where: sides[where] if getattr(model.schema, role) else None for where, role in SIDES.items()}
    for field in model.schema.fields:
        if field.table != MAIN and used[field.table] is None:
            raise InputError(f"The click model of --rank-with reads {field.column!r}. Give --{SIDES[field.table]}s.")
    pairs = open_table(_pairs(lists, columns, now, model.schema, sides))
    scorer = Scorer(model, pairs, used, ParseOptions(), position or model.schema.first_position)
    scored = lists.with_columns(score=pl.concat([frame["probability"] for frame in scorer.score(0, executor)]))
    return scored.sort(pl.first().rle_id(), -pl.col("score"), "rank").with_columns(lists["rank"])


def _pairs(
    lists: pl.DataFrame, columns: InteractionColumns, now: int | None, schema: Schema, sides: Mapping[int, Source]
) -> pl.DataFrame:
    """The columns that the click model reads: the two IDs, the time, and what the side tables say."""
    own = {field.column: field for field in schema.fields if field.table == MAIN and field.role != POSITION}
    given: dict[str, pl.Series] = {}
    if now is not None:
        times = [schema.time, *(name for name, field in own.items() if field.kind == "hour")]
        given |= dict.fromkeys(filter(None, times), pl.repeat(now, lists.height, eager=True).cast(pl.Datetime("ms")))
    unplaced = []
    for (where, role), ids in zip(SIDES.items(), lists, strict=False):
        alike = (name for name in own if normalise_name(name) == normalise_name(ids.name))
        keys = [getattr(schema, role), schema.viewer * (where == USERS), *alike, *proposed_by_name(list(own), role)]
        if key := next(filter(None, keys), None):
            given[key] = ids
        elif where == ITEMS:
            unplaced.append(ids)
        if own.keys() - given.keys() and (side := Attributes().read(sides[where], role, columns, None)):
            found = pl.Series(side.entries(id_text(ids), np.arange(len(ids)), np.full(len(ids), now or LATEST)))
            theirs = {normalise_name(values.name): values.gather(found.set(found < 0, None)) for values in side.text}
            given = {name: theirs[normalise_name(name)] for name in own if normalise_name(name) in theirs} | given
    if missing := [name for name in own if name not in given]:
        advice = f" Its item column must be called like the log's, {unplaced[0].name!r}." if unplaced else ""
        raise InputError(
            f"The click model of --rank-with also reads {listed(missing)}. Give them in --users or --items.{advice}"
        )
    return pl.DataFrame(given)
