"""The fitted encoding of a table, which gives learners their sparse and their dense inputs.

A *source* is where an ID comes from: an ID field, the bins of a number field, a cross, or a list. The sparse features
are, in order: one for each ID column's rare and unseen values; each ID column's log count; each number; if asked for,
each ID column's target encoding; and then one for every ID, bin and list item. `FeatureNames` lists the dense ones.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.design_matrix import DesignMatrix
from propense.core.hashing import combine_columns
from propense.core.sparse import CsrMatrix, concatenate_entries
from propense.encoding.counters import Counters, Occurrences, Statistics
from propense.encoding.fields import ID_KINDS, LIST_KINDS, MAIN, OTHER, Field
from propense.encoding.index import FeatureIndex
from propense.encoding.layout import NO_COLUMNS, FeatureOffsets, TableLayout
from propense.encoding.numbers import NumberColumns, NumberScale
from propense.encoding.raw import RawFeatures, salt
from propense.encoding.tables import IdTable, all_ids, joined_ids, write_items
from propense.learners.dataset import ModelInputs

_MIN_SIDE_LOG_COUNT = np.log1p(np.float32(50))
"""A side table's row serves many groups and cannot leave one out, so small counts, which would leak, are hidden."""


@dataclass(frozen=True)
class Encoder:
    """Turns raw features into model inputs. Its fields stand in the order of their tables."""

    fields: tuple[Field, ...]
    scales: tuple[NumberScale, ...]
    """One for each number field."""
    crosses: tuple[tuple[int, ...], ...]
    index: FeatureIndex
    counters: Counters | None
    dense_items: Ints
    """The numbers of the commonest list items, which trees get as columns."""
    sparse_target_encoding: bool
    """Whether the sparse input has the target encodings too, as a cascade needs."""
    first_sources: Ints
    """For each number that the index had when it was fitted, its place in `sources`."""
    n_sparse_crosses: int = 0
    """So many of the first crosses are sparse features. The others have only counters."""

    def __post_init__(self) -> None:
        if len(self.scales) != sum(field.kind == "number" for field in self.fields):
            raise ValueError("the number fields and their scales differ in number")
        if self.dense_items.ndim != 1 or self.first_sources.ndim != 1:
            raise ValueError("the encoder's lists of IDs are not flat")
        if not 0 <= self.n_sparse_crosses <= len(self.crosses) or (self.dense_items >= len(self.index)).any():
            raise ValueError("the encoder refers to a combination or an item that does not exist")
        if (self.first_sources >= len(self.sources)).any():
            raise ValueError("an ID comes from a column that does not exist")

    @classmethod
    def hashing(cls, fields: tuple[Field, ...], raw: RawFeatures, hash_bits: int) -> "Encoder":
        """Return an encoder with no vocabulary and no statistics, as for a stream of which `raw` is the start."""
        numbers = [column for columns, _ in raw.tables() for column in columns.numbers.T]
        roles = tuple(sorted({field.role for field in fields})) if hash_bits else ()
        empty = np.empty(0, np.int64)
        return cls(
            fields=fields,
            scales=tuple(map(NumberScale.fit, numbers)),
            crosses=(),
            index=FeatureIndex(fingerprints=empty, hash_bits=hash_bits, hashed_roles=roles),
            counters=None,
            dense_items=empty,
            sparse_target_encoding=False,
            first_sources=empty,
        )

    def single_ids(self, raw: RawFeatures) -> tuple[Ints, list[Field]]:
        """Return the fingerprints of the columns that crosses refer to, ``(n_rows, n_columns)``, and their fields."""
        return joined_ids(self._without_crosses(self.fingerprinted(raw))), self._id_fields

    def occurrences(self, raw: RawFeatures) -> Occurrences:
        """Return the fingerprints of each row's `sources`."""
        return self.occurrences_in(self.fingerprinted(raw))

    @staticmethod
    def occurrences_in(tables: list[IdTable]) -> Occurrences:
        """Return `occurrences` from `fingerprinted` tables."""
        lists = (items if table.rows is None else items.take(table.rows) for table in tables for items in table.lists)
        return Occurrences(joined_ids(tables), tuple(lists))

    @property
    def cross_columns(self) -> slice:
        """The crosses' place in `id_columns`."""
        first = self._layouts[0].n_singles
        return slice(first, first + len(self.crosses))

    def with_ids(self, raw: RawFeatures) -> "Encoder":
        """Return the encoder with the new IDs of `raw` in its vocabulary. New combinations stay rare ones."""
        if self.index.hash_bits:
            return self
        without_crosses = replace(self, crosses=(), n_sparse_crosses=0, first_sources=self.first_sources[:0])
        return replace(self, index=self.index.with_ids(all_ids(without_crosses.fingerprinted(raw))))

    def encode(
        self, raw: RawFeatures, *, dense: bool, sparse: bool, common: frozenset[str] = NO_COLUMNS
    ) -> ModelInputs:
        """Return the model inputs of rows that the counters have not seen.

        Args:
            raw: The rows.
            dense: Whether to make the dense form.
            sparse: Whether to make the sparse form.
            common: Columns that are equal in all rows, and so are stored and multiplied once. A list among them may
                come as one row.
        """
        tables = self.fingerprinted(raw)
        counters = self.counters
        if counters is None:
            return self.inputs(tables, None, dense=dense, sparse=sparse, common=common)
        # A list that many rows share is averaged only once.
        lists = [(table, items) for table in tables for items in table.lists] if dense else []
        statistics = counters.statistics(
            counters.numbered(Occurrences(joined_ids(tables), tuple(items for _, items in lists)))
        )
        if lists:
            means = zip(lists, statistics.of_lists, strict=True)
            by_impression = tuple(table.list_by_impression(items, mean) for (table, items), mean in means)
            statistics = Statistics(statistics.of_ids, by_impression)
        return self.inputs(tables, statistics, dense=dense, sparse=sparse, common=common)

    def inputs(
        self,
        tables: list[IdTable],
        statistics: Statistics | None,
        *,
        dense: bool,
        sparse: bool,
        common: frozenset[str] = NO_COLUMNS,
    ) -> ModelInputs:
        """Return the model inputs of `fingerprinted` tables, with the `statistics` of each impression."""
        numbered = [table.numbered(self.index, ids=sparse) for table in tables]
        return ModelInputs(
            self._dense(numbered, statistics) if dense and statistics else None,
            self._sparse(numbered, statistics, common) if sparse else None,
        )

    def is_unseen(self, fingerprints: Ints, is_learned: Bools | None = None) -> Bools:
        """Return which IDs training never had. A stream knows that by which sparse features `is_learned`."""
        ids = self.index.find(fingerprints)
        if self.counters is None and is_learned is not None:
            return ~is_learned[ids + len(self.fixed_sources)]
        if self.counters and self.index.hash_bits:
            return self.counters.shown(fingerprints) == 0  # type: ignore[no-any-return]
        return ids < 0

    # What each sparse feature is.

    @cached_property
    def n_features(self) -> int:
        """The number of sparse features."""
        return len(self.fixed_sources) + len(self.index)

    @property
    def keys(self) -> Ints:
        """For each sparse feature, a number that is the same on every worker."""
        return np.concatenate([np.arange(self.n_features - len(self.index.fingerprints)), self.index.fingerprints])

    def features_of(self, role: int) -> Bools:
        """Return which sparse features come from fields of a role."""
        fixed_roles = np.array(self._column_roles, np.uint8)[self.fixed_sources]
        return np.concatenate([fixed_roles, self.index.roles]) == role  # type: ignore[no-any-return]

    @property
    def combined_features(self) -> Bools:
        """Which sparse features come from crosses. It holds only until the vocabulary grows."""
        is_cross = np.array([len(fields) > 1 for fields in self.sources])
        return is_cross[np.append(self.fixed_sources, self.first_sources)]  # type: ignore[no-any-return]

    @property
    def target_encoded_features(self) -> Bools:
        """Which sparse features are target encodings."""
        is_encoding = np.zeros(self.n_features, bool)
        if self.sparse_target_encoding:
            is_encoding[len(self.fixed_sources) - len(self.id_columns) : len(self.fixed_sources)] = True
        return is_encoding

    @cached_property
    def id_columns(self) -> list[tuple[Field, ...]]:
        """The field of each column of all tables' `IdTable.ids`, or the fields that it combines."""
        singles: list[tuple[Field, ...]] = [(field,) for field in self._id_fields]
        n_main = sum(field.table == MAIN for field in self._id_fields)
        crosses = [tuple(self._id_fields[column] for column in cross) for cross in self.crosses]
        return singles[:n_main] + crosses + singles[n_main:]

    @property
    def sources(self) -> list[tuple[Field, ...]]:
        """Where an ID can come from: `id_columns`, and then the lists."""
        return self.id_columns + [(field,) for field in self.fields if field.kind in LIST_KINDS]

    @cached_property
    def number_sources(self) -> list[int]:
        """Each number field's place in `sources`, which is that of its bins."""
        source_of = {fields: source for source, fields in enumerate(self.id_columns)}
        return [source_of[field,] for field in self.fields if field.kind == "number"]

    @cached_property
    def fixed_sources(self) -> Ints:
        """For each sparse feature before those of the index, its place in `sources`."""
        id_sources = range(len(self.id_columns))
        sources: list[int] = []
        if not self.index.hash_bits:
            sources += id_sources  # Rare and unseen values.
        if self.counters is not None:
            sources += id_sources  # Log counts.
        sources += self.number_sources
        if self.sparse_target_encoding:
            sources += id_sources
        return np.array(sources, np.int32)

    def sources_of_numbers(self, raw: RawFeatures) -> Ints:
        """Return, for each number of the index that training or `raw` has, its place in `sources`."""
        if len(self.first_sources) == len(self.index):
            return self.first_sources
        return self._sources_in([table.numbered(self.index) for table in self.fingerprinted(raw)])

    def _sources_in(self, tables: list[IdTable]) -> Ints:
        sources = np.zeros(len(self.index) + 1, np.int32)  # The last takes the number -1.
        id_columns = [column for table in tables for column in table.ids.T]
        for source, ids in enumerate(id_columns + [items.columns for table in tables for items in table.lists]):
            sources[ids] = source
        sources[: len(self.first_sources)] = self.first_sources
        return sources[:-1]

    @cached_property
    def _id_fields(self) -> list[Field]:
        """The field of each column of `joined_ids`, before any cross is added."""
        singles = [field for field in self.fields if field.kind not in LIST_KINDS]
        return sorted(singles, key=lambda field: (field.table, field.kind not in ID_KINDS))

    @cached_property
    def _column_roles(self) -> list[int]:
        """The role of each of `id_columns`. A cross of fields with different roles has none of theirs."""
        return [fields[0].role if len({field.role for field in fields}) == 1 else OTHER for fields in self.id_columns]

    # From raw features to the two forms of input.

    @cached_property
    def _layouts(self) -> list[TableLayout]:
        """One for the main table, and one for each side table."""
        scales = dict(zip([field for field in self.fields if field.kind == "number"], self.scales, strict=True))
        n_unseen = 0 if self.index.hash_bits else len(self.id_columns)
        n_counts = 0 if self.counters is None else len(self.id_columns)
        first_column, first_number, layouts = 0, n_unseen + n_counts, []
        for table in sorted({MAIN, *(field.table for field in self.fields)}):
            number_fields = [field for field in scales if field.table == table]
            n_singles = sum(field.table == table for field in self._id_fields)
            n_columns = n_singles + len(self.crosses) if table == MAIN else n_singles
            layouts.append(
                TableLayout(
                    columns=self.id_columns[first_column : first_column + n_columns],
                    n_singles=n_singles,
                    n_sparse=n_singles + self.n_sparse_crosses if table == MAIN else n_singles,
                    numbers=NumberColumns([scales[field] for field in number_fields], list(map(salt, number_fields))),
                    offsets=FeatureOffsets(
                        ids=len(self.fixed_sources),
                        unseen=first_column,
                        numbers=first_number,
                        counts=n_unseen + first_column if self.counters else None,
                    ),
                )
            )
            first_column += n_columns
            first_number += len(number_fields)
        return layouts

    @cached_property
    def _cross_table(self) -> Ints:
        """The crosses as `combine_columns` takes them: a row of columns, padded with -1, and then the role."""
        if not all(len(cross) > 1 and 0 <= min(cross) <= max(cross) < len(self._id_fields) for cross in self.crosses):
            raise ValueError("a combination reads a column that does not exist")
        roles = self._column_roles[self._layouts[0].n_singles :]
        width = max(map(len, self.crosses))
        return np.array(
            [[*cross, *[-1] * (width - len(cross)), role] for cross, role in zip(self.crosses, roles, strict=False)]
        )

    def fingerprinted(self, raw: RawFeatures) -> list[IdTable]:
        """Return the tables with their numbers scaled, and with fingerprints for bins and crosses too."""
        tables = []
        for (columns, rows), layout in zip(raw.tables(), self._layouts, strict=True):
            ids, n_id_fields = columns.ids, columns.ids.shape[1]
            if n_id_fields < len(layout.columns):
                ids = np.empty((len(ids), len(layout.columns)), np.int64)
                ids[:, :n_id_fields] = columns.ids
            tables.append(IdTable(ids, layout.numbers.convert(columns.numbers, ids, n_id_fields), columns.lists, rows))
        if self.crosses:
            main = tables[0]
            singles = joined_ids(self._without_crosses(tables)) if raw.sides else main.ids
            combine_columns(singles, self._cross_table, main.ids, self._layouts[0].n_singles)
        return tables

    def _without_crosses(self, tables: list[IdTable]) -> list[IdTable]:
        main, *sides = tables
        return [main._replace(ids=main.ids[:, : self._layouts[0].n_singles]), *sides]

    def _dense(self, tables: list[IdTable], statistics: Statistics) -> Floats:
        """Return the features in the order of `FeatureNames.dense`."""
        n_rows = len(tables[0].ids)
        blocks = [statistics.rates, *(means[None] for means in statistics.of_lists)]
        for table, columns in zip(tables, self._table_columns, strict=True):
            counts = statistics.counts[columns]
            blocks.append(table.by_impression(table.numbers).T)
            blocks.append(counts if table.rows is None or self._is_in_time else np.maximum(counts, _MIN_SIDE_LOG_COUNT))
            for items in table.lists:
                blocks.append(table.list_by_impression(items, np.log1p(items.starts[1:] - items.starts[:-1]))[None])
        if len(self.dense_items):
            item_columns = np.zeros((len(self.dense_items), n_rows), np.float32)
            for table in tables:
                for items in table.lists:
                    rows = table.list_by_impression(items, np.arange(items.n_rows))
                    write_items(items, rows, self._dense_item_places, item_columns)
            blocks.append(item_columns if self._has_item_values else np.sign(item_columns))
        if self._is_in_time:
            blocks.append(statistics.of_ids[2:].reshape(2 * len(self.id_columns), n_rows))
        return np.concatenate(blocks, out=np.empty((sum(map(len, blocks)), n_rows), np.float32))

    @cached_property
    def _is_in_time(self) -> bool:
        return bool(self.counters and self.counters.period)

    @cached_property
    def _has_item_values(self) -> bool:
        return any(field.kind == "sparse" for field in self.fields)

    @cached_property
    def _dense_item_places(self) -> Ints:
        """Each number's place among `dense_items`, or -1. The last entry serves the number -1."""
        places = np.full(len(self.index) + 1, -1, np.int16)
        places[self.dense_items] = np.arange(len(self.dense_items))
        return places

    @cached_property
    def _table_columns(self) -> list[slice]:
        """Each table's place in `id_columns`."""
        ends = np.cumsum([len(layout.columns) for layout in self._layouts]).tolist()
        return [slice(first, end) for first, end in zip([0, *ends], ends, strict=False)]

    def _sparse_counts(self, table: IdTable, columns: slice, statistics: Statistics | None) -> Floats:
        """Return the log counts of a table's own rows, ``(n_columns, n_rows)``."""
        if statistics is None:
            return np.empty((0, len(table.ids)), np.float32)
        if table.rows is None:
            return statistics.counts[columns]
        # With times, the impressions of one row of a side table differ in their counts, so it has none.
        counts = np.zeros(table.ids.T.shape, np.float32)
        if not self._is_in_time:
            counts[:, table.rows] = np.maximum(statistics.counts[columns], _MIN_SIDE_LOG_COUNT)
        return counts

    def _sparse(self, tables: list[IdTable], statistics: Statistics | None, common: frozenset[str]) -> DesignMatrix:
        """Return the main table's rows, linked to those of the side tables and to one row of the `common` columns."""
        n_columns, n_fixed, matrices = len(self.id_columns), len(self.fixed_sources), []
        counts = [self._sparse_counts(*table, statistics) for table in zip(tables, self._table_columns, strict=True)]
        for table, table_counts, layout in zip(tables, counts, self._layouts, strict=True):
            is_main = table.rows is None
            blocks = [layout.rows(table.ids, table.numbers, table_counts, common if is_main else NO_COLUMNS)]
            blocks += [_known(items, n_fixed) for items in table.lists if items.n_rows == len(table.ids)]
            if self.sparse_target_encoding and statistics and is_main:
                values = np.ascontiguousarray(statistics.rates.T)
                features = np.broadcast_to(np.arange(n_fixed - n_columns, n_fixed), values.shape)
                blocks.append(CsrMatrix.from_fields(features, values))
            matrices.append(concatenate_entries(blocks))
        shared = [(rows, table.rows) for rows, table in zip(matrices, tables, strict=True) if table.rows is not None]
        if common:
            main = tables[0]
            first_row = self._layouts[0].rows(
                main.ids[:1], main.numbers[:1], counts[0][:, :1].copy(), common, only_common=True
            )
            lists = [_known(items, n_fixed) for items in main.lists if items.n_rows != len(main.ids)]
            shared.append((concatenate_entries([first_row, *lists]), np.zeros(len(main.ids), np.int64)))
        return DesignMatrix.with_shared_rows(matrices[0], self.n_features, shared)


def _known(items: CsrMatrix, offset: int) -> CsrMatrix:
    """Return lists without the items that the vocabulary lacks, and with `offset` added to the others' numbers."""
    if items.columns.min(initial=0) < 0:
        items = items.select_entries(items.columns >= 0)
    return items.shift_columns(offset)
