"""The fitted encoding of a table, which gives learners their sparse and their dense inputs.

The sparse features are, in order: one for each ID column's rare and unseen values; each ID column's log count;
each number; if asked for, each ID column's feedback; and then one for every ID, bin and list item.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from propense.core.arrays import Array, Bools, Floats, Ints
from propense.core.communicator import SINGLE_PROCESS, Communicator
from propense.core.design_matrix import DesignMatrix
from propense.core.executor import Executor
from propense.core.hashing import combine_columns
from propense.core.sparse import CsrMatrix, side_by_side
from propense.encoding.crosses import choose_crosses
from propense.encoding.fields import ID_KINDS, LIST_KINDS, MAIN, OTHER, POSITION, Field
from propense.encoding.index import FeatureIndex, commonest
from propense.encoding.layout import NO_COLUMNS, Features, TableLayout
from propense.encoding.numbers import NumberColumns, NumberScale
from propense.encoding.raw import RawFeatures, salt
from propense.encoding.target_encoding import TargetEncoder, rows_in_own_group
from propense.learners.dataset import ModelInputs

MOST_IDS = 500_000
_DENSE_ITEMS = 128
_LEAST_SIDE_COUNT = np.log1p(np.float32(50))


class LabelFolds(NamedTuple):
    """The labels, folds and groups of the rows that an encoder was fitted on."""

    y: Floats
    folds: Ints
    groups: Ints


class _Table(NamedTuple):
    """One table's rows with every kind of ID as a fingerprint or as a number."""

    ids: Ints
    """ID fields, then the bins of number fields; in the own table, then the crosses."""
    numbers: Floats
    lists: tuple[CsrMatrix, ...]
    rows: Ints | None
    """For a side table, which of its rows each impression has."""

    def of_rows(self, values: Array) -> Array:
        return values if self.rows is None else values[self.rows]

    def list_rows(self, block: CsrMatrix) -> Ints | None:
        """Return which row of one of `lists` each impression has, or None if each has its own."""
        return self.rows if block.n_rows == len(self.ids) else np.zeros(len(self.ids), np.int64)

    def of_list_rows(self, block: CsrMatrix, values: Array) -> Array:
        """Return each impression's value, from those of the rows of one of `lists`."""
        rows = self.list_rows(block)
        return values if rows is None else values[rows]


