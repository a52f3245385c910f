"""Tables out, as CSV, TSV, Parquet, JSON Lines or xlsx by the file's extension."""

import glob
import gzip
import io
import os
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from typing import IO, Any, cast

import polars as pl
import pyarrow.parquet

from propense.core.errors import InputError
from propense.core.progress import counted, note
from propense.io.databases import Address, is_address
from propense.io.results import is_result
from propense.io.shards import ShardedFrame
from propense.io.sources import Source, is_path, list_files
from propense.io.values.ids import SPREADSHEET_LIMIT, id_text
from propense.io.writers.atomic import check_destination, check_folder, replacing, replacing_folder, write_shard

_FORMATS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".jsonl", ".xlsx")
_SHEET_ROWS = 1_048_575
"""Excel's limit, less the header."""
_SLICE_ROWS = 1 << 19
"""Text is made for this many rows at a time, which bounds its memory."""
_SAMPLE_ROWS = 1000
"""Enough to turn away nearly any real table without reading all of it."""
_LONGEST_HEADER_BYTES = 200
"""A longer file in which no row is found may have rows in a form that is not ours."""
_FORMULA = r"^([=@\t\r]|[-+].*[^\d.,\seE+-].*$|[-+].*[\d.][-+].*$)"
"""Text that a spreadsheet would run. It starts with =, @, a tab or a return, or with a sign and is not a number."""


def check_output(path: Path, *inputs: Source) -> None:
    """Refuse to write over an input, or into a folder that is read as one."""
    check_destination(path)
    _check_not_input(path, inputs)


