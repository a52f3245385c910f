"""Excel workbooks. Every cell is read as text, so that a late text cell is never lost."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import fastexcel
import polars as pl

from propense.errors import InputError
from propense.io.header import header_index
from propense.io.table import Batch, Part, fold
from propense.progress import inform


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
        book = fastexcel.read_excel(path)
        loaded = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in book.sheet_names]
        shown = [sheet for sheet in loaded if sheet.height and sheet.width and sheet.visible == "visible"]
        sheets = [Sheet(f"{path}, sheet {sheet.name!r}", sheet.to_polars()) for sheet in shown]
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path} cannot be read as a workbook: {str(error).splitlines()[0]}") from None
    if not sheets:
        raise InputError(f"{path} is empty. It needs a header row and rows of data.")
    header = set(map(fold, max(sheets, key=len).columns))
    chosen: list[Part] = [sheet for sheet in sheets if set(map(fold, sheet.columns)) == header]
    if len(sheets) > 1:
        inform(f"Reading {'; '.join(sheet.name for sheet in chosen)}.")
    return chosen
