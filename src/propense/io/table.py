"""What every reader offers: column names, and the chosen columns in batches."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from propense.errors import InputError


def fold(name: str) -> str:
    """A column name without letter case, spaces or punctuation: ``User ID`` is ``userid``."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold() or name


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file. Text formats give text, and conversion is left to the caller."""

    frame: pl.DataFrame
    place: Callable[[int], str]
    """Where a row of the frame stands in its file, for messages."""

    def refuse(self, column: str, bad: pl.Series, problem: str) -> None:
        """Raise for the first row where `bad` holds, naming its file, line, column and value."""
        if bad.any():
            row = int(bad.arg_true()[0])
            value = str(self.frame[column][row])[:80]
            raise InputError(f"{self.place(row)}, column {column!r}: {value!r} {problem}")

    def filter(self, keep: pl.Series) -> "Batch":
        """The rows where `keep` holds, which still know their places."""
        if keep.all(ignore_nulls=False):
            return self
        return Batch(self.frame.filter(keep), lambda row: self.place(int(keep.arg_true()[row])))

    def slice(self, first: int, length: int) -> "Batch":
        """Consecutive rows, which still know their places."""
        return Batch(self.frame.slice(first, length), lambda row: self.place(first + row))

    def then(self, other: "Batch") -> "Batch":
        """These rows and those of `other`, without a copy."""
        height, frame = self.frame.height, pl.concat([self.frame, other.frame], rechunk=False)
        mine, theirs = self.place, other.place
        return Batch(frame, lambda row: mine(row) if row < height else theirs(row - height))


def evenly(batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
    """Batches of `rows` each, wherever the files and their blocks end, as long as their types agree."""
    waiting = None
    for batch in batches:
        if waiting and waiting.frame.schema != batch.frame.schema:
            yield waiting
            waiting = None
        first = 0
        if waiting:
            first = rows - waiting.frame.height
            waiting = waiting.then(batch.slice(0, first))
        while first < batch.frame.height or (waiting and waiting.frame.height == rows):
            if waiting:
                yield waiting
            waiting = batch.slice(first, rows) if first < batch.frame.height else None
            first += rows
    if waiting:
        yield waiting


class Part(Protocol):
    """One file, or one frame in memory."""

    name: str
    columns: list[str]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row."""


@dataclass(frozen=True)
class Table:
    """One or more parts, read as a whole. Their headers may differ in order, case and spacing."""

    name: str
    parts: Sequence[Part]

    @property
    def columns(self) -> list[str]:
        """Every column, spelled as in the first part that has it."""
        names: list[str] = []
        for part in self.parts:
            known = {fold(name) for name in names}
            names += [name for name in part.columns if name and fold(name) not in known]
        return list(dict.fromkeys(names))

    @property
    def common_columns(self) -> list[str]:
        """Those that every part has, once."""
        folded = [Counter(map(fold, part.columns)) for part in self.parts]
        once = [{name for name, times in Counter(part.columns).items() if times == 1} for part in self.parts]
        return [
            name
            for name in self.columns
            if all(name in own or f[fold(name)] == 1 for own, f in zip(once, folded, strict=True))
        ]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row of every part."""
        for part in self.parts:
            own = {name: find_column(name, part.columns, part.name) for name in columns}
            for batch in part.batches(list(dict.fromkeys(own.values()))):
                if batch.frame.height:
                    renamed = [batch.frame[theirs].alias(name) for name, theirs in own.items()]
                    yield Batch(pl.DataFrame(renamed), batch.place)


def find_column(wanted: str, columns: Sequence[str], source: str) -> str:
    """The column called `wanted`, in its exact spelling or else in any letter case and spacing."""
    found = [name for name in columns if name == wanted]
    found = found or [name for name in columns if fold(name) == fold(wanted)]
    if not found:
        raise InputError(f"{source} has no column {wanted!r}. Its columns are: {listed(columns)}.")
    if len(found) > 1:
        raise InputError(f"{source} has {len(found)} columns called {wanted!r}. Rename or remove all but one.")
    return found[0]


def listed(names: Sequence[str], most: int = 30) -> str:
    """Names for a message."""
    shown = ", ".join(repr(name[:60]) for name in names[:most] if name)
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
