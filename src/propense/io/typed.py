"""Tables whose columns already have types: Parquet files, and Polars, pandas and Arrow tables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from propense.errors import InputError
from propense.io import nested
from propense.io.table import Batch

_MOST_SLICES = 8
"""Each slice of a Parquet file decodes a dictionary and a page of every column, so a sample takes few."""


class TypedTable:
    """A Polars query, read in batches. `n_rows` is given for a file or a frame, whose rows have a fixed order."""

    def __init__(self, name: str, query: pl.LazyFrame, first_row: int = 0, *, n_rows: int = 0) -> None:
        self.name = name
        self._query, self._first_row, self._n_rows = query, first_row, n_rows
        self._paths = nested.leaves(query.collect_schema())
        self.columns = list(self._paths)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row."""
        paths = {name: self._paths[name] for name in columns}
        start = self._first_row
        with self._explaining_errors():
            for frame in self._select(paths).collect_batches():
                yield Batch(self._extract(frame, paths), partial(self._place, start))
                start += frame.height

    def estimate_rows(self) -> int:
        """Return the number of rows of a file or a frame. A query would have to run for it, so it gives 0."""
        return self._n_rows

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        paths = {name: self._paths[name] for name in columns}
        if len(places) > _MOST_SLICES:
            n_rows = -(-n_rows * len(places) // _MOST_SLICES)
            places = np.linspace(places[0], places[-1], _MOST_SLICES).tolist()
        slices = [self._select(paths).slice(*run) for run in _run_bounds(self._n_rows, places, n_rows)]
        with self._explaining_errors():
            for rows in slices:
                yield self._extract(rows.collect(), paths)

    def _select(self, paths: Mapping[str, nested.FieldPath]) -> pl.LazyFrame:
        return self._query.select(pl.selectors.by_name(*dict.fromkeys(path[0] for path in paths.values())))

    def _extract(self, frame: pl.DataFrame, paths: Mapping[str, nested.FieldPath]) -> pl.DataFrame:
        return nested.extract(frame, paths)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(f"{self.name} cannot be read: {error}") from None

    def split(self, most_rows: int) -> list["TypedTable"]:
        """Runs of its rows, which still know their places. A query runs only once, since its order may vary."""
        rows = self._query if self._n_rows else self._query.collect()
        firsts = range(0, max(rows.lazy().select(pl.len()).collect().item(), 1), most_rows)
        return [TypedTable(self.name, rows.slice(at, most_rows).lazy(), self._first_row + at) for at in firsts]

    def _place(self, start: int, row: int) -> str:
        return f"{self.name}, row {start + row + 1}"


class PandasTable:
    """A pandas frame. Only the columns asked for are converted, so the others may hold anything."""

    name = "the table"

    def __init__(self, frame: Any) -> None:
        named_levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
        self._frame = frame.reset_index(named_levels) if named_levels else frame
        self.columns = [str(name) for name in self._frame.columns]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row."""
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
        return pl.Series(values.cast(_readable(values.type)))
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        return pl.Series(pa.array(column.astype("string"), from_pandas=True))


def _readable(kind: pa.DataType) -> pa.DataType:
    """Polars has no zone for an offset such as +05:30. The instants are the same in UTC."""
    return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and ":" in (kind.tz or "") else kind


def _from_arrow(name: str, table: pa.Table) -> TypedTable:
    schema = pa.schema(field.with_type(_readable(field.type)) for field in table.schema)
    return TypedTable(name, pl.DataFrame(table.cast(schema)).lazy(), n_rows=len(table))


def read_parquet(path: Path) -> TypedTable:
    """One Parquet file. Brackets in its name are not a pattern."""
    try:
        with pyarrow.parquet.ParquetFile(path) as parquet:
            if any(_readable(kind) != kind for kind in parquet.schema_arrow.types):
                return _from_arrow(str(path), parquet.read())
            n_rows = parquet.metadata.num_rows
        return TypedTable(str(path), pl.scan_parquet(path.absolute(), glob=False), n_rows=n_rows)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def read_frame(frame: Any) -> TypedTable | PandasTable:
    """A table in memory."""
    if isinstance(frame, pl.DataFrame):
        return TypedTable("the table", frame.lazy(), n_rows=frame.height)
    if isinstance(frame, pl.LazyFrame):
        return TypedTable("the table", frame)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return PandasTable(frame)
    if hasattr(frame, "__arrow_c_stream__"):
        return _from_arrow("the table", pa.table(frame))
    raise InputError(f"Expected a path or a Polars, pandas or Arrow table, not {type(frame).__name__}.")
