"""Infers each column's kind (ID, number, list or time) from a sample, and revises it if later rows disagree."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from propense.clicks.data.labels import LabelReader
from propense.clicks.data.roles import Roles
from propense.core.arrays import Floats
from propense.core.errors import InputError
from propense.core.progress import inform, note, step
from propense.encoding.fields import (
    MAIN,
    OTHER,
    POSITION,
    USER,
    USERS,
    Field,
    describe,
    filled_cells,
    guess_fields,
    holds_dates,
    list_field,
)
from propense.encoding.tolerance import Tolerance, parse_numbers, tells_hours
from propense.health.features import TRUST_ADVICE
from propense.health.label_aggregates import LEAK
from propense.io.readers.libsvm import LibsvmFile
from propense.io.side_table import SideTable
from propense.io.table import Batch, Table, TablePart, find_column, normalise_name, quote_names
from propense.io.values.date_formats import find_date_order
from propense.io.values.dates import to_minutes
from propense.io.values.ids import id_text
from propense.io.values.numbers import NumberColumn
from propense.io.values.parse_options import ParseOptions

KIND_SAMPLE_ROWS = 20_000
"""The size of the sample that a column's kind is inferred from."""
_ROW_ID_NAMES = ("id", "rowid", "index", "uuid", "eventid")
_COLUMN_OPTIONS = ("ignore", "ids", "numbers", "lists", "user_features", "position")

# A mark is a regular expression. One that a column's sample lacks, and later rows have, casts doubt on its kind.
_ANY_VALUE = "."
_SEPARATORS = (r"\|", ",", ";", r"\^")
_FRACTION = r"\.\d"
_LETTER = r"[^\W\d_]"
_SPACE = " "
_RARE_MARK_SHARE = 0.002
"""A mark in a smaller share of the sample's cells had no part in the guess."""
_WATCHED_ROWS = 128
"""So many rows of each chunk are searched for marks."""
_MIN_MISFITS = 3
"""So many of the watched rows must have a mark. Fewer are strays."""
_GOLDEN_STEP = 0.6180339887
"""Steps of the golden ratio spread evenly over a chunk, and keep step with no period of its rows."""


class KindsRevisedError(Exception):
    """A column's kind has changed, so the rows that were read under the earlier one must be read again."""


class LabelledRows(NamedTuple):
    """Rows as they were read, with their labels."""

    frame: pl.DataFrame
    y: Floats


@dataclass(frozen=True)
class ColumnKind:
    """How one column is read."""

    fields: tuple[Field, ...]
    values: pl.Series
    """The cells that the kind was inferred from."""
    why_unused: str = ""
    """The reason, if it has no fields."""


