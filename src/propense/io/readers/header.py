"""Which of a table's first rows names the columns, and what they are called if none does."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from propense.io.table import RECBOLE_TYPE

Row = Sequence[str | None]

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_VALUE = re.compile(r"[-+(]?\d[\d\s.,:/+\-TZ)]*")
_DIGITS = re.compile(r"\d+")
_HAS_DIGIT = re.compile(r"\D*\d.*")
_MISSING = {"", "na", "n/a", "nan", "null", "none", "\\n", "?", "-"}
_KEY_NAME = re.compile(r"(?i)(user|customer|item|product|\D*id)s?")
_CRITEO = [f"I{n}" for n in range(1, 14)] + [f"C{n}" for n in range(1, 27)]
LABELS = ("0", "1", "-1", "+1")
_TELLING_LENGTH = 8
"""A number or a time of so many characters, written like those below it, is no column's name."""
_BODY_ROWS = 100
_TYPICAL_SHARE = 0.9
"""The share of a column's cells that makes its kind."""


class Header(NamedTuple):
    """The names of a table's columns, and the index of its first row of data."""

    names: list[str]
    first_row: int


def find_header(rows: Sequence[Row]) -> Header:
    """Find the header among a table's first rows. Without one, columns are named by position, from ``1``."""
    if names := _label_first_names(rows):
        return Header(names=names, first_row=0)
    index = _header_index(rows)
    width = len(rows[index])
    body = [
        row for row in rows[index + 1 : index + _BODY_ROWS] if len(row) == width and any(row) and row != rows[index]
    ]
    if width > 1 and _is_data(rows[index], body):
        while index > 0 and len(rows[index - 1]) == width and _is_data(rows[index - 1], body):
            index -= 1
        # A header that leaves a column unnamed is still the header.
        above = filled(rows[index - 1]) if index > 0 else []
        if 2 * len(above) <= len(filled(rows[index])) or _is_detail(above):
            return Header(names=[str(position) for position in range(1, width + 1)], first_row=index)
        index -= 1
    names = [(cell or "").strip() for cell in rows[index]]
    if all(RECBOLE_TYPE.search(name) for name in names if name):
        names = [RECBOLE_TYPE.sub("", name) for name in names]
    return Header(names=names, first_row=index + 1)


def is_positional(names: Sequence[str]) -> bool:
    """Return whether these are the names of a table without a header."""
    return len(names) > 1 and all(name == str(position) for position, name in enumerate(names, 1))


def _is_data(row: Row, body: Sequence[Row]) -> bool:
    """Return whether a row is like those below: some cell is written as its column's are, and none reads as a name."""
    if _counts_from_zero(row, body):
        return False
    if not any(map(_DIGITS.search, filled(row))):  # Most headers end here.
        return bool(body) and all(_recurs(cell, column, body) for column, cell in enumerate(row))
    has_value = has_name = False
    may_tell = any(map(_VALUE.fullmatch, filled(row)))
    for column, cell in enumerate((cell or "").strip() for cell in row):
        if has_name and not may_tell:
            break
        if cell.lower() in _MISSING:
            continue
        below = [value for other in body if (value := (other[column] or "").strip()).lower() not in _MISSING]
        is_usual = _shape(cell) in map(_shape, below)
        if _VALUE.fullmatch(cell) and (is_usual or _share(_VALUE, below) >= _TYPICAL_SHARE):
            if is_usual and len(cell) >= _TELLING_LENGTH and len(cell) in set(map(len, below)):
                return True
            has_value = True
        elif _DIGITS.search(cell):
            has_value |= is_usual
            has_name |= bool(below) and not is_usual and _share(_VALUE, below) >= _TYPICAL_SHARE
        elif cell not in below:
            has_name |= bool(_KEY_NAME.fullmatch(cell)) or _share(_HAS_DIGIT, below) >= _TYPICAL_SHARE
    return has_value and not has_name


def _counts_from_zero(row: Row, body: Sequence[Row]) -> bool:
    """Return whether a row is the header that pandas writes for unnamed columns, as against a pair of IDs, 0 and 1."""
    cells = filled(row)
    if cells != [str(number) for number in range(len(cells))]:
        return False
    return len(cells) > 2 or not any(other[0] == "0" for other in body)


def _recurs(cell: str | None, column: int, body: Sequence[Row]) -> bool:
    return any(other[column] == cell for other in body)


def _shape(cell: str) -> str:
    return _DIGITS.sub("0", cell)


def _share(pattern: re.Pattern[str], cells: Sequence[str]) -> float:
    """Return the share of the cells that match, which is 1 if there are none."""
    return sum(1 for cell in cells if pattern.fullmatch(cell)) / len(cells) if cells else 1.0


def filled(row: Row) -> list[str]:
    """Return the cells of a row that hold something, without spaces around them."""
    return [text for cell in row if cell and (text := cell.strip())]


def is_filled(row: Row) -> bool:
    """Return whether any cell holds something. It is faster than `filled`, since it stops at the first."""
    for cell in row:  # noqa: SIM110  (A generator would cost more than the test.)
        if cell and cell.strip():
            return True
    return False


def _header_index(rows: Sequence[Row]) -> int:
    """Pass over titles, export details and group names: the header is the first full row of names.

    Full means that it names every column in which the rows below usually have a value.
    """
    body = [row for row in rows if _has_two_cells(row)]
    body = body[len(body) // 2 :]
    uses = Counter(column for row in body for column, cell in enumerate(row) if cell and cell.strip())
    used = [column for column, count in uses.items() if 2 * count >= len(body)]
    # The first column may have no name, as when pandas writes its index.
    needed = [column for column in used if column > 0] if len(used) > 2 else used
    for index, row in enumerate(rows):
        names = filled(row)
        full = all(column < len(row) and is_filled([row[column]]) for column in needed)
        if names and full and not _is_detail(names):
            return index
    return next((index for index, row in enumerate(rows) if len(filled(row)) > 1), 0)


def _has_two_cells(row: Row) -> bool:
    """Return whether at least two cells are filled. The first two settle it for most rows."""
    return len(row) > 1 and (bool((row[0] or "").strip() and (row[1] or "").strip()) or len(filled(row)) > 1)


def _is_detail(cells: Sequence[str]) -> bool:
    """Return whether a row reads like ``Exported:, 2026-09-05``."""
    return len(cells) == 2 and (cells[0].endswith(":") or bool(_VALUE.fullmatch(cells[1])))


def _label_first_names(rows: Sequence[Row]) -> list[str] | None:
    """Name the columns of a table that starts with data as Criteo's files do: a label, then numbers and IDs."""
    first = filled(rows[0])
    width = len(rows[0])
    if width < 3 or width != len(rows[-1]) or (first[:3] == ["0", "1", "2"] and len(set(first)) == len(first)):
        return None
    is_labelled = all(row[0] in LABELS for row in rows)
    if width == len(_CRITEO) and (is_labelled or any(map(_NUMBER.fullmatch, first))):
        return list(_CRITEO)
    if not is_labelled:
        return None
    return ["label", *(_CRITEO if width == len(_CRITEO) + 1 else (f"C{n}" for n in range(1, width)))]
