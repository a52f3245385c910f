"""ID columns. An ID is its text, so 17850, ``17850`` and ``17850.0`` are one, and ``007`` is not ``7``."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from propense.core.arrays import GrowingArray, Ints
from propense.core.errors import InputError
from propense.core.hashing import Vocabulary, look_up
from propense.io.readers.conversions import binary_text
from propense.io.table import Batch

MISSING_IDS = ("\\N", "(not set)")
"""What MySQL and Google Analytics write for no user or item. Unlike ``NA`` or ``null``, it is nobody's name."""
SPREADSHEET_LIMIT = 1e15
"""The first number that has more digits than a spreadsheet keeps."""

_EXACT_FLOAT_LIMITS: dict[pl.DataType, float] = {pl.Float32(): 2.0**24, pl.Float64(): 2.0**53}
"""Below these, each type of float holds every whole number exactly."""
_NULL_INTEGER = np.iinfo(np.int64).min
"""Stands for an empty cell among integer IDs."""
_ROUNDED = r"^\d[.,]\d{1,9}E\+\d\d$"
"""How a spreadsheet exports a long number, as in ``1.23457E+17``."""
_CHECKED_ROWS = 200
"""A batch of text is searched for rounded IDs only if one shows among about this many of its rows."""


def id_text(values: pl.Series) -> pl.Series:
    """Convert a column of any type to the canonical text of its IDs, with null for an empty cell."""
    if values.dtype.is_integer():
        return values.cast(pl.String)
    if values.dtype.is_float():
        values = values.fill_nan(None)
        whole = values.cast(pl.Int64, strict=False)
        return whole.cast(pl.String).zip_with((whole == values).fill_null(value=False), values.cast(pl.String))
    if values.dtype == pl.Duration:
        return id_text(values.dt.total_seconds(fractional=True))
    if values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0+$", "")
    if values.dtype == pl.Binary:
        return binary_text(values)
    text = values.cast(pl.String)
    # Nearly all IDs need no tidying, and one search is cheaper than the three steps.
    if not text.str.contains(r"^$|[^!-~]|[.,]00?$").any():
        return text
    text = text.str.strip_chars().str.normalize("NFC").str.replace(r"^(-?[0-9]+)[.,]00?$", "${1}")
    return text.set(text == "", None)


def check_single_values(batch: Batch, column: str) -> None:
    """Refuse lists and Python objects."""
    dtype = batch.frame[column].dtype
    if dtype.is_nested() or dtype == pl.Object:
        raise InputError(f"{batch.locate(0)}, column {column!r}: expected single values, found {dtype}.")


