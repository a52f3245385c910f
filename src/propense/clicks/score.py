"""Scoring impressions, with their reasons if those are asked for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from propense.clicks.accounts import accounts_of, log_accounts
from propense.clicks.positions import is_known_position
from propense.clicks.reading import CHUNK_ROWS, Reader, chunks, read_sides
from propense.clicks.state import ClickState
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.encoding.fields import ID_KINDS, MAIN
from propense.encoding.raw import RawFeatures
from propense.io.shards import ShardedFrame, split_table
from propense.io.sources import Source
from propense.io.table import Batch, Table, find_column
from propense.io.values.parse_options import ParseOptions
from propense.io.writers.output import flat
from propense.metrics.losses import probabilities
from propense.task.explanation import Explanation
from propense.task.reasons import LEAST_LOG_ODDS, top_reasons

_LONGEST_VALUE = 40


class Scorer:
    """A model, set to read one table. With `position`, every row is read as if it stood there."""

    def __init__(
        self, model: ClickState, table: Table, sides: Mapping[int, Source], notation: ParseOptions, position: str | None
    ) -> None:
        self._model, self._table, self._sides = model, table, read_sides(model.schema, sides)
        self._reader = Reader(table, model.schema, self._sides, notation)
        self._fixed = {} if position is None else _fixed_positions(model, position)
        needed = self._reader.columns(labelled=False, positions=not self._fixed)
        self._names = {name: find_column(name, table.columns, table.name) for name in needed}

    def score(self, n_reasons: int, executor: Executor) -> Iterable[pl.DataFrame]:
        """The table's rows in order, each with its ``probability``."""
        for name in "probability", *(f"reason_{place + 1}" for place in range(n_reasons)):
            if name in self._table.columns:
                raise InputError(f"{self._table.name} already has a column {name!r}. Rename or remove it.")
        return (self._by_workers if executor.is_cluster else self._streamed)(n_reasons, executor)

    def _streamed(self, n_reasons: int, executor: Executor) -> Iterator[pl.DataFrame]:
        tallies, batches = [], chunks(self._table, self._table.columns)
        for frame, tally in executor.stream(partial(self._of_batch, n_reasons), batches):
            tallies.append(tally)
            step(f"Scoring impressions: {len(tallies) * CHUNK_ROWS:,} so far")
            yield frame
        self._report(tallies)

    def _by_workers(self, n_reasons: int, executor: Executor) -> ShardedFrame:
        columns = self._table.columns
        step("Scoring impressions on the cluster")
        held = executor.persist(
            lambda piece: [self._of_batch(n_reasons, own) for own in chunks(piece, columns)], split_table(self._table)
        )
        tallies = executor.map(lambda scored: [tally for _, tally in scored], held)
        self._report([tally for own in tallies for tally in own])
        filled = [own for own, found in zip(held, tallies, strict=True) if found]
        return ShardedFrame(
            executor.persist(lambda own: pl.concat([frame for frame, _ in own], how="vertical_relaxed"), filled),
            executor,
        )

    def _of_batch(self, n_reasons: int, batch: Batch) -> tuple[pl.DataFrame, Ints]:
        """With a tally of its rows, of those that each side table lacks, of unreadable cells and of unknown values."""
        model, (needed, raw, unreadable) = self._model, self._read(batch)
        frame = batch.frame.with_columns(probability=probabilities(model.log_odds(raw, Executor(1))))
        if n_reasons:
            say = partial(self._phrases, needed)
            frame = frame.hstack(top_reasons(model.attributions(raw).values, n_reasons, LEAST_LOG_ODDS, say))
        return frame, np.r_[
            frame.height,
            (raw.links == 0).sum(axis=0),
            unreadable,
            model.unseen(raw),
            np.isnan(raw.main.numbers).sum(axis=0),
        ]

    def _report(self, tallies: list[Ints]) -> None:
        if not tallies:
            raise InputError(f"{self._table.name} has no rows. It needs a header and rows of impressions.")
        rows, *others = np.sum(tallies, axis=0).tolist()
        log_accounts(accounts_of(self._reader, scored_rows=rows))
        n_sides, n_parsed = len(self._sides), len(self._reader.parsed_columns)
        self._reader.report_unlisted(others[:n_sides], rows)
        self._reader.report_unreadable(others[n_sides : n_sides + n_parsed])
        _report_unknown(self._model, np.array(others[n_sides + n_parsed :]) / rows)

    def explain(self, row: int) -> Explanation:
        """One row, counted from 1."""
        model, before = self._model, 0
        for batch in chunks(self._table, self._table.columns):
            if before < row <= before + batch.frame.height:
                one = batch.slice(row - 1 - before, 1)
                needed, raw, _ = self._read(one)
                p = float(probabilities(model.log_odds(raw, Executor(1)))[0])
                return Explanation.of(
                    f"Row {row:,} has a chance of {p:.2%} of being clicked.",
                    {"row": row, "probability": p},
                    [name for _, name in model.feature_names.columns],
                    partial(self._phrases, needed),
                    model.attributions(raw),
                    model.ensemble.staged(model.inputs(raw)),
                    pl.DataFrame(),
                )
            before += batch.frame.height
        raise InputError(
            f"{self._table.name} has {counted(before, 'row')}. It needs the row that --id numbers, counting from 1."
        )

    def _read(self, batch: Batch) -> tuple[Batch, RawFeatures, Ints]:
        """Return the batch with its columns under the model's names, and what `Reader.raw` makes of it."""
        frame = batch.frame.with_columns(**{ours: batch.frame[theirs] for ours, theirs in self._names.items()})
        needed = self._reader.with_time(replace(batch, frame=frame.with_columns(**self._fixed)))
        return needed, *self._reader.raw(needed)

    def _phrases(self, batch: Batch, topic: int, rows: Ints, _raises: bool) -> tuple[pl.Series, Ints]:
        where, column = self._model.feature_names.columns[topic]
        if where == MAIN:
            values = batch.frame[column].gather(rows)
        else:
            entries = pl.Series(self._reader.entries(batch, where)[rows])
            values = self._sides[where].text[column].gather(entries.set(entries < 0, None))
        text = flat(values.to_frame()).to_series().cast(pl.String).str.strip_chars("| ").replace("", None)
        cut = text.zip_with(
            (text.str.len_chars() <= _LONGEST_VALUE).fill_null(True), text.str.head(_LONGEST_VALUE) + "..."
        )
        return (f"{column} is " + cut).fill_null(f"{column} is empty"), np.arange(len(rows))


