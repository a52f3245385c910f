"""Which of a sheet's first rows names the columns."""

import re
from collections import Counter
from collections.abc import Sequence

Row = Sequence[str | None]

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_VALUE = re.compile(r"[-+(]?\d[\d\s.,:/+\-TZ)]*")


def filled(row: Row) -> list[str]:
    """The cells of a row that hold something."""
    return [cell.strip() for cell in row if cell and cell.strip()]


def header_index(rows: Sequence[Row]) -> int:
    """Pass over titles, export details and group names: the header is the first full row of names.

    Full means that it names every column in which the rows below usually have a value.
    """
    body = [row for row in rows if len(filled(row)) > 1]
    body = body[len(body) // 2 :]
    uses = Counter(column for row in body for column, cell in enumerate(row) if cell and cell.strip())
    used = [column for column, count in uses.items() if 2 * count >= len(body)]
    # The first column may have no name, as when pandas writes its index.
    needed = [column for column in used if column > 0] if len(used) > 2 else used
    for index, row in enumerate(rows):
        names = filled(row)
        full = all(column < len(row) and filled([row[column]]) for column in needed)
        if names and full and not _is_detail(names):
            return index
    return next((index for index, row in enumerate(rows) if len(filled(row)) > 1), 0)


def _is_detail(cells: Sequence[str]) -> bool:
    """Whether a row reads like ``Exported:, 2026-09-05``."""
    return len(cells) == 2 and (cells[0].endswith(":") or bool(_VALUE.fullmatch(cells[1])))


def names_if_headless(rows: Sequence[Row]) -> list[str] | None:
    """Names for a table that starts with data, as Criteo's files do: a label, then numbers and IDs."""
    first = filled(rows[0])
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in first)
    counts_up = first[:3] == ["0", "1", "2"] and len(set(first)) == len(first)
    labelled = all(row[0] in ("0", "1", "-1", "+1") for row in rows)
    if (
        len(rows[0]) < 3
        or counts_up
        or len(rows[0]) != len(rows[-1])
        or not (labelled or (numbers and len(rows[0]) == 39))
    ):
        return None
    labelled &= len(rows[0]) != 39
    n_others = len(rows[0]) - labelled
    if n_others == 39:
        return ["label"] * labelled + [f"I{n}" for n in range(1, 14)] + [f"C{n}" for n in range(1, 27)]
    return ["label", *(f"C{n}" for n in range(1, n_others + 1))]