def check_replaces_its_kind(path: Path, signature: bytes, kind: str, option: str) -> None:
    """Refuse to replace a file unless it is empty or has, near its start, the `signature` of its `kind`."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(1024)
    if start and signature not in start:
        raise InputError(f"{path} exists and is not a Propense {kind}. Give {option} another name, or delete it first.")


def _check_not_input(path: Path, inputs: Iterable[Source]) -> None:
    for source in inputs:
        if not (is_path(source) and source):
            continue
        if path.exists() and any(path.samefile(file) for file in list_files(source)):
            raise InputError(f"--out {path} is also an input. Choose another name.")
        if path.name.lower().endswith(_FORMATS) and is_inside(path, source):
            raise InputError(f"--out {path} lies in the input folder, where it would be read as data next time.")


def is_inside(path: Path, source: Source) -> bool:
    """Return whether a new file at `path` would be read as part of a folder or a glob that `source` names."""
    names = source if isinstance(source, list | tuple) else [source]
    patterns = [str(Path(name).expanduser().resolve()) for name in names if not is_address(name)]
    path = path.resolve()
    return any(
        path.is_relative_to(pattern) or path.match(pattern) or ("**" in pattern and fnmatch(str(path), pattern))
        for pattern in patterns
    )


class Destination:
    """A file, a folder of Parquet parts or a database's table. It is checked at once, before any long work.

    Args:
        out: What ``--out`` takes.
        inputs: What the result is made from, none of which may be written over.
        is_for_result: Whether it gets scores, lists or snapshots, which replace only files of those kinds. A database's
            table is guarded by its columns, which must be the result's.
        force: Whether a database's table is made anew, whatever its columns.
    """

    def __init__(
        self, out: str | os.PathLike[str], *inputs: Source, is_for_result: bool = True, force: bool = False
    ) -> None:
        self._force = force
        self._name = os.fspath(out)
        self._is_folder = self._name.endswith(("/", os.sep))
        self._target = Address.parse(self._name) if is_address(out) else Path(out).expanduser()
        if isinstance(self._target, Address):
            self._name = str(self._target)
            self._is_folder = False
            self._target.check_writable([Address.parse(source) for source in inputs if is_address(source)])
            return
        if self._is_folder:
            check_folder(self._target)
            for file in sorted({self._target / "part-00000.parquet", *self._target.glob("*")}):
                _check_not_input(file, inputs)
        else:
            check_output(self._target, *inputs)
            table_format(self._target)
        self._target = self._target.absolute()
        if is_for_result and not self.holds_only(lambda table: is_result(table.collect_schema().names())):
            raise InputError(
                f"--out {self} exists and is not an earlier result. Choose another name, or delete it first."
            )

    def holds_only(self, is_expendable: Callable[[pl.LazyFrame], bool], *, check_all_rows: bool = False) -> bool:
        """Return whether writing would replace no rows, or only tables that `is_expendable` accepts."""
        for n_rows in (_SAMPLE_ROWS, None) if check_all_rows else (1,):
            if isinstance(self._target, Address):
                table = self._target.read_back(n_rows)
                if table.height and not is_expendable(table.lazy()):
                    return False
                continue
            for path in self._target.glob("*") if self._is_folder else [self._target]:
                if path.exists() and path.stat().st_size and not _is_expendable_file(path, n_rows, is_expendable):
                    return False
        return True

    @property
    def is_database(self) -> bool:
        """Whether it is a database's table, in which a day's rows replace only the rows of that day."""
        return isinstance(self._target, Address)

    def __str__(self) -> str:
        return self._name

    def write(self, frames: Iterable[pl.DataFrame]) -> int:
        """Write the frames as one table, and return the number of rows. After an error, nothing has changed."""
        if isinstance(frames, ShardedFrame) and frames.executor.is_cluster:
            return self._write_on_workers(frames)
        if isinstance(self._target, Address):
            return self._target.write(map(flatten_cells, frames), recreate=self._force)
        if not self._is_folder:
            return write_table(frames, self._target)
        with replacing_folder(self._target) as draft:
            return sum(write_shard(draft, index, frame) for index, frame in enumerate(frames))

    def _write_on_workers(self, result: ShardedFrame) -> int:
        """Have each worker write its shards into a folder, or one worker write them all to a file or a database."""
        executor = result.executor
        if not (self._is_folder and isinstance(self._target, Path)):
            return executor.map(lambda shards: self.write([result.concat(shards)]), [list(result.shards)])[0]
        with replacing_folder(self._target) as draft:

            def write(task: list[Any]) -> int:
                shard, index = task
                return write_shard(draft, index, result.finalize(shard))

            return sum(executor.map(write, [[shard, index] for index, shard in enumerate(result.shards)]))


def _is_expendable_file(path: Path, n_rows: int | None, is_expendable: Callable[[pl.LazyFrame], bool]) -> bool:
    try:
        table = _read_back(path, n_rows)
        is_empty = table.head(1).collect().is_empty() and path.stat().st_size <= _LONGEST_HEADER_BYTES
        return is_empty or is_expendable(table)
    except OSError:
        raise
    except (Exception, pl.exceptions.PanicException):  # What cannot be read may still be somebody's data.
        return False


def _read_back(path: Path, n_rows: int | None) -> pl.LazyFrame:
    """Return the first `n_rows` rows of a file, or all of them, read as this module writes its extension.

    It guesses no separator or encoding: a file that needs a guess is somebody else's, and may raise any error here.
    """
    extension = table_format(path)
    if extension == ".parquet":
        return pl.scan_parquet(path, glob=False, n_rows=n_rows)
    if extension == ".jsonl":
        return pl.scan_ndjson(glob.escape(str(path)), n_rows=n_rows, infer_schema_length=n_rows)
    if extension == ".xlsx":
        import fastexcel

        book = fastexcel.read_excel(path)
        if len(book.sheet_names) > 1:
            raise ValueError("A workbook of several sheets is not a result.")
        return book.load_sheet(0, n_rows=n_rows, schema_sample_rows=None).to_polars().lazy()
    return pl.scan_csv(path, separator=_separator(extension), infer_schema=False, glob=False, n_rows=n_rows)


def _separator(extension: str) -> str:
    return "\t" if extension.startswith(".tsv") else ","


def table_format(path: Path) -> str:
    """Return the extension that decides how a table is written, or raise if it is not a known one."""
    for extension in _FORMATS:
        if path.name.lower().endswith(extension):
            return extension
    raise InputError(f"--out {path}: end the name in one of {', '.join(_FORMATS)}, or in / for a folder.")


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Write one or more frames as one file, and return the number of rows. An error leaves any earlier file whole."""
    extension = table_format(path)
    heights = []

    def counting() -> Iterator[pl.DataFrame]:
        for frame in frames:
            heights.append(frame.height)
            yield frame

    with replacing(path) as file:
        _write(counting(), file, extension)
    return sum(heights)


