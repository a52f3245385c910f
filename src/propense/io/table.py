"""What every reader offers: column names, and the chosen columns in batches."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Protocol, runtime_checkable

import polars as pl

from propense.core.errors import InputError

_FEWEST_ROWS, _MOST_ROWS = 50_000, 250_000
_PREVIOUS_ROWS = 100
"""Enough to have a value, though some cells are empty."""
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")
"""The type that RecBole writes after each column's name, as in ``user_id:token``."""


class EmptyInputError(InputError):
    """A file holds nothing. Among other files, it is left out."""


@lru_cache(maxsize=1 << 16)
def normalise_name(name: str) -> str:
    """Return a column's name without letter case, spaces, punctuation or type: ``User ID`` is ``userid``."""
    name = RECBOLE_TYPE.sub("", name)
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold() or name


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. Text formats give text, and conversion is left to the caller."""

    frame: pl.DataFrame
    place: Callable[[int], str]
    """Where a row of the frame stands in its file, for messages."""
    seams: tuple[int, ...] = ()
    """The rows at which another file starts."""
    previous: pl.DataFrame | None = None
    """The last rows of the batch before, for checks that span batches. Parts of a batch do not keep it."""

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
        rows = keep.arg_true()
        seams = tuple(rows.search_sorted(pl.Series(self.seams, dtype=rows.dtype)))
        return Batch(self.frame.filter(keep), lambda row: self.place(rows[row]), seams)

    def slice(self, first: int, length: int) -> "Batch":
        """Consecutive rows, which still know their places."""
        seams = tuple(seam - first for seam in self.seams if first <= seam < first + length)
        return Batch(self.frame.slice(first, length), lambda row: self.place(first + row), seams)

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """The rows of all, without a copy."""
        places = [batch.place for batch in batches]
        starts = list(accumulate((batch.frame.height for batch in batches), initial=0))

        def place(row: int) -> str:
            at = bisect_right(starts, row) - 1
            return places[at](row - starts[at])

        seams = tuple(start + seam for start, own in zip(starts, batches, strict=False) for seam in own.seams)
        return cls(pl.concat((own.frame for own in batches), rechunk=False), place, seams)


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


class TablePart(Protocol):
    """One file, or one frame in memory."""

    name: str
    columns: list[str]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """The given columns of every row."""


@runtime_checkable
class SampledPart(Protocol):
    """What a part offers besides, if it can be sampled without being read whole."""

    def estimate_rows(self) -> int:
        """Estimate the number of rows without reading them, or return 0 if that cannot be done."""

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield about `n_rows` consecutive rows at each of the ascending places, from 0 (start) to 1 (end).

        A part that cannot seek yields its rows from the start, for as long as the caller takes them.
        """


@dataclass(frozen=True)
class Table:
    """One or more parts, read as a whole. Their headers may differ in order, case and spacing."""

    name: str
    parts: Sequence[TablePart]
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Each file or sheet that was found and is not read, with the reason, such as ``"it is empty"``."""

    @property
    def encodings(self) -> list[str]:
        """The encodings other than UTF-8 that its text has so far been read in."""
        return sorted({encoding for part in self.parts if (encoding := getattr(part, "encoding", None))})

    @cached_property
    def columns(self) -> list[str]:
        """Every column, spelled as in the first part that has it."""
        names: list[str] = []
        for part in self.parts:
            known = {normalise_name(name) for name in names}
            names += [name for name in part.columns if name and normalise_name(name) not in known]
        return list(dict.fromkeys(names))

    @property
    def common_columns(self) -> list[str]:
        """Those that every part has, once."""
        folded = [Counter(map(normalise_name, part.columns)) for part in self.parts]
        once = [{name for name, times in Counter(part.columns).items() if times == 1} for part in self.parts]
        return [
            name
            for name in self.columns
            if all(name in own or f[normalise_name(name)] == 1 for own, f in zip(once, folded, strict=True))
        ]

    def batches(self, columns: Sequence[str], fewest: int = _FEWEST_ROWS) -> Iterator[Batch]:
        """The given columns of every row of every part. Small batches are joined, since each has a fixed cost."""
        batches = (batch for part in self.parts for batch in _renamed(part, columns))
        previous = None
        for batch in resized(batches, fewest, _MOST_ROWS):
            yield replace(batch, previous=previous)
            previous = batch.frame.tail(_PREVIOUS_ROWS)


def _renamed(part: TablePart, columns: Sequence[str]) -> Iterator[Batch]:
    own = {name: find_column(name, part.columns, part.name) for name in columns}
    for at, batch in enumerate(part.batches(list(dict.fromkeys(own.values())))):
        frame = batch.frame
        if frame.columns != list(own):
            frame = pl.DataFrame([frame[theirs].alias(name) for name, theirs in own.items()])
        yield Batch(frame, batch.place, (0,) * (at == 0) + batch.seams)


def find_column(wanted: str, columns: Sequence[str], source: str) -> str:
    """The column called `wanted`, in its exact spelling or else in any letter case and spacing."""
    found = [name for name in columns if name == wanted]
    found = found or [name for name in columns if normalise_name(name) == normalise_name(wanted)]
    if not found:
        raise InputError(f"{source} has no column {wanted!r}. Its columns are: {listed(columns)}.")
    if len(found) > 1:
        raise InputError(f"{source} has {len(found)} columns called {wanted!r}. Rename or remove all but one.")
    return found[0]


def listed(names: Sequence[str], most: int = 30) -> str:
    """Names for a message."""
    shown = ", ".join(repr(name[:60]) for name in names[:most] if name)
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
