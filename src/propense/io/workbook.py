"""Excel workbooks. Every cell is read as text, so that a late text cell is never lost."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import fastexcel
import polars as pl

from propense.errors import InputError
from propense.io.header import header_index
from propense.io.table import Batch, Part, fold
from propense.progress import inform

_MOST_CELLS, _MOST_BYTES = 250_000_000, 4 << 30
_MOST_CELLS_IF_SPARSE, _SPARSE = 30_000_000, 50
"""A sheet is sparse if it spans so many cells for each that is filled."""
_VALUE_ENDS = b"</v>", b"</is>"
_FAR_COLUMN, _ROW = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>/]*>\s*<[^/]'), re.compile(rb'<c r="[A-Z]+(\d+)')


class Sheet:
    """One worksheet's table."""

    def __init__(self, name: str, cells: pl.DataFrame) -> None:
        self.name = name
        self._header = header_index(cells.head(200).rows())
        self.columns = [(cell or "").strip() for cell in cells.row(self._header)]
        self._cells = cells.slice(self._header + 1)

    def __len__(self) -> int:
        return self._cells.height

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row below the header."""
        frame = pl.DataFrame({name: self._cells.to_series(self.columns.index(name)) for name in columns})
        yield Batch(frame, lambda row: f"{self.name}, row {self._header + 2 + row}")


def read_sheets(path: Path) -> list[Part]:
    """The longest visible sheet, and every other with its columns: long logs go on over sheets."""
    try:
        if zipfile.is_zipfile(path):
            _check_size(path)
        book = fastexcel.read_excel(path)
        loaded = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in book.sheet_names]
        shown = [sheet for sheet in loaded if sheet.height and sheet.width and sheet.visible == "visible"]
        sheets = [Sheet(f"{path}, sheet {sheet.name!r}", sheet.to_polars()) for sheet in shown]
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    if not sheets:
        raise InputError(f"{path} is empty. It needs a header row and rows of data.")
    header = set(map(fold, max(sheets, key=len).columns))
    chosen: list[Part] = [sheet for sheet in sheets if set(map(fold, sheet.columns)) == header]
    if len(sheets) > 1:
        inform(f"Reading {'; '.join(sheet.name for sheet in chosen)}.")
    return chosen


def _check_size(path: Path) -> None:
    """The reader holds the whole rectangle up to a sheet's furthest cell, and ends the process if that does not fit."""
    with zipfile.ZipFile(path) as archive:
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
