"""Opens a labelled table for the first time: infers its schema, and reads and checks all its rows or a sample."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from propense.clicks.data.columns import KIND_SAMPLE_ROWS, ColumnKinds, KindsRevisedError, LabelledRows
from propense.clicks.data.holdout import group_duplicates, sample_groups
from propense.clicks.data.labels import LabelReader
from propense.clicks.data.leakage import ClickCounts
from propense.clicks.data.positions import default_positions
from propense.clicks.data.reading import (
    CHUNK_ROWS,
    FilesOverlapError,
    ImpressionReader,
    Impressions,
    Overlap,
    peek,
    read_chunks,
    read_side_tables,
)
from propense.clicks.data.ripeness import UnripeEndError
from propense.clicks.data.roles import resolve_roles
from propense.clicks.data.times import TimeColumns
from propense.clicks.fitting.health import CheckedRows, check_rows
from propense.clicks.schema import ColumnSpec, Schema, Weighting
from propense.clicks.state import ClickState
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import step
from propense.encoding.fields import ITEMS, MAIN, USER, USERS, Field
from propense.io.sampling import sample_rows
from propense.io.sources import Source
from propense.io.table import Batch, Table, normalise_name
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import with_clock
from propense.io.values.parse_options import ParseOptions
from propense.training.config import LearnerConfig

MAX_ROWS = 1_000_000
"""The default of ``--max-rows``: the most rows that are learned from in memory."""
_SAMPLE_SLACK = 1.2
"""A growing sample is thinned only once it is so many times its size, which spares thinning it after every chunk."""

Result = TypeVar("Result")


class LabelledTable(NamedTuple):
    """A table whose schema is known, and whose labelled rows are ready to be read."""

    schema: Schema
    head: pl.DataFrame
    """The first chunk, as it was read."""
    rows: Iterator[Impressions]
    """All labelled rows, in chunks. They can be read only once."""
    reader: ImpressionReader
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
    side_sources: Mapping[int, Source],
    spec: ColumnSpec,
    parse_options: ParseOptions,
    executor: Executor,
    overlap: Overlap | None = None,
    validation: Table | None = None,
) -> LabelledTable:
    """Find the roles and kinds of a table's columns from a sample. Read its rows inside `retry_with_revisions`.

    Args:
        table: The table of impressions.
        side_sources: The source of each side table, or None, by its key in `SIDES`.
        spec: What the user said about the columns.
        parse_options: What the user said about the formats of values.
        executor: Converts the chunks.
        overlap: Given if `table` is what is left of overlapping files.
        validation: The user's table of validation rows, which has the same columns.
    """
    step("Reading impressions")
    first, batches = peek(read_chunks(table, table.columns), table)
    key_roles = [role for role, side in (("user", USERS), ("item", ITEMS)) if side_sources[side] is not None]
    roles = resolve_roles(table, first.frame, spec, parse_options, key_roles)
    schema = roles.schema
    if validation and (shared := _files_of(table) & _files_of(validation)):
        raise InputError(f"--valid needs rows that are not trained on, and {min(shared)} is in both tables.")
    if schema.time:
        date_order = parse_options.date_order or find_date_order(table, schema.time)
        schema = replace(schema, parse_options=replace(parse_options, date_order=date_order))
    sides = read_side_tables(schema, side_sources)
    sample = _sample_for_kinds(table, first, LabelReader(table, schema.label, schema.weighting, parse_options.decimal))
    schema = replace(schema, default_positions=default_positions(sample.frame, roles.spec.position or ()))
    sample = sample._replace(frame=with_clock(Batch(sample.frame, str), schema.time, schema.clock).frame)
    head = with_clock(first, schema.time, schema.clock).frame
    if schema.clock:
        head = head.drop(schema.clock)
    kinds = ColumnKinds(table, roles._replace(schema=schema), parse_options, sample, sides)
    reopen = partial(
        infer_schema,
        side_sources=side_sources,
        spec=spec,
        parse_options=parse_options,
        executor=executor,
        validation=validation,
    )
    return _labelled_table(kinds, head, batches, overlap, validation, executor)._replace(reopen=reopen)


def retry_with_revisions(
    labelled: LabelledTable, work: Callable[[LabelledTable], Result], executor: Executor
) -> Result:
    """Do `work` on the rows, and start it anew after a wrong guess at a kind, overlapping files or an unripe end."""
    while True:
        kinds = labelled.kinds
        reopen = labelled.reopen
        try:
            return work(labelled)
        except (KindsRevisedError, UnripeEndError) as error:
            assert kinds is not None
            if isinstance(error, UnripeEndError):
                kinds.schema = replace(kinds.schema, ripe_until=error.ripe_until)
            validation = labelled.reader.validation.table if labelled.reader.validation else None
            batches = read_chunks(kinds.table, kinds.table.columns)
            revised = _labelled_table(kinds, labelled.head, batches, labelled.reader.overlap, validation, executor)
            labelled = revised._replace(reopen=reopen)
        except FilesOverlapError as error:
            # The kinds are inferred anew too, since in two copies every value repeats.
            assert reopen is not None
            labelled = reopen(error.overlap.one_copy, overlap=error.overlap)


def with_table_totals(state: ClickState, reader: ImpressionReader) -> ClickState:
    """Return a model that has just been trained, with what is known of its table only once all of it has been read."""
    training = state.training
    tallies = [reader.tally]
    if reader.validation:
        tallies.append(reader.validation.tally)
        training = replace(training, validation_rows=reader.validation.tally.n_labelled)
    if reader.schema.weighting.is_weighted:
        impressions = sum(tally.impressions for tally in tallies)
        share_used = training.rows_used / sum(tally.n_pieces for tally in tallies)
        clicks = sum(tally.clicks for tally in tallies)
        training = replace(
            training, rows=max(round(impressions), 1), clicks=round(clicks), rows_used=round(share_used * impressions)
        )
    # Training may have left useless columns out.
    return replace(state, schema=replace(reader.final_schema(), fields=state.schema.fields), training=training)


def _files_of(table: Table) -> set[Path]:
    return {Path(part.name).resolve() for part in table.parts if os.path.isfile(part.name)}  # noqa: PTH113


def _sample_for_kinds(table: Table, first: Batch, label_reader: LabelReader) -> LabelledRows:
    """Return the labelled rows from which the kinds of the columns are guessed. `first` is the table's first chunk."""
    stride = first.frame.height // KIND_SAMPLE_ROWS + 1
    is_sampled = np.arange(first.frame.height) % stride == 0
    sample = _with_labels(first.filter(pl.Series(is_sampled)), label_reader)
    # A short first chunk is mostly the whole table. If it is not, the kinds are revised as the rest is read.
    if first.frame.height >= CHUNK_ROWS:
        # A sampled row does not know its line, so a bad label is left for the full reading to name.
        with suppress(InputError):
            sample = _with_labels(Batch(sample_rows(table, table.columns, KIND_SAMPLE_ROWS), str), label_reader)
    return sample


