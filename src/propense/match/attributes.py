"""Tables of user and item attributes, as sparse rows."""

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
from propense.io.table import listed
from propense.match.interactions import InteractionColumns
from propense.match.sources.mlr_fit import AttributeMatrix

LATEST = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Attributes:
    """How the columns of a side table become features. It has no encoder where no column is of use."""

    encoder: Encoder | None = None

    @classmethod
    def fit(cls, side: SideTable | None, role: str, known: pl.Series) -> "Attributes":
        """`known` are the log's IDs. Values that are nearly all different would only be a second ID."""
        if side is None:
            return cls()
        if not known.is_in(side.keys.implode()).any():
            raise InputError(
                f"{side.source.name} shares no {role} with the log: it has {listed(side.keys.head(3).to_list())}, "
                f"and the log has {listed(known.head(3).to_list())}."
            )
        fields = tuple(
            field
            for values in side.text
            if values.n_unique() > 1 and not holds_dates(values)
            for field in guess_fields(values, side.number_column(values.name), None)
            if field.kind != "id" or values.n_unique() < 0.8 * len(values)
        )
        if not fields:
            return cls()
        raw = _raw(side, side.text, fields)
        return cls(Encoder.hashing(fields, raw, 0).with_ids(raw))

    @property
    def n_features(self) -> int:
        """Of a row."""
        return self.encoder.n_features if self.encoder else 0

    def account(self, side: SideTable) -> InputAccount:
        """Return the account of the table that these attributes were fitted to."""
        kinds = {field.column: "attribute" for field in (self.encoder.fields if self.encoder else ())}
        return side.account(kinds, dict.fromkeys(side.text.columns, "dates, a constant, or nearly all different"))

    def read(self, source: Source, role: str, columns: InteractionColumns, until: int | None) -> SideTable | None:
        """A table's entries up to a time: the columns of these attributes, or with no encoder, all."""
        if source is None:
            return None
        fields = self.encoder.fields if self.encoder else ()
        needed = list(dict.fromkeys(field.column for field in fields)) or None
        key, before = getattr(columns, role), None if until is None else until + 1
        return read_side_table(source, role, key, columns.users_time, columns, needed, (), before)

    def of(self, side: SideTable | None, keys: pl.Series, until: int | Ints = LATEST) -> AttributeMatrix:
        """A row for each of `keys`, from its latest entry up to one time or its own. Without one, it is empty."""
        if side is None or self.encoder is None:
            return AttributeMatrix(CsrMatrix.empty(len(keys)), self.n_features)
        entries = side.entries(keys, np.arange(len(keys)), np.full(len(keys), until))
        rows = self.encoder.encode(
            _raw(side, side.text[entries.clip(0)], self.encoder.fields), dense=False, sparse=True
        )
        block = rows.design.per_row
        block = block if len(block.values) else block._replace(values=np.ones(len(block.columns), np.float32))
        # Many columns together weigh as much as one, or they would take larger steps than an ID.
        block = block._replace(values=block.values / np.float32(np.sqrt(len(self.encoder.fields))))
        return AttributeMatrix(block.where(entries[block.entry_rows] >= 0), self.n_features)


def _raw(side: SideTable, text: pl.DataFrame, fields: tuple[Field, ...]) -> RawFeatures:
    cells = to_cells(text, fields, lambda name: side.number_column(name).parse(text[name])[0], text.get_column)
    return RawFeatures(cells, (), np.empty((text.height, 0), np.int64))
