"""Grading a saved model on labelled impressions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from propense.clicks.accounts import accounts_of, log_accounts
from propense.clicks.holdout import group_uniforms
from propense.clicks.reading import Impressions, Overlap, Reader, chunks, on_one_copy, read_sides
from propense.clicks.state import ClickState, evaluate_clicks
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform
from propense.io.sources import Source
from propense.io.table import Table, normalise_name
from propense.io.values.days import MINUTES_A_DAY, to_date
from propense.io.values.parse_options import ParseOptions
from propense.metrics.evaluation import Metrics

_MOST_GRADED_ROWS = 1_000_000


def evaluate(
    model: ClickState, table: Table, sides: Mapping[int, Source], notation: ParseOptions, executor: Executor
) -> Metrics:
    """Grade on the rows after the time of training, or on all if there are no times."""
    schema = model.schema
    if normalise_name(schema.group) not in map(normalise_name, table.columns):
        schema = replace(schema, group="")
    side_tables = read_sides(schema, sides)

    def grade(table: Table, overlap: Overlap | None) -> Metrics:
        return _graded(model, Reader(table, schema, side_tables, notation, overlap=overlap), executor)

    return on_one_copy(table, grade)


def _graded(model: ClickState, reader: Reader, executor: Executor) -> Metrics:
    table, schema, training, seed = reader.table, reader.schema, model.training, model.learner.seed

    def of_chunk(chunk: Impressions) -> tuple[Floats, Floats, Ints, Ints, int]:
        later = (
            chunk if training.last_minute is None else chunk.take(np.flatnonzero(chunk.minutes > training.last_minute))
        )
        z = model.log_odds(later.raw, Executor(1)) if len(later) else np.empty(0)
        return (
            later.y.astype(np.float32),
            z.astype(np.float32),
            later.groups,
            later.users(schema),
            len(chunk) - len(later),
        )

    *columns, earlier = zip(
        *executor.stream(of_chunk, reader.labelled(chunks(table, reader.columns(labelled=True)), executor)), strict=True
    )
    y, z, groups, users = map(np.concatenate, columns)
    if training.last_minute is None and (len(y), y.sum(dtype=np.int64)) == (training.rows, training.clicks):
        raise InputError(
            f"{table.name} has as many rows and clicks as the table of training, and grades on that would be too good. "
            "Give new rows. The model's summary has its figures on held-out ones."
        )
    if training.last_minute is None:
        inform("Without times, rows that the model was trained on cannot be told apart. Give it only new ones.")
    until = to_date((training.last_minute or 0) // MINUTES_A_DAY)
    if not len(y):
        raise InputError(f"The model was trained on rows up to {until}, and {table.name} has none after those.")
    unused_rows = {f"from the time that the model was trained on, up to {until}": sum(earlier)}
    log_accounts(accounts_of(reader, unused_rows=unused_rows))
    kept = group_uniforms(groups, seed, 2) < _MOST_GRADED_ROWS / len(y)
    y, z = y[kept].astype(float), z[kept].astype(float)
    return evaluate_clicks(y, z, groups[kept], users[kept], training.clicks, training.rows, seed, executor)
