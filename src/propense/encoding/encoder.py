"""The fitted encoding of a table, which gives learners their sparse and their dense inputs.

A *source* is where an ID comes from: an ID field, the bins of a number field, a cross, or a list. The sparse features
are, in order: one for each ID column's rare and unseen values; each ID column's log count; each number; if asked for,
each ID column's target encoding; and then one for every ID, bin and list item. `FeatureNames` lists the dense ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from propense.core.arrays import Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.hashing import combine_columns
from propense.core.sparse import CsrMatrix, concatenate_entries
from propense.encoding.crosses import choose_crosses
from propense.encoding.fields import ID_KINDS, LIST_KINDS, MAIN, OTHER, POSITION, Field
from propense.encoding.index import FeatureIndex, commonest
from propense.encoding.layout import NO_COLUMNS, FeatureOffsets, TableLayout
from propense.encoding.numbers import NumberColumns, NumberScale
from propense.encoding.raw import RawFeatures, salt
from propense.encoding.statistics import LabelFolds, log_counts, target_encodings
from propense.encoding.tables import IdTable, all_ids, joined_ids, occurrences
from propense.encoding.target_encoding import TargetEncoder
from propense.learners.dataset import ModelInputs

MAX_IDS = 500_000
_DENSE_ITEMS = 128
"""Trees get so many of the commonest list items as columns."""


@dataclass(frozen=True)
class Encoder:
    """Turns raw features into model inputs. Its fields stand in the order of their tables."""

    fields: tuple[Field, ...]
    scales: tuple[NumberScale, ...]
    """One for each number field."""
    crosses: tuple[tuple[int, ...], ...]
    index: FeatureIndex
    target_encoder: TargetEncoder | None
    dense_items: Ints
    """The numbers of the commonest list items, which trees get as columns."""
    sparse_target_encoding: bool
    """Whether the sparse input has the target encodings too, as a cascade needs."""
    first_sources: Ints
    """For each number that the index had when it was fitted, its place in `sources`."""

    def __post_init__(self) -> None:
        if len(self.scales) != sum(field.kind == "number" for field in self.fields):
            raise ValueError("the number fields and their scales differ in number")
        if self.dense_items.ndim != 1 or self.first_sources.ndim != 1:
            raise ValueError("the encoder's lists of IDs are not flat")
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
            target_encoder=None,
            dense_items=empty,
            sparse_target_encoding=False,
            first_sources=empty,
        )

    @classmethod
    def fit(
        cls,
        fields: tuple[Field, ...],
        raw: RawFeatures,
        training: LabelFolds,
        crosses: tuple[tuple[int, ...], ...],
        hash_bits: int = 0,
        *,
        sparse_target_encoding: bool = False,
        max_ids: int = MAX_IDS,
        scaled_by: RawFeatures | None = None,
        communicator: Communicator = SINGLE_PROCESS,
        held_out: Sequence[RawFeatures] = (),
    ) -> "Encoder":
        """Fit the scales, the vocabulary and the target encoding.

        Args:
            fields: How each column is read.
            raw: The training rows.
            training: Their labels, folds and groups.
            crosses: The combinations of ID columns, from `useful_crosses`.
            hash_bits: If not 0, IDs are hashed into 2 to this power of features, and there is no vocabulary.
            sparse_target_encoding: Put the target encodings in the sparse input too.
            max_ids: The size of the vocabulary. The rarest IDs are left out.
            scaled_by: The rows that the numbers' scales are fitted to, if not `raw`.
            communicator: The workers over whose rows everything is counted. Each keeps only the IDs that it needs.
            held_out: Other rows that this worker will encode, and whose IDs it therefore needs too.
        """
        encoder = cls.hashing(fields, raw if scaled_by is None else scaled_by, hash_bits)
        encoder = replace(encoder, crosses=crosses, sparse_target_encoding=sparse_target_encoding)
        tables = encoder._fingerprinted(raw)
        other_readings = [encoder._fingerprinted(rows) for rows in held_out] if communicator.size > 1 else []
        if not hash_bits:
            needed = [ids for reading in other_readings for ids in encoder._plain_and_crossed(reading)]
            vocabulary = commonest(encoder._plain_and_crossed(tables), needed, max_ids, communicator)
            encoder = replace(encoder, index=FeatureIndex(vocabulary))
        tables = encoder._numbered(tables)
        target_encoder = TargetEncoder.allreduced(occurrences(tables), training.y, encoder.index, communicator)
        items = np.unique(np.concatenate([[-1], *(items.columns for table in tables for items in table.lists)]))[1:]
        common_items = items[np.argsort(-target_encoder.shown[items], kind="stable")[:_DENSE_ITEMS]]
        return replace(
            encoder,
            target_encoder=target_encoder,
            dense_items=common_items.astype(np.int64),
            first_sources=encoder._sources_in(tables, *map(encoder._numbered, other_readings)),
        )

    @classmethod
    def useful_crosses(
        cls, fields: tuple[Field, ...], raw: RawFeatures, training: LabelFolds, max_crosses: int, executor: Executor
    ) -> tuple[tuple[int, ...], ...]:
        """Choose up to `max_crosses` crosses. Positions take no part, so that they can be held fixed."""
        encoder = cls.hashing(fields, raw, 0)
        usable = [column for column, field in enumerate(encoder._id_fields) if field.role != POSITION]
        ids = joined_ids(encoder._fingerprinted(raw))
        return choose_crosses(ids, usable, training.y, training.folds, max_crosses, executor)

    def with_ids(self, raw: RawFeatures) -> "Encoder":
        """Return the encoder with the new IDs of `raw` in its vocabulary. New combinations stay rare ones."""
        if self.index.hash_bits:
            return self
        without_crosses = replace(self, crosses=(), first_sources=self.first_sources[:0])
        return replace(self, index=self.index.with_ids(all_ids(without_crosses._fingerprinted(raw))))

    def encode(
        self,
        raw: RawFeatures,
        *,
        dense: bool,
        sparse: bool,
        training: LabelFolds | None = None,
        common: frozenset[str] = NO_COLUMNS,
        leave_out_labels: Floats | None = None,
    ) -> ModelInputs:
        """Return the model inputs of some rows.

        Args:
            raw: The rows.
            dense: Whether to make the dense form.
            sparse: Whether to make the sparse form.
            training: Given if the rows are those of `fit`, whose statistics then leave out their own fold and group.
            common: Columns that are equal in all rows, and so are stored and multiplied once. A list among them may
                come as one row.
            leave_out_labels: Given if the rows are only some of those of `fit`. Each then leaves out its own label.
        """
        tables = self._numbered(self._fingerprinted(raw))
        encodings = []
        if dense or self.sparse_target_encoding:
            assert self.target_encoder is not None
            encodings = target_encodings(tables, self.target_encoder, training, leave_out_labels)
        counts = log_counts(tables, self.target_encoder, training)
        return ModelInputs(
            self._dense(tables, encodings, counts) if dense else None,
            self._sparse(tables, encodings, counts, common) if sparse else None,
        )

    def is_unseen(self, fingerprints: Ints, is_learned: Bools | None = None) -> Bools:
        """Return which IDs training never had. A stream knows that by which sparse features `is_learned`."""
        ids = self.index.find(fingerprints)
        if self.target_encoder is None and is_learned is not None:
            return ~is_learned[ids + len(self.fixed_sources)]
        if self.target_encoder and self.index.hash_bits:
            return self.target_encoder.shown[ids] == 0  # type: ignore[no-any-return]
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
        if self.target_encoder is not None:
            sources += id_sources  # Log counts.
        sources += self.number_sources
        if self.sparse_target_encoding:
            sources += id_sources
        return np.array(sources, np.int32)

    def sources_of_numbers(self, raw: RawFeatures) -> Ints:
        """Return, for each number of the index that training or `raw` has, its place in `sources`."""
        if len(self.first_sources) == len(self.index):
            return self.first_sources
        return self._sources_in(self._numbered(self._fingerprinted(raw)))

    def _sources_in(self, *readings: list[IdTable]) -> Ints:
        sources = np.zeros(len(self.index) + 1, np.int32)  # The last takes the number -1.
        for tables in readings:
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
        n_counts = 0 if self.target_encoder is None else len(self.id_columns)
        first_column, first_number, layouts = 0, n_unseen + n_counts, []
        for table in sorted({MAIN, *(field.table for field in self.fields)}):
            number_fields = [field for field in scales if field.table == table]
            n_singles = sum(field.table == table for field in self._id_fields)
            n_columns = n_singles + len(self.crosses) if table == MAIN else n_singles
            layouts.append(
                TableLayout(
                    columns=self.id_columns[first_column : first_column + n_columns],
                    n_singles=n_singles,
                    numbers=NumberColumns([scales[field] for field in number_fields], list(map(salt, number_fields))),
                    offsets=FeatureOffsets(
                        ids=len(self.fixed_sources),
                        unseen=first_column,
                        numbers=first_number,
                        counts=n_unseen + first_column if self.target_encoder else None,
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

    def _fingerprinted(self, raw: RawFeatures) -> list[IdTable]:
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

    def _plain_and_crossed(self, tables: list[IdTable]) -> tuple[Ints, Ints]:
        return all_ids(self._without_crosses(tables)), tables[0].ids[:, self._layouts[0].n_singles :].ravel()

    def _numbered(self, tables: list[IdTable]) -> list[IdTable]:
        return [table.numbered(self.index) for table in tables]

    def _dense(self, tables: list[IdTable], encodings: list[Floats], counts: list[Floats]) -> Floats:
        columns = list(encodings)
        for table, table_counts in zip(tables, counts, strict=True):
            columns += map(table.by_impression, [*table.numbers.T, *table_counts.T])
            columns += [table.list_by_impression(items, np.log1p(np.diff(items.starts))) for items in table.lists]
        if len(self.dense_items):
            item_columns = np.zeros((len(self.dense_items), len(tables[0].ids)), np.float32)
            for table in tables:
                for items in table.lists:
                    values = DesignMatrix(_known(items, 0), len(self.index)).dense_columns(self.dense_items)
                    item_columns += table.list_by_impression(items, values.T).T
            has_values = any(field.kind == "sparse" for field in self.fields)
            columns += list(item_columns if has_values else np.sign(item_columns))
        return np.array(columns, np.float32)

    def _sparse(
        self, tables: list[IdTable], encodings: list[Floats], counts: list[Floats], common: frozenset[str]
    ) -> DesignMatrix:
        """Return the main table's rows, linked to those of the side tables and to one row of the `common` columns."""
        n_columns, n_fixed, matrices = len(self.id_columns), len(self.fixed_sources), []
        for table, table_counts, layout in zip(tables, counts, self._layouts, strict=True):
            is_main = table.rows is None
            blocks = [layout.rows(table.ids, table.numbers, table_counts, common if is_main else NO_COLUMNS)]
            blocks += [_known(items, n_fixed) for items in table.lists if items.n_rows == len(table.ids)]
            if self.sparse_target_encoding and is_main:
                values = np.column_stack(encodings[:n_columns]).astype(np.float32)
                features = np.broadcast_to(np.arange(n_fixed - n_columns, n_fixed), values.shape)
                blocks.append(CsrMatrix.from_fields(features, values))
            matrices.append(concatenate_entries(blocks))
        shared = [(rows, table.rows) for rows, table in zip(matrices, tables, strict=True) if table.rows is not None]
        if common:
            main = tables[0]
            first_row = self._layouts[0].rows(main.ids[:1], main.numbers[:1], counts[0][:1], common, only_common=True)
            lists = [_known(items, n_fixed) for items in main.lists if items.n_rows != len(main.ids)]
            shared.append((concatenate_entries([first_row, *lists]), np.zeros(len(main.ids), np.int64)))
        return DesignMatrix.with_shared_rows(matrices[0], self.n_features, shared)


def _known(items: CsrMatrix, offset: int) -> CsrMatrix:
    """Return lists without the items that the vocabulary lacks, and with `offset` added to the others' numbers."""
    return items.select_entries(items.columns >= 0).shift_columns(offset)
