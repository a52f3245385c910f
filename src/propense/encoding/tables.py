"""The main table and its side tables while they are encoded, with every kind of ID as a fingerprint or a number."""

from typing import NamedTuple

import numpy as np

from propense.core.arrays import Array, Floats, Ints
from propense.core.compilation import kernel
from propense.core.sparse import CsrMatrix
from propense.encoding.index import FeatureIndex


class IdTable(NamedTuple):
    """One table's rows. A list of these starts with the main table, which has a row for each impression."""

    ids: Ints
    """``(n_rows, n_columns)``: the ID fields, then the bins of the number fields, and in the main table the crosses."""
    numbers: Floats
    lists: tuple[CsrMatrix, ...]
    rows: Ints | None
    """For a side table, which of its rows each impression has."""

    def numbered(self, index: FeatureIndex, *, ids: bool = True) -> "IdTable":
        """Return the table with numbers in place of the fingerprints of its lists, and with `ids` of those too."""
        lists = self.lists and tuple(items._replace(columns=index.find(items.columns)) for items in self.lists)
        return IdTable(index.find(self.ids) if ids else self.ids, self.numbers, lists, self.rows)

    def by_impression(self, values: Array) -> Array:
        """Return each impression's value, from those of this table's rows."""
        return values if self.rows is None else values[self.rows]

    def list_by_impression(self, items: CsrMatrix, values: Array) -> Array:
        """Return each impression's value, from those of the rows of one of `lists`, whose one row may serve all."""
        if items.n_rows == len(self.ids):
            return self.by_impression(values)
        return values[np.zeros(len(self.ids), np.int64)]


def joined_ids(tables: list[IdTable]) -> Ints:
    """Return the ID columns of all tables side by side, with a row for each impression."""
    if len(tables) == 1:
        return tables[0].ids
    return np.hstack([table.by_impression(table.ids) for table in tables])


def all_ids(tables: list[IdTable]) -> Ints:
    """Return every ID and every list item of the tables, in one flat array."""
    return np.concatenate(
        [ids.ravel() for table in tables for ids in (table.ids, *(items.columns for items in table.lists))]
    )


@kernel
def write_items(items: CsrMatrix, rows: Ints, places: Ints, out: Floats) -> None:
    """Add the items of each impression's row of a list to `out`, ``(n_places, n_impressions)``, at their places."""
    for impression, row in enumerate(rows):
        for entry in range(items.starts[row], items.starts[row + 1]):
            place = places[items.columns[entry]]
            if place >= 0:
                out[place, impression] += items.values[entry]
