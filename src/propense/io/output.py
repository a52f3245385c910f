"""Tables out, as CSV, TSV, Parquet, JSON Lines or xlsx by the file's extension."""

import gzip
import io
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from propense.errors import InputError
from propense.io.atomic import check_destination, replacing
from propense.io.sources import Source, files
from propense.progress import counted, note

_FORMATS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".jsonl", ".xlsx")
_SHEET_ROWS = 1_048_575
_FORMULA = r"^([=@\t\r]|[-+].*[^\d.\s].*$)"


def check_output(path: Path, *inputs: Source) -> None:
    """Refuse to write over an input, or into a folder that is read as one."""
    check_destination(path)
    for source in filter(None, inputs):
        if path.exists() and any(path.samefile(file) for file in files(source)):
            raise InputError(f"--out {path} is also an input. Choose another name.")
        if path.name.lower().endswith(_FORMATS) and path.resolve().is_relative_to(Path(source).resolve()):
            raise InputError(f"--out {path} lies in the input folder, where it would be read as data next time.")


def table_format(path: Path) -> str:
    """The extension that decides how a table is written."""
    for extension in _FORMATS:
        if path.name.lower().endswith(extension):
            return extension
    raise InputError(f"--out {path}: end the name in one of {', '.join(_FORMATS)}.")


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write the whole table, or leave the earlier file as it was."""
    extension = table_format(path)
    with replacing(path) as file:
        try:
            _write(table, file, extension)
        except pl.exceptions.ComputeError as error:  # How Polars reports a full disk under Parquet.
            raise OSError(str(error)) from None


def _write(table: pl.DataFrame, file: IO[bytes], extension: str) -> None:
    separator = "\t" if extension.startswith(".tsv") else ","
    if extension == ".parquet":
        table.write_parquet(file)
    elif extension == ".jsonl":
        table.write_ndjson(file)
    elif extension == ".xlsx":
        file.write(_workbook(table))
    elif extension.endswith(".gz"):
        with gzip.GzipFile("", "wb", 4, file, mtime=0) as packed:
            write_csv(table, cast("IO[bytes]", packed), separator)
    else:
        write_csv(table, file, separator)


def write_csv(table: pl.DataFrame, file: IO[bytes], separator: str = ",") -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = pl.Series(table.columns).str.replace(_FORMULA, "'${1}")
    safe = table.with_columns(pl.selectors.string().str.replace(_FORMULA, "'${1}"))
    if changed := sum(int((column != safe[column.name]).sum()) for column in table.select(pl.selectors.string())):
        note(
            f"An apostrophe was put before {counted(changed, 'value')} that a spreadsheet would run as a formula. "
            "Parquet and xlsx output keep such values as they are."
        )
    safe.columns = names.to_list()
    for start in range(0, max(safe.height, 1), 1 << 20):
        buffer = io.BytesIO()
        safe.slice(start, 1 << 20).write_csv(
            buffer, separator=separator, include_header=start == 0, datetime_format="%Y-%m-%d %H:%M:%S"
        )
        file.write(buffer.getbuffer())


def _workbook(table: pl.DataFrame) -> bytes:
    import xlsxwriter

    if table.height > _SHEET_ROWS:
        raise InputError(f"{table.height:,} rows do not fit in a sheet's {_SHEET_ROWS:,}. Write CSV or Parquet.")
    # A spreadsheet keeps 15 digits of a number, so longer IDs go in as text.
    long = [c.cast(pl.String) for c in table if c.dtype.is_integer() and (c.cast(pl.Float64).abs() >= 1e15).any()]
    options: dict[str, Any] = {"strings_to_formulas": False, "strings_to_urls": False, "nan_inf_to_errors": True}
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
