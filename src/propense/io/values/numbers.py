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
from propense.io.table import Batch, Table
from propense.io.values.runs import file_of, split_by_file

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-")
"""Text that stands for no value, in lower case."""

_LARGEST = 1e30
_PATTERN = r"^[-+]?(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})?({mark}\d*)?([eE][-+]?\d+)?$"
_FITS = {".": _PATTERN.format(mark=r"\.", group=","), ",": _PATTERN.format(mark=",", group=r"\.")}
_OTHER_MARK = {".": ",", ",": "."}
_ONE_MEANING = re.compile(r"-?\d+([.,])(?:\d{1,2}|\d{4,})")
_SAMPLE_SIZE, _GLANCE = 1000, 20
_CLEARLY_NEARER = math.log(10)
"""The typical values of two files of one log seldom differ tenfold."""


class NumberColumn:
    """Reads one column of a table as numbers, under one decimal mark for each of its files."""

    def __init__(self, table: Table, name: str, decimal: str | None, usual_decimal: str | None = None) -> None:
        self._table, self._name = table, name
        self._given, self._decimal, self._usual, self._is_first = decimal, decimal, usual_decimal, True
        self._source = f"{table.name}, column {name!r}"

    def read(self, batch: Batch) -> pl.Series:
        """Float64 values. Empty cells give nulls; any other value that is no finite number is an error."""
        values = batch.frame[self._name]
        if len(self._table.parts) > 1 and values.dtype in (pl.String, pl.Categorical, pl.Enum):
            numbers, bad = _finite(*self._parse_files(batch))
        else:
            numbers, bad = self.parse(values)
        batch.refuse(self._name, bad, "cannot be read as a finite number. Correct it, or leave the cell empty.")
        return numbers

    def parse(self, values: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Float64 values with nulls for what is missing or unreadable, and where it is unreadable."""
        if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration, pl.Object):
            raise InputError(f"{self._source}: expected numbers, found {values.dtype}.")
        if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
            numbers = values.cast(pl.Float64).fill_nan(None)
            return _finite(numbers, numbers.is_not_null())
        text = values.cast(pl.String)
        # Later batches may come in any order, on several threads.
        at_hand, self._is_first = [text] * self._is_first, False
        if self._decimal is None and _has_mark(text).any():
            self._decimal = self._find_decimal_mark(at_hand)
        mark = self._decimal or "."
        numbers, present = _parse_text(text, mark)
        if len(self._table.parts) > 1 and numbers.count() < present.sum():
            # These values may come from several files. One that fits only the other mark has just one meaning.
            numbers = numbers.fill_null(_parse_text(text, _OTHER_MARK[mark])[0])
        return _finite(numbers, present)

    def _find_decimal_mark(self, at_hand: list[pl.Series]) -> str:
        """From the values at hand, or else the first of the table that settle it: ``1,234`` could be either."""
        found = _examine(chain(at_hand, self._texts(self._table)))
        return found.mark or self._fallback(found.example)

    def _fallback(self, example: str | None) -> str:
        if example and not self._usual:
            raise InputError(
                f"{self._source}: the mark in {example!r} could stand before decimals or between thousands. "
                "Decide with --decimal . or --decimal ,"
            )
        return self._usual or "."

    def _texts(self, table: Table) -> Iterator[pl.Series]:
        columns = (batch.frame[self._name] for batch in table.batches([self._name]))
        return (values.cast(pl.String) for values in columns if values.dtype in (pl.String, pl.Categorical, pl.Enum))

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
        numbers, present = (pl.concat(pieces) for pieces in zip(*parsed, strict=True))
        return numbers, present

    def _mark_of(self, run: Batch) -> str:
        """Return the mark for rows of one file. Only where they do not tell are the table's files examined."""
        text = run.frame[self._name]
        if mark := _obvious_mark(text):
            return mark
        found = _examine([text])
        if found.mark or not found.example:
            return found.mark or "."
        marks = self._marks_by_file
        if len(distinct := set(marks.values())) > 1:
            return marks[file_of(run)]
        return next(iter(distinct), self._given or ".")

    @cached_property
    def _marks_by_file(self) -> dict[str, str]:
        """The mark of each file that has any. `decimal`, or else the other files, decide for a file that fits both."""
        files = {}
        for part in self._table.parts:
            texts = self._texts(Table(part.name, [part]))
            files[part.name] = _examine(islice(texts, 1) if self._given else texts)
        marks = {name: found.mark for name, found in files.items() if found.mark}
        open_files = {name: found for name, found in files.items() if not found.mark and found.example}
        if self._given:
            return dict.fromkeys(files, self._given) | marks
        if not open_files:
            return marks
        if not marks:
            return dict.fromkeys(open_files, self._fallback(next(iter(open_files.values())).example))
        file_by_mark = {mark: name for name, mark in marks.items()}
        mark = next(iter(file_by_mark))
        usual_size = _log_size(pl.concat(files[name].sample for name in marks), mark)
        for name, found in open_files.items():
            if len(file_by_mark) > 1 or not _may_follow(found.sample, mark, usual_size):
                evidence = " and ".join(f"{file} has {sign!r}" for sign, file in file_by_mark.items())
                raise InputError(
                    f"{self._source}: {evidence} before its decimals, but {name} may differ: the mark in "
                    f"{found.example!r} could stand before decimals or between thousands. "
                    "Decide for such files with --decimal . or --decimal ,"
                )
        return dict.fromkeys(open_files, mark) | marks


class _Examined(NamedTuple):
    """What some text says about its decimal mark."""

    mark: str | None
    example: str | None
    """A value that fits both marks."""
    sample: pl.Series
    """The first values of the batch that settled the mark, or else of the one that has the example."""


def _examine(texts: Iterable[pl.Series]) -> _Examined:
    """Read on until values settle the decimal mark."""
    found = _Examined(mark=None, example=None, sample=pl.Series(dtype=pl.String))
    for text in texts:
        marked = text.filter(_has_mark(text))
        if marked.is_empty():
            continue
        sample = text.drop_nulls().head(_SAMPLE_SIZE)
        for values in map(_tidy, (marked.head(_SAMPLE_SIZE), marked)):
            point, comma = (values.str.contains(_FITS[mark]) for mark in ".,")
            if (point != comma).any():
                return _Examined(mark="." if point.sum() >= comma.sum() else ",", example=None, sample=sample)
            if not found.example and point.any():
                found = _Examined(mark=None, example=values.filter(point)[0], sample=sample)
    return found


def _obvious_mark(text: pl.Series) -> str | None:
    """Return the one mark that the first few values show. It spares a folder of small files the cost of `_examine`."""
    marks = {found[1] for value in text.head(_GLANCE) if value and (found := _ONE_MEANING.fullmatch(value))}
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
    text = _tidy(text)
    plain = text.str.replace_all(_OTHER_MARK[mark], "", literal=True).str.replace(",", ".")
    return plain.cast(pl.Float64, strict=False).set(~text.str.contains(_FITS[mark]), None), text.is_not_null()


def _finite(numbers: pl.Series, present: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the numbers that are finite, and where a cell has some other value."""
    bad = present & ~(numbers.abs() < _LARGEST).fill_null(value=False)
    return numbers.set(bad, None), bad


def _tidy(text: pl.Series) -> pl.Series:
    """Without currency signs and spaces, with a plain leading minus, and null where missing."""
    text = text.str.normalize("NFKC").str.replace_all(r"[\s'\p{Sc}]", "").str.replace("\u2212", "-")
    text = text.set(text.str.to_lowercase().is_in(MISSING), None)
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
