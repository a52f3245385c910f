"""Training a click model: settle the columns, then learn in memory or in one pass."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from propense.encoding.fields import ITEMS, USER, USERS
from propense.errors import InputError
from propense.io.dates import find_date_order
from propense.io.labels import LabelColumn
from propense.io.notation import Notation
from propense.io.sources import Source
from propense.io.table import Table
from propense.partitions import Executor
from propense.progress import inform, step
from propense.tasks.clicks.batch import train_in_memory
from propense.tasks.clicks.columns import settle_fields
from propense.tasks.clicks.fitted import Fitted
from propense.tasks.clicks.holdout import lots_of
from propense.tasks.clicks.reading import Impressions, Reader, chunks, peek, read_sides
from propense.tasks.clicks.roles import settle_roles
from propense.tasks.clicks.schema import Asked
from propense.tasks.clicks.stream import train_online, untrained
from propense.training.settings import Learner

MAX_ROWS = 1_000_000
_JUDGED_ROWS = 20_000


def train(
    table: Table, sides: Mapping[int, Source], asked: Asked, notation: Notation, learner: Learner,
    keep_negatives: float, max_rows: int, executor: Executor,
) -> Fitted:  # fmt: skip
    """Up to `max_rows` are learned in memory. More are streamed, or sampled for learners that cannot stream."""
    if asked.user_features and "structure" not in learner.parameters:
        learner = replace(learner, parameters={**learner.parameters, "structure": True})
    reader, rows = _open(table, sides, asked, notation, executor)
    schema = reader.schema
    if learner.parameters.get("structure") and not any(field.role == USER for field in schema.fields):
        raise InputError("The structure prior needs user features. Name them with --user-features, or give --users.")
    if learner.parameters.get("pretrain") and not learner.parameters.get("structure"):
        raise InputError("Pre-training starts from the structure prior. Give --user-features or --set structure=true.")
    held, size = [], 0
    for chunk in rows:
        held.append(chunk)
        if (size := size + len(chunk)) > max_rows or learner.solver == "online":
            break
    else:
        return train_in_memory(Impressions.join(held), schema, learner, keep_negatives, executor)
    can_stream = learner.model not in ("gbdt", "gbdt-lr") and not learner.parameters.get("cascade")
    if learner.solver == "online" or (learner.solver == "auto" and can_stream):
        if learner.solver == "auto":
            inform(f"The table has more than {max_rows:,} rows (--max-rows), so it is learned in one pass.")
        start = untrained(held[0], schema, learner, keep_negatives, executor)
        return train_online(chain(_emptying(held), rows), start, executor)
    sample, seen, clicks = _sample(chain(_emptying(held), rows), max_rows, learner.seed)
    model = train_in_memory(sample, schema, learner, keep_negatives, executor)
    return replace(model, training=replace(model.training, rows=seen, clicks=clicks))


def resume(model: Fitted, table: Table, sides: Mapping[int, Source], notation: Notation, executor: Executor) -> Fitted:
    """Go on with new rows and new IDs, under the model's own columns and settings."""
    if not model.has_state:
        raise InputError(
            "This model cannot be resumed: it is trees alone, or was exported without its optimiser's state. "
            "Resume from the file that training wrote, of --model lr, fm, mlr or gbdt-lr."
        )
    reader = Reader(table, model.schema, read_sides(model.schema, sides), notation)
    return train_online(reader.labelled(chunks(table, reader.columns(labelled=True)), executor), model, executor)


def _open(
    table: Table, sources: Mapping[int, Source], asked: Asked, notation: Notation, executor: Executor
) -> tuple[Reader, Iterator[Impressions]]:
    step("Reading impressions")
    first, batches = peek(chunks(table, table.columns), table)
    keys = [role for role, where in (("user", USERS), ("item", ITEMS)) if sources[where] is not None]
    schema, asked = settle_roles(table, first.frame, asked, notation, keys)
    if schema.time:
        order = notation.date_order or find_date_order(table, schema.time)
        schema = replace(schema, notation=replace(notation, date_order=order))
    sides = read_sides(schema, sources)
    head = first.filter(pl.Series(np.arange(first.frame.height) % (first.frame.height // _JUDGED_ROWS + 1) == 0))
    y = LabelColumn(schema.label).read(head)
    head = head.filter(y.is_not_null())
    joining = Reader(table, schema, sides, notation)
    entries = {where: (side, joining.entries(head, where)) for where, side in sides.items()}
    fields = settle_fields(table, head.frame, y.drop_nulls().to_numpy().astype(float), asked, notation, entries)
    schema = replace(schema, fields=fields)
    used = {where: side for where, side in sides.items() if any(field.table == where for field in fields)}
    reader = Reader(table, schema, used, notation)
    return reader, reader.labelled(batches, executor)


def _emptying(chunks: list[Impressions]) -> Iterator[Impressions]:
    while chunks:
        yield chunks.pop(0)


def _sample(chunks: Iterator[Impressions], size: int, seed: int) -> tuple[Impressions, int, int]:
    """About `size` rows in whole groups; and how many rows and clicks there were."""
    held, limit, seen, clicks = [], 1.0, 0, 0

    def thinned(rows: Impressions) -> Impressions:
        return rows.take(np.flatnonzero(lots_of(rows.groups, seed, 2) < limit))

    for chunk in chunks:
        seen, clicks = seen + len(chunk), clicks + int(chunk.y.sum())
        held.append(thinned(chunk))
        if sum(map(len, held)) > 1.2 * size:
            limit = size / seen
            held = list(map(thinned, held))
    limit = size / seen
    return thinned(Impressions.join(held)), seen, clicks
