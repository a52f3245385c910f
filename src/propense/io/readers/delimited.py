"""CSV and its relatives. Every cell is read as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from propense.core.errors import InputError
from propense.core.executor import Executor
from propense.io.readers import text
from propense.io.readers.header import LABELS, filled, find_header
from propense.io.readers.quotes import RowPattern, scan_quotes
from propense.io.table import Batch, EmptyInputError

_HIVE, _DOUBLE_COLON = "\x01", "\x1f"
SEPARATORS = f",;\t|{_HIVE}{_DOUBLE_COLON} "
_SAMPLE_ROWS = 200
_LABEL_ROWS = 3000
"""A log that is sorted by user may start with hundreds of rows of user 1, which look like labels."""
_MOST_RESTARTS = 8
"""A run of a sample that still does not parse after so many quotes holds a bad row, and is given up."""


class DelimitedFile(text.TextPart):
    """A text table whose separator and header row are found from its first lines."""

    def __init__(self, file: text.TextFile) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), text.LONGEST_ROW_BYTES))
        super().__init__(file)
        head = file.head()
        if not head.strip(SEPARATORS.encode() + b"\r\n"):
            raise EmptyInputError(f"{self.name} is empty. It needs a header row and rows of data.")
        self._separator = _separator(head)
        head = self._with_short_separator(head)
        sample = list(islice(_rows(head, self._separator), _SAMPLE_ROWS))
        if all(row[0] in LABELS for _, row in sample):
            sample = list(islice(_rows(head, self._separator), _LABEL_ROWS))
        rows = [row for _, row in sample]
        self.columns, first_row = find_header(rows)
        self._header_line = sample[first_row - 1][0] if first_row else 0
        self._lines_per_row = sample[-1][0] / len(sample)
        while not self.columns[-1] and len(self.columns) > 1:
            self.columns.pop()
        # Rows may end in separators that the header lacks, or the reverse.
        self._width = max(len(self.columns), _usual_width(rows[first_row:]))
        self._row_pattern = RowPattern(rows[first_row:_SAMPLE_ROWS], self._width, self._separator)

    def _with_short_separator(self, block: bytes) -> bytes:
        """CSV parsers take a separator of one character, so one that text never holds stands in for ``::``."""
        return block.replace(b"::", _DOUBLE_COLON.encode()) if self._separator == _DOUBLE_COLON else block

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row below the header."""
        positions = {name: self.columns.index(name) for name in columns}

        def parse(numbered: tuple[int, bytes]) -> Batch:
            return Batch(self._parse(*numbered, positions), partial(self._place, numbered[0]))

        return Executor(pl.thread_pool_size()).stream(parse, self._blocks())

    def estimate_rows(self) -> int:
        """Estimate the number of rows from the file's size."""
        return round(self._file.estimate_lines() / self._lines_per_row)

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield rows for a sample, as `SampledPart` describes."""
        positions = {name: self.columns.index(name) for name in columns}
        if not self._file.can_seek:
            yield from (self._parse(line, block, positions) for line, block in self._blocks())
            return
        for window in self._file.windows(places, round(n_rows * self._lines_per_row), self._header_line):
            yield from self._parse_window(self._with_short_separator(window), positions)

    def _parse_window(self, window: bytes, positions: dict[str, int]) -> Iterator[pl.DataFrame]:
        """Parse lines that may start inside a quoted cell. If they do not parse, start again below the next quote."""
        for _ in range(_MOST_RESTARTS):
            try:
                frame = self._parse(1, window[: self._whole_rows(window)], positions)
            except InputError:
                window = window.partition(b'"')[2].partition(b"\n")[2]
            else:
                # The end of a quoted cell in the first column parses like a whole row.
                yield frame.slice(1) if b'"' in window else frame
                return

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        pieces = map(self._with_short_separator, self._file.pieces())
        for line, block in self._file.cut(pieces, self._whole_rows):
            if (above := self._header_line + 1 - line) > 0:
                skipped = block.splitlines(keepends=True)[:above]
                line, block = line + len(skipped), block[sum(map(len, skipped)) :]  # noqa: PLW2901
            if block:
                yield line, block

    def _whole_rows(self, block: bytes) -> int:
        if b'"' not in block:
            return text.whole_lines(block)
        return scan_quotes(np.frombuffer(block, np.uint8), ord(self._separator))[0]

    def _parse(self, line: int, block: bytes, positions: dict[str, int]) -> pl.DataFrame:
        frame = self._parse_cells(line, block, positions)
        if self._separator == _DOUBLE_COLON and b'"' in block:  # Inside quotes it was no separator.
            return frame.with_columns(pl.all().str.replace_all(_DOUBLE_COLON, "::", literal=True))
        return frame

    def _parse_cells(self, line: int, block: bytes, positions: dict[str, int]) -> pl.DataFrame:
        padded_quotes = None
        if b'"' in block:
            self._refuse_stray_quotes(line, block)
            padded_quotes = b' "' in block and re.search(rb'(?m)(^|[\r%b]) +"' % self._separator.encode(), block)
        if self._separator != " " and not padded_quotes:
            try:
                return self._parse_regular(block, positions)
            except pa.ArrowInvalid:
                pass  # The rows differ in length: only a row-by-row reading can tell blank from ragged.
        rows = [row for _, row in self._checked_rows(line, block)]
        cells = {name: [row[position] for row in rows] for name, position in positions.items()}
        return pl.DataFrame(cells, schema=dict.fromkeys(positions, pl.String))

    def _parse_regular(self, block: bytes, positions: dict[str, int]) -> pl.DataFrame:
        spare, has_quotes = range(len(self.columns), self._width), b'"' in block
        wanted = [str(position) for position in (*positions.values(), *spare)]
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(
                column_names=[str(n) for n in range(self._width)], block_size=len(block) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, quote_char=has_quotes and '"', newlines_in_values=has_quotes
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string()), check_utf8=False
            ),
        )
        if any((pl.Series(table[str(position)]) != "").any() for position in spare):
            raise pa.ArrowInvalid("A value stands beyond the last named column.")
        return pl.DataFrame(table.select(wanted[: len(positions)]).rename_columns(list(positions)))

    def _refuse_stray_quotes(self, line: int, block: bytes) -> None:
        if not (stray := self._row_pattern.find_stray_quote(block)):
            return
        line += len(block[: stray.start].splitlines())
        value = stray.lines[0][:80].decode(errors="replace")
        if stray.is_open:
            raise InputError(f"{self.name}, line {line}: a quote is opened and never closed in {value!r}.")
        raise InputError(
            f"{self.name}, line {line}: a quote in {value!r} is not closed until line {line + len(stray.lines) - 1}, "
            "so the rows between would be read as one cell. Remove the quote, or export the file with quoting, "
            "which writes a quote in a cell as two."
        )

    def _checked_rows(self, line: int, block: bytes) -> Iterator[tuple[int, list[str]]]:
        named = len(self.columns)
        for number, row in _rows(block, self._separator):
            if len(row) == named or (len(row) > named and not filled(row[named:])):
                yield line + number - 1, row
            elif filled(row):
                if len(row) < named:
                    problem = f"nothing for column {self.columns[len(row)]!r} after {row[-1][:80]!r}"
                else:
                    problem = f"{filled(row[named:])[0][:80]!r} stands after the last column, {self.columns[-1]!r}"
                raise InputError(
                    f"{self.name}, line {line + number - 1}: the header has {named} columns "
                    f"and this row has {len(row)}: {problem}."
                )

    def _place(self, line: int, row: int) -> str:
        """The block is read again, so that a batch need not hold it."""
        block = next(block for first, block in self._blocks() if first == line)
        number, _ = next(islice(self._checked_rows(line, block), row, None))
        return f"{self.name}, line {number}"


def _rows(block: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not an empty line, with the number of the line on which it ends."""
    lines = io.TextIOWrapper(io.BytesIO(block), "utf-8", newline="")
    trimmed = (line.strip() + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if row)


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    return max(widths, key=widths.__getitem__, default=0)


def _separator(head: bytes) -> str:
    """The separator that cuts most of the first rows, header included, into equally many cells."""

    @cache
    def fit(separator: str) -> tuple[int, int]:
        lines = head.replace(b"::", separator.encode()) if separator == _DOUBLE_COLON else head
        if separator.encode() not in lines:
            return 0, 0
        rows = [row for _, row in islice(_rows(lines, separator), _SAMPLE_ROWS)]
        width = _usual_width(rows)
        return (sum(len(row) == width for row in rows), width) if width > 1 else (0, 0)

    # Times and free text hold spaces, so a space separates only where nothing else does.
    best = max(SEPARATORS[:-1], key=fit)
    return " " if 2 * fit(best)[0] < _SAMPLE_ROWS and 2 * fit(best)[0] < fit(" ")[0] else best
