"""Tables whose columns already have types: Parquet files, and Polars, pandas and Arrow tables."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from propense.errors import InputError
from propense.io import nested
from propense.io.table import Batch


class TypedTable:
    """A Polars query, read in batches."""

    def __init__(self, name: str, query: pl.LazyFrame, first_row: int = 0) -> None:
        self.name = name
        self._query, self._first_row = query, first_row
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
        """Runs of its rows, which still know their places."""
        firsts = range(0, max(self._query.select(pl.len()).collect().item(), 1), most_rows)
        return [TypedTable(self.name, self._query.slice(first, most_rows), self._first_row + first) for first in firsts]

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
        return pl.Series(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # Numbers and text in one column.
        return pl.Series(pa.array(column.astype("string"), from_pandas=True))


def read_parquet(path: Path) -> TypedTable:
    """One Parquet file. Brackets in its name are not a pattern."""
    try:
        return TypedTable(str(path), pl.scan_parquet(path.absolute(), glob=False))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def read_frame(frame: Any) -> TypedTable | PandasTable:
    """A table in memory."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return TypedTable("the table", frame.lazy())
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return PandasTable(frame)
    if hasattr(frame, "__arrow_c_stream__"):
        return TypedTable("the table", pl.DataFrame(frame).lazy())
    raise InputError(f"Expected a path or a Polars, pandas or Arrow table, not {type(frame).__name__}.")
