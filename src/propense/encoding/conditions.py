"""Conditions on a column's values that a reader can check, such as ``age is 18-24``, and the rows that meet them."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Bools, Floats, Ints
from propense.encoding.encoder import Encoder
from propense.encoding.fields import ID_KINDS, LIST_KINDS, MAIN, Field
from propense.encoding.lists import COUNTED
from propense.encoding.raw import COUNTED_KINDS, RawColumns, fingerprints_of
from propense.io.values.ids import id_text

_MAX_VALUES, _MIN_ROWS = 32, 10
"""Only so many of a column's commonest values get a condition, and only those that so many rows have."""
_HEAD_ROWS = 2000
"""The texts of common values are looked for in so many rows."""
_MAX_CHARACTERS = 40
_MIN_TAIL = 0.15
"""A range has two ends only if this share of the rows lies beyond each."""
_HOURS_A_RANGE = (1, 2, 3, 4, 6, 8, 12)
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
"""Days are counted from 1 January 1970."""


class Conditions(NamedTuple):
    """The conditions on one field. Each reads as `subject` and then one of `values`."""

    subject: str
    values: list[str]
    is_met: Bools
    """``(n_values, n_rows)``."""
    is_nominal: bool
    """Whether several of the values may be joined by "or", which ranges may not."""


def field_conditions(encoder: Encoder, field: Field, rows: RawColumns, head: pl.DataFrame) -> Conditions:
    """Return the conditions on a field of the main table.

    Args:
        encoder: The encoder that has the field.
        field: The field.
        rows: The main table's rows that the conditions are tried on.
        head: Any rows as they were read. IDs are kept as fingerprints, so one that is not among these has no text.
    """

    def place(kinds: tuple[str, ...]) -> int:
        return [other for other in encoder.fields if other.table == MAIN and other.kind in kinds].index(field)

    if field.kind == "number":
        number = place(("number",))
        return _number_ranges(field, rows.numbers[:, number], encoder.scales[number].edges)
    if field.kind in LIST_KINDS:
        items = rows.lists[place(LIST_KINDS)]
        row_of_item = np.repeat(np.arange(len(rows)), np.diff(items.starts))
        return _common_values(field, items.columns, row_of_item, len(rows), _texts(field, head))
    ids = rows.ids[:, place(ID_KINDS)]
    if field.kind == "hour":
        return _hour_ranges(field, ids)
    return _common_values(field, ids, np.arange(len(rows)), len(rows), _texts(field, head))


def _texts(field: Field, head: pl.DataFrame) -> dict[int, str]:
    """Return the text of each fingerprint that can be named."""
    if field.kind == "weekday":
        return dict(zip(fingerprints_of(pl.Series(range(7)), field).tolist(), _WEEKDAYS, strict=True))
    if field.kind == "flag":
        values = pl.Series(["true", "false", None])
    else:
        values = head[field.column].gather_every(head.height // _HEAD_ROWS + 1)
    if field.kind in LIST_KINDS:
        values = field.split(values).explode().drop_nulls().unique().str.strip_chars()
        if field.kind in COUNTED_KINDS:
            values = values.str.extract(COUNTED, 1).fill_null(values)
    texts = id_text(values).fill_null("").unique()
    return dict(zip(fingerprints_of(texts, field).tolist(), texts, strict=True))


def _common_values(field: Field, ids: Ints, row_of_id: Ints, n_rows: int, texts: dict[int, str]) -> Conditions:
    """Return a condition for each of the commonest `ids` that has a text."""
    distinct, counts = np.unique(ids, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MAX_VALUES]
    named = [value for value in distinct[commonest[counts[commonest] >= _MIN_ROWS]].tolist() if value in texts]
    is_met = np.zeros((len(named), n_rows), bool)
    for of_value, value in zip(is_met, named, strict=True):
        of_value[row_of_id[ids == value]] = True
    name = f"the weekday of {field.column}" if field.kind == "weekday" else field.column
    verb = "has" if field.kind in LIST_KINDS else "is"
    return Conditions(f"{name} {verb}", [_shortened(texts[value]) for value in named], is_met, is_nominal=True)


def _shortened(text: str) -> str:
    """Return a value as one short line, without the control characters that a terminal would obey."""
    if len(text) > _MAX_CHARACTERS:
        text = text[: _MAX_CHARACTERS - 1] + "…"
    return "".join(character if character.isprintable() else " " for character in text) or "empty"


def _hour_ranges(field: Field, ids: Ints) -> Conditions:
    """Return a condition for each run of hours, which may pass midnight."""
    is_hour = fingerprints_of(pl.Series(range(24)), field)[:, None] == ids
    runs = [np.arange(first, first + length) % 24 for length in _HOURS_A_RANGE for first in range(24)]
    values = [f"{run[0]:02}:00 to {run[-1]:02}:59" for run in runs]
    is_met = np.array([is_hour[run].any(axis=0) for run in runs])
    return Conditions(f"the time of {field.column} is", values, is_met, is_nominal=False)


def _number_ranges(field: Field, numbers: Floats, edges: tuple[float, ...]) -> Conditions:
    """Return a condition for each run of bins. The rows are held to the rounded edges that the reader sees."""
    shown = {edge: np.format_float_positional(edge, trim="-") for edge in _rounded(edges)}
    is_over = {edge: numbers > edge for edge in shown}
    is_at_most = {edge: numbers <= edge for edge in shown}
    ranges = {"is empty": np.isnan(numbers)}
    for edge, text in shown.items():
        ranges[f"over {text}"] = is_over[edge]
        ranges[f"at most {text}"] = is_at_most[edge]
    inner = [edge for edge in shown if min(is_over[edge].mean(), is_at_most[edge].mean()) >= _MIN_TAIL]
    for low, high in combinations(inner, 2):
        ranges[f"over {shown[low]} and at most {shown[high]}"] = is_over[low] & is_at_most[high]
    return Conditions(field.column, list(ranges), np.array(list(ranges.values())), is_nominal=False)


def _rounded(edges: tuple[float, ...]) -> list[np.float32]:
    """Round each edge to the first digit of the distance to its neighbours, in the type that numbers are kept in."""
    if len(edges) < 2:
        return [np.float32(edge) for edge in edges]
    decimals = -np.floor(np.log10(np.gradient(edges))).astype(int)
    # Adding zero drops the sign of a negative zero.
    return sorted({np.float32(round(edge, int(places)) + 0.0) for edge, places in zip(edges, decimals, strict=True)})
