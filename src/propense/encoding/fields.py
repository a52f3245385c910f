"""What each column of a table is taken for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.arrays import Floats
from propense.io.date_formats import looks_like_dates
from propense.io.ids import id_text
from propense.io.numbers import NumberColumn

OWN, USERS, ITEMS = 0, 1, 2
"""Which table a field is in."""
SIDES = {USERS: "user", ITEMS: "item"}
OTHER, USER, POSITION = 0, 1, 2
"""What a field describes."""
ID_KINDS, LIST_KINDS = ("id", "flag", "hour", "weekday"), ("list", "counts", "commas", "sparse")

COUNTED = r"^(.+):(-?\d+\.?\d*(?:[eE][-+]?\d+)?)$"
_ID_NAME = r"(?i)(^|[\W_])(id|uid|code|key|zip|postcode|sku|hash)$|(?-i)[a-z](Id|ID)$"


@dataclass(frozen=True)
class Field:
    """One reading of one column. A time has two readings, and whole numbers may have two.

    A ``flag`` is true or false in any letter case. A ``list`` is ``a|b|c``, ``commas`` are ``a,b`` or ``["a", "b"]``,
    ``counts`` are ``a:3|b:1``, and ``sparse`` is counts that are not scaled by their number.
    """

    column: str
    kind: str
    table: int = OWN
    role: int = OTHER

    def __post_init__(self) -> None:
        if self.kind not in (*ID_KINDS, *LIST_KINDS, "number") or not (0 <= self.table <= 2 and 0 <= self.role <= 2):
            raise ValueError(f"the field {self.column!r} is of no known kind")

    @property
    def name(self) -> str:
        """The column's, whatever its letter case and spaces."""
        return "_".join(self.column.casefold().split())


def as_lists(values: pl.Series, *, commas: bool = False) -> pl.Series:
    """Lists of text, from lists of anything from ``a|b|c`` or from ``["a", "b"]``."""
    if isinstance(values.dtype, pl.List | pl.Array):
        return values.cast(pl.List(pl.String))
    text = id_text(values)
    is_json = text.str.starts_with("[") & text.str.ends_with("]")
    if commas or is_json.any():
        parted = text.str.replace_all(r"""[\[\]"']""", "").str.replace_all("[,;]", "|")
        text = parted if commas else parted.zip_with(is_json.fill_null(False), text)
    return text.str.split("|")


def kinds_of(values: pl.Series, numbers: NumberColumn, y: Floats | None) -> tuple[str, ...]:
    """How to read a column, judging by some of its rows. Nothing, if it cannot help."""
    if values.dtype in (pl.Date, pl.Datetime):
        return "hour", "weekday"
    if isinstance(values.dtype, pl.List | pl.Array):
        return () if values.dtype.inner.is_nested() else (list_kind(values),)
    if values.dtype == pl.Object:
        return ()
    text = _some(values)
    if not len(text):
        return ("number",) if values.dtype.is_float() else ("id",)
    if text.str.to_lowercase().is_in(["true", "false"]).all():
        return ("flag",)
    if _share(text.str.contains(r"\||^\[.*,.*\]$")) >= 0.02:
        return (list_kind(values),)
    named_id = pl.Series([values.name]).str.contains(_ID_NAME)[0]
    if holds_dates(values) and not named_id:
        return "hour", "weekday"
    codes = named_id or values.dtype in (pl.Boolean, pl.Time, pl.Binary) or text.str.contains(r"^0\d|^\d{16,}$").any()
    if not codes and _share(text.str.contains(r"^\W{0,3}\d[\d\s.,'eE+\-)\p{Sc}]*$")) > 0.5:
        parsed, bad = numbers.parse(values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values)
        # A few bad cells are then errors to name, and no reason to take prices for IDs.
        if bad.sum() <= 0.02 * parsed.count():
            return _kinds_of_numbers(parsed, y, is_clean=not bad.any())
    return ("id",)


def list_kind(values: pl.Series) -> str:
    """What parts the items, and whether they carry counts."""
    if not values.dtype.is_nested():
        values = _some(values)
        if not values.str.contains("|", literal=True).any() and values.str.contains("[,;]").any():
            return "commas"
    items = as_lists(values.head(2000)).explode().drop_nulls()
    return "counts" if len(items) and _share(items.str.strip_chars().str.contains(COUNTED)) > 0.9 else "list"


def _some(values: pl.Series) -> pl.Series:
    """Filled cells from all over a column, as text."""
    filled = values.drop_nulls()
    filled = filled.filter(filled != "") if filled.dtype == pl.String else filled
    return id_text(filled.gather_every(len(filled) // 2000 + 1)).drop_nulls()


def _share(flags: pl.Series) -> float:
    return float(flags.sum()) / len(flags)


def _kinds_of_numbers(numbers: pl.Series, y: Floats | None, *, is_clean: bool) -> tuple[str, ...]:
    """Whole numbers are IDs if they repeat, and quantities if neighbouring values have like labels. Some are both."""
    x = numbers.drop_nulls().to_numpy()
    if (x != np.round(x)).any():
        return ("number",)
    distinct, value, rows = np.unique(x, return_inverse=True, return_counts=True)
    # IDs with millions of values hardly repeat in a sample either, but for a few popular ones.
    if 2 * len(distinct) > len(x) and np.count_nonzero(rows >= 20) < 5:
        return ("number",)
    if y is None or (len(distinct) > 2 and 2 * np.count_nonzero(x == 0) > len(x)):
        return ("id", "number") if is_clean else ("id",)
    y = y[numbers.is_not_null().to_numpy()]
    # Each value's lean towards clicks, with common values held back: runs of one sign are what order looks like.
    rates, weights = np.bincount(value, y) / rows, np.minimum(rows, 25)
    lean = (rates - np.average(rates, weights=weights)) * np.sqrt(weights)
    agreement = [lean[:-gap] * lean[gap:] for gap in range(1, min(len(lean), 4))]
    surprise = sum(map(np.sum, agreement)) / np.sqrt(sum(np.sum(pairs**2) for pairs in agreement) + 1e-9)
    return ("id", "number") if surprise > 3.5 and is_clean else ("id",)


def describe(fields: tuple[Field, ...]) -> Mapping[str, list[str]]:
    """The columns under what they are taken for."""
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
    for column, own in kinds.items():
        groups.setdefault(names.get(" ".join(sorted(own)), "lists"), []).append(column)
    return groups


def holds_dates(values: pl.Series) -> bool:
    """Whether a column holds dates. Eight digits are Avazu's ``14102100`` only under its name, ``hour``."""
    if values.dtype in (pl.Date, pl.Datetime) or values.dtype.is_nested():
        return not values.dtype.is_nested()
    text = _some(values.drop_nulls().head(20_000))
    return looks_like_dates(text) or (values.name == "hour" and len(text) > 0 and text.str.contains(r"^\d{8}$").all())
