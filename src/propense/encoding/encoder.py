"""The fitted encoding of a table, which gives learners their sparse and their dense inputs.

The sparse features are, in order: one for each ID column's rare and unseen values; each ID column's log count;
each number; if asked for, each ID column's feedback; and then one for every ID, bin and list item.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from propense.arrays import Array, Bools, Floats, Ints
from propense.encoding.crosses import choose_crosses, crossed
from propense.encoding.feedback import Feedback, rows_in_own_group
from propense.encoding.fields import ID_KINDS, LIST_KINDS, OTHER, OWN, POSITION, Field
from propense.encoding.index import Index, commonest
from propense.encoding.numbers import NumberScale
from propense.encoding.raw import Cells, Raw, salt
from propense.io.vocabulary import combine
from propense.models.design import Design
from propense.models.sample import Inputs
from propense.models.sparse import ONES, Block, side_by_side
from propense.partitions import Executor

_MOST_IDS = 500_000
_DENSE_ITEMS = 128
_LEAST_SIDE_COUNT = np.log1p(np.float32(50))
_COUNT_SCALE, _CROSS_VALUE = np.float32(0.1), np.float32(0.6)
"""Under one ridge, a smaller value holds a kind of feature back more."""


class Counted(NamedTuple):
    """The labels, folds and groups of the rows that an encoder was fitted on."""

    y: Floats
    folds: Ints
    groups: Ints


class _Table(NamedTuple):
    """One table's rows with every kind of ID as a fingerprint or as a number."""

    ids: Ints
    """ID fields, then the bins of number fields; in the own table, then the crosses."""
    numbers: Floats
    lists: tuple[Block, ...]
    rows: Ints | None
    """For a side table, which of its rows each impression has."""

    def of_rows(self, values: Array) -> Array:
        return values if self.rows is None else values[self.rows]


