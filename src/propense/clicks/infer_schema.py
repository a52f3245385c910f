"""Opens a labelled table for the first time: settles its columns, and reads all its rows or a sample."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from propense.clicks.columns import JUDGED_ROWS, ColumnKinds, KindsRevisedError, LabelledRows
from propense.clicks.holdout import group_uniforms
from propense.clicks.leakage import ClickCounts
from propense.clicks.positions import default_positions
from propense.clicks.reading import (
    CHUNK_ROWS,
    FilesOverlapError,
    Impressions,
    Overlap,
    Reader,
    chunks,
    peek,
    read_sides,
)
from propense.clicks.roles import settle_roles
from propense.clicks.schema import ColumnSpec, Schema
from propense.clicks.times import TimeColumns
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import step
from propense.encoding.fields import ITEMS, MAIN, USER, USERS, Field
from propense.io.sampling import sample_rows
from propense.io.sources import Source
from propense.io.table import Batch, Table
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import with_clock
from propense.io.values.labels import LabelColumn
from propense.io.values.parse_options import ParseOptions
from propense.training.config import LearnerConfig

MAX_ROWS = 1_000_000

Result = TypeVar("Result")


class LabelledTable(NamedTuple):
    """A table's first rows as they were read, and all its labelled rows as they come."""

    schema: Schema
    head: pl.DataFrame
    rows: Iterator[Impressions]
    reader: Reader
    kinds: ColumnKinds | None = None
    """None where the kinds are those of an earlier model."""
    reopen: Callable[..., "LabelledTable"] | None = None
    """Opens another table, which it is given with an `overlap`, under the same options."""

    @property
    def leaks(self) -> list[str]:
        """The side tables' columns that have been left out as leaks so far."""
        return self.kinds.leaks if self.kinds else []


def infer_schema(
    table: Table,
    sources: Mapping[int, Source],
    asked: ColumnSpec,
    notation: ParseOptions,
    executor: Executor,
    overlap: Overlap | None = None,
) -> LabelledTable:
    """`sources` are those of the side tables. Read the rows inside `with_revisions`."""
    step("Reading impressions")
    first, batches = peek(chunks(table, table.columns), table)
    keys = [role for role, where in (("user", USERS), ("item", ITEMS)) if sources[where] is not None]
    roles = settle_roles(table, first.frame, asked, notation, keys)
    schema = roles.schema
    if schema.time:
        order = notation.date_order or find_date_order(table, schema.time)
        schema = replace(schema, parse_options=replace(notation, date_order=order))
    sides = read_sides(schema, sources)
    is_judged = np.arange(first.frame.height) % (first.frame.height // JUDGED_ROWS + 1) == 0
    sample = _with_labels(first.filter(pl.Series(is_judged)), schema.label)
    # A short first chunk is mostly the whole table. If it is not, the kinds are revised as the rest is read.
    if first.frame.height >= CHUNK_ROWS:
        # A sampled row does not know its line, so a bad label is left for the full reading to name.
        with suppress(InputError):
            sample = _with_labels(Batch(sample_rows(table, table.columns, JUDGED_ROWS), str), schema.label)
    schema = replace(schema, default_positions=default_positions(sample.frame, roles.asked.position or ()))
    sample = sample._replace(frame=with_clock(Batch(sample.frame, str), schema.time, schema.clock).frame)
    head = with_clock(first, schema.time, schema.clock).frame.drop([schema.clock] if schema.clock else [])
    kinds = ColumnKinds(table, roles._replace(schema=schema), notation, sample, sides)
    reopen = partial(infer_schema, sources=sources, asked=asked, notation=notation, executor=executor)
    return _opened(kinds, head, batches, overlap, executor)._replace(reopen=reopen)


def with_revisions(opened: LabelledTable, work: Callable[[LabelledTable], Result], executor: Executor) -> Result:
    """Do `work` on the rows, and start it anew if they show a wrong guess at a column's kind, or files that overlap."""
    while True:
        kinds, reopen = opened.kinds, opened.reopen
        try:
            return work(opened)
        except KindsRevisedError:
            assert kinds is not None
            batches = chunks(kinds.table, kinds.table.columns)
            opened = _opened(kinds, opened.head, batches, opened.reader.overlap, executor)._replace(reopen=reopen)
        except FilesOverlapError as error:
            # The columns are judged anew too, since in two copies every value repeats.
            assert reopen is not None
            opened = reopen(error.overlap.one_copy, overlap=error.overlap)


def _opened(
    kinds: ColumnKinds, head: pl.DataFrame, batches: Iterator[Batch], overlap: Overlap | None, executor: Executor
) -> LabelledTable:
    schema, fields = kinds.schema, kinds.fields
    has_viewer = any(replace(field, role=USER) == Field(schema.viewer, "id", MAIN, USER) for field in fields)
    schema = replace(schema, fields=fields, viewer=schema.viewer if has_viewer else "", tolerance=kinds.tolerance)
    used = {where: side for where, side in kinds.sides.items() if any(field.table == where for field in fields)}
    reader = Reader(
        kinds.table,
        schema,
        used,
        kinds.notation,
        is_training=True,
        overlap=overlap,
        time_columns=TimeColumns(schema.time, schema.clock),
    )

    def rows() -> Iterator[Impressions]:
        counts = ClickCounts(schema, used)
        for chunk in reader.labelled(kinds.watched(batches), executor):
            counts.add(chunk)
            yield chunk
        kinds.leave_out(counts.leaks())

    return LabelledTable(schema, head, rows(), reader, kinds)


def _with_labels(batch: Batch, label: str) -> LabelledRows:
    y = LabelColumn(label).read(batch)
    return LabelledRows(frame=batch.frame.filter(y.is_not_null()), y=y.drop_nulls().to_numpy().astype(float))


def with_structure(learner: LearnerConfig, asked: ColumnSpec, schema: Schema) -> LearnerConfig:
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
        return rows.take(np.flatnonzero(group_uniforms(rows.groups, seed, 2) < limit))

    for chunk in chunks:
        seen, clicks = seen + len(chunk), clicks + int(chunk.y.sum())
        held.append(thinned(chunk))
        if sum(map(len, held)) > 1.2 * size:
            limit = size / seen
            held = list(map(thinned, held))
    limit = size / seen
    return thinned(Impressions.join(held)), seen, clicks
