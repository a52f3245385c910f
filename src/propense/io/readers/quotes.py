"""Quotes in delimited text: where rows end, and which quotes were never meant to open a cell."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Array
from propense.core.compilation import kernel

_QUOTE, _SPACE, _LINE_FEED, _RETURN, _ZERO, _NINE = b'" \n\r09'
_VALUE = re.compile(r"[-+]?\d[\d.,:/+\-TZ ]*")
_ID = re.compile(r"[^\s\d]*\d\S*")
_PATTERN_ROWS = 20
"""Every file keeps so many rows, which are enough to tell numbers and IDs from free text."""
_MIN_UNTYPED_ROWS = 3
"""Where all columns are free text, a line or two of a true cell may have a row's number of separators by chance."""


class StrayQuote(NamedTuple):
    """The record that a stray quote makes: where it starts in its block, its lines, and whether it never ends."""

    start: int
    lines: list[bytes]
    is_open: bool


class RowPattern:
    """What a line looks like that is a whole row: it has every cell, with numbers and IDs where a sample has them."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int, separator: str) -> None:
        self._separator = separator
        self._width = width
        self._rows = [row for row in rows if len(row) == width][:: len(rows) // _PATTERN_ROWS + 1]

    @cached_property
    def _cells(self) -> list[str | None]:
        """The pattern of each column's cells, or None for free text."""
        separator = self._separator
        cells: list[str | None] = []
        for column in range(self._width):
            values = [value for row in self._rows if (value := row[column].strip())]
            if values and all(map(_VALUE.fullmatch, values)):
                cells.append(rf' *"?(?:[-+]?\d(?:(?![{separator}])[\d.,:/+\-TZ ])*)?"? *')
            elif values and all(map(_ID.fullmatch, values)):
                cells.append(rf" *(?:[^\s\d{separator}]*\d[^\s{separator}]*)? *")
            else:
                cells.append(None)
        return cells

    @cached_property
    def _row(self) -> re.Pattern[bytes]:
        separator = self._separator
        *leading, last = (cell or f'"[^"]*"|[^{separator}]*' for cell in self._cells)
        # Atomic groups keep a line that does not match from being tried in every possible way.
        groups = "".join(f"(?>(?:{cell})[{separator}])" for cell in leading)
        return re.compile(f"{groups}(?:{last})[{separator}]?".encode())

    @property
    def _min_rows(self) -> int:
        return 1 if any(self._cells) else _MIN_UNTYPED_ROWS

    def find_stray_quote(self, block: bytes) -> StrayQuote | None:
        """Return the first record that is really several rows, or whose quote is never closed."""
        codes = np.frombuffer(block, np.uint8)
        offset = 0
        needs_digit = np.array([cell is not None for cell in self._cells])
        while offset < len(block):
            start, end, is_open = _next_suspect(codes[offset:], ord(self._separator), needs_digit, self._min_rows)
            lines = block[offset + start : offset + end].splitlines()
            if is_open or (len(lines) > 1 and self._are_rows(lines)):
                return StrayQuote(start=offset + start, lines=lines, is_open=is_open)
            offset += end + 1
        return None

    def _are_rows(self, lines: Sequence[bytes]) -> bool:
        """Return whether the first line is a whole row, and most of the others are too."""
        first, *others = filter(bytes.strip, lines)
        if not self._row.fullmatch(first):
            return False
        n_rows = sum(1 for line in others if self._row.fullmatch(line))
        return n_rows >= self._min_rows and 2 * n_rows > len(others)


@kernel
def scan_quotes(block: Array, separator: int) -> tuple[int, bool]:
    """Return where the last whole row ends, and whether the block ends inside a quoted cell.

    A quote opens only at the start of a cell, so ``12" ruler`` is plain text.
    """
    end = 0
    quoted = False
    may_open = True
    for index in range(len(block)):
        byte = block[index]
        if quoted:
            quoted = byte != _QUOTE
        elif byte == _QUOTE and may_open:
            quoted = True
        elif byte == _LINE_FEED or (byte == _RETURN and index + 1 < len(block)):
            end = index + 1
            may_open = True
        elif byte == separator:
            may_open = True
        elif byte != _SPACE:
            may_open = False
    return end, quoted


@kernel
def _next_suspect(block: Array, separator: int, needs_digit: Array, min_rows: int) -> tuple[int, int, bool]:
    """Return the start and the end of the first record that may hold `min_rows` rows in its quoted cells.

    If there is none, they are those of what follows the last whole row. The third value is whether that is left open.
    """
    start = n_rows = 0
    quoted = False
    may_open = True
    for index in range(len(block)):
        byte = block[index]
        if quoted:
            quoted = byte != _QUOTE
            if byte <= _RETURN and byte >= _LINE_FEED and _may_be_row(block, index + 1, separator, needs_digit):
                n_rows += 1
        elif byte == _QUOTE and may_open:
            quoted = True
        elif byte <= _RETURN and byte in (_LINE_FEED, _RETURN):
            if n_rows >= min_rows:
                return start, index, False
            start = index + 1
            may_open = True
            n_rows = 0
        elif byte == separator:
            may_open = True
        elif byte != _SPACE:
            may_open = False
    return start, len(block), quoted


@kernel
def _may_be_row(block: Array, start: int, separator: int, needs_digit: Array) -> bool:
    """Return whether the line at `start` has every cell, with digits in those that need them. Few lines of prose do."""
    column = 0
    lacks_digit = has_digit = False
    for index in range(start, len(block)):
        byte = block[index]
        if _LINE_FEED <= byte <= _RETURN or (lacks_digit and byte == _SPACE):
            break
        if byte == separator:
            column += 1
            has_digit = False
            if lacks_digit or column == len(needs_digit):
                break
        elif needs_digit[column] and not has_digit and byte not in (_SPACE, _QUOTE):
            has_digit = _ZERO <= byte <= _NINE
            lacks_digit = not has_digit
        elif byte == _QUOTE and column > 0 and block[index - 1] == separator:
            return True  # Separators may be quoted from here on.
    return column >= len(needs_digit) - 1 and not lacks_digit
