"""Settles how each column is read: as the user says, or as its first rows suggest."""

import numpy as np
import polars as pl

from propense.arrays import Floats, Ints
from propense.encoding.fields import (
    OTHER,
    OWN,
    POSITION,
    USER,
    USERS,
    Field,
    describe,
    holds_dates,
    kinds_of,
    list_kind,
)
from propense.errors import InputError
from propense.io.libsvm import LibsvmFile
from propense.io.notation import Notation
from propense.io.numbers import NumberColumn
from propense.io.side_table import SideTable
from propense.io.table import Table, find_column, fold, listed
from propense.progress import inform
from propense.tasks.clicks.schema import Asked

_ROW_NAMES = ("id", "rowid", "index", "uuid", "eventid")


def settle_fields(
    table: Table,
    head: pl.DataFrame,
    y: Floats,
    asked: Asked,
    notation: Notation,
    sides: dict[int, tuple[SideTable, Ints]],
) -> tuple[Field, ...]:
    """Judging by the rows `head` with the labels `y`. Each side table comes with those rows' entries in it."""
    columns = [(OWN, values, NumberColumn(table, values.name, notation.decimal)) for values in head]
    for where, (side, entries) in sides.items():
        used = np.unique(entries[entries >= 0]) if (entries >= 0).any() else slice(None)
        columns += [(where, values[used], side.number_column(values.name)) for values in side.text]
    known = list(dict.fromkeys(values.name for _, values, _ in columns))
    options = "ignore", "ids", "numbers", "lists", "user_features", "position"
    named = [(option, find_column(name, known, table.name)) for option in options for name in getattr(asked, option)]
    is_libsvm = all(isinstance(part, LibsvmFile) for part in table.parts)

    fields: list[Field] = []
    unused = []
    for where, values, numbers in columns:
        said = {option for option, name in named if name == values.name}
        if "ignore" in said:
            continue
        kinds = ("sparse",) if is_libsvm and where == OWN else _said_kinds(values, said)
        if not kinds and not _is_of_no_use(values, where):
            kinds = kinds_of(values, numbers, y if where == OWN else None)
        role = POSITION if "position" in said else USER if "user_features" in said or where == USERS else OTHER
        fields += [Field(values.name, kind, where, role) for kind in kinds]
        unused += [] if kinds else [values.name]

    if not fields:
        raise InputError(f"{table.name} has no column to learn from. It needs at least one besides the label.")
    spellings = {(field.table, field.name): field.column for field in fields}
    if twins := [field.column for field in fields if spellings[field.table, field.name] != field.column]:
        raise InputError(
            f"{table.name} has another column called like {twins[0]!r}, but for letter case or spaces. "
            "Rename one, or leave it out with --ignore."
        )
    for kind, names in describe(tuple(fields)).items():
        inform(f"Read as {kind}: {listed(names)}.")
    if unused:
        inform(f"Left out, as nested values, dates of a side table, or row numbers: {listed(unused)}.")
    # In an order of their own, so that the file's does not change the model. Positions keep the user's.
    positions = {name: at for at, (option, name) in enumerate(named, 1) if option == "position"}
    return tuple(sorted(fields, key=lambda field: (field.table, positions.get(field.column, 0), fold(field.column))))


def _said_kinds(values: pl.Series, said: set[str]) -> tuple[str, ...]:
    if "lists" in said:
        return (list_kind(values),)
    return ("id",) * bool(said & {"ids", "position"}) + ("number",) * ("numbers" in said)


def _is_of_no_use(values: pl.Series, where: int) -> bool:
    """A row's own name, by what it is called: user IDs too may all differ in the first rows of a large table."""
    if where != OWN:
        return holds_dates(values)
    return fold(values.name) in _ROW_NAMES and values.n_unique() == len(values)