@dataclass(frozen=True)
class Encoder:
    """Fields stand in the order of their tables."""

    fields: tuple[Field, ...]
    scales: tuple[NumberScale, ...]
    crosses: tuple[tuple[int, ...], ...]
    index: FeatureIndex
    target_encoder: TargetEncoder | None
    dense_items: Ints
    """The numbers of the commonest list items, which trees get as columns."""
    sparse_target_encoding: bool
    first_sources: Ints
    """For each number that the index had when it was fitted, its place in `sources`."""

    def __post_init__(self) -> None:
        if len(self.scales) != sum(field.kind == "number" for field in self.fields):
            raise ValueError("the number fields and their scales differ in number")

    @classmethod
    def hashing(cls, fields: tuple[Field, ...], raw: RawFeatures, hash_bits: int) -> "Encoder":
        """For a stream, of which `raw` is the start. It has no vocabulary and no statistics."""
        numbers = [column for cells, _ in raw.tables() for column in cells.numbers.T]
        none = np.empty(0, np.int64)
        index = FeatureIndex(none, hash_bits, tuple(sorted({field.role for field in fields})) * bool(hash_bits))
        return cls(fields, tuple(map(NumberScale.fit, numbers)), (), index, None, none, False, none)

    @classmethod
    def fit(
        cls, fields: tuple[Field, ...], raw: RawFeatures, counted: LabelFolds, crosses: tuple[tuple[int, ...], ...],
        hash_bits: int = 0, *, sparse_feedback: bool = False, most_ids: int = MOST_IDS, scaled_by: RawFeatures | None = None,
        team: Communicator = SINGLE_PROCESS, also: Sequence[RawFeatures] = (),
    ) -> "Encoder":  # fmt: skip
        """With a vocabulary, unless `hash_bits` is given, and with statistics.

        Those are the whole team's, but each member keeps only the IDs of its own rows and of those it reads `also`.
        """
        encoder = cls.hashing(fields, raw if scaled_by is None else scaled_by, hash_bits)
        encoder = replace(encoder, crosses=crosses, sparse_target_encoding=sparse_feedback)
        tables, others = encoder._fingerprints(raw), [encoder._fingerprints(own) for own in also if team.size > 1]
        if not hash_bits:
            asked = [ids for own in others for ids in encoder._plain_and_crossed(own)]
            encoder = replace(
                encoder, index=FeatureIndex(commonest(encoder._plain_and_crossed(tables), asked, most_ids, team))
            )
        tables = encoder._numbered(tables)
        feedback = TargetEncoder.allreduced(_occurrences(tables, len(raw)), counted.y, encoder.index, team)
        items = np.unique(np.concatenate([[-1], *(block.columns for table in tables for block in table.lists)]))[1:]
        items = items[np.argsort(-feedback.shown[items], kind="stable")[:_DENSE_ITEMS]]
        return replace(
            encoder,
            target_encoder=feedback,
            dense_items=items.astype(np.int64),
            first_sources=encoder._sources_in(tables, *map(encoder._numbered, others)),
        )

    def _plain_and_crossed(self, tables: list[_Table]) -> tuple[Ints, Ints]:
        own, singles = tables[0], self._layouts[0].n_singles
        return _all_ids([own._replace(ids=own.ids[:, :singles]), *tables[1:]]), own.ids[:, singles:].ravel()

    @classmethod
    def useful_crosses(
        cls, fields: tuple[Field, ...], raw: RawFeatures, counted: LabelFolds, most: int, executor: Executor
    ) -> tuple[tuple[int, ...], ...]:
        """Positions take no part, so that they can be held fixed."""
        encoder = cls.hashing(fields, raw, 0)
        usable = [at for at, field in enumerate(encoder._id_fields) if field.role != POSITION]
        return choose_crosses(_joined_ids(encoder._fingerprints(raw)), usable, counted.y, counted.folds, most, executor)

    def with_ids(self, raw: RawFeatures) -> "Encoder":
        """With the new IDs of `raw` in the vocabulary. New combinations stay rare ones."""
        if self.index.hash_bits:
            return self
        return replace(self, index=self.index.with_ids(_all_ids(replace(self, crosses=())._fingerprints(raw))))

    @cached_property
    def n_features(self) -> int:
        """Of the sparse input."""
        return len(self.fixed_sources) + len(self.index)

    @property
    def keys(self) -> Ints:
        """For each sparse feature, a number that is the same for all members of a team."""
        return np.concatenate([np.arange(self.n_features - len(self.index.fingerprints)), self.index.fingerprints])

    def features_of(self, role: int) -> Bools:
        """Which sparse features come from fields of a role."""
        fixed = np.array(self._column_roles, np.uint8)[self.fixed_sources]
        return np.concatenate([fixed, self.index.roles]) == role  # type: ignore[no-any-return]

    @property
    def combined_features(self) -> Bools:
        """Which sparse features come from combinations of columns. Only for an encoder as it was fitted."""
        return np.array([len(own) > 1 for own in self.sources])[np.append(self.fixed_sources, self.first_sources)]  # type: ignore[no-any-return]

    @property
    def target_encoded_features(self) -> Bools:
        """Which sparse features are feedback."""
        end = len(self.fixed_sources)
        return np.isin(
            np.arange(self.n_features), np.arange(end - self.sparse_target_encoding * len(self._column_roles), end)
        )

    def is_unseen(self, fingerprints: Ints, is_learned: Bools | None = None) -> Bools:
        """Return which IDs training never had. A stream knows that by its learned features."""
        numbers = self.index.find(fingerprints)
        if self.target_encoder is None and is_learned is not None:
            return ~is_learned[numbers + len(self.fixed_sources)]
        if self.target_encoder and self.index.hash_bits:
            return self.target_encoder.shown[numbers] == 0  # type: ignore[no-any-return]
        return numbers < 0

    def encode(
        self, raw: RawFeatures, *, dense: bool, sparse: bool, counted: LabelFolds | None = None,
        common: frozenset[str] = NO_COLUMNS, own_labels: Floats | None = None,
    ) -> ModelInputs:  # fmt: skip
        """With `counted`, the rows are those of `fit`, and their statistics leave themselves out.

        For only some of those rows, `own_labels` does that more roughly. The `common` columns are equal in all rows,
        and so are stored and multiplied once. A list among them may come as one row.
        """
        tables = self._numbered(self._fingerprints(raw))
        leans = self._leans(tables, len(raw), counted, own_labels) if dense or self.sparse_target_encoding else []
        counts = self._log_counts(tables, counted)
        return ModelInputs(
            self._dense(tables, leans, counts) if dense else None,
            self._sparse(tables, leans, counts, common) if sparse else None,
        )

    @cached_property
    def _id_fields(self) -> list[Field]:
        """The field of each column of `_joined_ids`."""
        singles = [field for field in self.fields if field.kind not in LIST_KINDS]
        return sorted(singles, key=lambda field: (field.table, field.kind not in ID_KINDS))

    @cached_property
    def id_columns(self) -> list[tuple[Field, ...]]:
        """The field of each column of all tables' `ids`, or the fields that it combines."""
        singles: list[tuple[Field, ...]] = [(field,) for field in self._id_fields]
        n_own = sum(field.table == MAIN for field in self._id_fields)
        crosses = [tuple(self._id_fields[at] for at in cross) for cross in self.crosses]
        return singles[:n_own] + crosses + singles[n_own:]

    @property
    def sources(self) -> list[tuple[Field, ...]]:
        """Where an ID can come from: `id_columns`, and then the lists."""
        return self.id_columns + [(field,) for field in self.fields if field.kind in LIST_KINDS]

    def sources_of_numbers(self, raw: RawFeatures) -> Ints:
        """For each number of the index that training or `raw` has, its place in `sources`."""
        if len(self.first_sources) == len(self.index):
            return self.first_sources
        return self._sources_in(self._numbered(self._fingerprints(raw)))

    def _sources_in(self, *readings: list[_Table]) -> Ints:
        sources = np.zeros(len(self.index) + 1, np.int32)  # The last takes the number -1.
        for tables in readings:
            ids = [column for table in tables for column in table.ids.T]
            for source, numbers in enumerate(ids + [block.columns for table in tables for block in table.lists]):
                sources[numbers] = source
        sources[: len(self.first_sources)] = self.first_sources
        return sources[:-1]

    @cached_property
    def _column_roles(self) -> list[int]:
        return [own[0].role if len({field.role for field in own}) == 1 else OTHER for own in self.id_columns]

    @cached_property
    def number_sources(self) -> list[int]:
        """Each number field's place in `sources`, which is that of its bins."""
        places = {own: at for at, own in enumerate(self.id_columns)}
        return [places[field,] for field in self.fields if field.kind == "number"]

    @cached_property
    def fixed_sources(self) -> Ints:
        """For each sparse feature before those of the index, its place in `sources`."""
        ids, counted = list(range(len(self.id_columns))), self.target_encoder is not None
        places = (
            ids * (not self.index.hash_bits) + ids * counted + self.number_sources + ids * self.sparse_target_encoding
        )
        return np.array(places, np.int32)

    @cached_property
    def _layouts(self) -> list[TableLayout]:
        """One for the own table and for each side table."""
        scales = dict(zip([field for field in self.fields if field.kind == "number"], self.scales, strict=True))
        n_columns, hashed = len(self._column_roles), bool(self.index.hash_bits)
        first_count = n_columns * (not hashed) if self.target_encoder else None
        place, number, layouts = 0, n_columns * ((not hashed) + (self.target_encoder is not None)), []
        for table in sorted({MAIN, *(field.table for field in self.fields)}):
            numbers = [field for field in scales if field.table == table]
            n_singles = sum(field.table == table for field in self._id_fields)
            width = n_singles + len(self.crosses) * (table == MAIN)
            columns = NumberColumns([scales[field] for field in numbers], list(map(salt, numbers)))
            features = Features(len(self.fixed_sources), place, number, first_count)
            layouts.append(TableLayout(self.id_columns[place : place + width], n_singles, columns, features))
            place, number = place + width, number + len(numbers)
        return layouts

    @cached_property
    def _cross_table(self) -> Ints:
        """As `combine_columns` takes them."""
        roles, most = self._column_roles[self._layouts[0].n_singles :], max(map(len, self.crosses))
        if not all(len(cross) > 1 and 0 <= min(cross) <= max(cross) < len(self._id_fields) for cross in self.crosses):
            raise ValueError("a combination reads a column that does not exist")
        return np.array(
            [[*own, *[-1] * (most - len(own)), role] for own, role in zip(self.crosses, roles, strict=False)]
        )

    def _fingerprints(self, raw: RawFeatures) -> list[_Table]:
        tables = []
        for (cells, rows), layout in zip(raw.tables(), self._layouts, strict=True):
            ids, n_ids = cells.ids, cells.ids.shape[1]
            if n_ids < len(layout.columns):
                ids = np.empty((len(ids), len(layout.columns)), np.int64)
                ids[:, :n_ids] = cells.ids
            tables.append(_Table(ids, layout.numbers.convert(cells.numbers, ids, n_ids), cells.lists, rows))
        if self.crosses:
            own, n_singles = tables[0], self._layouts[0].n_singles
            joined = _joined_ids([own._replace(ids=own.ids[:, :n_singles]), *tables[1:]]) if raw.sides else own.ids
            combine_columns(joined, self._cross_table, own.ids, n_singles)
        return tables

    def _numbered(self, tables: list[_Table]) -> list[_Table]:
        find = self.index.find
        return [
            _Table(find(ids), numbers, lists and tuple(own._replace(columns=find(own.columns)) for own in lists), rows)
            for ids, numbers, lists, rows in tables
        ]

    def _leans(self, tables: list[_Table], n_rows: int, counted: LabelFolds | None, y: Floats | None) -> list[Floats]:
        """For each row: the feedback of each ID column, and then the mean feedback of each list."""
        assert self.target_encoder is not None
        if counted is None and y is None:
            return self._leans_of_new_rows(tables, self.target_encoder)
        groups = list(_occurrences(tables, n_rows))
        numbers, rows = map(np.concatenate, zip(*groups, strict=True))
        leans = (
            self.target_encoder.encode_out_of_fold(numbers, rows, counted.y, counted.folds)
            if counted
            else self.target_encoder.encode(numbers, None if y is None else y[rows])
        )
        parts = np.split(leans, np.cumsum([len(own) for own, _ in groups])[:-1])
        n_columns = len(self._column_roles)
        means = [
            np.bincount(own, lean, n_rows) / np.bincount(own, minlength=n_rows).clip(1)
            for lean, (_, own) in zip(parts[n_columns:], groups[n_columns:], strict=True)
        ]
        return parts[:n_columns] + means

    @staticmethod
    def _leans_of_new_rows(tables: list[_Table], feedback: TargetEncoder) -> list[Floats]:
        """No row leaves its own label out, so a list that many rows share is averaged once."""
        leans = [column for table in tables for column in table.of_rows(feedback.encode(table.ids)).T]
        for table in tables:
            for block in table.lists:
                sums = np.bincount(block.entry_rows, feedback.encode(block.columns), block.n_rows)
                leans.append(table.of_list_rows(block, sums / np.diff(block.starts).clip(1)))
        return leans

    def _log_counts(self, tables: list[_Table], counted: LabelFolds | None) -> list[Floats]:
        """For each table's IDs. A side table's row serves many groups and cannot leave one out, so it has a floor."""
        if self.target_encoder is None:
            return [np.empty((len(table.ids), 0), np.float32) for table in tables]
        own = rows_in_own_group(tables[0].ids, counted.groups) if counted else None
        sides = [np.maximum(self.target_encoder.log_shown(table.ids), _LEAST_SIDE_COUNT) for table in tables[1:]]
        return [self.target_encoder.log_shown(tables[0].ids, own), *sides]

    def _dense(self, tables: list[_Table], leans: list[Floats], counts: list[Floats]) -> Floats:
        columns = list(leans)
        for table, own_counts in zip(tables, counts, strict=True):
            columns += map(table.of_rows, [*table.numbers.T, *own_counts.T])
            columns += [table.of_list_rows(block, np.log1p(np.diff(block.starts))) for block in table.lists]
        if len(self.dense_items):
            items = np.zeros((len(self.dense_items), len(tables[0].ids)), np.float32)
            for table in tables:
                for block in table.lists:
                    values = DesignMatrix(_known(block, 0), len(self.index)).dense(self.dense_items)
                    items += table.of_list_rows(block, values.T).T
            columns += list(np.sign(items) if all(f.kind != "sparse" for f in self.fields) else items)
        return np.array(columns, np.float32)

    def _sparse(
        self, tables: list[_Table], leans: list[Floats], counts: list[Floats], common: frozenset[str]
    ) -> DesignMatrix:
        n_columns, n_fixed, blocks = len(self._column_roles), len(self.fixed_sources), []
        for table, own_counts, layout in zip(tables, counts, self._layouts, strict=True):
            parts = [layout.rows(table.ids, table.numbers, own_counts, common if table.rows is None else NO_COLUMNS)]
            parts += [_known(block, n_fixed) for block in table.lists if block.n_rows == len(table.ids)]
            if self.sparse_target_encoding and table.rows is None:
                values = np.column_stack(leans[:n_columns]).astype(np.float32)
                parts.append(
                    CsrMatrix.of_fields(np.broadcast_to(np.arange(n_fixed - n_columns, n_fixed), values.shape), values)
                )
            blocks.append(side_by_side(parts))
        sides = [(block, table.rows) for block, table in zip(blocks, tables, strict=True) if table.rows is not None]
        if common:
            own = tables[0]
            first = self._layouts[0].rows(own.ids[:1], own.numbers[:1], counts[0][:1], common, only_common=True)
            lists = [_known(block, n_fixed) for block in own.lists if block.n_rows != len(own.ids)]
            sides.append((side_by_side([first, *lists]), np.zeros(len(own.ids), np.int64)))
        return DesignMatrix.linked(blocks[0], self.n_features, sides)


def _joined_ids(tables: list[_Table]) -> Ints:
    return np.hstack([table.of_rows(table.ids) for table in tables])


def _all_ids(tables: list[_Table]) -> Ints:
    return np.concatenate([ids.ravel() for table in tables for ids in (table.ids, *(b.columns for b in table.lists))])


def _occurrences(tables: list[_Table], n_rows: int) -> Iterator[tuple[Ints, Ints]]:
    """For each ID column and then each list: the number and the row of every occurrence."""
    rows = np.arange(n_rows, dtype=np.int32)
    for table in tables:
        yield from ((table.of_rows(column), rows) for column in table.ids.T)
    for table in tables:
        for block in table.lists:
            joined = block if table.rows is None else block.take(table.rows)
            yield joined.columns, np.repeat(rows, np.diff(joined.starts))


def _known(block: CsrMatrix, offset: int) -> CsrMatrix:
    """Without the items that the vocabulary lacks."""
    return block.where(block.columns >= 0).moved(offset)
