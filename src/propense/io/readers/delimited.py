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
from propense.io.readers.header import LABELS, filled, find_header, is_filled
from propense.io.readers.quotes import RowPattern, scan_quotes
from propense.io.table import Batch, EmptyInputError

_HIVE = "\x01"
_DOUBLE_COLON = "\x1f"
"""CSV parsers take a separator of one character, so this one, which text never holds, stands in for ``::``."""
SEPARATORS = f",;\t|{_HIVE}{_DOUBLE_COLON} "
_SAMPLE_ROWS = 200
"""The separator and the header are found from this many rows."""
_LABEL_ROWS = 3000
"""A log that is sorted by user may start with hundreds of rows of user 1, which look like labels."""
_MAX_RESTARTS = 8
"""A run of a sample that still does not parse after so many quotes holds a bad row, and is given up."""


class DelimitedFile(text.TextPart):
    """A text table whose separator and header row are found from its first lines."""

    def __init__(self, file: text.TextFile) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), text.LONGEST_ROW_BYTES))
        super().__init__(file)
        head = file.head()
        if not head.strip(SEPARATORS.encode() + b"\r\n"):
            raise EmptyInputError(f"{self.name} is empty. It needs a header row and rows of data.")
        self._separator = _detect_separator(head)
        head = self._replace_double_colons(head)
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
        self._first_row = rows[first_row] if first_row < len(rows) else []

    def _replace_double_colons(self, block: bytes) -> bytes:
        return block.replace(b"::", _DOUBLE_COLON.encode()) if self._separator == _DOUBLE_COLON else block

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given columns of every row below the header. Blocks are parsed on several threads."""
        positions = {name: self.columns.index(name) for name in columns}

        def parse(numbered: tuple[int, bytes]) -> Batch:
            first_line, block = numbered
            return Batch(frame=self._parse(first_line, block, positions), locate=partial(self._locate, first_line))

        return Executor(pl.thread_pool_size()).stream(parse, self._blocks())

    def first_cell(self, column: str) -> str:
        """Return the text of a column in the first row, as `PeekedPart` describes."""
        position = self.columns.index(column)
        return self._first_row[position] if position < len(self._first_row) else ""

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
            yield from self._parse_window(self._replace_double_colons(window), positions)

    def _parse_window(self, window: bytes, positions: dict[str, int]) -> Iterator[pl.DataFrame]:
        """Parse lines that may start inside a quoted cell. If they do not parse, start again below the next quote."""
        for _ in range(_MAX_RESTARTS):
            try:
                frame = self._parse(1, window[: self._end_of_rows(window)], positions)
            except InputError:
                window = window.partition(b'"')[2].partition(b"\n")[2]
            else:
                # The end of a quoted cell in the first column parses like a whole row.
                yield frame.slice(1) if b'"' in window else frame
                return

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        chunks = map(self._replace_double_colons, self._file.chunks())
        for first_line, block in self._file.to_blocks(chunks, self._end_of_rows):
            n_header_lines = self._header_line + 1 - first_line
            header = block.splitlines(keepends=True)[:n_header_lines] if n_header_lines > 0 else []
            if body := block[sum(map(len, header)) :]:
                yield first_line + len(header), body

    def _end_of_rows(self, block: bytes) -> int:
        if b'"' not in block:
            return text.end_of_lines(block)
        return scan_quotes(np.frombuffer(block, np.uint8), ord(self._separator))[0]

    def _parse(self, first_line: int, block: bytes, positions: dict[str, int]) -> pl.DataFrame:
        """Parse the columns at `positions` from a block: with Arrow where it can, and else row by row."""
        has_quotes = b'"' in block
        if has_quotes:
            self._refuse_stray_quotes(first_line, block)
        frame = None
        if self._separator != " " and not (has_quotes and self._has_padded_quotes(block)):
            frame = self._parse_with_arrow(block, positions, has_quotes=has_quotes)
        if frame is None:
            rows = [row for _, row in self._checked_rows(first_line, block)]
            cells = {name: [row[position] for row in rows] for name, position in positions.items()}
            frame = pl.DataFrame(cells, schema=dict.fromkeys(positions, pl.String))
        if self._separator == _DOUBLE_COLON and has_quotes:  # Inside quotes it was no separator.
            return frame.with_columns(pl.all().str.replace_all(_DOUBLE_COLON, "::", literal=True))
        return frame

    def _has_padded_quotes(self, block: bytes) -> bool:
        """Return whether spaces stand before a cell's opening quote, which Arrow would then take for text."""
        return b' "' in block and re.search(rb'(?m)(^|[\r%b]) +"' % self._separator.encode(), block) is not None

    def _parse_with_arrow(self, block: bytes, positions: dict[str, int], *, has_quotes: bool) -> pl.DataFrame | None:
        """Parse a block, or return None if its rows differ in length or have values beyond the named columns.

        Only a reading row by row can then tell a blank row from a ragged one, and name its line.
        """
        selected = [str(position) for position in positions.values()]
        unnamed = [str(position) for position in range(len(self.columns), self._width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block),
                read_options=pyarrow.csv.ReadOptions(
                    column_names=[str(position) for position in range(self._width)],
                    block_size=len(block) + 1,
                    use_threads=False,
                ),
                parse_options=pyarrow.csv.ParseOptions(
                    delimiter=self._separator, quote_char='"' if has_quotes else False, newlines_in_values=has_quotes
                ),
                convert_options=pyarrow.csv.ConvertOptions(
                    include_columns=selected + unnamed,
                    column_types=dict.fromkeys(selected + unnamed, pa.string()),
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if any((pl.Series(table[name]) != "").any() for name in unnamed):
            return None
        return pl.DataFrame(table.select(selected).rename_columns(list(positions)))

    def _refuse_stray_quotes(self, first_line: int, block: bytes) -> None:
        stray = self._row_pattern.find_stray_quote(block)
        if stray is None:
            return
        line = first_line + len(block[: stray.start].splitlines())
        value = stray.lines[0][:80].decode(errors="replace")
        if stray.is_open:
            raise InputError(f"{self.name}, line {line}: a quote is opened and never closed in {value!r}.")
        raise InputError(
            f"{self.name}, line {line}: a quote in {value!r} is not closed until line {line + len(stray.lines) - 1}, "
            "so the rows between would be read as one cell. Remove the quote, or export the file with quoting, "
            "which writes a quote in a cell as two."
        )

    def _checked_rows(self, first_line: int, block: bytes) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with its line in the file. A row of the wrong length is an error, unless it is blank."""
        n_columns = len(self.columns)
        for line_in_block, row in _rows(block, self._separator):
            line = first_line + line_in_block - 1
            if len(row) == n_columns or (len(row) > n_columns and not is_filled(row[n_columns:])):
                yield line, row
            elif is_filled(row):
                if len(row) < n_columns:
                    problem = f"nothing for column {self.columns[len(row)]!r} after {row[-1][:80]!r}"
                else:
                    problem = f"{filled(row[n_columns:])[0][:80]!r} stands after the last column, {self.columns[-1]!r}"
                raise InputError(
                    f"{self.name}, line {line}: the header has {n_columns} columns "
                    f"and this row has {len(row)}: {problem}."
                )

    def _locate(self, first_line: int, row: int) -> str:
        line, _ = next(islice(self._checked_rows(first_line, self._reread_block(first_line)), row, None))
        return f"{self.name}, line {line}"


def _rows(block: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not an empty line, with the number of the block's line on which it ends."""
    lines = io.TextIOWrapper(io.BytesIO(block), "utf-8", newline="")
    trimmed = (line.strip() + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader if row)


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(row) for row in rows if is_filled(row))
    return max(widths, key=widths.__getitem__, default=0)


def _detect_separator(head: bytes) -> str:
    """Return the separator that cuts most of the first rows, header included, into equally many cells."""

    @cache
    def score(separator: str) -> tuple[int, int]:
        """Return the number of rows that have the commonest width, and that width."""
        lines = head.replace(b"::", separator.encode()) if separator == _DOUBLE_COLON else head
        if separator.encode() not in lines:
            return 0, 0
        rows = [row for _, row in islice(_rows(lines, separator), _SAMPLE_ROWS)]
        width = _usual_width(rows)
        if width <= 1:
            return 0, 0
        return sum(len(row) == width for row in rows), width

    # Times and free text hold spaces, so a space separates only where it fits over twice as many rows.
    best = max(SEPARATORS.removesuffix(" "), key=score)
    n_fitting, _ = score(best)
    if 2 * n_fitting < _SAMPLE_ROWS and 2 * n_fitting < score(" ")[0]:
        return " "
    return best
