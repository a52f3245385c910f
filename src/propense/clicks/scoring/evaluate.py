"""Evaluates a saved model on labelled impressions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from propense.clicks.data.accounts import input_accounts, log_accounts
from propense.clicks.data.holdout import SAMPLE_STREAM, group_uniforms
from propense.clicks.data.later_tables import retry_without_unripe_end
from propense.clicks.data.reading import (
    ImpressionReader,
    Impressions,
    Overlap,
    read_chunks,
    read_side_tables,
    retry_without_overlap,
)
from propense.clicks.schema import Schema
from propense.clicks.state import ClickState, evaluate_clicks
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import inform
from propense.io.sources import Source
from propense.io.table import Table, normalise_name
from propense.io.values.days import MINUTES_PER_DAY, to_date
from propense.io.values.parse_options import ParseOptions
from propense.metrics.evaluation import Metrics

_MAX_EVALUATED_ROWS = 1_000_000
"""Of a longer table, the metrics are taken on a sample of about this size, in whole groups."""


class _ScoredChunk(NamedTuple):
    """A chunk's rows from after the time of training. A whole table of them is kept, so floats have 32 bits."""

    y: Floats
    log_odds: Floats
    weights: Floats
    groups: Ints
    users: Ints
    n_too_early: int


def evaluate(
    model: ClickState, table: Table, sides: Mapping[int, Source], parse_options: ParseOptions, executor: Executor
) -> Metrics:
    """Return the model's metrics on the rows after the time of training, or on all rows if there are no times."""
    schema = model.schema
    if normalise_name(schema.group) not in map(normalise_name, table.columns):
        schema = replace(schema, group="")
    side_tables = read_side_tables(schema, sides)

    def evaluate_under(schema: Schema) -> Metrics:
        def evaluate_table(table: Table, overlap: Overlap | None) -> Metrics:
            reader = ImpressionReader(table, schema, side_tables, parse_options, overlap=overlap)
            return _evaluate_rows(model, reader, executor)

        return retry_without_overlap(table, evaluate_table)

    return retry_without_unripe_end(schema, evaluate_under)


def _evaluate_rows(model: ClickState, reader: ImpressionReader, executor: Executor) -> Metrics:
    table = reader.table
    training = model.training
    seed = model.learner.seed

    def score(chunk: Impressions) -> _ScoredChunk:
        later = chunk
        if training.last_minute is not None:
            later = chunk.take(np.flatnonzero(chunk.minutes > training.last_minute))
        log_odds = model.log_odds(later.raw, Executor(1)) if len(later) else np.empty(0)
        return _ScoredChunk(
            y=later.y.astype(np.float32),
            log_odds=log_odds.astype(np.float32),
            weights=later.weights.astype(np.float32),
            groups=later.groups,
            users=later.user_hashes(reader.schema),
            n_too_early=len(chunk) - len(later),
        )

    scored = list(
        executor.stream(score, reader.read_labelled(read_chunks(table, reader.columns(labelled=True)), executor))
    )
    y = np.concatenate([chunk.y for chunk in scored])
    if training.last_minute is None:
        if (round(reader.tally.impressions), round(reader.tally.clicks)) == (training.rows, training.clicks):
            raise InputError(
                f"{table.name} has as many rows of each label as the table of training, and grades on that would be "
                "too good. Give new rows. The model's summary has its figures on held-out ones."
            )
        inform("Without times, rows that the model was trained on cannot be told apart. Give it only new ones.")
    until = to_date((training.last_minute or 0) // MINUTES_PER_DAY)
    if not len(y):
        but = f", but for those {reader.unripe_reason}" if reader.tally.n_unripe else ""
        raise InputError(f"The model was trained on rows up to {until}, and {table.name} has none after those{but}.")
    n_too_early = sum(chunk.n_too_early for chunk in scored)
    unused_rows = {f"from the time that the model was trained on, up to {until}": n_too_early}
    log_accounts(input_accounts(reader, unused_rows=unused_rows))

    groups = np.concatenate([chunk.groups for chunk in scored])
    kept = group_uniforms(groups, seed, SAMPLE_STREAM) < _MAX_EVALUATED_ROWS / len(y)
    log_odds = np.concatenate([chunk.log_odds for chunk in scored])[kept].astype(float)
    weights = np.concatenate([chunk.weights for chunk in scored])[kept].astype(float)
    users = np.concatenate([chunk.users for chunk in scored])[kept]
    return evaluate_clicks(
        y[kept].astype(float),
        log_odds,
        weights,
        groups[kept],
        users,
        training.clicks,
        training.rows,
        seed,
        executor,
    )
