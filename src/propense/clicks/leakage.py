"""Counts each ID's clicks while a table is read, to find side columns that were computed from those very clicks."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from propense.clicks.reading import Impressions
from propense.clicks.schema import Schema
from propense.core.arrays import Floats, Ints
from propense.core.hashing import hash_uniform, stable_hash
from propense.encoding.tolerance import parse_numbers
from propense.health.totals import computed_from_labels
from propense.io.side_table import SideTable
from propense.io.table import normalise_name

_MOST_IDS = 20_000
"""Of each side table. More would not make the test surer, since it asks for a least effect."""
_SALT = 1 << 42


class ClickCounts:
    """The rows and clicks of each entry of the undated side tables, in two halves that keep groups whole."""

    def __init__(self, schema: Schema, sides: Mapping[int, SideTable]) -> None:
        """`sides` are in the order of the rows' links."""
        self._sides = sides
        trusted = set(map(normalise_name, schema.trusted))
        self._suspects = [
            field
            for field in schema.fields
            if field.table in sides and not sides[field.table].is_dated and normalise_name(field.column) not in trusted
        ]
        self._counts = {
            where: np.zeros((len(side.keys) + 1, 2, 2), np.int64)
            for where, side in sides.items()
            if any(field.table == where for field in self._suspects)
        }
        """For each table with a suspect column, the rows by link, half and label."""

    @property
    def has_suspects(self) -> bool:
        """Whether there is anything to count."""
        return bool(self._suspects)

    def add(self, rows: Impressions) -> None:
        """Count some rows."""
        if self.has_suspects:
            self.add_distinct(distinct_cells(rows))

    def add_distinct(self, tables: list[tuple[Ints, Ints]]) -> None:
        """Count the rows that `distinct_cells` has summed up."""
        for where, (cells, sizes) in zip(self._sides, tables, strict=True):
            if where in self._counts:
                self._counts[where].reshape(-1)[cells] += sizes

    def leaks(self) -> list[tuple[int, str]]:
        """Return the table and the name of each column that was computed from the counted rows' labels."""
        found = []
        for where, counts in self._counts.items():
            side = self._sides[where]
            by_label = counts[1:].astype(np.float64)  # Link 0 stands for the IDs without an entry.
            rows, clicks = by_label.sum(axis=2), by_label[:, :, 1]
            entries = np.flatnonzero(rows.all(axis=1))
            entries = entries[np.argsort(stable_hash(side.keys.gather(entries)))[:_MOST_IDS]]
            names = dict.fromkeys(field.column for field in self._suspects if field.table == where)
            columns = {name: _values(side, side.text[name].gather(entries)) for name in names}
            found += [(where, name) for name in computed_from_labels(columns, rows[entries], clicks[entries])]
        return found


def distinct_cells(rows: Impressions) -> list[tuple[Ints, Ints]]:
    """Return, for each side table, the flat indices by link, half and label that occur, and the rows of each."""
    halves = hash_uniform(rows.groups.view(np.uint64), _SALT) < 0.5
    return [np.unique(4 * links + 2 * halves + (rows.y > 0), return_counts=True) for links in rows.raw.links.T]


def _values(side: SideTable, cells: pl.Series) -> Floats:
    """Return a column's numbers or, where most cells are none, a code for each text."""
    numbers = parse_numbers(cells, side.number_column(cells.name))[0]
    if 2 * numbers.count() <= cells.count():
        numbers = cells.rank("dense")
    return numbers.cast(pl.Float64).to_numpy()