class ColumnKinds:
    """The kinds of a table's columns and of its side tables' columns.

    They are guessed from a `sample` of the table, and from the whole of each side table. As the table is read, a column
    with cells unlike those of the sample is inferred anew, once, from all its rows.

    A column is known by its name and its `source`, which is `MAIN` or the key of a side table.
    """

    def __init__(
        self,
        table: Table,
        roles: Roles,
        parse_options: ParseOptions,
        sample: LabelledRows,
        sides: Mapping[int, SideTable],
    ) -> None:
        self.table = table
        self.schema = roles.schema
        self.parse_options = parse_options
        self.sides = sides
        self.passed_over = roles.passed_over
        self._not_features = roles.not_features
        known = list(
            dict.fromkeys([*table.columns, *(name for side in sides.values() for name in side.attributes.columns)])
        )
        self._columns_by_option = {
            option: [find_column(name, known, table.name) for name in getattr(roles.spec, option) or ()]
            for option in _COLUMN_OPTIONS
        }
        self.columns = {(MAIN, values.name): self._infer(MAIN, values, sample.y) for values in sample.frame}
        """The kind of each column, by its table and its name."""
        for source, side in sides.items():
            self.columns |= {
                (source, values.name): self._infer(source, _even_sample(values), None) for values in side.attributes
            }
        self.watched_marks = {name: marks for name in table.columns if (marks := self._marks_to_watch(name))}
        """For each column whose kind may still be revised, the marks that would lead to that."""
        self._check()

    @property
    def fields(self) -> tuple[Field, ...]:
        """The fields, sorted so that the file's order does not change the model. Positions keep the user's order."""
        position_order = {name: index for index, name in enumerate(self._columns_by_option["position"], 1)}

        def sort_key(field: Field) -> tuple[int, int, str]:
            return field.table, position_order.get(field.column, 0), normalise_name(field.column)

        return tuple(sorted((field for kind in self.columns.values() for field in kind.fields), key=sort_key))

    @property
    def tolerance(self) -> Tolerance:
        """What a model with these fields accepts in other tables."""
        strict = sorted({*self._columns_by_option["numbers"], self.schema.time} - {""})
        with_hours = [field.column for field in self.fields if field.kind == "hour" and self._tells_hours(field.column)]
        return Tolerance(strict=tuple(strict), with_hours=tuple(with_hours))

    def unused_reasons(self, source: int) -> dict[str, str]:
        """Return the unused columns of one table, each with the reason."""
        return {
            name: kind.why_unused for (table, name), kind in self.columns.items() if table == source and not kind.fields
        }

    def sampled_numbers(self) -> dict[Field, Floats]:
        """Return the values that each number field was inferred from, with NaN where missing."""
        return {
            field: parse_numbers(kind.values, self._number_column(source, name))[0].cast(pl.Float32).to_numpy()
            for (source, name), kind in self.columns.items()
            for field in kind.fields
            if field.kind == "number"
        }

    def check_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Pass on the table's batches, or raise `KindsRevisedError` at one that changes a kind."""
        for batch in batches:
            self.revise(find_misfit_columns(batch.frame, self.watched_marks))
            yield batch

    def revise(self, suspects: set[str]) -> None:
        """Infer some columns anew from all their rows, and raise `KindsRevisedError` if that changes a kind."""
        if not suspects:
            return
        # Columns that start empty often fill together, and one pass serves them all.
        names = [name for name, marks in self.watched_marks.items() if name in suspects or marks == (_ANY_VALUE,)]
        step(f"Reading all of {quote_names(names)}")
        revised: list[Field] = []
        labels = LabelReader(self.table, self.schema.label, self.schema.weighting, self.parse_options.decimal)
        for name, (values, y) in _filled_samples(self.table, names, labels).items():
            del self.watched_marks[name]
            if values.is_empty():
                continue
            inferred = self._infer(MAIN, values, y)
            if inferred.fields != self.columns[MAIN, name].fields:
                revised += inferred.fields
            self.columns[MAIN, name] = inferred
        for kind, columns in describe(tuple(revised)).items():
            inform(f"Read as {kind} after all, judging by every row: {quote_names(columns)}.")
        if revised:
            raise KindsRevisedError

    def leave_out(self, leaks: list[tuple[int, str]]) -> None:
        """Stop using these columns of the side tables, and raise `KindsRevisedError` if there are any."""
        if not leaks:
            return
        for source, name in leaks:
            self.columns[source, name] = replace(self.columns[source, name], fields=(), why_unused=LEAK)
            note(f"Left out {name!r} of {self.sides[source].source.name} as {LEAK}. {TRUST_ADVICE}")
        if not self.fields:
            raise InputError(f"{self.table.name} has no column to learn from but leaks. {TRUST_ADVICE}")
        raise KindsRevisedError

    @property
    def leaks(self) -> list[str]:
        """The columns that were left out as leaks."""
        return [name for (_, name), kind in self.columns.items() if kind.why_unused == LEAK]

    def _infer(self, source: int, values: pl.Series, y: Floats | None) -> ColumnKind:
        """Return the kind that the user's options give a column, or else that its role or its `values` suggest."""
        name = values.name
        stated = self._options_naming(name)
        fields: tuple[Field, ...]
        if "ignore" in stated:
            return ColumnKind(fields=(), values=values.clear(), why_unused="--ignore")
        if name in self._not_features and (source == MAIN or name != self.schema.clock):
            return ColumnKind(fields=(), values=values.clear(), why_unused=self._not_features[name])
        if source == MAIN and all(_is_libsvm_column(part, name) for part in self.table.parts):
            fields = (Field(name, "sparse"),)
        elif "lists" in stated:
            fields = (list_field(values),)
        elif stated & {"ids", "position", "numbers"}:
            options_by_kind = {"id": {"ids", "position"}, "number": {"numbers"}}
            fields = tuple(Field(name, kind) for kind, options in options_by_kind.items() if stated & options)
        elif source == MAIN and name == self.schema.time:
            fields = Field(name, "hour"), Field(name, "weekday")
        elif source != MAIN and holds_dates(values):
            return ColumnKind(fields=(), values=values, why_unused="dates of a side table")
        # Row IDs need a fitting column name, since user IDs too may all differ in a sample of a large table.
        elif source == MAIN and normalise_name(name) in _ROW_ID_NAMES and values.n_unique() == len(values):
            return ColumnKind(fields=(), values=values, why_unused="row numbers")
        else:
            fields = guess_fields(values, self._number_column(source, name), y)
        if not fields:
            return ColumnKind(fields=(), values=values, why_unused="nested values")
        if "position" in stated:
            role = POSITION
        elif "user_features" in stated or source == USERS:
            role = USER
        else:
            role = OTHER
        return ColumnKind(fields=tuple(replace(field, table=source, role=role) for field in fields), values=values)

    def _marks_to_watch(self, name: str) -> tuple[str, ...]:
        """Return the marks that would contradict the kind of one of the main table's columns."""
        kind = self.columns[MAIN, name]
        stated = self._options_naming(name)
        kinds = {field.kind for field in kind.fields}
        if not kinds or kinds & {"hour", "sparse"} or stated & {"ids", "numbers", "position"}:
            return ()
        cells = _as_text(kind.values).drop_nulls() if kind.values.dtype.is_nested() else filled_cells(kind.values)
        if cells.is_empty():
            return (_ANY_VALUE,)
        if (cells == cells[0]).all():  # Such as a 0 that stands for no value until the column came into use.
            return (f"(?m:^(?!{re.escape(cells[0])}$).)",)
        marks = [*_SEPARATORS]
        if "number" in kinds:
            marks.append(_LETTER)
        if "id" in kinds:
            marks.append(_FRACTION)
        if "lists" in stated:
            marks.append(_SPACE)
        lines = cells.str.join("\n")[0]
        return tuple(mark for mark in marks if len(re.findall(f"{mark}.*", lines)) < _RARE_MARK_SHARE * len(cells))

    def _options_naming(self, name: str) -> set[str]:
        """Return the options in which the user has named a column."""
        return {option for option, names in self._columns_by_option.items() if name in names}

    def _number_column(self, source: int, name: str) -> NumberColumn:
        if source == MAIN:
            return NumberColumn(self.table, name, self.parse_options.decimal)
        return self.sides[source].number_column(name)

    def _tells_hours(self, name: str) -> bool:
        order = self.parse_options.date_order or find_date_order(self.table, name, self.schema.parse_options.date_order)
        values = self.columns[MAIN, name].values
        return tells_hours(values, lambda batch: to_minutes(batch, name, self.parse_options.timezone, order))

    def _check(self) -> None:
        fields = tuple(field for kind in self.columns.values() for field in kind.fields)
        if not fields:
            raise InputError(f"{self.table.name} has no column to learn from. It needs at least one besides the label.")
        spellings = {(field.table, field.name): field.column for field in fields}
        if clashes := [field.column for field in fields if spellings[field.table, field.name] != field.column]:
            raise InputError(
                f"{self.table.name} has another column called like {clashes[0]!r}, but for letter case or spaces. "
                "Rename one, or leave it out with --ignore."
            )