def _write(frames: Iterator[pl.DataFrame], file: IO[bytes], extension: str) -> None:
    if extension == ".parquet":
        first = next(frames)
        with pyarrow.parquet.ParquetWriter(file, first.head(0).to_arrow().schema, compression="zstd") as writer:
            for frame in chain([first], frames):
                writer.write_table(frame.cast(first.schema).to_arrow())
    elif extension == ".jsonl":
        file.writelines(rows.write_ndjson().encode() for frame in frames for rows in frame.iter_slices(_SLICE_ROWS))
    elif extension == ".xlsx":
        file.write(_workbook(pl.concat(map(flatten_cells, frames), how="vertical_relaxed")))
    elif extension.endswith(".gz"):
        with gzip.GzipFile(filename="", mode="wb", compresslevel=4, fileobj=file, mtime=0) as compressed:
            write_csv(frames, cast("IO[bytes]", compressed), _separator(extension))
    else:
        write_csv(frames, file, _separator(extension))


def write_csv(frames: Iterable[pl.DataFrame], file: IO[bytes], separator: str = ",") -> None:
    """Write frames as delimited text. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    n_escaped = 0
    is_first = True
    for frame in map(flatten_cells, frames):
        counts = frame.select(pl.selectors.string().str.contains(_FORMULA).sum())
        n_escaped += sum(count.item() for count in counts)
        with_formulas = [count.name for count in counts if count.item()]
        safe = frame.with_columns(pl.col(name).str.replace(_FORMULA, "'${1}") for name in with_formulas)
        safe.columns = pl.Series(frame.columns).str.replace(_FORMULA, "'${1}").to_list()
        for start in range(0, max(safe.height, 1), _SLICE_ROWS):
            buffer = io.BytesIO()
            safe.slice(start, _SLICE_ROWS).write_csv(buffer, separator=separator, include_header=is_first)
            file.write(buffer.getbuffer())
            is_first = False
    if n_escaped:
        note(
            f"An apostrophe was put before {counted(n_escaped, 'value')} that a spreadsheet would run as a formula. "
            "Parquet and xlsx output keep such values as they are."
        )


def flatten_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert to text the columns that a cell cannot hold. Lists become ``a|b|c``, and other nested values JSON."""
    columns = []
    for column in frame:
        if isinstance(column.dtype, pl.List | pl.Array) and not column.dtype.inner.is_nested():
            columns.append(column.cast(pl.List(pl.String)).list.join("|"))
        elif column.dtype.is_nested():
            columns.append(column.to_frame().to_struct(column.name).struct.json_encode())
        elif column.dtype in (pl.Categorical, pl.Enum, pl.Binary, pl.Duration):
            columns.append(id_text(column))
    return frame.with_columns(columns)


def _workbook(table: pl.DataFrame) -> bytes:
    import xlsxwriter

    if table.height > _SHEET_ROWS:
        raise InputError(f"{table.height:,} rows do not fit in a sheet's {_SHEET_ROWS:,}. Write CSV or Parquet.")
    # A spreadsheet keeps 15 digits of a number, so longer IDs go in as text.
    long_ids = [
        column.cast(pl.String)
        for column in table
        if column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= SPREADSHEET_LIMIT).any()
    ]
    options: dict[str, Any] = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        "nan_inf_to_errors": True,
        "remove_timezone": True,
        "in_memory": True,  # Otherwise it keeps temporary files, and reports a full disk with errors of its own.
    }
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # Even ``{=1+1}``.
        date_format = book.add_format({"num_format": "yyyy-mm-dd"})
        sheet.write_row(0, 0, table.columns)
        for index, column in enumerate(table.with_columns(long_ids)):
            sheet.write_column(1, index, column.to_list(), date_format if column.dtype == pl.Date else None)
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, table.width - 1, 18)
    return buffer.getvalue()
