"""Tables whose columns already have types: Parquet files, and Polars, pandas and Arrow tables."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet

from propense.errors import InputError
from propense.io import nested
from propense.io.table import Batch


class TypedTable:
    """A Polars query, read in batches."""

    def __init__(self, name: str, query: pl.LazyFrame, first_row: int = 0, *, is_file: bool = False) -> None:
        self.name = name
        self._query, self._first_row, self._is_file = query, first_row, is_file
        self._paths = nested.leaves(query.collect_schema())
        self.columns = list(self._paths)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row."""
        paths = {name: self._paths[name] for name in columns}
        query = self._query.select(pl.selectors.by_name(*dict.fromkeys(path[0] for path in paths.values())))
        start = self._first_row
        try:
            for frame in query.collect_batches():
                yield Batch(nested.extract(frame, paths), partial(self._place, start))
                start += frame.height
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise InputError(f"{self.name} cannot be read: {error}") from None

    def split(self, most_rows: int) -> list["TypedTable"]:
        """Runs of its rows, which still know their places. A query runs only once, since its order may vary."""
        rows = self._query if self._is_file else self._query.collect()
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


def _from_pandas(column: Any) -> pl.Series:
    try:
        values = pa.array(column, from_pandas=True)
        return pl.Series(values.cast(_readable(values.type)))
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        return pl.Series(pa.array(column.astype("string"), from_pandas=True))


def _readable(kind: pa.DataType) -> pa.DataType:
    """Polars has no zone for an offset such as +05:30. The instants are the same in UTC."""
    return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and ":" in (kind.tz or "") else kind


def _from_arrow(table: pa.Table) -> pl.LazyFrame:
    return pl.DataFrame(table.cast(pa.schema(own.with_type(_readable(own.type)) for own in table.schema))).lazy()


def read_parquet(path: Path) -> TypedTable:
    """One Parquet file. Brackets in its name are not a pattern."""
    try:
        if any(_readable(kind) != kind for kind in pyarrow.parquet.read_schema(path).types):
            return TypedTable(str(path), _from_arrow(pyarrow.parquet.read_table(path, partitioning=None)))
        return TypedTable(str(path), pl.scan_parquet(path.absolute(), glob=False), is_file=True)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def read_frame(frame: Any) -> TypedTable | PandasTable:
    """A table in memory."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return TypedTable("the table", frame.lazy())
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return PandasTable(frame)
    if hasattr(frame, "__arrow_c_stream__"):
        return TypedTable("the table", _from_arrow(pa.table(frame)))
    raise InputError(f"Expected a path or a Polars, pandas or Arrow table, not {type(frame).__name__}.")
