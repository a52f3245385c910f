"""Puts MLR's regions in words: the values that lead into each, and those that move the probability there."""

from typing import NamedTuple

import numpy as np
import polars as pl

from propense.core.arrays import Bools, Floats, Ints
from propense.core.design_matrix import DesignMatrix
from propense.encoding.conditions import Conditions
from propense.encoding.feature_names import FeatureNames
from propense.encoding.raw import RawColumns
from propense.learners.attributions import FeatureGroups
from propense.learners.mlr.model import MLRModel

_COLUMNS_TRIED = 5
"""Only the columns that move a gate or an expert most are searched for values, which bounds a wide table's cost."""
_MAX_CLAUSES = 3
_MAX_JOINED, _MIN_GAIN = 3, 1.15
"""So many values may be joined by "or", and each must raise the excess by this factor."""
_MIN_EXCESS = 0.08
"""A condition marks a region if its share of the rows there exceeds that of all rows by so much."""
_MIN_STANDARD_ERRORS = 4.0
_MIN_EFFECT = 0.03
"""An effect is the standard deviation of the log-odds, over a region's rows, that a value accounts for."""
_MIN_SHARE_OF_TOP = 0.4
"""A clause is left out if it is weaker than this share of the strongest."""
_MIN_ROWS = 5
"""A value's effect is told only if so many of a region's rows have it, and so many do not."""


class _Clause(NamedTuple):
    strength: float
    words: str


class RegionWriter:
    """Describes regions by some rows of equal weight.

    Args:
        names: The encoder's features.
        design: The rows, encoded.
        rows: The same rows of the main table, before they were encoded.
        groups: The source of each feature.
        head: Any rows as they were read, which give the values' texts.
    """

    def __init__(
        self, names: FeatureNames, design: DesignMatrix, rows: RawColumns, groups: FeatureGroups, head: pl.DataFrame
    ) -> None:
        self._names = names
        self._design = design
        self._rows = rows
        self._groups = groups
        self._head = head
        self._conditions: dict[int, list[Conditions]] = {}
        sources: dict[tuple[int, str], list[int]] = {column: [] for column in names.columns}
        for source, fields in enumerate(names.sources):
            for column in {(field.table, field.column) for field in fields}:
                sources[column].append(source)
        self._sources = np.concatenate(list(sources.values()))
        self._first_sources = np.cumsum([0, *map(len, sources.values())])[:-1]

    def typical(self, mlr: MLRModel, region: int, shares: Floats) -> str:
        """Name the values, of the columns that raise a region's gate, which are much commoner there than overall.

        `shares` is how much of each row belongs to the region.
        """
        weights = shares / shares.sum()
        terms = self._by_column(mlr.gate_attributions(region, self._design, self._groups))
        lifts = np.einsum("n,nc->c", weights - 1 / len(weights), terms)
        clauses, unnamed = [], []
        for column in _strongest(lifts, 0.0):
            found = [clause for each in self._conditions_on(column) if (clause := _commonest_there(each, weights))]
            if found:
                clauses.append(max(found))
            elif lifts[column] >= max(_MIN_SHARE_OF_TOP * lifts.max(), _MIN_EFFECT):
                unnamed.append(column)
        return self._joined(clauses, "set apart by", unnamed)

    def effects(self, mlr: MLRModel, region: int, shares: Floats) -> str:
        """Name the values that raise or lower the log-odds of a region's expert most, over the region's rows."""
        weights = shares / shares.sum()
        terms = self._by_column(mlr.expert_attributions(region, self._design, self._groups))
        terms -= np.einsum("n,nc->c", weights, terms)
        spreads = np.sqrt(np.einsum("n,nc->c", weights, terms**2))
        clauses, unnamed = [], []
        for column in _strongest(spreads, _MIN_EFFECT):
            found = [
                clause for each in self._conditions_on(column) for clause in _extremes(each, terms[:, column], shares)
            ]
            clauses += found
            if not found and spreads[column] >= _MIN_SHARE_OF_TOP * spreads.max():
                unnamed.append(column)
        return self._joined(clauses, "depends on", unnamed)

    def _by_column(self, by_source: Floats) -> Floats:
        """Sum the sources of each column. A cross counts wholly for each of its columns, as it moves with either."""
        return np.add.reduceat(by_source[:, self._sources], self._first_sources, axis=1)

    def _conditions_on(self, column: int) -> list[Conditions]:
        if column not in self._conditions:
            self._conditions[column] = self._names.value_conditions(column, self._rows, self._head)
        return self._conditions[column]

    def _joined(self, clauses: list[_Clause], verb: str, unnamed: list[int]) -> str:
        """Join the strongest clauses, and end with the columns that matter though none of their values is named."""
        top = sorted(clauses, reverse=True)[:_MAX_CLAUSES]
        parts = [clause.words for clause in top if clause.strength >= _MIN_SHARE_OF_TOP * top[0].strength]
        if unnamed:
            parts.append(f"{verb} {' and '.join(self._names.columns[column][1] for column in unnamed[:2])}")
        return "; ".join(parts)


