"""Counts each ID's clicks while a table is read, to find side columns that were computed from those very clicks."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from propense.clicks.data.reading import Impressions
from propense.clicks.schema import Schema
from propense.core.arrays import Floats, Ints
from propense.core.hashing import hash_uniform, stable_hash
from propense.encoding.tolerance import parse_numbers
from propense.health.label_aggregates import computed_from_labels
from propense.io.side_table import SideTable
from propense.io.table import normalise_name

_MAX_IDS = 20_000
"""So many IDs of each side table are tested. More would not make the test surer, as it requires a minimum effect."""
_HALVES_SALT = 1 << 42


class ClickCounts:
    """The rows and clicks of each entry of the undated side tables, in two halves that keep groups whole.

    `sides` must be in the order of the rows' links.
    """

    def __init__(self, schema: Schema, sides: Mapping[int, SideTable]) -> None:
        self._sides = sides
        trusted = set(map(normalise_name, schema.trusted))
        self._suspects = [
            field
            for field in schema.fields
            if field.table in sides and not sides[field.table].is_dated and normalise_name(field.column) not in trusted
        ]
        self._counts = {
            side: np.zeros((len(table.keys) + 1, 2, 2))
            for side, table in sides.items()
            if any(field.table == side for field in self._suspects)
        }
        """For each table with a suspect column, the rows by link, half and label."""

    @property
    def has_suspects(self) -> bool:
        """Whether there is anything to count."""
        return bool(self._suspects)

    def add(self, rows: Impressions) -> None:
        """Count some rows."""
        if self.has_suspects:
            self.add_cell_counts(count_cells(rows))

    def add_cell_counts(self, tables: list[tuple[Ints, Floats]]) -> None:
        """Count the rows that `count_cells` has summed up."""
        for side, (cells, sizes) in zip(self._sides, tables, strict=True):
            if side in self._counts:
                self._counts[side].reshape(-1)[cells] += sizes

    def leaks(self) -> list[tuple[int, str]]:
        """Return the table and the name of each column that was computed from the counted rows' labels."""
        found = []
        for side, counts in self._counts.items():
            table = self._sides[side]
            by_label = counts[1:]  # Link 0 stands for the IDs without an entry.
            rows = by_label.sum(axis=2)
            clicks = by_label[:, :, 1]
            entries = np.flatnonzero(rows.all(axis=1))  # An entry needs rows in both halves.
            entries = entries[np.argsort(stable_hash(table.keys.gather(entries)))[:_MAX_IDS]]
            names = dict.fromkeys(field.column for field in self._suspects if field.table == side)
            columns = {name: _as_numbers(table, table.attributes[name].gather(entries)) for name in names}
            found += [(side, name) for name in computed_from_labels(columns, rows[entries], clicks[entries])]
        return found


def count_cells(rows: Impressions) -> list[tuple[Ints, Floats]]:
    """Return, for each side table, the flat indices by link, half and label that occur, and the weight of each."""
    halves = hash_uniform(rows.groups.view(np.uint64), _HALVES_SALT) < 0.5
    tables = (np.unique(4 * links + 2 * halves + (rows.y > 0), return_inverse=True) for links in rows.raw.links.T)
    return [(cells, np.bincount(cell_of_row, rows.weights).astype(np.float64)) for cells, cell_of_row in tables]


def _as_numbers(table: SideTable, cells: pl.Series) -> Floats:
    """Return a column's numbers or, if most cells are not numbers, a code for each text."""
    numbers = parse_numbers(cells, table.number_column(cells.name))[0]
    if 2 * numbers.count() <= cells.count():
        numbers = cells.rank("dense")
    return numbers.cast(pl.Float64).to_numpy()
