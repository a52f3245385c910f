"""Tables out, as CSV, TSV, Parquet, JSON Lines or xlsx by the file's extension."""

import gzip
import io
import os
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from itertools import chain, starmap
from pathlib import Path
from typing import IO, Any, cast

import polars as pl
import pyarrow.parquet

from propense.core.errors import InputError
from propense.core.progress import counted, note
from propense.io.databases import Address, is_address
from propense.io.results import is_result
from propense.io.shards import ShardedFrame, check_folder, write_folder
from propense.io.sources import Source, files, is_path
from propense.io.values.ids import id_text
from propense.io.writers.atomic import check_destination, replacing
from propense.io.writers.earlier import read_back

_FORMATS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".jsonl", ".xlsx")
_SHEET_ROWS, _SLICE_ROWS = 1_048_575, 1 << 19
_SAMPLE_ROWS = 1000
"""Enough to turn away nearly any real table without reading all of it."""
_LONGEST_HEADER_BYTES = 200
"""A longer file in which no row is found may have rows in a form that is not ours."""
_FORMULA = r"^([=@\t\r]|[-+].*[^\d.,\seE+-].*$|[-+].*[\d.][-+].*$)"


def check_output(path: Path, *inputs: Source) -> None:
    """Refuse to write over an input, or into a folder that is read as one."""
    check_destination(path)
    _check_apart(path, inputs)


def check_replaces_its_kind(path: Path, signature: bytes, kind: str, option: str) -> None:
    """Refuse to replace a file unless it is empty or has, near its start, the `signature` of its `kind`."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(1024)
    if start and signature not in start:
        raise InputError(f"{path} exists and is not a Propense {kind}. Give {option} another name, or delete it first.")


def _check_apart(path: Path, inputs: Iterable[Source]) -> None:
    for source in (own for own in inputs if is_path(own) and own):
        if path.exists() and any(path.samefile(file) for file in files(source)):
            raise InputError(f"--out {path} is also an input. Choose another name.")
        if path.name.lower().endswith(_FORMATS) and is_inside(path, source):
            raise InputError(f"--out {path} lies in the input folder, where it would be read as data next time.")


def is_inside(path: Path, source: Source) -> bool:
    """Whether a new file there would be read as part of a folder or a glob."""
    sources = source if isinstance(source, list | tuple) else [source]
    path, names = path.resolve(), [str(Path(own).expanduser().resolve()) for own in sources if not is_address(own)]
    return any(
        path.is_relative_to(name) or path.match(name) or ("**" in name and fnmatch(str(path), name)) for name in names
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
        self._name, self._is_folder = os.fspath(out), os.fspath(out).endswith(("/", os.sep))
        self._place = Address.parse(self._name) if is_address(out) else Path(out).expanduser()
        if isinstance(self._place, Address):
            self._name, self._is_folder = str(self._place), False
            self._place.check_writable([Address.parse(source) for source in inputs if is_address(source)])
            return
        if self._is_folder:
            check_folder(self._place)
            for part in sorted({self._place / "part-00000.parquet", *self._place.glob("*")}):
                _check_apart(part, inputs)
        else:
            check_output(self._place, *inputs)
            table_format(self._place)
        self._place = self._place.absolute()
        if is_for_result and not self.holds_only(lambda table: is_result(table.collect_schema().names())):
            raise InputError(
                f"--out {self} exists and is not an earlier result. Choose another name, or delete it first."
            )

    def holds_only(self, is_expendable: Callable[[pl.LazyFrame], bool], *, check_all_rows: bool = False) -> bool:
        """Return whether writing would replace no rows, or only tables that `is_expendable` accepts."""
        for n_rows in (_SAMPLE_ROWS, None) if check_all_rows else (1,):
            if isinstance(self._place, Address):
                table = self._place.read_back(n_rows)
                if table.height and not is_expendable(table.lazy()):
                    return False
                continue
            for path in self._place.glob("*") if self._is_folder else [self._place]:
                if path.exists() and path.stat().st_size and not _is_expendable_file(path, n_rows, is_expendable):
                    return False
        return True

    @property
    def is_database(self) -> bool:
        """Then a day's rows replace only that day's."""
        return isinstance(self._place, Address)

    def __str__(self) -> str:
        return self._name

    def write(self, frames: Iterable[pl.DataFrame]) -> int:
        """All or nothing. It gives the number of rows. What workers hold, workers write."""
        place = self._place
        if isinstance(frames, ShardedFrame) and frames.executor.is_cluster:
            scattered, run = frames, frames.executor.map
            if not (self._is_folder and isinstance(place, Path)):
                return run(lambda parts: self.write([scattered.joined(parts)]), [list(scattered.parts)])[0]
            numbered: list[Any] = [[part, number] for number, part in enumerate(scattered.parts)]
            return write_folder(lambda write: run(lambda own: write(own[1], scattered.finish(own[0])), numbered), place)
        if isinstance(place, Address):
            return place.write(map(flat, frames), recreate=self._force)
        return (
            write_folder(lambda write: list(starmap(write, enumerate(frames))), place)
            if self._is_folder
            else write_table(frames, place)
        )


def _is_expendable_file(path: Path, n_rows: int | None, is_expendable: Callable[[pl.LazyFrame], bool]) -> bool:
    try:
        table = read_back(path, table_format(path), n_rows)
        is_empty = table.head(1).collect().is_empty() and path.stat().st_size <= _LONGEST_HEADER_BYTES
        return is_empty or is_expendable(table)
    except OSError:
        raise
    except (Exception, pl.exceptions.PanicException):  # What cannot be read may still be somebody's data.
        return False


def table_format(path: Path) -> str:
    """The extension that decides how a table is written."""
    for extension in _FORMATS:
        if path.name.lower().endswith(extension):
            return extension
    raise InputError(f"--out {path}: end the name in one of {', '.join(_FORMATS)}, or in / for a folder.")


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Write the frames, of which there is at least one, as one table; or leave the earlier file as it was."""
    extension, heights = table_format(path), []

    def counting() -> Iterator[pl.DataFrame]:
        for frame in frames:
            heights.append(frame.height)
            yield frame

    with replacing(path) as file:
        _write(counting(), file, extension)
    return sum(heights)


