"""Excel workbooks. Every cell is read as text, so that a late text cell is never lost."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO

import fastexcel
import polars as pl

from propense.core.errors import InputError
from propense.io.readers.datafile import DataFile
from propense.io.readers.header import find_header
from propense.io.table import Batch, EmptyInputError, Table, normalise_name

_HEADER_ROWS = 200
_MOST_CELLS, _MOST_BYTES = 250_000_000, 4 << 30
_MOST_CELLS_IF_SPARSE, _SPARSE = 30_000_000, 50
"""A sheet is sparse if it spans so many cells for each that is filled."""
_VALUE_ENDS = b"</v>", b"</is>"
_FAR_COLUMN, _ROW = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>\s*<[^/]'), re.compile(rb'<c r="[A-Z]+(\d+)')


class Sheet:
    """One worksheet's table."""

    def __init__(self, name: str, cells: pl.DataFrame, is_number: Callable[[], pl.DataFrame]) -> None:
        self.name = name
        self.columns, self._first_row = find_header(cells.head(_HEADER_ROWS).rows())
        self._cells = cells.slice(self._first_row)
        long = [column.name for column in self._cells if _is_long_number(column).any()]
        if long:
            numbers = is_number().slice(self._first_row)
            self._cells = self._cells.with_columns(_long_numbers(self._cells[name], numbers[name]) for name in long)

    def __len__(self) -> int:
        return self._cells.height

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row below the header."""
        frame = pl.DataFrame({name: self._cells.to_series(self.columns.index(name)) for name in columns})
        yield Batch(frame, lambda row: f"{self.name}, row {self._first_row + 1 + row}")


def _is_long_number(cells: pl.Series) -> pl.Series:
    return cells.str.contains(r"^-?\d{16,}$")


def _long_numbers(cells: pl.Series, is_number: pl.Series) -> pl.Series:
    """Keep it plain that numbers of over 15 digits are rounded, so that they serve as times and are refused as IDs."""
    numbers = cells.cast(pl.Float64, strict=False)
    if is_number.sum() == cells.count():
        return numbers
    rows = (is_number & (numbers.abs() >= 2.0**53)).arg_true()
    return cells.clone().scatter(rows, [f"{number:.5E}" for number in numbers[rows]]) if len(rows) else cells


def _number_mask(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Read as booleans, a sheet's text cells are null and its numbers are not."""
    cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    return cells.select(pl.all().is_not_null())


def read_sheets(file: DataFile) -> Table:
    """Open the longest visible sheet, and every other with its columns: long logs go on over sheets."""
    # The library tells a path's format by its extension, and that of bytes by their content.
    is_named_so = file.path.suffix.lower() in (".xlsx", ".xlsm", ".xls")
    source = file.path_or_content() if is_named_so else file.read()
    sheets, skipped = [], {}
    try:
        if zipfile.is_zipfile(stream := source if isinstance(source, Path) else io.BytesIO(source)):
            _check_size(file.name, stream)
        book = fastexcel.read_excel(source)
        for title in book.sheet_names:
            name = f"{file.name}, sheet {title!r}"
            loaded = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
            if loaded.visible != "visible":
                skipped[name] = "it is hidden"
            elif not (loaded.height and loaded.width):
                skipped[name] = "it is empty"
            else:
                sheets.append(Sheet(name, loaded.to_polars(), partial(_number_mask, book, title)))
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file.name} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    if not sheets:
        raise EmptyInputError(f"{file.name} is empty. It needs a header row and rows of data.")
    header = set(map(normalise_name, max(sheets, key=len).columns))
    chosen = [sheet for sheet in sheets if set(map(normalise_name, sheet.columns)) == header]
    skipped |= {
        sheet.name: "it does not have the columns of the longest sheet" for sheet in sheets if sheet not in chosen
    }
    return Table(file.name, chosen, skipped)


def _check_size(path: str, source: Path | IO[bytes]) -> None:
    """The reader holds the whole rectangle up to a sheet's furthest cell, and ends the process if that does not fit."""
    with zipfile.ZipFile(source) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
            raise InputError(f"{path} unpacks to more than {_MOST_BYTES >> 30} GB. Save it as CSV.")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:
                rows, columns, filled = _span(sheet)
            if rows * columns > min(_MOST_CELLS, max(_MOST_CELLS_IF_SPARSE, _SPARSE * filled)):
                raise InputError(
                    f"{path} has a sheet of {rows:,} rows by {columns:,} columns, with {filled:,} cells filled, which "
                    "is too large to read. Delete any stray cell far from the table, or save it as CSV."
                )


def _span(sheet: IO[bytes]) -> tuple[int, int, int]:
    """The last filled row and column (Z at least), and the filled cells. A sheet's declared size may be false."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    rows, columns, filled, rest = 0, {b"Z"}, 0, b""
    while piece := sheet.read(1 << 23):
        xml, _, rest = (rest[-4096:] + piece).rpartition(b"</c>")
        if last := _ROW.match(xml, xml.rfind(b"<c ", 0, max(*map(xml.rfind, _VALUE_ENDS), 0))):
            rows, filled = max(rows, int(last[1])), filled + sum(map(xml.count, _VALUE_ENDS))
            columns.update(_FAR_COLUMN.findall(xml))
    return rows, max(xl_cell_to_rowcol(f"{name.decode()}1")[1] for name in columns) + 1, filled
