"""What each column of a table is taken for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.core.arrays import Floats
from propense.encoding.lists import as_lists, guess_separators, has_counts, stated_separators
from propense.encoding.tolerance import STRAY_SHARE, are_placeholders, parse_numbers
from propense.io.values.dates import TimeEvidence, time_evidence
from propense.io.values.ids import id_text
from propense.io.values.numbers import NumberColumn

MAIN, USERS, ITEMS = 0, 1, 2
"""Which table a field is in."""
SIDES = {USERS: "user", ITEMS: "item"}
OTHER, USER, POSITION = 0, 1, 2
"""What a field describes."""
ID_KINDS, LIST_KINDS = ("id", "flag", "hour", "weekday"), ("list", "counts", "commas", "sparse")

_ID_NAME = r"(?i:(^|[\W_])(id|uid|code|key|zip|postcode|sku|hash))$|[a-z](Id|ID)$"
_QUANTITY_NAME = (
    r"(^|_)(ms|millis|secs?|seconds|minutes|duration|length|bytes|distance|height|width|weight"
    r"|price|amount|cost|income|count|cnt|total|views|likes|followers)$|^(n|num|duration|price)_"
)
_NUMBER_LIKE = r"^\W{0,3}\d[\d\s.,'eE+\-)\p{Sc}]*$"
_SAMPLED_CELLS = 2000
_MIN_Z_SCORE = 3.5
"""In standard deviations. Chance gives that in fewer than one column of a thousand."""
_FEW_VALUES = 20
"""So few distinct numbers lose nothing by having a weight each."""
_MANY_VALUES = 1000
"""So many distinct quantities are too rare, one by one, for a weight each."""


@dataclass(frozen=True)
class Field:
    """One reading of one column. A time has two readings, and whole numbers may have two.

    A ``flag`` is true or false in any letter case. A ``list`` is ``a|b|c``, ``counts`` are ``a:3|b:1``, and ``sparse``
    is counts that are not scaled by their number. ``commas`` is a ``list`` that is hashed under that name.
    """

    column: str
    kind: str
    table: int = MAIN
    role: int = OTHER
    separators: str = ""
    """What parts a list's items, besides a bar."""

    def __post_init__(self) -> None:
        if self.kind not in (*ID_KINDS, *LIST_KINDS, "number") or not (0 <= self.table <= 2 and 0 <= self.role <= 2):
            raise ValueError(f"the field {self.column!r} is of no known kind")

    @property
    def name(self) -> str:
        """The column's name, whatever its letter case and spaces."""
        return "_".join(self.column.casefold().split())

    def split(self, values: pl.Series) -> pl.Series:
        """Return the items of each cell of a list field."""
        return as_lists(values, self.separators)


def guess_fields(values: pl.Series, numbers: NumberColumn, y: Floats | None) -> tuple[Field, ...]:
    """Return the readings of a column, judging by some of its rows with the labels `y`. It may have none."""
    if isinstance(values.dtype, pl.List | pl.Array):
        return () if values.dtype.inner.is_nested() else (list_field(values),)
    if values.dtype.is_nested() or values.dtype == pl.Object:
        return ()
    text = filled_cells(values)
    separators = guess_separators(text) if len(text) else None
    if separators is not None and not holds_dates(values):
        return (_list_field(text, separators),)
    return tuple(Field(values.name, kind) for kind in _single_kinds(values, text, numbers, y))


def list_field(values: pl.Series) -> Field:
    """Return the reading of a column that is known to hold lists."""
    if values.dtype.is_nested():
        return _list_field(values.head(_SAMPLED_CELLS), "")
    return _list_field(filled_cells(values), stated_separators(id_text(values)))


def _list_field(cells: pl.Series, separators: str) -> Field:
    return Field(cells.name, "counts" if has_counts(as_lists(cells, separators)) else "list", separators=separators)


