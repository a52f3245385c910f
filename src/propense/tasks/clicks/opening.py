"""Opens a labelled table for the first time: settles its columns, and reads all its rows or a sample."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.encoding.fields import ITEMS, OWN, USER, USERS, Field
from propense.errors import InputError
from propense.io.date_formats import find_date_order
from propense.io.labels import LabelColumn
from propense.io.notation import Notation
from propense.io.sources import Source
from propense.io.table import Table
from propense.partitions import Executor
from propense.progress import step
from propense.tasks.clicks.columns import settle_fields
from propense.tasks.clicks.holdout import lots_of
from propense.tasks.clicks.reading import Impressions, Reader, chunks, peek, read_sides
from propense.tasks.clicks.roles import settle_roles
from propense.tasks.clicks.schema import Asked, Schema
from propense.training.settings import Learner

MAX_ROWS = 1_000_000
_JUDGED_ROWS = 20_000


class Opened(NamedTuple):
    """A table's first rows as they were read, and all its labelled rows as they come."""

    schema: Schema
    head: pl.DataFrame
    rows: Iterator[Impressions]
    reader: Reader


def open_labelled(
    table: Table, sources: Mapping[int, Source], asked: Asked, notation: Notation, executor: Executor
) -> Opened:
    """`sources` are those of the side tables."""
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
    has_viewer = any(replace(field, role=USER) == Field(schema.viewer, "id", OWN, USER) for field in fields)
    schema = replace(schema, fields=fields, viewer=schema.viewer * has_viewer)
    used = {where: side for where, side in sides.items() if any(field.table == where for field in fields)}
    reader = Reader(table, schema, used, notation)
    return Opened(schema, first.frame, reader.labelled(batches, executor), reader)


def with_structure(learner: Learner, asked: Asked, schema: Schema) -> Learner:
    """Naming user features turns the structure prior on."""
    if asked.user_features and "structure" not in learner.parameters:
        learner = replace(learner, parameters={**learner.parameters, "structure": True})
    if learner.parameters.get("structure") and not any(field.role == USER for field in schema.fields):
        raise InputError("The structure prior needs user features. Name them with --user-features, or give --users.")
    if learner.parameters.get("pretrain") and not learner.parameters.get("structure"):
        raise InputError("Pre-training starts from the structure prior. Give --user-features or --set structure=true.")
    return learner


def sample_of(chunks: Iterator[Impressions], size: int, seed: int) -> tuple[Impressions, int, int]:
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