def _with_labels(batch: Batch, label_reader: LabelReader) -> LabelledRows:
    labels = label_reader.read(batch)
    return LabelledRows(frame=batch.frame.filter(labels.is_usable), y=labels.usable().as_unweighted())


def _labelled_table(
    kinds: ColumnKinds,
    head: pl.DataFrame,
    batches: Iterator[Batch],
    overlap: Overlap | None,
    validation: Table | None,
    executor: Executor,
) -> LabelledTable:
    """Return the table as it is read under the present `kinds`, which its rows may yet revise."""
    schema = kinds.schema
    fields = kinds.fields
    # The user's column counts only if it is read as an ID of the main table, in whatever role.
    has_viewer = any(replace(field, role=USER) == Field(schema.user_id_column, "id", MAIN, USER) for field in fields)
    schema = replace(
        schema, fields=fields, user_id_column=schema.user_id_column if has_viewer else "", tolerance=kinds.tolerance
    )
    used_sides = {side: table for side, table in kinds.sides.items() if any(field.table == side for field in fields)}
    validation_reader = None
    if validation:
        validation_reader = ImpressionReader(
            validation, _validation_schema(schema, validation), used_sides, kinds.parse_options, is_training=True
        )
    reader = ImpressionReader(
        kinds.table,
        schema,
        used_sides,
        kinds.parse_options,
        is_training=True,
        overlap=overlap,
        time_columns=TimeColumns(schema.time, schema.clock),
        validation=validation_reader,
    )

    def rows() -> Iterator[Impressions]:
        counts = ClickCounts(schema, used_sides)
        for chunk in reader.read_labelled(kinds.check_batches(batches), executor):
            counts.add(chunk)
            yield chunk
        kinds.leave_out(counts.leaks())

    return LabelledTable(schema=schema, head=head, rows=rows(), reader=reader, kinds=kinds)


def _validation_schema(schema: Schema, table: Table) -> Schema:
    """Return the schema of the user's validation table. Without the column of weights, its rows count once each."""
    weighting = schema.weighting
    if weighting.weight and normalise_name(weighting.weight) not in map(normalise_name, table.columns):
        return replace(schema, weighting=Weighting(negatives_kept=weighting.negatives_kept))
    return schema


def resolve_structure_prior(config: LearnerConfig, spec: ColumnSpec, schema: Schema) -> LearnerConfig:
    """Turn the structure prior on if the user named user features, and check that the prior has what it needs."""
    if spec.user_features and "structure" not in config.parameters:
        config = replace(config, parameters={**config.parameters, "structure": True})
    if config.parameters.get("structure") and not any(field.role == USER for field in schema.fields):
        raise InputError("The structure prior needs user features. Name them with --user-features, or give --users.")
    if config.parameters.get("pretrain") and not config.parameters.get("structure"):
        raise InputError("Pre-training starts from the structure prior. Give --user-features or --set structure=true.")
    return config


def sample_impressions(rows: Iterator[Impressions], size: int, seed: int) -> tuple[Impressions, int, int]:
    """Read all chunks, and return about `size` rows in whole groups, the number of rows, and the number of clicks."""
    samples = []
    share = 1.0
    n_rows = n_clicks = 0
    for chunk in rows:
        n_rows += len(chunk)
        n_clicks += int(chunk.y.sum())
        samples.append(sample_groups(chunk, share, seed))
        if sum(map(len, samples)) > _SAMPLE_SLACK * size:
            share = size / n_rows
            samples = [sample_groups(sample, share, seed) for sample in samples]
    return sample_groups(Impressions.concatenate(samples), size / n_rows, seed), n_rows, n_clicks


def enforce_health(labelled: LabelledTable, rows: Impressions, seed: int, scope: str = "") -> CheckedRows:
    """Run the health check on some of a table's rows, and stop if it fails. See `check_rows` for `scope`."""
    checked = check_rows(rows, scope, [labelled.head], CHUNK_ROWS, labelled.schema, seed, labelled.leaks)
    checked.health.enforce()
    return checked


def check_and_group(
    labelled: LabelledTable, rows: Impressions, seed: int, scope: str = ""
) -> tuple[Impressions, CheckedRows]:
    """Return rows that are ready to be split in memory, with any copies of a row in one group, and their health check.

    Sampling and the check both hash the groups, so the copies are grouped after them.
    """
    checked = enforce_health(labelled, rows, seed, scope)
    return group_duplicates(rows), checked
