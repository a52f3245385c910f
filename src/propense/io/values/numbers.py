"""Number columns, as people and spreadsheets write them: ``1,234.5``, ``1.234,5``, ``(12)``, ``$5``."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, islice
from typing import NamedTuple

import polars as pl

from propense.core.errors import InputError
from propense.io.file_runs import file_of, split_by_file
from propense.io.table import Batch, Table
from propense.io.values.date_formats import is_text

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-")
"""Text that stands for no value, in lower case."""

_MAX_MAGNITUDE = 1e30
"""Larger values count as not finite. This leaves room below the limit of 32-bit floats."""
_PATTERN = r"^[-+]?(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})?({mark}\d*)?([eE][-+]?\d+)?$"
_FITS = {".": _PATTERN.format(mark=r"\.", group=","), ",": _PATTERN.format(mark=",", group=r"\.")}
"""For each decimal mark, the pattern of a number that has it, and the other mark between its groups of digits."""
_OTHER_MARK = {".": ",", ",": "."}
_UNAMBIGUOUS = re.compile(r"-?\d+([.,])(?:\d{1,2}|\d{4,})")
"""A mark before any number of digits but three cannot stand between thousands."""
_SAMPLE_SIZE = 1000
_QUICK_SAMPLE_SIZE = 20
_CLEARLY_NEARER = math.log(10)
"""The typical values of two files of one log seldom differ tenfold."""


class NumberColumn:
    """A reader for one column of numbers, which uses one decimal mark for each of the table's files.

    Args:
        table: The table, which is read ahead where a batch does not settle the mark.
        name: The column.
        decimal: The mark that the user gave, or None to infer it.
        usual_decimal: The mark to use if every value fits both, as ``1,234`` does. Without it, that is an error.
    """

    def __init__(self, table: Table, name: str, decimal: str | None, usual_decimal: str | None = None) -> None:
        self._table = table
        self._name = name
        self._given_mark = decimal
        self._usual_mark = usual_decimal
        self._mark = decimal
        self._is_first_batch = True
        self._source = f"{table.name}, column {name!r}"

    def read(self, batch: Batch) -> pl.Series:
        """Return the column as Float64, with null for an empty cell. Anything but a finite number is an error."""
        values = batch.frame[self._name]
        if len(self._table.parts) > 1 and is_text(values):
            numbers, bad = _finite(*self._parse_files(batch))
        else:
            numbers, bad = self.parse(values)
        batch.refuse(self._name, bad, "cannot be read as a finite number. Correct it, or leave the cell empty.")
        return numbers

    def parse(self, values: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Return the values as Float64, with null where empty or unreadable, and a mask of the unreadable ones."""
        if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration, pl.Object):
            raise InputError(f"{self._source}: expected numbers, found {values.dtype}.")
        if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
            numbers = values.cast(pl.Float64)
            if (numbers.abs().nan_max() or 0) < _MAX_MAGNITUDE:  # type: ignore[operator]  # NaN fails this too.
                return numbers, pl.zeros(len(numbers), pl.Boolean, eager=True)
            numbers = numbers.fill_nan(None)
            return _finite(numbers, numbers.is_not_null())
        text = values.cast(pl.String)
        # Only the first batch may settle the mark, since later ones may come in any order, on several threads.
        first_batch = [text] if self._is_first_batch else []
        self._is_first_batch = False
        if self._mark is None and _has_mark(text).any():
            self._mark = self._find_decimal_mark(first_batch)
        mark = self._mark or "."
        numbers, present = _parse_text(text, mark)
        if len(self._table.parts) > 1 and numbers.count() < present.sum():
            # These values may come from several files. One that fits only the other mark has just one meaning.
            numbers = numbers.fill_null(_parse_text(text, _OTHER_MARK[mark])[0])
        return _finite(numbers, present)

    def _find_decimal_mark(self, first_batch: list[pl.Series]) -> str:
        """Return the mark that the first batch shows, or else the first values of the table that show one."""
        found = _find_mark_evidence(chain(first_batch, self._texts(self._table)))
        return found.mark or self._fallback(found.example)

    def _fallback(self, example: str | None) -> str:
        """Return the mark for a column whose values do not tell. `example` is a value that fits both, if any does."""
        if example and not self._usual_mark:
            raise InputError(
                f"{self._source}: the mark in {example!r} could stand before decimals or between thousands. "
                "Decide with --decimal . or --decimal ,"
            )
        return self._usual_mark or "."

    def _texts(self, table: Table) -> Iterator[pl.Series]:
        columns = (batch.frame[self._name] for batch in table.batches([self._name]))
        return (values.cast(pl.String) for values in columns if is_text(values))

    def _parse_files(self, batch: Batch) -> tuple[pl.Series, pl.Series]:
        """Parse each file's rows under that file's mark. Neighbours with the same mark are parsed together."""
        text = batch.frame[self._name].cast(pl.String)
        if not _has_mark(text).any():
            return _parse_text(text, ".")
        runs = split_by_file(replace(batch, frame=text.to_frame()))
        parsed = [
            _parse_text(pl.concat(run.frame[self._name] for run in alike), mark)
            for mark, alike in groupby(runs, self._mark_of)
        ]
        numbers, present = (pl.concat(columns) for columns in zip(*parsed, strict=True))
        return numbers, present

    def _mark_of(self, run: Batch) -> str:
        """Return the mark for rows of one file. Only where they do not tell are the table's files examined."""
        text = run.frame[self._name]
        if mark := _obvious_mark(text):
            return mark
        found = _find_mark_evidence([text])
        if found.mark or not found.example:
            return found.mark or "."
        marks = self._marks_by_file
        distinct = set(marks.values())
        if len(distinct) > 1:
            return marks[file_of(run)]
        return next(iter(distinct), self._given_mark or ".")

    @cached_property
    def _marks_by_file(self) -> dict[str, str]:
        """The mark of each file that has any. The user, or else the other files, decide for a file that fits both."""
        files = {}
        for part in self._table.parts:
            texts = self._texts(Table(part.name, [part]))
            files[part.name] = _find_mark_evidence(islice(texts, 1) if self._given_mark else texts)
        marks = {name: found.mark for name, found in files.items() if found.mark}
        ambiguous_files = {name: found for name, found in files.items() if not found.mark and found.example}
        if self._given_mark:
            return dict.fromkeys(files, self._given_mark) | marks
        if not ambiguous_files:
            return marks
        if not marks:
            return dict.fromkeys(ambiguous_files, self._fallback(next(iter(ambiguous_files.values())).example))
        file_by_mark = {mark: name for name, mark in marks.items()}
        mark = next(iter(file_by_mark))
        usual_size = _log_size(pl.concat(files[name].sample for name in marks), mark)
        for name, found in ambiguous_files.items():
            if len(file_by_mark) > 1 or not _may_follow(found.sample, mark, usual_size):
                evidence = " and ".join(f"{file} has {sign!r}" for sign, file in file_by_mark.items())
                raise InputError(
                    f"{self._source}: {evidence} before its decimals, but {name} may differ: the mark in "
                    f"{found.example!r} could stand before decimals or between thousands. "
                    "Decide for such files with --decimal . or --decimal ,"
                )
        return dict.fromkeys(ambiguous_files, mark) | marks


