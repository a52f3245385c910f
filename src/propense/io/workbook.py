"""Excel workbooks. Every cell is read as text, so that a late text cell is never lost."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import fastexcel
import polars as pl

from propense.errors import InputError
from propense.io.header import header_index
from propense.io.table import Batch, Part, fold
from propense.progress import inform

_MOST_CELLS, _MOST_BYTES = 250_000_000, 4 << 30
_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]+\d+)"')
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+\d+)"[^>/]*>')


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
                head = sheet.read(4096)
                if math.prod(_span(_LAST_CELL, head)) <= _MOST_CELLS:  # That also counts cells that are only formatted.
                    continue
                rows, columns = _span(_FILLED_CELL, head + sheet.read())
            if rows * columns > _MOST_CELLS:
                raise InputError(
                    f"{path} has a sheet of {rows:,} rows by {columns:,} columns, and the limit is {_MOST_CELLS:,} "
                    "cells. Delete any stray cell far from the table, or save it as CSV."
                )


def _span(cell: re.Pattern[bytes], xml: bytes) -> tuple[int, int]:
    from xlsxwriter.utility import xl_cell_to_rowcol

    rows = columns = 0
    for found in cell.finditer(xml):
        row, column = xl_cell_to_rowcol(found[1].decode())
        rows, columns = max(rows, row + 1), max(columns, column + 1)
    return rows, columns
