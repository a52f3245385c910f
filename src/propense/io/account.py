"""An account of the input: every file, row and column is either used or listed with the reason."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import PurePath
from typing import Any

from propense.io.databases import is_address
from propense.io.table import Table, listed
from propense.progress import counted, inform, note

NOT_USED = "not used"
_MOST_KEPT_NAMES, _MOST_PRINTED_NAMES = 1000, 3


@dataclass(frozen=True)
class InputAccount:
    """What was read of one table, and what became of it.

    Attributes:
        files: The names of the first thousand files, without their folders.
        n_files: The number of files, or 1 for a table in memory or a query.
        skipped: Each file that was found and not read, with the reason.
        encodings: The encodings other than UTF-8 that text was read in.
        rows_used: The number of rows that were used.
        left_out: The number of the other rows, by reason. A reason follows the word "rows" in a sentence.
        columns: Each column's role or kind, or ``not used``, with any reason after a colon.
    """

    files: tuple[str, ...]
    n_files: int
    skipped: Mapping[str, str]
    encodings: tuple[str, ...]
    rows_used: int
    left_out: Mapping[str, int]
    columns: Mapping[str, str]

    @classmethod
    def of(
        cls,
        table: Table,
        *,
        rows_used: int,
        left_out: Mapping[str, int],
        roles: Mapping[str, str],
        reasons: Mapping[str, str],
    ) -> "InputAccount":
        """Draw up the account of a table that has been read.

        Args:
            table: The table.
            rows_used: The number of rows that were used.
            left_out: The number of the other rows, by reason.
            roles: What each column that is used was taken for.
            reasons: Why some of the other columns are not used.
        """
        unused = {name: f"{NOT_USED}: {reason}" for name, reason in reasons.items()}
        skipped = list(table.skipped.items())[:_MOST_KEPT_NAMES]
        return cls(
            files=tuple(_short(part.name) for part in table.parts[:_MOST_KEPT_NAMES]),
            n_files=len(table.parts),
            skipped={_short(name): reason for name, reason in skipped},
            encodings=tuple(table.encodings),
            rows_used=int(rows_used),
            left_out={reason: int(rows) for reason, rows in left_out.items() if rows},
            columns={name: roles.get(name) or unused.get(name, NOT_USED) for name in table.columns},
        )

    @property
    def rows_read(self) -> int:
        """The rows used and the rows left out."""
        return self.rows_used + sum(self.left_out.values())

    def without_later_rows(self) -> "InputAccount":
        """Return the account without the rows after ``--as-of``, of which a model must not even hold a count."""
        return replace(
            self, left_out={why: rows for why, rows in self.left_out.items() if not why.startswith("after ")}
        )

    def summary(self) -> str:
        """Return the account in a few lines."""
        return "\n".join([*self.lines_on_rows(), *self._lines_on_columns()])

    def to_dict(self) -> dict[str, Any]:
        """Return the account as plain values, ready for JSON."""
        return asdict(self)

    def log(self) -> None:
        """Send the lines to the logger, those on what was left out as warnings."""
        read, *left_out = self.lines_on_rows()
        inform(read)
        for line in left_out:
            note(line)
        for line in self._lines_on_columns():
            inform(line)

    def lines_on_rows(self) -> list[str]:
        """Return a sentence on what was read, and then one for each reason that files or rows were left out for."""
        files = self.files[0] if self.files else "nothing"
        if self.n_files > 1:
            files = f"{self.n_files:,} files ({_some(list(self.files), self.n_files)})"
        encoded = f", as {' and '.join(self.encodings)} text" if self.encodings else ""
        used = f"{self.rows_used:,} of " if self.left_out else "all "
        return [
            f"Read {files}{encoded}: {used}{counted(self.rows_read, 'row')} used.",
            *(f"Did not read {_some(names, len(names))}: {why}." for why, names in _grouped(self.skipped).items()),
            *(f"Left out {counted(rows, 'row')} {reason}." for reason, rows in self.left_out.items()),
        ]

    def _lines_on_columns(self) -> list[str]:
        by_use = _grouped(self.columns)
        used_as = {use: names for use, names in by_use.items() if not use.startswith(NOT_USED)}
        separator = "; " if any(len(names) > 1 for names in used_as.values()) else ", "
        described = separator.join(f"{use} = {listed(names)}" for use, names in used_as.items())
        lines = [f"Columns: {described}."]
        unused = [
            listed(names) + (f" ({reason})" if (reason := use.removeprefix(NOT_USED).removeprefix(": ")) else "")
            for use, names in by_use.items()
            if use.startswith(NOT_USED)
        ]
        if unused:
            lines.append(f"Not used: {'; '.join(unused)}.")
        return lines


def _short(name: str) -> str:
    """Drop a path's folders, which say where the user works, but keep those that are columns, as ``dt=2026-01-01``."""
    if is_address(name):
        return name
    *folders, file = PurePath(name).parts or [name]
    return "/".join([*(folder for folder in folders if "=" in folder), file])


def _some(names: list[str], total: int) -> str:
    shown = ", ".join(names[:_MOST_PRINTED_NAMES])
    return shown if total <= _MOST_PRINTED_NAMES else f"{shown} and {total - _MOST_PRINTED_NAMES:,} more"


def _grouped(value_of: Mapping[str, str]) -> dict[str, list[str]]:
    names_of: dict[str, list[str]] = {}
    for name, value in value_of.items():
        names_of.setdefault(value, []).append(name)
    return names_of
