"""Quotes in delimited text: where rows end, and which quotes were never meant to open a cell."""

import re
from collections.abc import Sequence

import numpy as np

from propense.arrays import Array, Ints
from propense.compiled import kernel

_QUOTE, _SPACE, _LINE_FEED, _RETURN = b'" \n\r'
_VALUE = r"[-+]?\d[\d.,:/+\-TZ ]*"
_FEWEST_UNTYPED_ROWS = 3
"""Where all columns are free text, a line or two of a true cell may have a row's number of separators by chance."""


class RowPattern:
    """What a line looks like that is a whole row: it has every cell, with numbers and IDs where a sample has them."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int, separator: str) -> None:
        whole = [row for row in rows if len(row) == width]
        free_text = f'"[^"]*"|[^{separator}]*'
        cells = []
        for column in range(width):
            values = [value for row in whole if (value := row[column].strip())]
            if values and all(re.fullmatch(_VALUE, value) for value in values):
                cells.append(f' *"?(?:[-+]?\\d(?:(?![{separator}])[\\d.,:/+\\-TZ ])*)?"? *')
            elif values and all(re.fullmatch(r"[^\s\d]*\d\S*", value) for value in values):
                cells.append(f" *(?:[^\\s\\d{separator}]*\\d[^\\s{separator}]*)? *")
            else:
                cells.append(free_text)
        self._fewest_rows = _FEWEST_UNTYPED_ROWS if set(cells) == {free_text} else 1
        # Atomic groups keep a line that does not match from being tried in every possible way.
        leading = "".join(f"(?>(?:{cell})[{separator}])" for cell in cells[:-1])
        self._row = f"{leading}(?:{cells[-1]})[{separator}]?".encode()

    def swallows_rows(self, record: bytes) -> bool:
        """Whether a record that spans lines is really several rows: its first line is one, and so are most others."""
        first, *others = filter(bytes.strip, record.splitlines())
        if not re.fullmatch(self._row, first):
            return False
        n_rows = sum(1 for line in others if re.fullmatch(self._row, line))
        return n_rows >= self._fewest_rows and 2 * n_rows > len(others)


@kernel
def scan_quotes(block: Array, separator: int) -> tuple[int, bool, Ints]:
    """Return where the last whole row ends, whether the block ends inside a quoted cell, and the multi-line rows.

    Those come as an array (n, 2) of their starts and ends. A quote opens only at the start of a cell, so
    ``12" ruler`` is plain text.
    """
    end, quoted, may_open, spans_lines = 0, False, True, False
    spans = [0][:0]
    for at in range(len(block)):
        byte = block[at]
        if quoted:
            quoted = byte != _QUOTE
            spans_lines |= byte in (_LINE_FEED, _RETURN)
        elif byte == _QUOTE and may_open:
            quoted = True
        elif byte == _LINE_FEED or (byte == _RETURN and at + 1 < len(block)):
            if spans_lines:
                spans.append(end)
                spans.append(at)
            end, may_open, spans_lines = at + 1, True, False
        elif byte == separator:
            may_open = True
        elif byte != _SPACE:
            may_open = False
    if spans_lines and not quoted:
        spans.append(end)
        spans.append(len(block))
    return end, quoted, np.array(spans).reshape(-1, 2)


@kernel
def have_full_lines(block: Array, spans: Ints, separator: int, width: int) -> Array:
    """Return for each span whether its first line, and most of its lines, have separators enough for a whole row."""
    result = np.zeros(len(spans), np.bool_)
    for span in range(len(spans)):
        start, end = spans[span]
        n_lines, n_full, n_separators, line_start = 0, 0, 0, start
        for at in range(start, end + 1):
            if at < end and block[at] != _LINE_FEED and block[at] != _RETURN:
                if block[at] == separator:
                    n_separators += 1
                continue
            if at > line_start:
                n_lines += 1
                if n_separators >= width - 1:
                    n_full += 1
                elif n_lines == 1:
                    break
            n_separators, line_start = 0, at + 1
        result[span] = 2 * n_full > n_lines
    return result
