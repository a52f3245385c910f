"""Scores a table of impressions, with the reasons for each score if they are requested."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.clicks.data.accounts import input_accounts, log_accounts
from propense.clicks.data.reading import CHUNK_ROWS, ImpressionReader, read_chunks, read_side_tables
from propense.clicks.state import ClickState
from propense.clicks.wording import LabelWords
from propense.core.arrays import Floats, Ints
from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.core.progress import counted, note, step
from propense.encoding.fields import ID_KINDS, MAIN, POSITION
from propense.encoding.raw import RawFeatures
from propense.io.shards import ShardedFrame, split_table
from propense.io.sources import Source
from propense.io.table import Batch, Table, find_column
from propense.io.values.parse_options import ParseOptions
from propense.io.writers.output import flatten_cells
from propense.metrics.losses import probabilities
from propense.task.explanation import Explanation
from propense.task.reasons import top_reasons

_MAX_VALUE_LENGTH = 40
"""A longer value is cut short in a reason."""
_MAX_NOTED_COLUMNS = 8


class _BatchCounts(NamedTuple):
    """The size of a scored batch, and what it lacked."""

    n_rows: int
    n_unlisted: Ints
    """For each side table, the rows that have no entry in it."""
    n_unreadable: Ints
    """For each of the reader's `parsed_columns`, the cells that were taken as missing."""
    n_unseen: Ints
    """For each ID field of the main table, the rows with a value that training did not have."""
    n_empty: Ints
    """For each number field of the main table, the rows without a number."""


class Scorer:
    """Scores and explains the rows of one table.

    Args:
        model: The trained model.
        table: The impressions to score.
        sides: The sources of the side tables, by their keys in `SIDES`.
        parse_options: What the user has said of how this table writes its values.
        position: If given, every row is scored as if it stood there. Several columns' values are joined by commas.
    """

    def __init__(
        self,
        model: ClickState,
        table: Table,
        sides: Mapping[int, Source],
        parse_options: ParseOptions,
        position: str | None,
    ) -> None:
        self._model = model
        self._table = table
        self._reader = ImpressionReader(table, model.schema, read_side_tables(model.schema, sides), parse_options)
        self._fixed_positions = {} if position is None else _parse_positions(model, position)
        needed = self._reader.columns(labelled=False, positions=not self._fixed_positions)
        self._names_in_table = {name: find_column(name, table.columns, table.name) for name in needed}

    def score(self, n_reasons: int, executor: Executor) -> Iterable[pl.DataFrame]:
        """Return the table's rows in order, each with its ``probability`` and `n_reasons` reasons."""
        for name in "probability", *(f"reason_{index + 1}" for index in range(n_reasons)):
            if name in self._table.columns:
                raise InputError(f"{self._table.name} already has a column {name!r}. Rename or remove it.")
        if executor.is_cluster:
            return self._score_on_cluster(n_reasons, executor)
        return self._score_locally(n_reasons, executor)

    def log_odds(self, executor: Executor) -> Floats:
        """Return each row's calibrated log-odds, in order."""

        def of_batch(batch: Batch) -> Floats:
            _, raw, _ = self._convert(batch)
            return self._model.log_odds(raw, Executor(1))

        batches = read_chunks(self._table, list(dict.fromkeys(self._names_in_table.values())))
        return np.concatenate([np.empty(0), *executor.stream(of_batch, batches)])

    def explain(self, row: int) -> Explanation:
        """Return what each column adds to the score of one row, counted from 1."""
        model = self._model
        batch, raw, _ = self._convert(self._find_row(row))
        probability = float(probabilities(model.log_odds(raw, Executor(1)))[0])
        return Explanation.from_attributions(
            f"Row {row:,} has a chance of {probability:.2%} of being {LabelWords.of(model.schema.label).outcome}.",
            {"row": row, "probability": probability},
            [name for _, name in model.feature_names.columns],
            partial(self._reason_texts, batch),
            model.attributions(raw),
            model.ensemble.staged(model.encode(raw)),
            pl.DataFrame(),
        )

    def _find_row(self, row: int) -> Batch:
        n_before = 0
        for batch in read_chunks(self._table, self._table.columns):
            if n_before < row <= n_before + batch.frame.height:
                return batch.slice(row - 1 - n_before, 1)
            n_before += batch.frame.height
        raise InputError(
            f"{self._table.name} has {counted(n_before, 'row')}. It needs the row that --id numbers, counting from 1."
        )

    def _score_locally(self, n_reasons: int, executor: Executor) -> Iterator[pl.DataFrame]:
        all_counts = []
        batches = read_chunks(self._table, self._table.columns)
        for frame, counts in executor.stream(partial(self._score_batch, n_reasons), batches):
            all_counts.append(counts)
            step(f"Scoring impressions: {len(all_counts) * CHUNK_ROWS:,} so far")
            yield frame
        self._report(all_counts)

    def _score_on_cluster(self, n_reasons: int, executor: Executor) -> ShardedFrame:
        columns = self._table.columns

        def score_piece(piece: Table) -> list[tuple[pl.DataFrame, _BatchCounts]]:
            return [self._score_batch(n_reasons, batch) for batch in read_chunks(piece, columns)]

        def concatenate(scored: list[tuple[pl.DataFrame, _BatchCounts]]) -> pl.DataFrame:
            return pl.concat([frame for frame, _ in scored], how="vertical_relaxed")

        step("Scoring impressions on the cluster")
        pieces = executor.persist(score_piece, split_table(self._table))
        counts_by_piece = executor.map(lambda scored: [counts for _, counts in scored], pieces)
        self._report([counts for of_piece in counts_by_piece for counts in of_piece])
        with_rows = [piece for piece, of_piece in zip(pieces, counts_by_piece, strict=True) if of_piece]
        return ShardedFrame(executor.persist(concatenate, with_rows), executor)

    def _score_batch(self, n_reasons: int, batch: Batch) -> tuple[pl.DataFrame, _BatchCounts]:
        model = self._model
        renamed, raw, n_unreadable = self._convert(batch)
        frame = batch.frame.with_columns(probability=probabilities(model.log_odds(raw, Executor(1))))
        if n_reasons:
            texts = partial(self._reason_texts, renamed)
            frame = frame.hstack(top_reasons(model.attributions(raw).values, n_reasons, texts))
        return frame, _BatchCounts(
            n_rows=frame.height,
            n_unlisted=(raw.links == 0).sum(axis=0),
            n_unreadable=n_unreadable,
            n_unseen=model.count_unseen(raw),
            n_empty=np.isnan(raw.main.numbers).sum(axis=0),
        )

    def _convert(self, batch: Batch) -> tuple[Batch, RawFeatures, Ints]:
        """Return the batch with its columns under the model's names, and its raw features."""
        columns = {name: batch.frame[in_table] for name, in_table in self._names_in_table.items()}
        frame = batch.frame.with_columns(**columns).with_columns(**self._fixed_positions)
        renamed = self._reader.with_time(replace(batch, frame=frame))
        return renamed, *self._reader.features(renamed)

    def _report(self, all_counts: list[_BatchCounts]) -> None:
        if not all_counts:
            raise InputError(f"{self._table.name} has no rows. It needs a header and rows of impressions.")
        total = _BatchCounts._make(sum(of_batches) for of_batches in zip(*all_counts, strict=True))
        log_accounts(input_accounts(self._reader, scored_rows=total.n_rows))
        self._reader.report_unlisted(total.n_unlisted, total.n_rows)
        self._reader.report_unreadable(total.n_unreadable)
        fields = [field for field in self._model.schema.fields if field.table == MAIN]
        id_columns = [field.column for field in fields if field.kind in ID_KINDS]
        number_columns = [field.column for field in fields if field.kind == "number"]
        _note_shares("a value that was unseen in training", id_columns, total.n_unseen / total.n_rows)
        _note_shares("an empty number", number_columns, total.n_empty / total.n_rows)

    def _reason_texts(self, batch: Batch, feature_group: int, rows: Ints, _raises: bool) -> tuple[pl.Series, Ints]:
        """Return texts such as "site is news" for one column of some rows, and each row's index into them."""
        source, column = self._model.feature_names.columns[feature_group]
        if source == MAIN:
            values = batch.frame[column].gather(rows)
        else:
            entries = pl.Series(self._reader.entries(batch, source)[rows])
            values = self._reader.sides[source].attributes[column].gather(entries.set(entries < 0, None))
        text = flatten_cells(values.to_frame()).to_series().cast(pl.String).str.strip_chars("| ").replace("", None)
        is_short = (text.str.len_chars() <= _MAX_VALUE_LENGTH).fill_null(True)
        text = text.zip_with(is_short, text.str.head(_MAX_VALUE_LENGTH) + "...")
        return (f"{column} is " + text).fill_null(f"{column} is empty"), np.arange(len(rows))


