"""ID columns. An ID is its text, so 17850, ``17850`` and ``17850.0`` are one, and ``007`` is not ``7``."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from propense.core.arrays import GrowingArray, Ints
from propense.core.errors import InputError
from propense.core.hashing import Vocabulary, look_up
from propense.io.readers.binary import binary_text
from propense.io.table import Batch

NOBODY = ("\\N", "(not set)")
"""What MySQL and Google Analytics write for no user or item. Unlike ``NA`` or ``null``, it is nobody's name."""
_SPREADSHEET_LIMIT = 1e15
"""The first number that has more digits than a spreadsheet keeps."""

_EXACT_FLOATS: dict[pl.DataType, float] = {pl.Float32(): 2.0**24, pl.Float64(): 2.0**53}
_NO_NUMBER = np.iinfo(np.int64).min
_ROUNDED = r"^\d[.,]\d{1,9}E\+\d\d$"


def id_text(values: pl.Series) -> pl.Series:
    """Each value's text as an ID, or null for an empty cell."""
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
    if (dtype := batch.frame[column].dtype).is_nested() or dtype == pl.Object:
        raise InputError(f"{batch.place(0)}, column {column!r}: expected single values, found {dtype}.")


def check_ids(batch: Batch, column: str) -> None:
    """Refuse IDs that lost digits before they got here, since different users may now look alike."""
    values = batch.frame[column]
    check_single_values(batch, column)
    advice = "has been rounded, so different IDs may look alike. Export the column as text or as integers."
    if values.dtype in _EXACT_FLOATS:
        magnitudes = values.fill_nan(None).abs()
        batch.refuse(column, magnitudes >= _EXACT_FLOATS[values.dtype], advice)
        # A spreadsheet keeps 15 digits of a number, and writes zeros for the rest.
        is_long = magnitudes >= _SPREADSHEET_LIMIT
        if is_long.any() and (values.filter(is_long) % 10 == 0).all():
            batch.refuse(column, is_long, advice)
    elif values.dtype == pl.String:  # Rows from all over, and the first of each file.
        rows = [*range(0, len(values), len(values) // 200 + 1), *(seam for seam in batch.seams if seam < len(values))]
        if values.gather(rows).str.contains(_ROUNDED).any():
            batch.refuse(column, values.str.contains(_ROUNDED), advice)


def common_dtype(dtypes: set[pl.DataType], ids: pl.Series) -> pl.DataType:
    """How to give back `ids` that came as `dtypes`: whole numbers as integers, and everything else as text."""
    dtype = next(iter(dtypes)) if len(dtypes) == 1 and next(iter(dtypes)).is_integer() else pl.Int64()
    is_whole = all(own.is_numeric() for own in dtypes) and ids.cast(dtype, strict=False).cast(pl.String).equals(ids)
    return dtype if is_whole else pl.String()


def _as_integers_or_text(values: pl.Series) -> pl.Series:
    """Int64 where that loses nothing, since it spares writing each row as text. No nulls either way."""
    if values.dtype.is_integer() or values.dtype.is_float():
        values = values.fill_nan(None) if values.dtype.is_float() else values
        whole = values.cast(pl.Int64, strict=False)
        exact = values.dtype.is_integer() or (whole == values).all()
        if exact and whole.null_count() == values.null_count() and whole.min() != _NO_NUMBER:
            return whole.fill_null(_NO_NUMBER) if whole.null_count() else whole
    text = values if values.dtype == pl.String else id_text(values)
    return text.fill_null("") if text.null_count() else text


@dataclass
class _Spellings:
    """The distinct raw values of one type, and the code of the ID that each spells."""

    raw: Vocabulary = field(default_factory=Vocabulary)
    codes: GrowingArray = field(default_factory=lambda: GrowingArray(np.int32))
    one_to_one: bool = True
    """Whether each spelling's own number is its ID's code, as it mostly is."""


class IdCodes:
    """Numbers the IDs of a column across batches, tidying each distinct spelling only once."""

    def __init__(self, blanks: Sequence[str] = ()) -> None:
        self._ids, self._blanks = Vocabulary(), blanks
        self._names: list[pl.Series] = [pl.Series(dtype=pl.String)]
        self._spellings: defaultdict[pl.DataType, _Spellings] = defaultdict(_Spellings)

    @property
    def names(self) -> pl.Series:
        """The ID of each code."""
        return pl.concat(self._names, rechunk=True)

    def encode(self, values: pl.Series) -> tuple[Ints, pl.Series]:
        """Each row's code, or -1 for an empty cell; and the IDs that are new, in order of their codes."""
        values = _as_integers_or_text(values)
        spellings = self._spellings[values.dtype]
        spelling, first_rows = spellings.raw.add(values)
        new = self._names[0]
        if len(first_rows):
            raw = values[first_rows]
            text = id_text(raw if raw.dtype == pl.String else raw.set(raw == _NO_NUMBER, None))
            text = text.set(text.is_in(self._blanks), None) if self._blanks else text
            codes = np.full(len(text), -1, np.int32)
            present = text.is_not_null().to_numpy() if text.null_count() else slice(None)
            text = text.drop_nulls() if text.null_count() else text
            codes[present], first_rows = self._ids.add(text)
            spellings.one_to_one &= np.array_equal(codes, len(spellings.codes.values) + np.arange(len(codes)))
            spellings.codes.extend(codes)
            # Copied through Arrow, so that the names do not keep their whole batch in memory.
            new = pl.Series(text[first_rows].to_arrow(compat_level=pl.CompatLevel.oldest()))
            self._names.append(new)
        return spelling if spellings.one_to_one else look_up(spellings.codes.values, spelling), new