class _MarkEvidence(NamedTuple):
    """What some text says about its decimal mark."""

    mark: str | None
    example: str | None
    """A value that fits both marks."""
    sample: pl.Series
    """The first values of the batch that settled the mark, or else of the one that has the example."""


def _find_mark_evidence(texts: Iterable[pl.Series]) -> _MarkEvidence:
    """Read on until values settle the decimal mark."""
    found = _MarkEvidence(mark=None, example=None, sample=pl.Series(dtype=pl.String))
    for text in texts:
        marked = text.filter(_has_mark(text))
        if marked.is_empty():
            continue
        sample = text.drop_nulls().head(_SAMPLE_SIZE)
        for values in map(_normalise, (marked.head(_SAMPLE_SIZE), marked)):
            point, comma = (values.str.contains(_FITS[mark]) for mark in ".,")
            if (point != comma).any():
                return _MarkEvidence(mark="." if point.sum() >= comma.sum() else ",", example=None, sample=sample)
            if not found.example and point.any():
                found = _MarkEvidence(mark=None, example=values.filter(point)[0], sample=sample)
    return found


def _obvious_mark(text: pl.Series) -> str | None:
    """Return the one mark that the first few values show, if any. It is a shortcut for folders of small files."""
    marks = {found[1] for value in text.head(_QUICK_SAMPLE_SIZE) if value and (found := _UNAMBIGUOUS.fullmatch(value))}
    return marks.pop() if len(marks) == 1 else None


def _may_follow(text: pl.Series, mark: str, usual_size: float) -> bool:
    """Return whether values that fit both marks are clearly more like those of the other files under `mark`.

    Where most of them have no mark, they are whole numbers of a like size either way, and nothing speaks against it.
    """
    if 2 * _has_mark(text).sum() < len(text):
        return True
    distance, other_distance = (abs(_log_size(text, reading) - usual_size) for reading in (mark, _OTHER_MARK[mark]))
    return distance + _CLEARLY_NEARER < other_distance


def _log_size(text: pl.Series, mark: str) -> float:
    """Return the logarithm of the typical value under `mark`. The two readings of ``12.500`` differ a thousandfold."""
    sizes = _parse_text(text, mark)[0].abs()
    typical = sizes.filter(sizes > 0).log().median()
    return typical if isinstance(typical, float) else 0.0


def _has_mark(text: pl.Series) -> pl.Series:
    return text.str.contains_any([".", ","])


def _parse_text(text: pl.Series, mark: str) -> tuple[pl.Series, pl.Series]:
    """Return the numbers under a decimal mark, and where a cell has a value, whether or not it is a number."""
    numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
    if mark == "." and numbers.null_count() == text.null_count() + (text == "").sum():
        return numbers, numbers.is_not_null()
    text = _normalise(text)
    plain = text.str.replace_all(_OTHER_MARK[mark], "", literal=True).str.replace(",", ".")
    return plain.cast(pl.Float64, strict=False).set(~text.str.contains(_FITS[mark]), None), text.is_not_null()


def _finite(numbers: pl.Series, present: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the numbers that are finite, and where a cell has some other value."""
    bad = present & ~(numbers.abs() < _MAX_MAGNITUDE).fill_null(value=False)
    return numbers.set(bad, None), bad


def _normalise(text: pl.Series) -> pl.Series:
    """Remove currency signs and spaces, write ``(12)`` and ``12-`` as ``-12``, and make missing values null."""
    text = text.str.normalize("NFKC").str.replace_all(r"[\s'\p{Sc}]", "").str.replace("\u2212", "-")
    text = text.set(text.str.to_lowercase().is_in(MISSING), None)
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