def is_known_position(model: ClickState, column: str, value: str) -> bool:
    """Return whether training had `value` in a position column. At any other position, a score would mean nothing."""
    if model.schema.default_positions.get(column) == value:
        return True
    for field in model.schema.fields:
        if field.column == column and field.role == POSITION and field.kind == "id":
            return bool(model.has_seen(field, [value])[0])
    return True


def _parse_positions(model: ClickState, position: str) -> dict[str, pl.Expr]:
    """Return the value that ``--at-position`` gives each position column."""
    columns = model.schema.position_columns
    values = [position] if len(columns) == 1 else position.split(",")
    if len(values) != len(columns):
        raise InputError(f"--at-position needs one value for each position column, and the model has {len(columns)}.")
    for column, value in zip(columns, values, strict=True):
        if not is_known_position(model, column, value):
            raise InputError(f"--at-position gives a value that {column!r} never had in training.")
    return dict(zip(columns, map(pl.lit, values), strict=True))


def _note_shares(fault: str, columns: list[str], shares: Floats) -> None:
    """Name the columns in which the largest shares of the rows have some fault."""
    largest_first = sorted(zip(shares, columns, strict=True), reverse=True)
    texts = list(dict.fromkeys(f"{column!r} {share:.1%}" for share, column in largest_first if share))
    if texts:
        others = " and others" if len(texts) > _MAX_NOTED_COLUMNS else ""
        note(f"Rows with {fault}: {', '.join(texts[:_MAX_NOTED_COLUMNS])}{others}.")
