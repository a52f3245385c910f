"""Number columns, as people and spreadsheets write them: ``1,234.5``, ``1.234,5``, ``(12)``, ``$5``."""

from itertools import chain

import polars as pl

from propense.errors import InputError
from propense.io.table import Batch, Table

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-")
"""Text that stands for no value, in lower case."""

_LARGEST = 1e30
_PATTERN = r"^[-+]?(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})?({mark}\d*)?([eE][-+]?\d+)?$"
_FITS = {".": _PATTERN.format(mark=r"\.", group=","), ",": _PATTERN.format(mark=",", group=r"\.")}


class NumberColumn:
    """Reads one column of a table as numbers, under one decimal mark for all its batches."""

    def __init__(self, table: Table, name: str, decimal: str | None, usual_decimal: str | None = None) -> None:
        self._table, self._name = table, name
        self._decimal, self._usual, self._is_first = decimal, usual_decimal, True

    def read(self, batch: Batch) -> pl.Series:
        """Float64 values. Empty cells give nulls; any other value that is no finite number is an error."""
        numbers, bad = self.parse(batch.frame[self._name])
        batch.refuse(self._name, bad, "cannot be read as a finite number. Correct it, or leave the cell empty.")
        return numbers

    def parse(self, values: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Float64 values with nulls for what is missing or unreadable, and where it is unreadable."""
        if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration, pl.Object):
            raise InputError(f"{self._table.name}, column {self._name!r}: expected numbers, found {values.dtype}.")
        if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
            numbers = values.cast(pl.Float64).fill_nan(None)
            present = numbers.is_not_null()
        else:
            numbers, present = self._parse_text(values.cast(pl.String))
        bad = present & ~(numbers.abs() < _LARGEST).fill_null(value=False)
        return numbers.set(bad, None), bad

    def _parse_text(self, text: pl.Series) -> tuple[pl.Series, pl.Series]:
        # Later batches may come in any order, on several threads.
        at_hand, self._is_first = [text] * self._is_first, False
        if self._decimal is None and text.str.contains_any([".", ","]).any():
            self._decimal = self._find_decimal_mark(at_hand)
        mark = self._decimal or "."
        numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
        if mark == "." and numbers.null_count() == text.null_count() + (text == "").sum():
            return numbers, numbers.is_not_null()
        text = _tidy(text)
        plain = text.str.replace_all("," if mark == "." else ".", "", literal=True).str.replace(",", ".")
        return plain.cast(pl.Float64, strict=False).set(~text.str.contains(_FITS[mark]), None), text.is_not_null()

    def _find_decimal_mark(self, at_hand: list[pl.Series]) -> str:
        """From the values at hand, or else the first of the table that settle it: ``1,234`` could be either."""
        example = None
        for text in chain(at_hand, (batch.frame[self._name] for batch in self._table.batches([self._name]))):
            if text.dtype != pl.String:
                continue
            marked = text.filter(text.str.contains_any([".", ","]))
            for sample in map(_tidy, (marked.head(1000), marked)):
                point, comma = (sample.str.contains(_FITS[mark]) for mark in ".,")
                if (point != comma).any():
                    return "." if point.sum() >= comma.sum() else ","
                example = example or sample.filter(point).first()
        if example and not self._usual:
            raise InputError(
                f"{self._table.name}, column {self._name!r}: the mark in {example!r} could stand before "
                "decimals or between thousands. Decide with --decimal . or --decimal ,"
            )
        return self._usual or "."


def _tidy(text: pl.Series) -> pl.Series:
    """Without currency signs and spaces, with a plain leading minus, and null where missing."""
    text = text.str.normalize("NFKC").str.replace_all(r"[\s'\p{Sc}]", "").str.replace("\u2212", "-")
    text = text.set(text.str.to_lowercase().is_in(MISSING), None)
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
