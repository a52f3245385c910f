"""Scoring impressions, and grading a saved model on labelled ones."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from propense.arrays import Floats, Ints
from propense.encoding.fields import ID_KINDS, OWN, POSITION
from propense.errors import InputError
from propense.io.dates import MINUTES_A_DAY, to_date
from propense.io.notation import Notation
from propense.io.sources import Source
from propense.io.table import Batch, Table, find_column, fold
from propense.metrics.grades import Grades, grade
from propense.metrics.measures import probabilities
from propense.partitions import Executor
from propense.progress import counted, inform, note, step
from propense.tasks.clicks.fitted import Fitted, constant_log_odds
from propense.tasks.clicks.holdout import lots_of
from propense.tasks.clicks.reading import Impressions, Reader, chunks, peek, read_sides

_MOST_GRADED_ROWS = 1_000_000


def score(
    model: Fitted,
    table: Table,
    sides: Mapping[int, Source],
    notation: Notation,
    position: str | None,
    executor: Executor,
) -> Iterator[pl.DataFrame]:
    """The table's rows in order, each with its ``probability``. With `position`, as if every row stood there."""
    reader = Reader(table, model.schema, read_sides(model.schema, sides), notation)
    positions = [field.column for field in model.schema.fields if field.role == POSITION]
    if position is not None and len(position.split(",")) != len(set(positions)):
        raise InputError(
            f"--at-position needs one value for each position column, and the model has {len(set(positions))}."
        )
    fixed = (
        dict(zip(dict.fromkeys(positions), (position or "").split(","), strict=False)) if position is not None else {}
    )
    names = {
        name: find_column(name, table.columns, table.name)
        for name in reader.columns(labelled=False, positions=not fixed)
    }
    if "probability" in table.columns:
        raise InputError(f"{table.name} already has a column 'probability'. Rename or remove it.")

    def of_batch(batch: Batch) -> tuple[pl.DataFrame, Ints, Ints]:
        needed = batch.frame.with_columns(**{ours: batch.frame[theirs] for ours, theirs in names.items()})
        raw = reader.raw(
            Batch(needed.with_columns(**{name: pl.lit(value) for name, value in fixed.items()}), batch.place)
        )
        p = probabilities(model.log_odds(raw, Executor(1)))
        unknown = np.concatenate([model.unseen(raw), np.isnan(raw.own.numbers).sum(axis=0)])
        return batch.frame.with_columns(probability=p), unknown, (raw.links == 0).sum(axis=0)

    rows, unseen, unlisted = 0, 0, 0
    for frame, own_unseen, own_unlisted in executor.stream(of_batch, peek(chunks(table, table.columns), table)[1]):
        rows, unseen, unlisted = rows + frame.height, unseen + own_unseen, unlisted + own_unlisted  # type: ignore[assignment]
        step(f"Scoring impressions: {rows:,} so far")
        yield frame
    reader.report_unlisted(np.atleast_1d(unlisted), rows)
    _report_unknown(model, np.atleast_1d(unseen) / rows)


def _report_unknown(model: Fitted, shares: Floats) -> None:
    """`shares` are those of unseen values in each ID field, and then of empty cells in each number field."""
    own = [field for field in model.schema.fields if field.table == OWN]
    ids, numbers = ([field.column for field in own if field.kind in kinds] for kinds in (ID_KINDS, ("number",)))
    for what, pairs in (
        ("a value that was unseen in training", zip(shares[: len(ids)], ids, strict=True)),
        ("an empty number", zip(shares[len(ids) :], numbers, strict=True)),
    ):
        if shown := list(
            dict.fromkeys(f"{name!r} {share:.1%}" for share, name in sorted(pairs, reverse=True) if share)
        ):
            note(f"Rows with {what}: {', '.join(shown[:8])}{' and others' * (len(shown) > 8)}.")


def evaluate(
    model: Fitted, table: Table, sides: Mapping[int, Source], notation: Notation, executor: Executor
) -> Grades:
    """Grade on the rows after the time of training, or on all if there are no times."""
    schema, training, seed = model.schema, model.training, model.learner.seed
    if fold(schema.group) not in map(fold, table.columns):
        schema = replace(schema, group="")
    reader = Reader(table, schema, read_sides(schema, sides), notation)

    def of_chunk(chunk: Impressions) -> tuple[Floats, Floats, Ints, int]:
        later = (
            chunk if training.last_minute is None else chunk.take(np.flatnonzero(chunk.minutes > training.last_minute))
        )
        z = model.log_odds(later.raw, Executor(1)) if len(later) else np.empty(0)
        return later.y.astype(np.float32), z.astype(np.float32), later.groups, len(chunk) - len(later)

    *columns, earlier = zip(
        *executor.stream(of_chunk, reader.labelled(chunks(table, reader.columns(labelled=True)), executor)), strict=True
    )
    y, z, groups = map(np.concatenate, columns)
    if training.last_minute is None:
        inform("Without times, rows that the model was trained on cannot be told apart. Give it only new ones.")
    if sum(earlier):
        until = f"{to_date((training.last_minute or 0) // MINUTES_A_DAY)}"
        if not len(y):
            raise InputError(f"The model was trained on rows up to {until}, and {table.name} has none after those.")
        inform(f"Left out {counted(sum(earlier), 'row')} from the time that the model was trained on, up to {until}.")
    kept = lots_of(groups, seed, 2) < _MOST_GRADED_ROWS / len(y)
    base = constant_log_odds(training.clicks, training.rows, int(kept.sum()))
    return grade(y[kept].astype(float), z[kept].astype(float), base, groups[kept], seed, executor)