def check_ids(batch: Batch, column: str) -> None:
    """Refuse IDs that lost digits before they got here, since different users may now look alike."""
    values = batch.frame[column]
    check_single_values(batch, column)
    advice = "has been rounded, so different IDs may look alike. Export the column as text or as integers."
    if values.dtype in _EXACT_FLOAT_LIMITS:
        magnitudes = values.fill_nan(None).abs()
        batch.refuse(column, magnitudes >= _EXACT_FLOAT_LIMITS[values.dtype], advice)
        # A spreadsheet keeps 15 digits of a number, and writes zeros for the rest.
        is_long = magnitudes >= SPREADSHEET_LIMIT
        if is_long.any() and (values.filter(is_long) % 10 == 0).all():
            batch.refuse(column, is_long, advice)
    elif values.dtype == pl.String:
        spread_rows = range(0, len(values), len(values) // _CHECKED_ROWS + 1)
        file_starts = [start for start in batch.file_starts if start < len(values)]
        if values.gather([*spread_rows, *file_starts]).str.contains(_ROUNDED).any():
            batch.refuse(column, values.str.contains(_ROUNDED), advice)


def common_dtype(dtypes: set[pl.DataType], ids: pl.Series) -> pl.DataType:
    """Return the type for IDs in results: an integer type if they came as whole numbers, and else text.

    Args:
        dtypes: The types that the column had in the input's batches.
        ids: The IDs, as text.
    """
    if not all(dtype.is_numeric() for dtype in dtypes):
        return pl.String()
    integer_type: pl.DataType = pl.Int64()
    if len(dtypes) == 1 and next(iter(dtypes)).is_integer():
        (integer_type,) = dtypes
    survives_cast = ids.cast(integer_type, strict=False).cast(pl.String).equals(ids)
    return integer_type if survives_cast else pl.String()


def _as_integers_or_text(values: pl.Series) -> pl.Series:
    """Return IDs without nulls: as Int64 where that loses nothing, which spares making text, and else as text."""
    if values.dtype.is_integer() or values.dtype.is_float():
        values = values.fill_nan(None) if values.dtype.is_float() else values
        whole = values.cast(pl.Int64, strict=False)
        exact = values.dtype.is_integer() or (whole == values).all()
        if exact and whole.null_count() == values.null_count() and whole.min() != _NULL_INTEGER:
            return whole.fill_null(_NULL_INTEGER) if whole.null_count() else whole
    text = values if values.dtype == pl.String else id_text(values)
    return text.fill_null("") if text.null_count() else text


@dataclass
class _Spellings:
    """The distinct raw values of one type, and the code of the ID that each spells."""

    raw: Vocabulary = field(default_factory=Vocabulary)
    codes: GrowingArray = field(default_factory=lambda: GrowingArray(np.int32))
    one_to_one: bool = True
    """Whether each spelling's index equals its ID's code, as it mostly does. That spares a look-up for each row."""


class IdEncoder:
    """An ordinal encoder for a column of IDs that comes in batches. Codes follow the order of first appearance.

    One ID may have several spellings, such as ``17850`` and ``17850.0``. Each is normalised only once.

    Args:
        blanks: IDs that count as empty cells.
    """

    def __init__(self, blanks: Sequence[str] = ()) -> None:
        self._ids = Vocabulary()
        self._blanks = blanks
        self._names: list[pl.Series] = [pl.Series(dtype=pl.String)]
        self._spellings: defaultdict[pl.DataType, _Spellings] = defaultdict(_Spellings)

    @property
    def ids(self) -> pl.Series:
        """The ID of each code."""
        return pl.concat(self._names, rechunk=True)

    def encode(self, values: pl.Series) -> tuple[Ints, pl.Series]:
        """Return each row's code, which is -1 for an empty cell, and the new IDs in the order of their codes."""
        values = _as_integers_or_text(values)
        spellings = self._spellings[values.dtype]
        spelling_indices, first_rows = spellings.raw.add(values)
        new_ids = self._add_spellings(spellings, values[first_rows]) if len(first_rows) else self._names[0]
        if spellings.one_to_one:
            return spelling_indices, new_ids
        return look_up(spellings.codes.values, spelling_indices), new_ids

    def _add_spellings(self, spellings: _Spellings, raw: pl.Series) -> pl.Series:
        """Record the codes of spellings that have not been seen before, and return the IDs among them that are new."""
        if raw.dtype != pl.String:
            raw = raw.set(raw == _NULL_INTEGER, None)
        ids = id_text(raw)
        if self._blanks:
            ids = ids.set(ids.is_in(self._blanks), None)
        codes = np.full(len(ids), -1, np.int32)
        if ids.null_count():
            is_present = ids.is_not_null().to_numpy()
            ids = ids.drop_nulls()
            codes[is_present], first_rows = self._ids.add(ids)
        else:
            codes[:], first_rows = self._ids.add(ids)
        spellings.one_to_one &= np.array_equal(codes, len(spellings.codes.values) + np.arange(len(codes)))
        spellings.codes.extend(codes)
        # They are copied through Arrow, so that they do not keep their whole batch in memory.
        new_ids = pl.Series(ids[first_rows].to_arrow(compat_level=pl.CompatLevel.oldest()))
        self._names.append(new_ids)
        return new_ids