def _write(frames: Iterator[pl.DataFrame], file: IO[bytes], extension: str) -> None:
    separator = "\t" if extension.startswith(".tsv") else ","
    if extension == ".parquet":
        first = next(frames)
        with pyarrow.parquet.ParquetWriter(file, first.head(0).to_arrow().schema, compression="zstd") as writer:
            for frame in chain([first], frames):
                writer.write_table(frame.cast(first.schema).to_arrow())
    elif extension == ".jsonl":
        file.writelines(part.write_ndjson().encode() for frame in frames for part in frame.iter_slices(_SLICE_ROWS))
    elif extension == ".xlsx":
        file.write(_workbook(pl.concat(map(flat, frames), how="vertical_relaxed")))
    elif extension.endswith(".gz"):
        with gzip.GzipFile("", "wb", 4, file, mtime=0) as packed:
            write_csv(frames, cast("IO[bytes]", packed), separator)
    else:
        write_csv(frames, file, separator)


def write_csv(frames: Iterable[pl.DataFrame], file: IO[bytes], separator: str = ",") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    changed, is_first = 0, True
    for frame in map(flat, frames):
        risky = frame.select(pl.selectors.string().str.contains(_FORMULA).sum())
        changed += sum(column.item() for column in risky)
        safe = frame.with_columns(pl.col(c.name).str.replace(_FORMULA, "'${1}") for c in risky if c.item())
        safe.columns = pl.Series(frame.columns).str.replace(_FORMULA, "'${1}").to_list()
        for start in range(0, max(safe.height, 1), _SLICE_ROWS):
            buffer = io.BytesIO()
            safe.slice(start, _SLICE_ROWS).write_csv(buffer, separator=separator, include_header=is_first)
            file.write(buffer.getbuffer())
            is_first = False
    if changed:
        note(
            f"An apostrophe was put before {counted(changed, 'value')} that a spreadsheet would run as a formula. "
            "Parquet and xlsx output keep such values as they are."
        )


def flat(frame: pl.DataFrame) -> pl.DataFrame:
    """With only what a cell can hold: lists become ``a|b|c``."""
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
    long = [c.cast(pl.String) for c in table if c.dtype.is_integer() and (c.cast(pl.Float64).abs() >= 1e15).any()]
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
        day = book.add_format({"num_format": "yyyy-mm-dd"})
        sheet.write_row(0, 0, table.columns)
        for at, column in enumerate(table.with_columns(long)):
            sheet.write_column(1, at, column.to_list(), day if column.dtype == pl.Date else None)
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, table.width - 1, 18)
    return buffer.getvalue()
