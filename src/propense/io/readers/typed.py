"""Tables whose columns already have types: Parquet files, and Polars, pandas and Arrow tables."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from propense.core.errors import InputError
from propense.io.readers.conversions import (
    FieldPath,
    binary_text,
    extract_fields,
    leaf_fields,
    period_starts,
    uuid_text,
)
from propense.io.readers.datafile import DataFile
from propense.io.readers.records import to_series
from propense.io.table import Batch

Conversions = Mapping[str, Callable[[pl.Series], pl.Series]]
"""For each column whose meaning is lost in its Polars type, the function that restores it."""

_MAX_SLICES = 8
"""Each slice of a Parquet file decodes a dictionary and a page of every column, so a sample takes few."""


class TypedTable:
    """A Polars query as a part of a table.

    Args:
        name: Its name for messages.
        query: The rows.
        first_row: The index of its first row in the table that it was split from, for messages.
        n_rows: The number of rows of a file or a frame, whose rows have a fixed order. It is 0 for any other query.
        conversions: Functions to apply to some of the columns as they are read.
    """

    encoding = None

    def __init__(
        self,
        name: str,
        query: pl.LazyFrame,
        first_row: int = 0,
        *,
        n_rows: int = 0,
        conversions: Conversions | None = None,
    ) -> None:
        self.name = name
        self._query = query
        self._first_row = first_row
        self._n_rows = n_rows
        self._conversions = conversions or {}
        self._paths = leaf_fields(query.collect_schema())
        self.columns = list(self._paths)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given columns of every row."""
        paths = {name: self._paths[name] for name in columns}
        start = self._first_row
        with self._explaining_errors():
            for frame in self._select(paths).collect_batches():
                yield Batch(frame=self._extract(frame, paths), locate=partial(self._locate, start))
                start += frame.height

    def estimate_rows(self) -> int:
        """Return the number of rows of a file or a frame. A query would have to run for it, so it gives 0."""
        return self._n_rows

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        paths = {name: self._paths[name] for name in columns}
        if len(places) > _MAX_SLICES:
            n_rows = math.ceil(n_rows * len(places) / _MAX_SLICES)
            places = np.linspace(places[0], places[-1], _MAX_SLICES).tolist()
        slices = [self._select(paths).slice(*run) for run in _run_bounds(self._n_rows, places, n_rows)]
        with self._explaining_errors():
            for rows in slices:
                yield self._extract(rows.collect(), paths)

    def has_no_negatives(self, column: str) -> bool:
        """Tell whether a column of numbers is known to have none below 0. Parquet's statistics mostly say so."""
        if not self._n_rows or not self._query.collect_schema().get(column, pl.Null()).is_numeric():
            return False
        numbers = pl.selectors.by_name(column).as_expr()
        with self._explaining_errors():
            return self._query.select(numbers).filter(numbers < 0).head(1).collect().is_empty()

    def _select(self, paths: Mapping[str, FieldPath]) -> pl.LazyFrame:
        return self._query.select(pl.selectors.by_name(*dict.fromkeys(path[0] for path in paths.values())))

    def _extract(self, frame: pl.DataFrame, paths: Mapping[str, FieldPath]) -> pl.DataFrame:
        flat = extract_fields(frame, paths)
        unusual = [name for name, dtype in flat.schema.items() if name in self._conversions or _is_opaque(dtype)]
        if not unusual:
            return flat
        return flat.with_columns(self._conversions.get(name, _to_plain_type)(flat[name]) for name in unusual)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(f"{self.name} cannot be read: {error}") from None

    def split(self, max_rows: int) -> list["TypedTable"]:
        """Split it into ranges of rows. A query is run here, once, since its order may vary from run to run."""
        rows = self._query if self._n_rows else self._query.collect()
        n_rows = rows.lazy().select(pl.len()).collect().item()
        return [
            TypedTable(
                name=self.name,
                query=rows.slice(start, max_rows).lazy(),
                first_row=self._first_row + start,
                conversions=self._conversions,
            )
            for start in range(0, max(n_rows, 1), max_rows)
        ]

    def _locate(self, start: int, row: int) -> str:
        return f"{self.name}, row {start + row + 1}"