@dataclass(frozen=True)
class Encoder:
    """Fields stand in the order of their tables."""

    fields: tuple[Field, ...]
    scales: tuple[NumberScale, ...]
    crosses: tuple[tuple[int, ...], ...]
    index: Index
    feedback: Feedback | None
    dense_items: Ints
    """The numbers of the commonest list items, which trees get as columns."""
    sparse_feedback: bool
    first_sources: Ints
    """For each number that the index had when it was fitted, its place in `sources`."""

    def __post_init__(self) -> None:
        if len(self.scales) != sum(field.kind == "number" for field in self.fields):
            raise ValueError("the number fields and their scales differ in number")

    @classmethod
    def hashing(cls, fields: tuple[Field, ...], raw: Raw, hash_bits: int) -> "Encoder":
        """For a stream, of which `raw` is the start. It has no vocabulary and no statistics."""
        numbers = [column for cells, _ in raw.tables() for column in cells.numbers.T]
        none = np.empty(0, np.int64)
        index = Index(none, hash_bits, tuple(sorted({field.role for field in fields})) * bool(hash_bits))
        return cls(fields, tuple(map(NumberScale.fit, numbers)), (), index, None, none, False, none)

    @classmethod
    def fit(
        cls, fields: tuple[Field, ...], raw: Raw, counted: Counted, crosses: tuple[tuple[int, ...], ...],
        hash_bits: int = 0, *, sparse_feedback: bool = False,
    ) -> "Encoder":  # fmt: skip
        """With a vocabulary, unless `hash_bits` is given, and with statistics."""
        encoder = replace(cls.hashing(fields, raw, hash_bits), crosses=crosses, sparse_feedback=sparse_feedback)
        tables = encoder._fingerprints(raw)
        if not hash_bits:
            singles = tables[0].ids.shape[1] - len(crosses)
            own = tables[0]._replace(ids=tables[0].ids[:, :singles])
            kept = commonest(_all_ids([own, *tables[1:]]), tables[0].ids[:, singles:].ravel(), _MOST_IDS)
            encoder = replace(encoder, index=Index(kept))
        tables = encoder._numbered(tables)
        numbers, rows = map(np.concatenate, zip(*_occurrences(tables, len(raw)), strict=True))
        feedback = Feedback.count(numbers, rows, counted.y, len(encoder.index))
        items = np.unique(np.concatenate([[-1], *(block.columns for table in tables for block in table.lists)]))[1:]
        items = items[np.argsort(-feedback.shown[items], kind="stable")[:_DENSE_ITEMS]]
        return replace(
            encoder, feedback=feedback, dense_items=items.astype(np.int64), first_sources=encoder._sources_in(tables)
        )

    @classmethod
    def useful_crosses(
        cls, fields: tuple[Field, ...], raw: Raw, counted: Counted, most: int, executor: Executor
    ) -> tuple[tuple[int, ...], ...]:
        """Positions take no part, so that they can be held fixed."""
        encoder = cls.hashing(fields, raw, 0)
        usable = [at for at, field in enumerate(encoder._id_fields) if field.role != POSITION]
        return choose_crosses(_joined_ids(encoder._fingerprints(raw)), usable, counted.y, counted.folds, most, executor)

    def with_ids(self, raw: Raw) -> "Encoder":
        """With the new IDs of `raw` in the vocabulary. New combinations stay rare ones."""
        if self.index.hash_bits:
            return self
        return replace(self, index=self.index.with_ids(_all_ids(replace(self, crosses=())._fingerprints(raw))))

    @property
    def n_features(self) -> int:
        """Of the sparse input."""
        return len(self._fixed_roles) + len(self.index)

    def features_of(self, role: int) -> Bools:
        """Which sparse features come from fields of a role."""
        return np.concatenate([self._fixed_roles, self.index.roles]) == role  # type: ignore[no-any-return]

    @property
    def feedback_features(self) -> Bools:
        """Which sparse features are feedback."""
        end = len(self._fixed_roles)
        return np.isin(np.arange(self.n_features), np.arange(end - self.sparse_feedback * len(self._column_roles), end))

    def unseen(self, raw: Raw, is_learned: Bools | None = None) -> Ints:
        """For each own ID field, how many rows have an ID that is new. A stream knows that by its learned features."""
        numbers = self.index.find(raw.own.ids)
        if self.feedback is None and is_learned is not None:
            return np.count_nonzero(~is_learned[numbers + len(self._fixed_roles)], axis=0)  # type: ignore[no-any-return]
        is_new = (self.feedback.shown[numbers] == 0) if self.feedback and self.index.hash_bits else numbers < 0
        return np.count_nonzero(is_new, axis=0)  # type: ignore[no-any-return]

    def encode(self, raw: Raw, *, dense: bool, sparse: bool, counted: Counted | None = None) -> Inputs:
        """With `counted`, the rows are those of `fit`, and their statistics leave themselves out."""
        tables = self._numbered(self._fingerprints(raw))
        leans = self._leans(tables, len(raw), counted) if dense or self.sparse_feedback else []
        counts = self._log_counts(tables, counted)
        return Inputs(
            self._dense(tables, leans, counts) if dense else None,
            self._sparse(tables, leans, counts) if sparse else None,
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
        n_own = sum(field.table == OWN for field in self._id_fields)
        crosses = [tuple(self._id_fields[at] for at in cross) for cross in self.crosses]
        return singles[:n_own] + crosses + singles[n_own:]

    @property
    def sources(self) -> list[tuple[Field, ...]]:
        """Where an ID can come from: `id_columns`, and then the lists."""
        return self.id_columns + [(field,) for field in self.fields if field.kind in LIST_KINDS]

    def sources_of_numbers(self, raw: Raw) -> Ints:
        """For each number of the index that training or `raw` has, its place in `sources`."""
        if len(self.first_sources) == len(self.index):
            return self.first_sources
        return self._sources_in(self._numbered(self._fingerprints(raw)))

    def _sources_in(self, tables: list[_Table]) -> Ints:
        sources = np.zeros(len(self.index) + 1, np.int32)  # The last takes the number -1.
        ids = [column for table in tables for column in table.ids.T]
        for source, numbers in enumerate(ids + [block.columns for table in tables for block in table.lists]):
            sources[numbers] = source
        sources[: len(self.first_sources)] = self.first_sources
        return sources[:-1]

    @cached_property
    def _column_roles(self) -> list[int]:
        return [own[0].role if len({field.role for field in own}) == 1 else OTHER for own in self.id_columns]

    @cached_property
    def _fixed_roles(self) -> Ints:
        numbers, columns = [field.role for field in self.fields if field.kind == "number"], self._column_roles
        counted = self.feedback is not None
        return np.array(
            columns * (not self.index.hash_bits) + columns * counted + numbers + columns * self.sparse_feedback,
            np.uint8,
        )

    def _fingerprints(self, raw: Raw) -> list[_Table]:
        number_fields = iter(zip([field for field in self.fields if field.kind == "number"], self.scales, strict=True))

        def of_cells(cells: Cells, index: Ints | None) -> _Table:
            own = list(zip(cells.numbers.T, number_fields, strict=False))
            bins = [
                combine(scale.bins(values), np.full(len(values), salt(field)).view(np.int64))
                for values, (field, scale) in own
            ]
            scaled = np.array([scale.scaled(values) for values, (_, scale) in own], np.float32).reshape(-1, len(cells))
            return _Table(np.column_stack([cells.ids, *bins]) if bins else cells.ids, scaled.T, cells.lists, index)

        tables = [of_cells(*table) for table in raw.tables()]
        if self.crosses:
            ids, first = _joined_ids(tables), tables[0].ids.shape[1]
            roles = self._column_roles[first : first + len(self.crosses)]
            crosses = [crossed(ids, cross) & ~3 | role for cross, role in zip(self.crosses, roles, strict=True)]
            tables[0] = tables[0]._replace(ids=np.column_stack([tables[0].ids, *crosses]))
        return tables

    def _numbered(self, tables: list[_Table]) -> list[_Table]:
        find = self.index.find
        return [
            table._replace(ids=find(table.ids), lists=tuple(b._replace(columns=find(b.columns)) for b in table.lists))
            for table in tables
        ]

    def _leans(self, tables: list[_Table], n_rows: int, counted: Counted | None) -> list[Floats]:
        """For each row: the feedback of each ID column, and then the mean feedback of each list."""
        assert self.feedback is not None
        groups = list(_occurrences(tables, n_rows))
        numbers, rows = map(np.concatenate, zip(*groups, strict=True))
        leans = (
            self.feedback.lean_out_of_fold(numbers, rows, counted.y, counted.folds)
            if counted
            else self.feedback.lean(numbers)
        )
        parts = np.split(leans, np.cumsum([len(own) for own, _ in groups])[:-1])
        n_columns = len(self._column_roles)
        means = [
            np.bincount(own, lean, n_rows) / np.bincount(own, minlength=n_rows).clip(1)
            for lean, (_, own) in zip(parts[n_columns:], groups[n_columns:], strict=True)
        ]
        return parts[:n_columns] + means

    def _log_counts(self, tables: list[_Table], counted: Counted | None) -> list[Floats]:
        """For each table's IDs. A side table's row serves many groups and cannot leave one out, so it has a floor."""
        if self.feedback is None:
            return [np.empty((len(table.ids), 0), np.float32) for table in tables]
        own = rows_in_own_group(tables[0].ids, counted.groups) if counted else 0.0
        sides = [np.maximum(self.feedback.log_shown(table.ids, 0.0), _LEAST_SIDE_COUNT) for table in tables[1:]]
        return [self.feedback.log_shown(tables[0].ids, own), *sides]

    def _dense(self, tables: list[_Table], leans: list[Floats], counts: list[Floats]) -> Floats:
        columns = list(leans)
        for table, own_counts in zip(tables, counts, strict=True):
            lengths = [np.log1p(np.diff(block.starts)) for block in table.lists]
            own = [*table.numbers.T, *own_counts.T, *lengths]
            columns += map(table.of_rows, own)
        if len(self.dense_items):
            items = np.zeros((len(self.dense_items), len(tables[0].ids)), np.float32)
            for table in tables:
                for block in table.lists:
                    values = Design(_known(block, 0), len(self.index)).dense(self.dense_items)
                    items += table.of_rows(values.T).T
            columns += list(np.sign(items) if all(f.kind != "sparse" for f in self.fields) else items)
        return np.array(columns, np.float32)

    def _sparse(self, tables: list[_Table], leans: list[Floats], counts: list[Floats]) -> Design:
        n_columns, n_fixed = len(self._column_roles), len(self._fixed_roles)
        first_count = n_columns * (not self.index.hash_bits)
        column, number, blocks = 0, first_count + n_columns * (self.feedback is not None), []
        for table, own_counts in zip(tables, counts, strict=True):
            places = np.arange(column, column := column + table.ids.shape[1], dtype=np.int32)
            ids = table.ids + np.int32(n_fixed)
            ids = ids if self.index.hash_bits else np.where(table.ids < 0, places, ids)
            singles = ids.shape[1] - len(self.crosses) * (table.rows is None)
            crosses = ids[:, singles:]
            parts = [Block.of_fields(ids[:, :singles]), Block.of_fields(crosses, np.full(crosses.shape, _CROSS_VALUE))]
            parts += [_known(block, n_fixed) for block in table.lists]
            parts.append(_valued(np.arange(number, number := number + table.numbers.shape[1]), table.numbers))
            if self.feedback is not None:
                parts.append(_valued(first_count + places[:singles], own_counts[:, :singles] * _COUNT_SCALE))
            if self.sparse_feedback and table.rows is None:
                parts.append(_valued(np.arange(n_fixed - n_columns, n_fixed), np.column_stack(leans[:n_columns])))
            blocks.append(side_by_side([part for part in parts if len(part.columns)] or parts[:1]))
        sides = [(block, table.rows) for block, table in zip(blocks, tables, strict=True) if table.rows is not None]
        return Design.linked(blocks[0], self.n_features, sides)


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


def _known(block: Block, offset: int) -> Block:
    """Without the items that the vocabulary lacks."""
    return block.where(block.columns >= 0).moved(offset)


def _valued(columns: Ints, values: Floats) -> Block:
    return Block.of_fields(np.broadcast_to(columns, values.shape), values.astype(np.float32) if values.size else ONES)