def _fixed_positions(model: ClickState, position: str) -> dict[str, pl.Expr]:
    """Parse ``--at-position``. An unknown position would give every row a factor that means nothing."""
    columns = model.schema.position_columns
    values = [position] if len(columns) == 1 else position.split(",")
    if len(values) != len(columns):
        raise InputError(f"--at-position needs one value for each position column, and the model has {len(columns)}.")
    for column, value in zip(columns, values, strict=True):
        if not is_known_position(model, column, value):
            raise InputError(f"--at-position gives a value that {column!r} never had in training.")
    return dict(zip(columns, map(pl.lit, values), strict=True))


def _report_unknown(model: ClickState, shares: Floats) -> None:
    """`shares` are those of unseen values in each ID field, and then of empty cells in each number field."""
    own = [field for field in model.schema.fields if field.table == MAIN]
    ids, numbers = ([field.column for field in own if field.kind in kinds] for kinds in (ID_KINDS, ("number",)))
    for what, pairs in (
        ("a value that was unseen in training", zip(shares[: len(ids)], ids, strict=True)),
        ("an empty number", zip(shares[len(ids) :], numbers, strict=True)),
    ):
        if shown := list(
            dict.fromkeys(f"{name!r} {share:.1%}" for share, name in sorted(pairs, reverse=True) if share)
        ):
            note(f"Rows with {what}: {', '.join(shown[:8])}{' and others' * (len(shown) > 8)}.")