def find_misfit_columns(frame: pl.DataFrame, watched_marks: Mapping[str, tuple[str, ...]]) -> set[str]:
    """Return the columns of a chunk that have one of their `watched_marks`."""
    rows = (np.arange(_WATCHED_ROWS) * _GOLDEN_STEP % 1 * frame.height).astype(np.int64)
    watched = frame[np.unique(rows)]
    suspects = set()
    for name, marks in watched_marks.items():
        if marks == (_ANY_VALUE,):
            values = frame[name]
            if values.null_count() < len(values) and _as_text(values).count():
                suspects.add(name)
        else:
            values = watched[name]
            text = values if values.dtype == pl.String else _as_text(values)
            cells = [cell for cell in text.to_list() if cell]
            has_mark = re.compile("|".join(marks)).search
            # One search of all the cells clears most columns.
            if has_mark("\n".join(cells)) and sum(1 for cell in cells if has_mark(cell)) >= _MIN_MISFITS:
                suspects.add(name)
    return suspects


def _filled_samples(table: Table, columns: list[str], labels: LabelReader) -> dict[str, tuple[pl.Series, Floats]]:
    """Read whole columns, and return for each an even sample of its filled cells, as text, with their labels."""
    rng = np.random.default_rng(0)
    kept: dict[str, pl.DataFrame] = {}
    for batch in table.batches([*labels.columns, *columns]):
        y = pl.Series(labels.read(batch).y, nan_to_null=True)
        sort_keys = rng.random(batch.frame.height)
        for name in columns:
            cells = pl.DataFrame({"value": _as_text(batch.frame[name]), "y": y, "key": sort_keys}).drop_nulls()
            kept[name] = (
                pl.concat([kept.get(name, cells.clear()), cells]).bottom_k(KIND_SAMPLE_ROWS, by="key").sort("key")
            )
    return {name: (cells["value"].alias(name), cells["y"].to_numpy().astype(float)) for name, cells in kept.items()}


def _is_libsvm_column(part: TablePart, name: str) -> bool:
    """Return whether a column comes from a libsvm file, and not from the ``key=value`` folders that it lies in."""
    while wrapped := getattr(part, "part", None):
        part = wrapped
    return isinstance(part, LibsvmFile) and name in part.columns


def _even_sample(values: pl.Series) -> pl.Series:
    filled = values.drop_nulls()
    return filled.gather_every(len(filled) // KIND_SAMPLE_ROWS + 1)


def _as_text(values: pl.Series) -> pl.Series:
    """Return cells of any type as text, since the files of one table may differ in a column's type."""
    if isinstance(values.dtype, pl.List | pl.Array):
        return values.cast(pl.List(pl.String)).list.join("|") + "|"
    return id_text(values)
