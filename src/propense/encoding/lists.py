"""Multi-valued columns: how their cells are split into items, and how they are told from numbers and free text."""

import re
import unicodedata

import polars as pl

from propense.core.hashing import WHITESPACE
from propense.io.values.ids import id_text

COUNTED = r"^(.+):(-?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?)$"
"""An item with its count, such as ``a:3``."""
COMMAS = ",;"
"""As separators, commas and semicolons go together."""

_BRACKETS_AND_QUOTES = re.compile(r"""[\[\]"']|^\{|\}$""")
_MIN_BAR_SHARE = 0.02
"""Hardly anything but a list has a bar or JSON's brackets, so this share of the cells is the only evidence needed."""
_MIN_SHARE = 0.002
"""In fewer cells than this, a separator is a typing error."""
_MOSTLY = 0.9
_CODE = r"^[\w-]*\d[\w-]*$"
_NUMBER = r"^[-+]?(\d*,\d+|\d{1,3}(,\d{2,3})*,\d{3})$"
"""With a decimal comma, or with commas between thousands."""
_MIN_NON_NUMBER_SHARE = 0.05
"""Of the distinct cells with a comma. Among prices, one such as ``1,2,3`` is a typing error."""
_MIN_THOUSANDS = 100
"""One group of thousands in ten starts with 0, so among this many numbers it is next to certain that one does."""
_MAX_WORDS = 3
"""An item such as ``New York City`` may have so many on average. Clauses of free text have more."""


def as_lists(values: pl.Series, separators: str = "") -> pl.Series:
    """Split cells into lists of text, at a bar and at any of `separators`. JSON's and Arrow's lists always count."""
    if isinstance(values.dtype, pl.List | pl.Array):
        return values.cast(pl.List(pl.String))
    if separators == COMMAS and values.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = values.cast(pl.String).str.strip_chars()  # As an ID, the two items 12,0 would be the number 12.
    else:
        text = id_text(values)
    is_json = text.str.starts_with("[") & text.str.ends_with("]")
    if separators == COMMAS or is_json.any():
        parted = text.str.replace_all(_BRACKETS_AND_QUOTES.pattern, "").str.replace_all("[,;]", "|")
        text = parted if separators == COMMAS else parted.zip_with(is_json.fill_null(False), text)
    if separators not in ("", COMMAS):
        text = text.str.replace_all(separators, "|", literal=True)
    return text.str.split("|")


def split_cell(text: str, separators: str) -> list[str]:
    """Split one cell as `as_lists` does, and return its items without space around them and without empty ones."""
    text = text.strip(WHITESPACE)
    if separators != COMMAS and not text.isascii():
        text = unicodedata.normalize("NFC", text)
    if separators == COMMAS or (text.startswith("[") and text.endswith("]")):
        text = _BRACKETS_AND_QUOTES.sub("", text).replace(",", "|").replace(";", "|")
    if separators not in ("", COMMAS):
        text = text.replace(separators, "|")
    return [item for part in text.split("|") if (item := part.strip(WHITESPACE))]


def guess_separators(text: pl.Series) -> str | None:
    """Return what parts the items of some filled cells besides a bar, or None if they are no lists."""
    if _share(text.str.contains(r"\||^\[.*,.*\]$")) >= _MIN_BAR_SHARE:
        return ""
    for separators in "^", COMMAS:
        has_separator = text.str.contains_any(list(separators))
        if _share(has_separator) >= _MIN_SHARE and _are_lists(text, text.filter(has_separator).unique(), separators):
            return separators
    return None


def stated_separators(text: pl.Series) -> str:
    """Return what parts the items of cells that are known to be lists. Spaces do so only if nothing else does."""
    if text.str.contains("|", literal=True).any():
        return ""
    counts = {separators: text.str.contains_any(list(separators)).sum() for separators in ("^", COMMAS)}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    return " " if text.str.contains(" ", literal=True).any() else ""


def has_counts(lists: pl.Series) -> bool:
    """Return whether the items of some lists carry counts."""
    items = lists.explode().drop_nulls().str.strip_chars()
    items = items.filter(items != "")
    return len(items) > 0 and _share(items.str.contains(COUNTED)) > _MOSTLY


def _are_lists(text: pl.Series, several: pl.Series, separators: str) -> bool:
    """Judge the cells `text` by `several`, the distinct ones that have a separator.

    Items are either codes, or short names that can stand at any place in a cell. The parts of ``Portland, OR``, of
    ``40.7,-74.0`` and of ``(10,50]`` are neither.
    """
    items = _items(text.unique(), separators)
    later = items.filter(pl.col("place") > 0)
    if later.is_empty():
        return False
    do_move = _share(later["places"] > 1) >= 0.5
    if _share(several.str.contains(_NUMBER)) > 1 - _MIN_NON_NUMBER_SHARE:
        # Two short codes cannot be told from a decimal, but codes of three digits can from thousands.
        are_groups = several.str.contains(r"^[1-9]\d\d(,[1-9]\d\d)+$").all()
        return are_groups and len(several) >= _MIN_THOUSANDS and do_move
    if _share(several.str.contains(r"^[(\[].*\)$|^\(.*\]$|\d\.\d{3},\d|\d,\d{3}\.\d|\p{Sc}|%")) > 0.5:
        return False  # Intervals, and amounts with both marks or with a sign.
    if _share(items["item"].str.contains(_CODE)) >= _MOSTLY:
        return True
    words = items["item"].str.count_matches(r"\S+").sum()
    return do_move and words <= _MAX_WORDS * items.height


def _items(cells: pl.Series, separators: str) -> pl.DataFrame:
    """Return each item without its count, its place in its cell, and the number of places that it is seen at."""
    return (
        pl.DataFrame({"item": as_lists(cells, separators).list.head(10)})
        .with_columns(place=pl.int_ranges(pl.col("item").list.len()))
        .explode("item", "place")
        .with_columns(pl.col("item").str.strip_chars().str.replace(COUNTED, "${1}"))
        .filter(pl.col("item") != "")
        .with_columns(places=pl.col("place").n_unique().over("item"))
    )


def _share(flags: pl.Series) -> float:
    return float(flags.sum()) / len(flags)
