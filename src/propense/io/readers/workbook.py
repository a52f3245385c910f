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
"""The header is looked for among this many rows."""

# fastexcel holds the whole rectangle up to a sheet's furthest cell, and ends the process if that does not fit.
_MAX_BYTES = 4 << 30
_MAX_CELLS = 250_000_000
_MAX_CELLS_IF_SPARSE = 30_000_000
_SPARSE_RATIO = 50
"""A sheet is sparse if it spans more than this many cells for each that is filled."""

# In a sheet's XML, a filled cell looks like <c r="AB12"><v>3</v></c>.
_VALUE_ENDS = b"</v>", b"</is>"
_COLUMN_PAST_Z = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>\s*<[^/]')
_ROW_NUMBER = re.compile(rb'<c r="[A-Z]+(\d+)')


class Sheet:
    """One worksheet as a part of a table.

    Args:
        name: Its name for messages.
        cells: Every cell as text, from the sheet's first row on.
        read_number_mask: Reads the sheet again, to tell which cells are stored as numbers. Few sheets need it.
    """

    encoding = None

    def __init__(self, name: str, cells: pl.DataFrame, read_number_mask: Callable[[], pl.DataFrame]) -> None:
        self.name = name
        self.columns, self._first_row = find_header(cells.head(_HEADER_ROWS).rows())
        self._cells = cells.slice(self._first_row)
        long_columns = [column for column in self._cells if column.str.contains(r"^-?\d{16,}$").any()]
        if long_columns:
            is_number = read_number_mask().slice(self._first_row)
            self._cells = self._cells.with_columns(
                _mark_rounded(column, is_number[column.name]) for column in long_columns
            )

    def __len__(self) -> int:
        return self._cells.height

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given columns of every row below the header, as one batch."""
        frame = pl.DataFrame({name: self._cells.to_series(self.columns.index(name)) for name in columns})
        yield Batch(frame=frame, locate=lambda row: f"{self.name}, row {self._first_row + 1 + row}")


def _mark_rounded(cells: pl.Series, is_number: pl.Series) -> pl.Series:
    """Turn numbers of over 15 digits, which Excel has rounded, into floats or into scientific notation.

    They then still serve as times, and are refused as IDs.
    """
    numbers = cells.cast(pl.Float64, strict=False)
    if is_number.sum() == cells.count():
        return numbers
    rows = (is_number & (numbers.abs() >= 2.0**53)).arg_true()
    if rows.is_empty():
        return cells
    return cells.clone().scatter(rows, [f"{number:.5E}" for number in numbers[rows]])


def _number_mask(book: fastexcel.ExcelReader, sheet: str) -> pl.DataFrame:
    """Return whether each cell is stored as a number. Read as booleans, text cells are null and numbers are not."""
    cells = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="boolean").to_polars()
    return cells.select(pl.all().is_not_null())


def read_sheets(file: DataFile) -> Table:
    """Open the longest visible sheet, and every other with its columns: long logs go on over sheets."""
    # The library tells a path's format by its extension, and that of bytes by their content.
    has_excel_extension = file.path.suffix.lower() in (".xlsx", ".xlsm", ".xls")
    source = file.path_or_content() if has_excel_extension else file.read()
    stream = source if isinstance(source, Path) else io.BytesIO(source)
    sheets = []
    skipped = {}
    try:
        if zipfile.is_zipfile(stream):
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


def _check_size(name: str, source: Path | IO[bytes]) -> None:
    """Refuse a workbook that would not fit in memory."""
    with zipfile.ZipFile(source) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
            raise InputError(f"{name} unpacks to more than {_MAX_BYTES >> 30} GB. Save it as CSV.")
        for member in archive.namelist():
            if not member.startswith("xl/worksheets/"):
                continue
            with archive.open(member) as sheet:
                n_rows, n_columns, n_filled = _measure_sheet(sheet)
            if n_rows * n_columns > min(_MAX_CELLS, max(_MAX_CELLS_IF_SPARSE, _SPARSE_RATIO * n_filled)):
                raise InputError(
                    f"{name} has a sheet of {n_rows:,} rows by {n_columns:,} columns, with {n_filled:,} cells filled, "
                    "which is too large to read. Delete any stray cell far from the table, or save it as CSV."
                )


def _measure_sheet(sheet: IO[bytes]) -> tuple[int, int, int]:
    """Return the last filled row, the last filled column (26 at least) and the number of filled cells.

    They are taken from the cells' XML, since the size that a sheet declares may be false.
    """
    from xlsxwriter.utility import xl_cell_to_rowcol

    n_rows = n_filled = 0
    column_letters = {b"Z"}
    rest = b""
    while chunk := sheet.read(1 << 23):
        xml, _, rest = (rest[-4096:] + chunk).rpartition(b"</c>")
        last_value_end = max(*map(xml.rfind, _VALUE_ENDS), 0)
        last_cell_start = xml.rfind(b"<c ", 0, last_value_end)
        if last_row := _ROW_NUMBER.match(xml, last_cell_start):
            n_rows = max(n_rows, int(last_row[1]))
            n_filled += sum(map(xml.count, _VALUE_ENDS))
            column_letters.update(_COLUMN_PAST_Z.findall(xml))
    n_columns = max(xl_cell_to_rowcol(f"{letters.decode()}1")[1] for letters in column_letters) + 1
    return n_rows, n_columns, n_filled
