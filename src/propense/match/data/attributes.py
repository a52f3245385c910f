"""Side tables of user and item attributes, encoded as sparse rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from propense.core.arrays import Ints
from propense.core.errors import InputError
from propense.core.sparse import CsrMatrix
from propense.encoding.encoder import Encoder
from propense.encoding.fields import Field, guess_fields, holds_dates
from propense.encoding.raw import RawFeatures, to_cells
from propense.io.account import InputAccount
from propense.io.side_table import SideTable, read_side_table
from propense.io.sources import Source
from propense.io.table import quote_names
from propense.match.data.interactions import InteractionColumns
from propense.match.sources.inputs import AttributeMatrix

LATEST = np.iinfo(np.int64).max
"""A time after every entry of a dated side table."""
_MAX_DISTINCT_SHARE = 0.8
"""A category whose values are nearly all different would only be a second ID."""


@dataclass(frozen=True)
class Attributes:
    """How the columns of a side table become features. It has no encoder where no column is of use."""

    encoder: Encoder | None = None

    @classmethod
    def fit(cls, side: SideTable | None, role: str, log_ids: pl.Series) -> "Attributes":
        """Choose and encode the columns of `side`, whose keys are the IDs of `role`: ``user`` or ``item``."""
        if side is None:
            return cls()
        if not log_ids.is_in(side.keys.implode()).any():
            raise InputError(
                f"{side.source.name} shares no {role} with the log: it has {quote_names(side.keys.head(3).to_list())}, "
                f"and the log has {quote_names(log_ids.head(3).to_list())}."
            )
        fields = tuple(
            field
            for values in side.attributes
            if values.n_unique() > 1 and not holds_dates(values)
            for field in guess_fields(values, side.number_column(values.name), None)
            if field.kind != "id" or values.n_unique() < _MAX_DISTINCT_SHARE * len(values)
        )
        if not fields:
            return cls()
        raw = _raw_features(side, side.attributes, fields)
        return cls(encoder=Encoder.hashing(fields, raw, 0).with_ids(raw))

    @property
    def n_features(self) -> int:
        """The width of an encoded row."""
        return self.encoder.n_features if self.encoder else 0

    @property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys(field.column for field in self.encoder.fields)) if self.encoder else []

    def account(self, side: SideTable) -> InputAccount:
        """Return the account of the table that these attributes were fitted to."""
        reasons = dict.fromkeys(side.attributes.columns, "dates, a constant, or nearly all different")
        return side.account(dict.fromkeys(self._columns, "attribute"), reasons)

    def read(self, source: Source, role: str, columns: InteractionColumns, until: int | None) -> SideTable | None:
        """Read a side table's entries up to the time `until`: the encoder's columns, or all without an encoder."""
        if source is None:
            return None
        key = getattr(columns, role)
        before = None if until is None else until + 1
        return read_side_table(source, role, key, columns.users_time, columns, self._columns or None, (), before)

    def encode(self, side: SideTable | None, keys: pl.Series, until: int | Ints = LATEST) -> AttributeMatrix:
        """Return a row for each key, from its latest entry up to `until`: one time for all, or one for each.

        The row of a key without an entry is empty.
        """
        if side is None or self.encoder is None:
            return AttributeMatrix(rows=CsrMatrix.empty(len(keys)), n_features=self.n_features)
        entries = side.entries_as_of(keys, np.arange(len(keys)), np.full(len(keys), until))
        raw = _raw_features(side, side.attributes[entries.clip(0)], self.encoder.fields)
        rows = self.encoder.encode(raw, dense=False, sparse=True).design.per_row
        values = rows.values if len(rows.values) else np.ones(len(rows.columns), np.float32)
        # Many columns together weigh as much as one, or they would take larger steps than an ID.
        rows = rows._replace(values=values / np.float32(np.sqrt(len(self.encoder.fields))))
        return AttributeMatrix(rows=rows.select_entries(entries[rows.entry_rows] >= 0), n_features=self.n_features)


def _raw_features(side: SideTable, text: pl.DataFrame, fields: tuple[Field, ...]) -> RawFeatures:
    cells = to_cells(text, fields, lambda name: side.number_column(name).parse(text[name])[0], text.get_column)
    return RawFeatures(cells, (), np.empty((text.height, 0), np.int64))
