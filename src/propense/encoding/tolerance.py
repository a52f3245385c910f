"""What becomes of a cell that does not fit its column's kind: it is a missing value, or an error."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import polars as pl

from propense.core.errors import InputError
from propense.io.file_runs import split_by_file
from propense.io.table import Batch
from propense.io.values.date_formats import is_text
from propense.io.values.days import MINUTES_PER_DAY
from propense.io.values.ids import id_text
from propense.io.values.numbers import NumberColumn

STRAY_SHARE = 0.02
"""Up to this share of a column's cells may be odd without saying anything about the column."""
_MAX_PLACEHOLDERS = 3
"""A column has only a few words for no value, such as ``unknown`` and ``?``."""
_MIN_MIDNIGHTS = 100
"""So many times, on several days and all at midnight, are dates in a type that has a clock."""


@dataclass(frozen=True)
class Tolerance:
    """What a model accepts in its columns of numbers and times.

    A cell that cannot be read is a missing value if training met such cells in its column, or if it is a stray.
    Otherwise the column no longer holds what the model learned from, and the cell is an error.
    """

    strict: tuple[str, ...] = ()
    """The columns whose kind is no guess: the time, and those that the user named as numbers."""
    unreadable: Mapping[str, int] = field(default_factory=dict)
    """For each column in which training met cells that it could not read, how many."""
    with_hours: tuple[str, ...] = ()
    """The columns of times from which the hour was learned."""

    def numbers(self, batch: Batch, column: str, reader: NumberColumn, unreadable: Counter[str]) -> pl.Series:
        """Read a column as numbers, and add the cells that count as missing to `unreadable`."""
        values = batch.frame[column]
        if values.dtype == pl.Duration:
            batch = _with_column(batch, id_text(values))
        try:
            return reader.read(batch)
        except InputError:
            is_bad = parse_numbers(values, reader)[1]
            if column in self.strict or not is_bad.any() or not self._accepts(values, is_bad):
                raise
        unreadable[column] += int(is_bad.sum())
        # The other cells are read from the batch, which knows their files and so each file's decimal mark.
        return reader.read(_with_column(batch, pl.select(pl.when(~is_bad).then(values)).to_series().alias(column)))

    def minutes(
        self, batch: Batch, column: str, to_minutes: Callable[[Batch], pl.Series], unreadable: Counter[str]
    ) -> pl.Series:
        """Read a column as times, and add the cells that count as missing to `unreadable`."""
        values = batch.frame[column]
        try:
            minutes = to_minutes(batch)
        except InputError:
            if column in self.strict or values.dtype.is_nested():
                raise
            runs = split_by_file(batch)  # Each file may have its own order of day and month.
            minutes = pl.concat(_readable_minutes(run.frame[column], run.locate, to_minutes) for run in runs)
            is_bad = minutes.is_null() & id_text(values).is_not_null()
            if not self._accepts(values, is_bad):
                raise
            unreadable[column] += int(is_bad.sum())
        if column in self.with_hours and (is_bare := _bare_dates(values, minutes)) is not None:
            problem = "has no time of day, and the model has learned from the hour. Give the date with its time."
            batch.refuse(column, is_bare, problem)
        return minutes

    def _accepts(self, values: pl.Series, is_bad: pl.Series) -> bool:
        if values.name in self.unreadable or is_bad.sum() <= STRAY_SHARE * len(values):
            return True
        return 2 * is_bad.sum() < len(values) and are_placeholders(values.filter(is_bad))


def parse_numbers(values: pl.Series, reader: NumberColumn) -> tuple[pl.Series, pl.Series]:
    """Return a column's numbers, and which cells are unreadable. A duration counts in seconds."""
    return reader.parse(id_text(values) if values.dtype == pl.Duration else values)


def are_placeholders(values: pl.Series) -> bool:
    """Return whether some unreadable cells are a few words that stand for no value."""
    distinct = values.unique().cast(pl.String)
    return len(distinct) <= _MAX_PLACEHOLDERS and not distinct.str.contains(r"\d").any()


def tells_hours(values: pl.Series, to_minutes: Callable[[Batch], pl.Series]) -> bool:
    """Return whether a column's times differ in their hour, and next to none of them is a bare date."""
    minutes = _readable_minutes(values, str, to_minutes)
    return (minutes // 60 % 24).drop_nulls().n_unique() > 1 and _bare_dates(values, minutes) is None


def _with_column(batch: Batch, values: pl.Series) -> Batch:
    return replace(batch, frame=batch.frame.with_columns(values))


def _bare_dates(values: pl.Series, minutes: pl.Series) -> pl.Series | None:
    """Return which cells are dates without a time of day, or None if those are only strays.

    Some programs write midnight as a bare date, which is why a few pass.
    """
    is_midnight, n_times = (minutes % MINUTES_PER_DAY == 0).fill_null(False), minutes.count()
    if is_midnight.sum() <= STRAY_SHARE * n_times:
        return None
    if values.dtype == pl.Date or (is_midnight.sum() == n_times >= _MIN_MIDNIGHTS and minutes.n_unique() > 1):
        return is_midnight
    if not (is_text(values) or values.dtype.is_numeric()):
        return None
    text = id_text(values)
    is_avazu_hour = text.str.contains(r"^\d{8}$") & ~text.str.contains("^(19|20)")
    has_clock = text.str.contains(":", literal=True) | (text.str.count_matches(r"\d") > len("20260905")) | is_avazu_hour
    is_bare = is_midnight & ~has_clock.fill_null(True)
    return is_bare if is_bare.sum() > STRAY_SHARE * n_times else None


def _readable_minutes(
    values: pl.Series, place: Callable[[int], str], to_minutes: Callable[[Batch], pl.Series]
) -> pl.Series:
    """Read a column as times, with null for each cell that is none. `to_minutes` reads all cells or refuses."""
    first_place = cache(lambda: place(0))

    def attempt(some: pl.Series) -> pl.Series | None:
        try:
            return to_minutes(Batch(some.to_frame(), lambda _: first_place()))
        except InputError:
            return None

    def bisect(some: pl.Series) -> pl.Series:
        if (minutes := attempt(some)) is not None:
            return minutes
        if all(attempt(some[row : row + 1]) is None for row in {0, len(some) // 2, len(some) - 1}):
            return pl.repeat(None, len(some), dtype=pl.Int32, eager=True)
        return pl.concat([bisect(some[: len(some) // 2]), bisect(some[len(some) // 2 :])])

    if (minutes := attempt(values)) is not None:
        return minutes
    # Sorted by how they are written, the bad cells stand together, and a run of them is given up at once.
    cells = pl.DataFrame({"text": id_text(values)})
    order = cells.select(pl.arg_sort_by(pl.col("text").str.replace_all(r"\d", "0"), "text")).to_series()
    return bisect(values.gather(order)).gather(np.argsort(order.to_numpy()))
