"""The interface of every reader: a table has column names, and yields any of its columns in batches of rows."""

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

_MIN_BATCH_ROWS = 50_000
"""Every batch has a fixed cost, so smaller ones are joined."""
_MAX_BATCH_ROWS = 250_000
"""Larger batches are split, which bounds the memory that converting one takes."""
_PREVIOUS_ROWS = 100
"""A batch keeps this many rows of the one before: enough to hold a value, though some cells are empty."""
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
    """Consecutive rows of a table. Text formats give text, and conversion is left to the caller."""

    frame: pl.DataFrame
    locate: Callable[[int], str]
    """Gives the file and the line of a row of the frame, for messages. It may read the file again."""
    file_starts: tuple[int, ...] = ()
    """The indices of the rows at which a file starts."""
    previous: pl.DataFrame | None = None
    """The last rows of the batch before, for checks that span batches. Slicing and filtering drop them."""

    def refuse(self, column: str, bad: pl.Series, problem: str) -> None:
        """Raise an `InputError` for the first row where `bad` is true, if there is one.

        The message names the row's file and line and its value in `column`, and goes on with `problem`.
        """
        if bad.any():
            row = int(bad.arg_true()[0])
            value = str(self.frame[column][row])[:80]
            raise InputError(f"{self.locate(row)}, column {column!r}: {value!r} {problem}")

    def filter(self, keep: pl.Series) -> "Batch":
        """Return the rows where `keep` is true. Messages still give their original lines."""
        if keep.all(ignore_nulls=False):
            return self
        rows = keep.arg_true()
        file_starts = tuple(rows.search_sorted(pl.Series(self.file_starts, dtype=rows.dtype)))
        return Batch(frame=self.frame.filter(keep), locate=lambda row: self.locate(rows[row]), file_starts=file_starts)

    def slice(self, first: int, length: int) -> "Batch":
        """Return `length` rows from the row `first` on. Messages still give their original lines."""
        file_starts = tuple(start - first for start in self.file_starts if first <= start < first + length)
        return Batch(
            frame=self.frame.slice(first, length), locate=lambda row: self.locate(first + row), file_starts=file_starts
        )

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """Concatenate batches without copying their rows."""
        locators = [batch.locate for batch in batches]
        offsets = list(accumulate((batch.frame.height for batch in batches), initial=0))

        def locate(row: int) -> str:
            index = bisect_right(offsets, row) - 1
            return locators[index](row - offsets[index])

        file_starts = [
            offset + start for offset, batch in zip(offsets, batches, strict=False) for start in batch.file_starts
        ]
        frame = pl.concat((batch.frame for batch in batches), rechunk=False)
        return cls(frame=frame, locate=locate, file_starts=tuple(file_starts))


def rebatch(batches: Iterable[Batch], min_rows: int, max_rows: int) -> Iterator[Batch]:
    """Yield the same rows in batches of `min_rows` to `max_rows` rows.

    A batch is shorter only at the end, or where the columns' types change from one file to the next.
    """
    pending: list[Batch] = []
    n_pending = 0
    for batch in batches:
        if pending and pending[0].frame.dtypes != batch.frame.dtypes:
            yield Batch.join(pending)
            pending = []
            n_pending = 0
        start = 0
        while start < batch.frame.height:
            taken = batch.slice(start, max_rows - n_pending)
            pending.append(taken)
            start += taken.frame.height
            n_pending += taken.frame.height
            if n_pending >= min_rows:
                yield Batch.join(pending)
                pending = []
                n_pending = 0
    if pending:
        yield Batch.join(pending)


class TablePart(Protocol):
    """One file, worksheet or frame of a table."""

    name: str
    columns: list[str]

    @property
    def encoding(self) -> str | None:
        """The encoding that its text has so far been read in. It is None for UTF-8, and for what is not a text file."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the given columns of every row."""


@runtime_checkable
class SampledPart(Protocol):
    """A part that can be sampled without being read whole."""

    def estimate_rows(self) -> int:
        """Estimate the number of rows without reading them, or return 0 if that cannot be done."""

    def runs(self, columns: Sequence[str], places: Sequence[float], n_rows: int) -> Iterator[pl.DataFrame]:
        """Yield about `n_rows` consecutive rows at each of the ascending places, from 0 (start) to 1 (end).

        A part that cannot seek yields its rows from the start, for as long as the caller takes them.
        """


@runtime_checkable
class PeekedPart(Protocol):
    """A part that has seen its first row on being opened."""

    def first_cell(self, column: str) -> str:
        """Return the text of a column in the first row, which is empty if there is no row."""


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
        return sorted({encoding for part in self.parts if (encoding := part.encoding)})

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
        """The columns that every part has exactly once, so that they can be read without an error."""
        common = list(self.columns)
        for part in self.parts:
            exact = Counter(part.columns)
            normalised = Counter(map(normalise_name, part.columns))
            common = [name for name in common if exact[name] == 1 or normalised[normalise_name(name)] == 1]
        return common

    def batches(self, columns: Sequence[str], min_rows: int = _MIN_BATCH_ROWS) -> Iterator[Batch]:
        """Yield the given columns of every row of every part, in batches of at least `min_rows` rows where possible."""
        batches = (batch for part in self.parts for batch in _read_part(part, columns))
        previous = None
        for batch in rebatch(batches, min_rows, _MAX_BATCH_ROWS):
            yield replace(batch, previous=previous)
            previous = batch.frame.tail(_PREVIOUS_ROWS)


def _read_part(part: TablePart, columns: Sequence[str]) -> Iterator[Batch]:
    """Yield a part's batches with the columns spelled as in `columns`, and with its first row marked as a file's."""
    spellings = {name: find_column(name, part.columns, part.name) for name in columns}
    for index, batch in enumerate(part.batches(list(dict.fromkeys(spellings.values())))):
        frame = batch.frame
        if frame.columns != list(spellings):
            frame = pl.DataFrame([frame[spelling].alias(name) for name, spelling in spellings.items()])
        yield Batch(
            frame=frame, locate=batch.locate, file_starts=(0, *batch.file_starts) if index == 0 else batch.file_starts
        )


def find_column(name: str, columns: Sequence[str], source: str) -> str:
    """Return the one of `columns` that is called `name`, exactly or else in any letter case and spacing.

    `source` names the table in the error that is raised if there is none, or more than one.
    """
    matches = [column for column in columns if column == name]
    if not matches:
        matches = [column for column in columns if normalise_name(column) == normalise_name(name)]
    if not matches:
        raise InputError(f"{source} has no column {name!r}. Its columns are: {quote_names(columns)}.")
    if len(matches) > 1:
        raise InputError(f"{source} has {len(matches)} columns called {name!r}. Rename or remove all but one.")
    return matches[0]


def quote_names(names: Sequence[str], limit: int = 30) -> str:
    """Quote and join names for a message. Those beyond the first `limit` are only counted."""
    shown = ", ".join(repr(name[:60]) for name in names[:limit] if name)
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
