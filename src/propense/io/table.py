"""What every reader offers: column names, and the chosen columns in batches."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Protocol

import polars as pl

from propense.errors import InputError

_FEWEST_ROWS, _MOST_ROWS = 50_000, 250_000


@lru_cache(maxsize=1 << 16)
def fold(name: str) -> str:
    """A column name without letter case, spaces or punctuation: ``User ID`` is ``userid``."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold() or name


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. Text formats give text, and conversion is left to the caller."""

    frame: pl.DataFrame
    place: Callable[[int], str]
    """For messages: a row's file, and after a comma where it stands there."""

    def refuse(self, column: str, bad: pl.Series, problem: str) -> None:
        """Raise for the first row where `bad` holds, naming its file, line, column and value."""
        if bad.any():
            raise self.error(column, int(bad.arg_true()[0]), problem)

    def error(self, column: str, row: int, problem: str) -> InputError:
        """About one cell."""
        return InputError(f"{self.place(row)}, column {column!r}: {str(self.frame[column][row])[:80]!r} {problem}")

    def filter(self, keep: pl.Series) -> "Batch":
        """The rows where `keep` holds, which still know their places."""
        if keep.all(ignore_nulls=False):
            return self
        return Batch(self.frame.filter(keep), lambda row: self.place(int(keep.arg_true()[row])))

    def slice(self, first: int, length: int) -> "Batch":
        """Consecutive rows, which still know their places."""
        return Batch(self.frame.slice(first, length), lambda row: self.place(first + row))

    def starts_a_file(self, row: int) -> bool:
        """Whether the row before it is of another file."""
        return row > 0 and len({self.place(own).rpartition(",")[0] for own in (row - 1, row)}) > 1

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """The rows of all, without a copy."""
        places = [batch.place for batch in batches]
        starts = list(accumulate((batch.frame.height for batch in batches), initial=0))

        def place(row: int) -> str:
            at = bisect_right(starts, row) - 1
            return places[at](row - starts[at])

        return batches[0] if len(batches) == 1 else cls(pl.concat((own.frame for own in batches), rechunk=False), place)


def resized(batches: Iterable[Batch], fewest: int, most: int) -> Iterator[Batch]:
    """Batches of `fewest` to `most` rows, wherever the files and their blocks end, as long as their types agree."""
    waiting, size = list[Batch](), 0
    for batch in batches:
        if waiting and waiting[0].frame.dtypes != batch.frame.dtypes:
            yield Batch.join(waiting)
            waiting, size = [], 0
        first = 0
        while first < batch.frame.height:
            waiting.append(batch.slice(first, most - size))
            first, size = (own + waiting[-1].frame.height for own in (first, size))
            if size >= fewest:
                yield Batch.join(waiting)
                waiting, size = [], 0
    if waiting:
        yield Batch.join(waiting)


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

    @cached_property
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

    def batches(self, columns: Sequence[str], fewest: int = _FEWEST_ROWS) -> Iterator[Batch]:
        """The given columns of every row of every part. Small batches are joined, since each has a fixed cost."""
        batches = (batch for part in self.parts for batch in _renamed(part, columns))
        return resized(batches, fewest, _MOST_ROWS)


def _renamed(part: Part, columns: Sequence[str]) -> Iterator[Batch]:
    own = {name: find_column(name, part.columns, part.name) for name in columns}
    for batch in part.batches(list(dict.fromkeys(own.values()))):
        if batch.frame.columns == list(own):
            yield batch
        else:
            yield Batch(pl.DataFrame([batch.frame[theirs].alias(name) for name, theirs in own.items()]), batch.place)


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
