"""Reorders candidates by a click model's probability, with the position held fixed."""

from collections.abc import Mapping
from itertools import chain

import numpy as np
import polars as pl

from propense.encoding.fields import ITEMS, OWN, POSITION, USERS
from propense.errors import InputError
from propense.events.interactions import Columns
from propense.io import roles
from propense.io.ids import id_text
from propense.io.notation import Notation
from propense.io.sources import Source, open_table
from propense.io.table import fold, listed
from propense.partitions import Executor
from propense.tasks.clicks.fitted import Fitted
from propense.tasks.clicks.score import Scorer
from propense.tasks.match.attributes import Attributes


def reranked(
    lists: pl.DataFrame, columns: Columns, now: int, model: Fitted, sides: Mapping[int, Source], position: str | None,
    executor: Executor,
) -> pl.DataFrame:  # fmt: skip
    """With the probability as ``score``. Columns that the click model reads come from the side tables, and `now`."""
    if lists.is_empty():
        return lists
    schema, (user, item) = model.schema, lists.columns[:2]
    own = {field.column: field for field in schema.fields if field.table == OWN and field.role != POSITION}
    times = [name for name, field in own.items() if field.kind in ("hour", "weekday")] + [schema.time] * bool(
        schema.time
    )
    moment = pl.lit(now).cast(pl.Datetime("ms")).alias("")
    given: dict[str, pl.Series | pl.Expr] = dict.fromkeys(times, moment) if columns.time else {}
    names = open_table(pl.DataFrame(schema=list(own) or [""]))
    for role, where, ids in ("user", USERS, lists[user]), ("item", ITEMS, lists[item]):
        alike = (name for name in own if fold(name) == fold(ids.name))
        keys = [getattr(schema, role), *alike, *chain(*roles.candidates(names, role)[:1])]
        given |= dict.fromkeys([key for key in keys if key][:1], ids)
        if own.keys() - given.keys() and (side := Attributes().read(sides[where], role, columns)):
            found = pl.Series(side.entries(id_text(ids), np.arange(len(ids)), np.full(len(ids), now)))
            theirs = {fold(values.name): values for values in side.text}
            wanted = [name for name in own if name not in given and fold(name) in theirs]
            given |= {name: theirs[fold(name)].gather(found.set(found < 0, None)) for name in wanted}
    if missing := [name for name in own if name not in given]:
        raise InputError(
            f"The click model of --rank-with also reads {listed(missing)}. Give them in --users or --items."
        )

    positions = len({field.column for field in schema.fields if field.role == POSITION})
    position = position or (",".join(["1"] * positions) if positions else None)
    used = {
        where: source if getattr(schema, "user" if where == USERS else "item") else None
        for where, source in sides.items()
    }
    scorer = Scorer(model, open_table(lists.with_columns(**given).select(list(given))), used, Notation(), position)
    scored = lists.with_columns(score=pl.concat([frame["probability"] for frame in scorer.score(0, executor)]))
    ordered = scored.sort(pl.col(user).rle_id(), -pl.col("score"), "rank")
    return ordered.with_columns(lists["rank"])