def filled_cells(values: pl.Series, most: int = _SAMPLED_CELLS) -> pl.Series:
    """Return filled cells from all over a column, as text."""
    filled = values.drop_nulls()
    filled = filled.filter(filled != "") if filled.dtype == pl.String else filled
    return id_text(filled.gather_every(len(filled) // most + 1)).drop_nulls()


def _single_kinds(values: pl.Series, text: pl.Series, numbers: NumberColumn, y: Floats | None) -> tuple[str, ...]:
    """Return the kinds of a column with one value a cell. `text` is some of its filled cells."""
    if values.dtype in (pl.Date, pl.Datetime):
        return "hour", "weekday"
    if not len(text):
        return ("number",) if values.dtype.is_float() else ("id",)
    if text.str.to_lowercase().is_in(["true", "false"]).all():
        return ("flag",)
    if re.search(_ID_NAME, values.name):
        return ("id",)
    if holds_dates(values):
        return "hour", "weekday"
    if values.dtype in (pl.Boolean, pl.Time, pl.Binary) or text.str.contains(r"^0\d|^\d{16,}$").any():
        return ("id",)
    with_digits = text.filter(text.str.contains(r"\d"))
    if 2 * with_digits.str.contains(_NUMBER_LIKE).sum() <= len(with_digits):
        return ("id",)
    parsed, is_bad = parse_numbers(values, numbers)
    if is_bad.sum() > STRAY_SHARE * parsed.count() and not (
        are_placeholders(values.filter(is_bad)) and parsed.n_unique() > _FEW_VALUES
    ):
        return ("id",)
    return _kinds_of_numbers(parsed.alias(values.name), y)


def _kinds_of_numbers(numbers: pl.Series, y: Floats | None) -> tuple[str, ...]:
    """Take whole numbers as IDs if they repeat, and as quantities if their order or name says so. Some are both."""
    x = numbers.drop_nulls().to_numpy()
    if (x != np.round(x)).any():
        return ("number",)
    distinct, value, rows = np.unique(x, return_inverse=True, return_counts=True)
    # IDs with millions of values hardly repeat in a sample either, but for a few popular ones.
    if 2 * len(distinct) > len(x) and np.count_nonzero(rows >= 20) < 5:
        return ("number",)
    if len(distinct) > _FEW_VALUES and _is_named_as_quantity(numbers.name):
        return ("number",) if len(distinct) >= _MANY_VALUES else ("id", "number")
    if y is None or (len(distinct) > 2 and 2 * np.count_nonzero(x == 0) > len(x)):
        return "id", "number"
    y = y[numbers.is_not_null().to_numpy()]
    # Each value's excess click rate, with common values held back: runs of one sign are what order looks like.
    rates, weights = np.bincount(value, y) / rows, np.minimum(rows, 25)
    excess = (rates - np.average(rates, weights=weights)) * np.sqrt(weights)
    agreement = [excess[:-gap] * excess[gap:] for gap in range(1, min(len(excess), 4))]
    z_score = sum(map(np.sum, agreement)) / np.sqrt(sum(np.sum(pairs**2) for pairs in agreement) + 1e-9)
    return ("id", "number") if z_score > _MIN_Z_SCORE or _has_trend(excess, weights) else ("id",)


def _has_trend(excess: Floats, weights: Floats) -> bool:
    """Return whether the click rate rises or falls over the sorted values.

    Among thousands of rare values, next neighbours are too noisy to show that.
    """
    ranks = np.arange(len(excess))
    terms = excess * np.sqrt(weights) * (ranks - np.average(ranks, weights=weights))
    return len(excess) >= _MANY_VALUES and bool(abs(terms.sum()) > _MIN_Z_SCORE * np.linalg.norm(terms))


def _is_named_as_quantity(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())
    return bool(re.search(_QUANTITY_NAME, "_".join(words)))


def describe(fields: tuple[Field, ...]) -> Mapping[str, list[str]]:
    """Return the columns under what they are taken for."""
    kinds: dict[str, set[str]] = {}
    for field in fields:
        kinds.setdefault(field.column, set()).add(field.kind)
    names = {
        "id": "IDs",
        "flag": "IDs",
        "number": "numbers",
        "id number": "both IDs and numbers",
        "hour weekday": "times",
    }
    groups: dict[str, list[str]] = {}
    for column, column_kinds in kinds.items():
        groups.setdefault(names.get(" ".join(sorted(column_kinds)), "lists"), []).append(column)
    return groups


def holds_dates(values: pl.Series) -> bool:
    """Return whether a column holds dates. Eight digits are Avazu's ``14102100`` only under its name, ``hour``."""
    if values.dtype in (pl.Date, pl.Datetime):
        return True
    evidence = time_evidence(values)
    return evidence is TimeEvidence.DATES or (evidence is TimeEvidence.PLAUSIBLE and values.name == "hour")