def _strongest(strengths: Floats, floor: float) -> list[int]:
    columns: Ints = np.argsort(-strengths, kind="stable")[:_COLUMNS_TRIED]
    return [int(column) for column in columns if strengths[column] > floor]


def _commonest_there(conditions: Conditions, weights: Floats) -> _Clause | None:
    """Return the condition whose share under a region's `weights` most exceeds its share of all rows, if any does."""
    if not conditions.values:
        return None
    surplus = weights - 1 / len(weights)
    first, *others = np.argsort(-_sums(conditions.is_met, surplus), kind="stable")[:_MAX_JOINED]
    is_met, values = conditions.is_met[first], [conditions.values[first]]
    for other in others if conditions.is_nominal else ():
        either = is_met | conditions.is_met[other]
        if surplus[either].sum() > _MIN_GAIN * surplus[is_met].sum():
            is_met = either
            values.append(conditions.values[other])
    there, overall = weights[is_met].sum(), is_met.mean()
    standard_error = np.sqrt(overall * (1 - overall) * np.sum(surplus**2))
    if there - overall < max(_MIN_EXCESS, _MIN_STANDARD_ERRORS * standard_error):
        return None
    return _Clause(there - overall, f"{conditions.subject} {' or '.join(values)} ({there:.0%} against {overall:.0%})")


def _extremes(conditions: Conditions, terms: Floats, shares: Floats) -> list[_Clause]:
    """Return the conditions that go with the highest and the lowest `terms`, which are centred on the region."""
    total = shares.sum()
    sizes = _sums(conditions.is_met, shares)
    usable = np.flatnonzero(np.minimum(sizes, total - sizes) >= _MIN_ROWS)
    if not len(usable):
        return []
    # This is the difference between the mean terms with and without the value, times sqrt(p * (1 - p)) for its share.
    effects = _sums(conditions.is_met, shares * terms)[usable] / np.sqrt(sizes * (total - sizes).clip(0))[usable]
    high, low = int(effects.argmax()), int(effects.argmin())
    # Of a range, or of one of two values, the opposite goes without saying. A tie goes to the one that raises.
    if not conditions.is_nominal or len(usable) <= 2:
        chosen = [high if 1.001 * effects[high] >= -effects[low] else low]
    else:
        chosen = [high, low]
    return [
        _Clause(
            abs(effects[index]),
            f"{conditions.subject} {conditions.values[usable[index]]} ({'more' if effects[index] > 0 else 'less'})",
        )
        for index in chosen
        if abs(effects[index]) >= _MIN_EFFECT
    ]


def _sums(is_met: Bools, values: Floats) -> Floats:
    """Return the sum of `values` over the rows of each condition."""
    sums: Floats = np.einsum("cn,n->c", is_met, values)
    return sums