class PandasTable:
    """A pandas frame. Only the columns that are read are converted, so the others may hold anything."""

    name = "the table"
    encoding = None

    def __init__(self, frame: Any) -> None:
        named_levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self._frame = frame.reset_index(named_levels) if named_levels else frame
        self.columns = [str(name) for name in self._frame.columns]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given columns of every row."""
        converted = {name: _from_pandas(self._frame.iloc[:, self.columns.index(name)]) for name in columns}
        return TypedTable(self.name, pl.LazyFrame(converted)).batches(columns)

    def estimate_rows(self) -> int:
        """Return the number of rows."""
        return len(self._frame)

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        bounds = _run_bounds(len(self._frame), places, n_rows)
        rows = [row for start, length in bounds for row in range(start, start + length)]
        return (batch.frame for batch in PandasTable(self._frame.iloc[rows]).batches(columns))


def _run_bounds(height: int, places: Sequence[float], n_rows: int) -> Iterator[tuple[int, int]]:
    """Yield the first row and the length of the run at each place. Runs never overlap."""
    end = 0
    for place in places:
        start = max(round(place * (height - n_rows)), end)
        end = min(start + n_rows, height)
        if end > start:
            yield start, end - start


def _from_pandas(column: Any) -> pl.Series:
    try:
        values = pa.array(column, from_pandas=True)
        series = pl.Series(values.cast(_polars_compatible(values.type)))
        return uuid_text(series) if values.type == pa.uuid() else series
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        return pl.Series(pa.array(column.astype("string"), from_pandas=True))


def _polars_compatible(arrow_type: pa.DataType) -> pa.DataType:
    """Replace a time zone such as +05:30, which Polars lacks, with UTC. The instants stay the same."""
    if pa.types.is_timestamp(arrow_type) and ":" in (arrow_type.tz or ""):
        return pa.timestamp(arrow_type.unit, "UTC")
    return arrow_type


def _from_arrow(name: str, table: pa.Table, conversions: Conversions | None = None) -> TypedTable:
    uuids = {field.name: uuid_text for field in table.schema if field.type == pa.uuid()}
    schema = pa.schema(field.with_type(_polars_compatible(field.type)) for field in table.schema)
    return TypedTable(
        name, pl.DataFrame(table.cast(schema)).lazy(), n_rows=len(table), conversions=uuids | dict(conversions or {})
    )


def _is_opaque(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Binary | pl.Object | pl.Extension) or dtype == pl.List(pl.Binary)


def _to_plain_type(values: pl.Series) -> pl.Series:
    """Convert bytes, Python objects and extension types to text, numbers or times."""
    if isinstance(values.dtype, pl.Extension):
        stored = values.ext.storage()
        if values.dtype.ext_name() == "pandas.period":
            return period_starts(stored, values.dtype.ext_metadata() or "")
        return _to_plain_type(stored) if _is_opaque(stored.dtype) else stored
    if values.dtype == pl.Object:
        return to_series(values.to_list()).alias(values.name)
    if values.dtype == pl.Binary:
        return binary_text(values)
    return values.list.eval(pl.element().map_batches(binary_text, pl.String, is_elementwise=True))


def _as_utc(times: pl.Series) -> pl.Series:
    is_naive = isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone is None
    return times.dt.replace_time_zone("UTC") if is_naive else times


def _parquet_conversions(schema: pyarrow.parquet.ParquetSchema) -> Conversions:
    """Return the conversions for UUIDs, and for INT96, in which Spark, Hive and Impala write UTC without saying so."""
    columns = [schema.column(index) for index in range(len(schema))]
    uuids = {column.path: uuid_text for column in columns if column.logical_type.type == "UUID"}
    return uuids | {column.path: _as_utc for column in columns if column.physical_type == "INT96"}


def read_parquet(file: DataFile) -> TypedTable:
    """Open one Parquet file. Brackets in its name are not a pattern."""
    source = file.path_or_content()
    try:
        with pyarrow.parquet.ParquetFile(source if isinstance(source, Path) else pa.BufferReader(source)) as parquet:
            conversions, n_rows = _parquet_conversions(parquet.schema), parquet.metadata.num_rows
            if any(_polars_compatible(arrow_type) != arrow_type for arrow_type in parquet.schema_arrow.types):
                return _from_arrow(file.name, parquet.read(), conversions)
        if isinstance(source, Path):
            query = pl.scan_parquet(source.absolute(), glob=False, hive_partitioning=False)
        else:
            query = pl.read_parquet(source).lazy()
        return TypedTable(file.name, query, n_rows=n_rows, conversions=conversions)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{file.name} cannot be read as Parquet: {error}") from None


def read_frame(frame: Any) -> TypedTable | PandasTable:
    """Open a Polars, pandas or Arrow table that is in memory."""
    if isinstance(frame, pl.DataFrame):
        return TypedTable("the table", frame.lazy(), n_rows=frame.height)
    if isinstance(frame, pl.LazyFrame):
        return TypedTable("the table", frame)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return PandasTable(frame)
    if hasattr(frame, "__arrow_c_stream__"):
        return _from_arrow("the table", pa.table(frame))
    raise InputError(f"Expected a path or a Polars, pandas or Arrow table, not {type(frame).__name__}.")
